//! Calls that may still land after the run has gone on without them.

use sagamesh_crds::saga::CallPlan;
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Phase, Run,
    advance::Pass,
    conditions::reads_content,
    event::{Outcome, Uncertainty},
    stuck::StuckCause,
};

impl Run {
    /// For an action that is being undone, whether by its compensation or by hand.
    pub(super) fn flag_if_exposed(&mut self, action: CallId, now: Millis) {
        if let Some(why) = self.exposure(action).filter(|_| !self[action].overtaken) {
            self.record(Event::Unconfirmed { call: action, why }, now);
        }
    }

    /// Why an action that is undone now may yet take effect. An event that lands late is known for a repeat.
    pub(super) fn exposure(&self, action: CallId) -> Option<Uncertainty> {
        if self[action].has_abandoned_child() {
            return Some(Uncertainty::ChildAbandoned);
        }
        if self[action].has_child_at_work() {
            return Some(Uncertainty::ChildMayBeAtWork);
        }
        let spec = action.spec(&self.plan).filter(|spec| spec.origin().is_some())?;
        let has_ended = (self.steps[action.step].has_reply && !self[action].may_have_come_twice(spec))
            || self.success_shows_its_end(action);
        // A step that awaits may have got a 202 that was lost.
        let is_status_unseen = self[action].was_probed || self[action].is_unknown();
        let was_accepted =
            self[action].was_accepted() || (is_status_unseen && self.plan.steps[action.step].awaits().is_some());
        if self[action].might_be_running() {
            Some(Uncertainty::UndoneWhileRunning)
        } else {
            (was_accepted && !has_ended).then_some(Uncertainty::OnlyAccepted)
        }
    }

    /// Its `succeedWhen` reads more than the status, so even a 202 tells that the work is done.
    pub(super) fn success_shows_its_end(&self, call: CallId) -> bool {
        call.spec(&self.plan).and_then(|spec| spec.succeed_when.as_ref()).is_some_and(reads_content)
    }

    /// Whether the service may still be working on this call, under any of its keys.
    pub(super) fn is_out(&self, call: CallId) -> bool {
        self[call].may_still_land()
            || self[call].has_straggler
            || self[call].has_child_at_work()
            || self.exposure(call) == Some(Uncertainty::OnlyAccepted)
    }

    /// An abandoned run is not flagged, but its parent has to know.
    pub(super) fn note_late_effect(&mut self, call: CallId, now: Millis) {
        if !self[call].late_effect && (self.phase != Phase::Abandoned || self.child_of().is_some()) {
            self.record(Event::LateEffect { call }, now);
        }
    }

    /// Whether a call is being tried under a new key, although an earlier one has succeeded since.
    pub(super) fn would_repeat_late_effect(&self, call: CallId) -> bool {
        self[call].late_effect && self[call].is_open() && !self.is_notice(call) && !self.is_idempotent_by_method(call)
    }

    /// Such a call waits for a person. A child that may exist has to be found, or nobody could stop it.
    pub(super) fn is_held_back(&self, call: CallId) -> bool {
        self.would_repeat_late_effect(call) && self.child(call).is_none()
    }

    /// A person says that this call's work is done. They may have done it themselves, so a delivery that lands now could
    /// be its second time.
    pub(super) fn watch_for_repeat(&mut self, call: CallId, now: Millis) {
        let state = &self[call];
        if !(state.may_still_land() || state.has_straggler) || self.is_idempotent_by_method(call) {
            return;
        }
        // No response is awaited that would tell how it ended, and the ledger may never hear.
        let is_unwatched = state.is_open() && (state.in_flight.is_none() || state.has_straggler);
        let why = Uncertainty::ResolvedWhileRunning;
        self.record(if is_unwatched { Event::Unconfirmed { call, why } } else { Event::Overtaken { call } }, now);
    }

    /// For a child that is being abandoned.
    pub(super) fn watch_calls_left_behind(&mut self, now: Millis) {
        let is_left = |&call: &CallId| self.changes_something(call) && self[call].may_still_land();
        for call in Vec::from_iter(self.call_ids().filter(is_left)) {
            self.record(Event::Overtaken { call }, now);
        }
    }

