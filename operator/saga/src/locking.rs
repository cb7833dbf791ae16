//! Waiting for locks, and letting them go.

use sagamesh_crds::Duration;
use sagamesh_wire::{
    BarrierState,
    time::{Millis, millis},
};

use super::{
    CallId, Event, LockState, Phase, Run, Starter,
    advance::Pass,
    event::{Uncertainty, Verdict},
};

impl Run {
    pub fn locked(&mut self, now: Millis) {
        if self.awaits_locks() {
            self.record(Event::Locked, now);
        }
    }

    /// Its turn under `maxConcurrentRuns` has come, if it needs one.
    pub fn admitted(&mut self, now: Millis) {
        if self.awaits_locks() && self.needs_a_turn() && self.admitted_at.is_none() {
            self.record(Event::Admitted, now);
        }
    }

    /// A run that a repair has opened again no longer does.
    pub fn holds_locks(&self) -> bool {
        self.locks == LockState::Held
    }

    /// A turn under `maxConcurrentRuns` guards no data.
    fn guards_data(&self) -> bool {
        self.start.all_locks().any(|lock| lock.capacity.is_none())
    }

    /// Its data may be another run's by now, and it cannot queue again, since queues are in the order of the starts.
    pub(super) fn has_given_up_its_data(&self) -> bool {
        self.locks == LockState::Free && self.guards_data()
    }

    fn needs_a_turn(&self) -> bool {
        self.start.locks.iter().any(|lock| lock.capacity.is_some())
    }

    /// What was made before the run began belongs to whoever holds the locks, so its undoing waits for them too.
    pub fn awaits_locks(&self) -> bool {
        let needs_them = self.phase == Phase::Pending
            || (self.is_being_undone() && self.plan.owes_from_the_start() && self.has_keys());
        self.locks == LockState::Queued && needs_them
    }

    pub fn is_being_undone(&self) -> bool {
        self.phase == Phase::Compensating
    }

    /// Whether it needs more than a turn.
    fn has_keys(&self) -> bool {
        self.start.locks.iter().any(|lock| lock.capacity.is_none())
    }

    /// Two runs may each keep the turn that the other's child waits for, and nothing else would show that.
    pub(super) fn overdue_for_turn(&self, pass: &mut Pass<'_>) -> Option<String> {
        let keeps_a_turn = self.child_of()?.locks.iter().any(|lock| lock.capacity.is_some());
        let is_waiting = self.awaits_locks() && self.needs_a_turn() && self.admitted_at.is_none();
        (keeps_a_turn && is_waiting && pass.reached(self.timed_since + millis(self.plan.stuck_after))).then(|| {
            format!("it has waited {} for its turn, while a run above it keeps one", Duration(self.plan.stuck_after))
        })
    }

    /// Whether leaving the queue would drop work that nobody else will do, or undo another run's.
    pub(super) fn must_stay_in_queue(&self) -> bool {
        self.plan.owes_from_the_start() || self.start.starter == Some(Starter::Event)
    }

    /// From when the saga's `timeout` counts. For a run that must stay in the queue, the time there does not.
    pub(super) fn timed_from(&self) -> Option<Millis> {
        let is_queued = self.has_keys() || (self.needs_a_turn() && self.start.starter == Some(Starter::Event));
        if self.must_stay_in_queue() && is_queued { self.locked_at } else { Some(self.timed_since) }
    }

    /// Why the run has waited too long for its locks, once it has.
    pub(super) fn overdue_for_locks(&self, pass: &mut Pass<'_>) -> Option<String> {
        let limit = self.plan.locks.as_ref().filter(|_| self.awaits_locks())?.timeout;
        let since = if self.needs_a_turn() { self.admitted_at? } else { self.timed_since };
        pass.reached(since + millis(limit))
            .then(|| format!("the run timed out waiting for its locks, after {}", Duration(limit)))
    }

