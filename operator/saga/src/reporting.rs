//! What a child tells its parent.

use sagamesh_crds::saga::{CallPlan, Kind};
use sagamesh_wire::time::Millis;

use super::{CallId, ChildReport, ChildStatus, Effect, Event, LockState, Phase, Run, Ticket, advance::Pass};

impl Run {
    fn status_as_child(&self) -> ChildStatus {
        let end = Some(self.phase).filter(|phase| phase.is_end() && self.locks == LockState::Free);
        // What its `onEnd` does is no part of its effect.
        let own = self.stuck.as_ref().filter(|_| !self.is_stuck_on_notice()).map(|stuck| stuck.reason.clone());
        let stuck = own.or_else(|| self.stuck_child_with_locks().filter(|_| end.is_none()));
        let stuck = stuck.map(|reason| self.mask_text(&reason));
        let reason = end.and_then(|_| self.reason()).map(|reason| self.mask_text(&reason));
        let is_partial = match end {
            Some(Phase::Completed | Phase::Compensated) if self.call_ids().any(|call| self.has_partial_child(call)) => {
                true
            }
            Some(Phase::Completed) => self.has_done_without_a_step(),
            Some(Phase::Compensated) => self.call_ids().any(|call| self.has_left_an_effect(call)),
            _ => false,
        };
        let has_lasting_step = end == Some(Phase::Completed) && self.call_ids().any(|call| self.is_lasting(call));
        let has_left_work = end == Some(Phase::Abandoned)
            && self.call_ids().any(|call| self.is_left_standing(call) || self.has_left_a_trace(call));
        let may_land = match end {
            None => self.phase.is_end(),
            Some(Phase::Abandoned) => self.call_ids().any(|call| self.may_yet_take_effect(call)),
            Some(Phase::Compensated) => self.call_ids().any(|call| self.may_land_unflagged(call)),
            Some(_) => false,
        };
        let may_be_at_work = match end {
            Some(Phase::Completed) => {
                self.call_ids().any(|call| self.may_outlast_undoing(call) || self.may_still_be_undoing(call))
            }
            Some(Phase::Compensated) => self.call_ids().any(|call| self.may_still_be_undoing(call)),
            _ => false,
        };
        let (unconfirmed, late_effects) = (self.is_unconfirmed(), self.late_effects);
        ChildStatus {
            end,
            reason,
            stuck,
            unconfirmed,
            is_partial,
            has_lasting_step,
            has_left_work,
            may_land,
            may_be_at_work,
            late_effects,
        }
    }

    /// A parent cannot look whether an attempt that was in doubt has ended, so its child looks before it ends. Returns
    /// whether it is still looking.
    pub(super) fn look_for_parent(&self, pass: &mut Pass<'_>) -> bool {
        let is_unexamined = |&call: &CallId| {
            let state = &self[call];
            self.changes_a_service(call) && state.is_in_doubt() && !state.is_key_closed() && state.in_flight.is_none()
        };
        let Some(call) = self.child_of().and_then(|_| self.call_ids().find(is_unexamined)) else { return false };
        pass.working.get_or_insert(call);
        self.investigate(call, 0, pass);
        true
    }

    pub(super) fn changes_something(&self, call: CallId) -> bool {
        !self.is_notice(call) && call.spec(&self.plan).is_some_and(|spec| !spec.method.is_safe())
    }

    fn changes_a_service(&self, call: CallId) -> bool {
        !self.is_notice(call) && call.spec(&self.plan).is_some_and(CallPlan::changes_a_service)
    }

    /// Such a call does no harm until the parent has the work done again.
    fn may_land_unflagged(&self, call: CallId) -> bool {
        let state = &self[call];
        let is_never_undone = call.undo || call.step_in(&self.plan).compensate.is_none();
        let is_out = (state.may_still_land() || state.has_straggler) && !state.came_to_nothing();
        !state.confirmed
            && (state.has_child_with_call_out() || (self.changes_a_service(call) && is_never_undone && is_out))
    }

    /// Whether a compensation, in this run or below it, could take back work that a run above has done again since.
    pub(super) fn may_still_be_undoing(&self, call: CallId) -> bool {
        let is_only_accepted =
            call.undo && self.changes_a_service(call) && self[call].was_accepted() && !self.success_shows_its_end(call);
        (call.undo && self.may_land_unflagged(call))
            || (!self[call].confirmed && (is_only_accepted || self[call].has_child_at_work()))
    }

    fn may_yet_take_effect(&self, call: CallId) -> bool {
        self.changes_something(call) && (self.is_out(call) || self.has_unsettled_child(call))
    }

    fn is_action_not_undone(&self, call: CallId) -> bool {
        !call.undo && self.changes_something(call) && self[call.compensation()].response.is_none()
    }

    fn is_left_standing(&self, call: CallId) -> bool {
        self.is_action_not_undone(call) && (self[call].response.is_some() || self.has_child_that_left_work(call))
    }

    /// Whether an action could take effect after the parent has undone this run.
    fn may_outlast_undoing(&self, call: CallId) -> bool {
        (self.is_action_not_undone(call) && self.is_out(call))
            || (self.is_left_standing(call) && self.exposure(call).is_some())
    }

    fn has_done_without_a_step(&self) -> bool {
        let mut steps = self.plan.flow().iter().zip(&self.steps).filter(|(step, _)| !step.optional);
        steps.any(|(_, state)| state.waived || state.current_units().iter().any(|unit| unit.action.written_off))
    }