    /// Whether a person has ended this call, or its run, while it might still land.
    pub(super) fn was_cut_short(&self, call: CallId) -> bool {
        self[call].overtaken && (self[call].vouched || self.phase == Phase::Abandoned)
    }

    /// The ledger reports only on keys that have been closed, and a person's word ends a call before its key is.
    pub(super) fn close_overtaken_keys(&mut self, pass: &mut Pass<'_>) {
        for call in self.call_ids().filter(|&call| self.was_cut_short(call) && self[call].has_open_key()) {
            self.investigate(call, 0, pass);
        }
    }

    /// For a call that is about to go out under a new key. Only a success of the old one would ever be heard of.
    pub(super) fn flag_if_repeated(&mut self, call: CallId, now: Millis) {
        if self[call].might_be_running() && self.could_act_twice(StuckCause::Call(call)) {
            self.record(Event::Unconfirmed { call, why: Uncertainty::RetriedWhileRunning }, now);
        } else if self[call].has_undone_child_that_left_something() {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ChildRepeated }, now);
        } else {
            self.flag_if_child_left_work(call, now);
        }
    }

    pub(super) fn flag_if_child_left_work(&mut self, call: CallId, now: Millis) {
        if self.has_child_that_left_work(call) {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ChildAbandoned }, now);
        }
    }

    /// A compensation is no longer owed once its action has come to nothing, but what its child has left stays.
    pub(super) fn flag_if_half_undone(&mut self, undo: CallId, now: Millis) {
        let (state, call) = (&self.steps[undo.step], &self[undo]);
        let is_let_go = call.is_unknown() && !state.owes_undo(&self.plan.steps[undo.step], &state.units[undo.item]);
        if call.has_abandoned_child() && is_let_go && !call.unconfirmed {
            self.record(Event::Unconfirmed { call: undo, why: Uncertainty::ChildAbandoned }, now);
        }
    }

    /// Records the end of an attempt, which a person's word may have overtaken.
    pub(super) fn record_end(&mut self, call: CallId, outcome: Outcome, now: Millis) {
        let has_succeeded = matches!(outcome, Outcome::Succeeded(_));
        self.record(Event::Ended { call, outcome }, now);
        if !self.was_cut_short(call) {
            return;
        }
        if has_succeeded {
            self.note_late_effect(call, now);
        } else if self[call].is_in_doubt() && !self.is_idempotent_by_method(call) && self.phase != Phase::Abandoned {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ResolvedWhileRunning }, now);
        }
    }

    pub(super) fn is_idempotent_by_method(&self, call: CallId) -> bool {
        call.spec(&self.plan).is_some_and(CallPlan::is_idempotent_by_method)
    }

    pub(super) fn is_idempotent(&self, call: CallId) -> bool {
        call.spec(&self.plan).is_some_and(|spec| spec.idempotent)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sagamesh_crds::{Json, saga::Plan};
    use sagamesh_wire::Reading;
    use serde_json::json;

    use super::*;
    use crate::{Command, LateRecord, Start, testing::Service};

    #[test]
    fn a_retry_is_not_sent_once_the_first_call_has_landed_unless_a_person_says_that_the_work_is_still_to_do() {
        for kind in ["pivot", "retriable"] {
            let step = json!({"name": "a", "kind": kind, "settleTimeout": "1s", "action": {"url": "http://svc/a"}});
            let mut run =
                Run::new(Arc::new(Plan::read(&json!({"steps": [step]})).unwrap()), Start::of(Json::null()), 0);
            assert_eq!(Service::SILENT.serve(&mut run, 0..10), 1);
            let first_key = run.key(run.ticket(CallId { step: 0, item: 0, undo: false }));
            run.obey(Command::Retry { note: String::new(), in_bulk: false }, 10_000).unwrap();
            run.report(&first_key, &Reading { status: Some(200), ..Reading::default() }, LateRecord::Success, 10_000);
            assert_eq!(Service::SILENT.serve(&mut run, 10..100), 0);
            let word = serde_json::from_value(json!({"step": "a", "item": 0, "as": "rejected", "note": "taken back"}))
                .unwrap();
            run.obey(Command::Resolve(word), 100_000).unwrap();
            assert_eq!(Service::SILENT.serve(&mut run, 100..110), 1);
        }
    }
}