    /// A run that has ended, or is a dead letter, keeps its locks for as long as one of its calls is known to be running,
    /// and for `settleTimeout` where one might be.
    pub(super) fn linger(&mut self, pass: &mut Pass<'_>) {
        if self.locks == LockState::Free || !(self.phase.is_end() || self.is_dead_letter()) {
            return;
        }
        let guards_data = self.guards_data();
        let calls = Vec::from_iter(self.call_ids().filter(|&id| guards_data && !self.is_notice(id)));
        let mut is_quiet = true;
        for &id in &calls {
            let settle_timeout = self.plan.steps[id.step].settle_timeout;
            let in_case = || self.may_land_late(id).then(|| self[id].look_before_unlocking(settle_timeout)).flatten();
            let look = self[id].look_while_running().or_else(in_case);
            if look.is_some() && self[id].barrier() == BarrierState::Awaited {
                // That wait has no end of its own, so `stuckAfter` has to tell of it.
                pass.working.get_or_insert(id);
            }
            look.into_iter().for_each(|at| self.investigate(id, at, pass));
            is_quiet &= look.is_none() && self[id].in_flight.is_none() && !self[id].late_effect;
        }
        if !is_quiet || self.awaits_abandoned_children(pass) {
            return;
        }
        // A dead letter is flagged already.
        let unflagged = |id: &CallId| self.phase.is_end() && self.may_land_late(*id) && !self[*id].unconfirmed;
        for call in Vec::from_iter(calls.into_iter().filter(unflagged)) {
            self.record(Event::Unconfirmed { call, why: Uncertainty::OutlivedLocks }, pass.now);
        }
        self.record(Event::Unlocked, pass.now);
    }

    fn may_land_late(&self, id: CallId) -> bool {
        let call = &self[id];
        let is_running = call.might_be_running() && !matches!(call.verdict, Some(Verdict::Rejected(_)));
        (is_running || call.has_straggler)
            && !(call.vouched || call.confirmed)
            && self.phase != Phase::Abandoned
            && id.spec(&self.plan).is_some_and(|spec| spec.changes_a_service())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sagamesh_crds::{Json, saga::Plan};
    use sagamesh_wire::{Activity, Reading};
    use serde_json::json;

    use super::*;
    use crate::{Start, testing::Service};

    /// The action times out, its compensation succeeds, and the ledger always reads the same.
    fn service(reading: Reading) -> Service {
        Service { ledger: Some(reading), succeeds: |_, call| call.undo }
    }

    #[test]
    fn a_short_retention_waits_for_a_call_that_is_known_to_be_running() {
        let step = json!({"name": "a", "kind": "pivot", "settleTimeout": "1s", "action": {"url": "http://svc/a"}});
        let plan = Plan::read(&json!({"retention": "1s", "steps": [step]})).unwrap();
        let mut run = Run::new(Arc::new(plan), Start::of(Json::null()), 0);
        service(Reading { doubt: true, activity: Activity::Running, ..Reading::default() }).serve(&mut run, 0..20);
        run.obey(crate::Command::Abandon { note: String::new() }, 20_000).unwrap();
        assert_eq!(run.expires_at(), Some(20_000 + 24 * 3_600_000));
        let key = run.key(run.ticket(CallId { step: 0, item: 0, undo: false }));
        run.report(&key, &Reading { status: Some(400), ..Reading::default() }, crate::LateRecord::NoSuccess, 30_000);
        assert_eq!(run.expires_at(), Some(21_000));
    }

    #[test]
    fn a_late_success_keeps_the_locks_even_if_the_run_reads_it_before_it_is_told() {
        for (status, locks) in [(200, LockState::Held), (400, LockState::Free)] {
            let step = json!({"name": "a", "settleTimeout": "1s", "action": {"url": "http://svc/a"}, "compensate": {"method": "DELETE", "url": "http://svc/undo"}});
            let plan = Plan::read(&json!({"locks": {"keys": ["k"]}, "steps": [step]})).unwrap();
            let keys = vec![serde_json::from_value(json!({"key": "k", "shared": false})).unwrap()];
            let start = Start { locks: keys, ..Start::of(Json::null()) };
            let mut run = Run::new(Arc::new(plan), start, 0);
            run.locked(0);
            service(Reading { doubt: true, activity: Activity::Running, ..Reading::default() }).serve(&mut run, 0..20);
            assert_eq!((run.phase, run.locks), (Phase::Compensated, LockState::Held));
            service(Reading { status: Some(status), ..Reading::default() }).serve(&mut run, 20..40);
            assert_eq!((run.locks, run.stuck.is_some()), (locks, status == 200));
        }
    }
}
