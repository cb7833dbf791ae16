//! What a person has said of a call, held against what its service has.

use sagamesh_crds::Json;

use super::CallState;
use crate::event::{Finding, Outcome};

impl CallState {
    /// Whether a person has said that it succeeded, and the ledger that it was refused.
    pub fn was_refused_after_all(&self) -> bool {
        let is_refused = matches!(self.finding(), Some(Finding::Refused { .. }));
        self.vouched && !self.written_off && !self.retried_in_doubt && is_refused && self.own_body().is_none()
    }

    /// Whether its response may be that of another effect than the one that it is flagged for.
    pub fn may_hold_another_response(&self) -> bool {
        let Some(held) = &self.response else { return false };
        let is_misremembered = self.own_body().map_or(self.late_effect, |own| disagree(own, &held.body));
        self.retried_in_doubt || (self.vouched && is_misremembered)
    }

    /// Whether a body that a person gives cannot be the response of this call's only effect.
    pub fn contradicts(&self, body: &Json) -> bool {
        !self.retried_in_doubt && self.own_body().is_some_and(|own| disagree(own, body))
    }

    /// Of the success that its service reported, whatever a person has said.
    fn own_body(&self) -> Option<&Json> {
        match (&self.last, self.finding()) {
            (Some(Outcome::Succeeded(response)), _) | (_, Some(Finding::Happened(response))) => Some(&response.body),
            _ => None,
        }
    }
}

/// A person gives only the fields that are read, and may add some that the service left out.
fn disagree(own: &Json, given: &Json) -> bool {
    match (own.as_object(), given.as_object()) {
        (Some(own), Some(given)) => {
            given.iter().any(|(name, given)| own.get(name).is_some_and(|own| disagree(own, given)))
        }
        _ => own != given && *own != Json::null(),
    }
}