    fn has_left_an_effect(&self, call: CallId) -> bool {
        let is_for_good = !call.undo && call.step_in(&self.plan).compensate.is_none();
        (self.changes_something(call) && is_for_good && self[call].has_begun() && !self[call].came_to_nothing())
            || self.has_left_a_trace(call)
    }

    /// It has undone work from before this run, which another in its place would count as done. Or its child has a step
    /// that lasts.
    fn has_left_a_trace(&self, call: CallId) -> bool {
        let may_have_acted = self[call].response.is_some() || (self[call].has_begun() && !self[call].came_to_nothing());
        (call.undo && call.step_in(&self.plan).is_compensate_only() && may_have_acted) || self.has_lasting_child(call)
    }

    /// Of a run that has completed: whether its parent cannot undo it in such a way that it could be run again.
    fn is_lasting(&self, call: CallId) -> bool {
        let step = call.step_in(&self.plan);
        let is_earlier_work = step.is_compensate_only() && step.compensate.is_some();
        is_earlier_work
            || self.has_lasting_child(call)
            || (step.kind == Kind::Compensable && self.has_left_an_effect(call))
    }

    /// Whether it has something left to tell its parent or a child.
    pub(super) fn owes_relatives(&self) -> bool {
        let owes_parent = || !self.is_report_heard || self.report.status != self.status_as_child();
        (self.child_of().is_some() && owes_parent()) || self.unwanted_children().next().is_some()
    }

    /// Each report is recorded before it is made, so that a crash cannot leave the parent with one that no longer holds.
    pub(super) fn report_to_parent(&mut self, pass: &mut Pass<'_>) {
        if self.child_of().is_none() {
            return;
        }
        let (status, ticket) = (self.status_as_child(), Ticket::of_run());
        if status != self.report.status {
            self.record(Event::Reporting(status), pass.now);
        } else if !self.is_report_heard && !pass.is_busy(ticket.call) && pass.reached(self.relatives_due_at) {
            let (output, sensitive) = (self.output.clone(), self.sensitive_in_output());
            pass.add(ticket, Effect::Report(ChildReport { output, sensitive, ..self.report.clone() }));
        }
    }

    pub fn report_again(&mut self, now: Millis) {
        if self.is_report_heard {
            self.record(Event::Reporting(self.status_as_child()), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sagamesh_crds::{Json, saga::Plan};
    use sagamesh_wire::{Activity, Reading};
    use serde_json::{Value, json};

    use super::*;
    use crate::{ChildOf, Command, LateRecord, Start, Starter, testing::Service};

    const FIRST: CallId = CallId { step: 0, item: 0, undo: false };

    fn child(spec: &Value) -> Run {
        let parent = ChildOf { saga: "s".into(), id: "1".into(), key: "k".into(), depth: 1, locks: Vec::new() };
        let start = Start { starter: Some(Starter::Parent(parent)), ..Start::of(Json::null()) };
        Run::new(Arc::new(Plan::read(spec).unwrap()), start, 0)
    }

    #[test]
    fn a_parent_hears_of_a_first_attempt_that_lands_after_its_child_has_ended() {
        let put = json!({"name": "a", "kind": "retriable", "action": {"method": "PUT", "url": "http://svc/a"}});
        let nap = json!({"name": "b", "kind": "retriable", "sleep": {"for": "10s"}});
        let running = Reading { status: Some(200), activity: Activity::Running, ..Reading::default() };
        let service = Service { ledger: Some(running), succeeds: Run::has_tried };
        for end in [Phase::Completed, Phase::Abandoned] {
            let mut run = child(&json!({"steps": [put, nap]}));
            service.serve(&mut run, 0..5);
            if end == Phase::Abandoned {
                run.obey(Command::Abandon { note: String::new() }, 5000).unwrap();
            }
            service.serve(&mut run, 5..20);
            let status = run.status_as_child();
            assert_eq!(
                (status.end, status.may_land || status.may_be_at_work, status.late_effects),
                (Some(end), true, 0)
            );
            assert!(run[FIRST].is_key_closed());
            let reading = Reading { status: Some(200), ..Reading::default() };
            run.report(&run.key(run.ticket(FIRST)), &reading, LateRecord::Success, 20_000);
            service.serve(&mut run, 20..21);
            assert_eq!((run.status_as_child().late_effects, run.status_as_child().is_flagged()), (1, false));
        }
    }

    #[test]
    fn a_parent_hears_of_a_call_that_was_written_off_while_it_might_still_land() {
        let post = json!({"name": "a", "kind": "retriable", "settleTimeout": "1s", "action": {"url": "http://svc/a", "retry": {"attempts": 1}}});
        let mut run = child(&json!({"steps": [post]}));
        Service::SILENT.serve(&mut run, 0..5);
        let word = serde_json::from_value(json!({"step": "a", "as": "rejected", "note": "no trace of it"})).unwrap();
        run.obey(Command::Resolve(word), 5000).unwrap();
        Service::SILENT.serve(&mut run, 5..6);
        assert_eq!((run.phase, run.status_as_child().may_be_at_work), (Phase::Completed, true));
    }

    #[test]
    fn a_late_notice_is_no_late_effect_for_the_parent() {
        let nap = json!({"name": "a", "sleep": {"for": "1s"}});
        let mut run = child(&json!({"steps": [nap], "onEnd": {"url": "http://svc/end"}}));
        Service::SILENT.serve(&mut run, 0..3);
        run.note_late_effect(CallId { step: 1, ..FIRST }, 3000);
        assert_eq!(run.status_as_child().late_effects, 0);
    }
}
