//! Sending a step's compensation once more, and when that is safe.

use sagamesh_crds::saga::CallPlan;
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Phase, Refusal, Run,
    command::{NOTHING_TO_SEND, conflict},
};

impl Run {
    /// Whether the run's end needs this call's step to have no effect, and it has a compensation.
    pub(super) fn is_to_be_undone(&self, id: CallId) -> bool {
        let (step, state) = (&self.plan.steps[id.step], &self.steps[id.step]);
        let is_unwanted = self.must_be_undone() || state.is_dropped(step, &state.units[id.item]);
        is_unwanted && step.of(id.item).compensate.is_some() && self.phase != Phase::Abandoned
    }

    fn may_have_been_undone(&self, id: CallId) -> bool {
        let undo = &self[id.compensation()];
        let was_done = undo.response.as_ref().is_some_and(|response| !matches!(response.status, 404 | 410));
        was_done || undo.is_in_doubt() || undo.retried_in_doubt
    }

    /// Whether this call's compensation may have been done, and would act again if it were sent again.
    pub(super) fn would_undo_twice(&self, id: CallId) -> bool {
        self.may_have_been_undone(id) && !self.is_idempotent(id.compensation())
    }

    /// The same, or its new key may make it act again.
    pub(super) fn could_undo_twice(&self, id: CallId) -> bool {
        self.may_have_been_undone(id) && !self.is_idempotent_by_method(id.compensation())
    }

    /// Whether the service may have seen the key of this call's compensation, and would see the same one again.
    pub(super) fn would_undo_in_vain(&self, id: CallId) -> bool {
        let undo = id.compensation();
        self[undo].may_have_arrived() && undo.spec(&self.plan).is_some_and(CallPlan::has_fixed_key)
    }

    /// A `retry` does not say that the effect stands.
    pub(super) fn check_retry_of_undo(&self, id: CallId) -> Result<(), Refusal> {
        self.check_undo_again(id)?;
        self.refuse_to_undo_another_effect(id)?;
        if self.could_undo_twice(id) {
            return conflict(format!(
                "{} may have caught this effect, and could act again under a new key; if the service's records show that \
                 the effect stands, resolve the step with --call action --as succeeded, which sends it again",
                self.subject(id.compensation())
            ));
        }
        Ok(())
    }

    /// For a repair that brings no response of its own.
    pub(super) fn refuse_to_undo_another_effect(&self, id: CallId) -> Result<(), Refusal> {
        let undo = id.compensation().spec(&self.plan);
        let reads_response = undo.is_some_and(|spec| self.reads(&spec.expressions(), id.step));
        if reads_response && self[id.action()].may_hold_another_response() {
            return conflict(
                "the compensation reads the action's response, and the one that the run has may be another effect's; resolve \
                 the step with --call action --as succeeded, and give the response of the effect that stands with --body",
            );
        }
        Ok(())
    }

    pub(super) fn refuse_to_undo_twice(&self, id: CallId) -> Result<(), Refusal> {
        if self.would_undo_twice(id) {
            return conflict(format!(
                "{} may have been done once, and is not idempotent; if the effect stands, undo it by hand, and then resolve the \
                 step with --call compensation --as succeeded",
                self.subject(id.compensation())
            ));
        }
        Ok(())
    }

    pub(super) fn check_undo_again(&self, id: CallId) -> Result<(), Refusal> {
        if !self.is_to_be_undone(id) || (id.undo && self[id].late_effect) {
            return conflict("no compensation can take this effect back; deal with it by hand, and resolve the step");
        }
        if self.is_erased {
            return conflict(NOTHING_TO_SEND);
        }
        if self.has_given_up_its_data() {
            return conflict(
                "the run has released its locks, so its compensation could undo a later run's work; undo the effect by \
                 hand, and resolve the step with --call compensation --as succeeded",
            );
        }
        if self.would_undo_in_vain(id) {
            return conflict(
                "the compensation has an Idempotency-Key of its own, so the service would take it for a repeat; undo the \
                 effect by hand, and resolve the step with --call compensation --as succeeded",
            );
        }
        if self[id.compensation()].is_open() {
            return conflict("the step's first compensation is still going on; try again when it has ended");
        }
        Ok(())
    }

    /// Sends a step's compensation once more, and opens the run again if it had ended.
    pub(super) fn undo_again(&mut self, id: CallId, now: Millis) -> Result<(), Refusal> {
        self.check_undo_again(id)?;
        self.send_anew(id.compensation(), now);
        match self.phase {
            Phase::Compensated => self.record(Event::Undoing, now),
            Phase::Completed => self.record(Event::Turned { back: false }, now),
            _ => {}
        }
        Ok(())
    }
}
