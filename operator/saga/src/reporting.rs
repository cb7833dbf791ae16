//! What a child tells its parent.

use sagamesh_wire::time::Millis;

use super::{CallId, ChildReport, ChildStatus, Effect, Event, LockState, Phase, Run, Ticket, advance::Pass};

impl Run {
    fn status_as_child(&self) -> ChildStatus {
        let end = Some(self.phase).filter(|phase| phase.is_end() && self.locks == LockState::Free);
        // What its `onEnd` does is no part of its effect.
        let stuck =
            self.stuck.as_ref().filter(|_| !self.is_stuck_on_notice()).map(|stuck| self.mask_text(&stuck.reason));
        let reason = end.and_then(|_| self.reason()).map(|reason| self.mask_text(&reason));
        let is_partial = match end {
            Some(Phase::Completed | Phase::Compensated) if self.call_ids().any(|call| self.has_partial_child(call)) => {
                true
            }
            Some(Phase::Completed) => self.has_done_without_a_step(),
            Some(Phase::Compensated) => self.call_ids().any(|call| self.has_left_an_effect(call)),
            _ => false,
        };
        let is_abandoned = end == Some(Phase::Abandoned);
        let has_left_work = is_abandoned && self.call_ids().any(|call| self.is_left_standing(call));
        let may_land = (self.phase.is_end() && end.is_none())
            || (is_abandoned && self.call_ids().any(|call| self.may_yet_take_effect(call)));
        let (unconfirmed, late_effects) = (self.is_unconfirmed(), self.late_effects);
        ChildStatus { end, reason, stuck, unconfirmed, is_partial, has_left_work, may_land, late_effects }
    }

    pub(super) fn changes_something(&self, call: CallId) -> bool {
        !self.is_notice(call) && call.spec(&self.plan).is_some_and(|spec| !spec.method.is_safe())
    }

    fn may_yet_take_effect(&self, call: CallId) -> bool {
        self.changes_something(call) && (self.is_out(call) || self.has_unsettled_child(call))
    }

    fn is_left_standing(&self, call: CallId) -> bool {
        let has_acted = self[call].response.is_some() || self.has_child_that_left_work(call);
        !call.undo && self.changes_something(call) && has_acted && self[call.compensation()].response.is_none()
    }

    fn has_done_without_a_step(&self) -> bool {
        let mut steps = self.plan.flow().iter().zip(&self.steps).filter(|(step, _)| !step.optional);
        steps.any(|(_, state)| state.waived || state.current_units().iter().any(|unit| unit.action.written_off))
    }

    fn has_left_an_effect(&self, call: CallId) -> bool {
        let is_for_good = !call.undo && call.step_in(&self.plan).compensate.is_none();
        self.changes_something(call) && is_for_good && self[call].has_begun() && !self[call].came_to_nothing()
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
