//! A Subscription delivers each event by a run of one step. This is all that sets such a run apart from a Saga's.

use sagamesh_crds::{Json, events::OnFailure, saga::Mode};

use super::{CallId, Run, event::Verdict};

impl Run {
    /// Whether a failure or a cancel undoes the run. An event has happened, and cannot be taken back.
    pub(super) fn can_turn_back(&self) -> bool {
        !self.plan.is_delivery()
    }

    /// Whether a call that failed stays to be replayed, until a person gives it up and says why.
    pub(super) fn keeps_failed_calls(&self) -> bool {
        self.plan.is_delivery()
    }

    /// Whether the service sees the same `Idempotency-Key` after a repair, so that a consumer that keeps keys acts once.
    pub(super) fn keeps_its_key(&self) -> bool {
        self.plan.is_delivery()
    }

    /// Whether it has failed, and lets the next event of its key go ahead.
    pub(super) fn is_dead_letter(&self) -> bool {
        matches!(self.plan.mode, Mode::Delivery(OnFailure::DeadLetter)) && !self.stuck_causes().is_empty()
    }

    /// Whether it is to take up its definition as that is now, so that a mended URL mends a replay. That is safe only
    /// while no call has gone out under its present key.
    pub fn follows_edits(&self) -> bool {
        self.plan.is_delivery() && self.call_ids().all(|id| self[id].pods.is_empty() && self[id].verdict.is_none())
    }

    /// Its expressions see its input as `event`.
    pub(super) fn event_variable(&self) -> Option<(&'static str, Json)> {
        self.plan.is_delivery().then(|| ("event", self.start.input.clone()))
    }

    pub(super) fn advise_on_delivery(&self, call: CallId) -> Option<&'static str> {
        let advice = if matches!(self[call].verdict, Some(Verdict::Unknown(_))) {
            "Nobody knows whether the consumer got this event. Look in its own records. If it did, resolve the step as \
             succeeded. If not, resolve it as rejected, and then replay the event."
        } else {
            "The event was not delivered, and is kept. Mend the consumer or the Subscription and replay it, or abandon it."
        };
        self.plan.is_delivery().then_some(advice)
    }
}
