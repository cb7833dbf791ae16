//! What became of one key. Pure: time comes in with each call.

mod tokens;

use sagamesh_wire::{
    Activity, Claim, ClaimId, Decision, Ending, Fingerprint, Reading, ServiceName, ServicePort, StoredResponse, status,
    time::Millis,
};
use serde::{Deserialize, Serialize};
use tokens::Token;
pub use tokens::{OpenToken, Reach, Settlement};

/// A sidecar that has not renewed a claim for this long is silent.
const SILENCE: Millis = 10_000;
/// A key that is declined again and again must not grow without end.
const MAX_CLAIMS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Millis,
    /// No sidecar could be heard before this, so silence counts from here at the earliest.
    pub listening_since: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    fingerprint: Option<Fingerprint>,
    claims: Vec<(ClaimId, Delivery)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tokens: Vec<Token>,
    /// The backend with a barrier that every delivery in doubt went to from a gateway. A repeat may go there again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settled_at: Option<ServiceName>,
    /// Whether a claim that may have had an effect was dropped from the list.
    forgotten: bool,
    closed: bool,
    /// The namespace, saga and id of the run that closed the key, which must hear of a late record.
    pub closed_by: Option<[String; 3]>,
    diverted_to: Option<ServicePort>,
    /// Counts the times that its life was prolonged for an enqueued repeat.
    prolonged: u32,
    /// The claim whose response stands: the first success, or else the latest response.
    #[serde(rename = "answered_by")]
    responded_by: Option<ClaimId>,
    /// Stored apart, since it may be dropped.
    #[serde(skip)]
    pub response: Option<StoredResponse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Delivery {
    Running {
        #[serde(rename = "heard")]
        renewed_at: Millis,
    },
    Overran,
    Released,
    /// As good as released, unless its barrier finds a commit.
    Declined {
        status: u16,
    },
    /// A tombstone has its token.
    Fenced,
    Died,
    #[serde(rename = "Answered")]
    Responded {
        status: u16,
    },
}

impl Delivery {
    fn activity(self, moment: Moment) -> Activity {
        match self {
            Self::Running { renewed_at } if (moment.now - renewed_at.max(moment.listening_since)).abs() < SILENCE => {
                Activity::Running
            }
            Self::Running { .. } | Self::Overran => Activity::Awaited,
            Self::Responded { status } if status::may_outlive(status) => Activity::Possible,
            Self::Responded { .. } | Self::Released | Self::Declined { .. } | Self::Fenced | Self::Died => {
                Activity::Ended
            }
        }
    }

    fn may_have_had_effect(self) -> bool {
        match self {
            Self::Released | Self::Declined { .. } | Self::Fenced => false,
            Self::Responded { status } => !status::refuses(status),
            _ => true,
        }
    }
}

impl Entry {
    pub fn read(&self, moment: Moment) -> Reading {
        let others = self.claims.iter().filter(|(id, _)| Some(*id) != self.responded_by);
        let activities = self.claims.iter().map(|(_, delivery)| delivery.activity(moment));
        Reading {
            status: self.status(),
            response: self.response.clone(),
            doubt: self.forgotten
                || self.has_unchecked_decline(moment)
                || others.into_iter().any(|(_, delivery)| delivery.may_have_had_effect()),
            activity: activities.chain(self.forgotten.then_some(Activity::Possible)).max().unwrap_or_default(),
            barrier: self.barrier_state(moment),
        }
    }

    pub fn is_new(&self) -> bool {
        *self == Self::default()
    }

    fn status(&self) -> Option<u16> {
        self.claims.iter().find_map(|claim| match *claim {
            (id, Delivery::Responded { status }) if Some(id) == self.responded_by => Some(status),
            _ => None,
        })
    }

    pub fn claim(&mut self, claim: &Claim, moment: Moment) -> Decision {
        let reading = self.read(moment);
        if let Some(first) = &self.fingerprint {
            if !first.is_of_same_request(&claim.fingerprint) {
                return Decision::KeyReused;
            }
            if !first.is_by_same_caller(&claim.fingerprint) && !reading.shows_no_delivery() {
                return Decision::CredentialChanged;
            }
        }
        if self.closed {
            return Decision::Closed { diverted_to: self.diverted_to.clone() };
        }
        if reading.is_done() && !(claim.idempotent && self.may_be_busy_with_fenced()) {
            let is_whole = |response: &StoredResponse| response.row().is_none_or(|row| row.has_body);
            return reading.response.filter(is_whole).map_or(Decision::ResponseNotStored, Decision::Replay);
        }
        // A known id was given up by its sidecar before it arrived here.
        if reading.activity == Activity::Running || self.claims.iter().any(|(id, _)| *id == claim.id) {
            return Decision::Running;
        }
        let is_settled_further_on = claim.settled_at.is_some() && claim.settled_at == self.settled_at;
        if !reading.shows_no_delivery() && !is_settled_further_on && !claim.idempotent {
            return reading.response.filter(|_| !reading.doubt).map_or(Decision::OutcomeUnknown, Decision::Replay);
        }
        // None of these is running, so they are silent. A later restart of the operator must not make them look alive.
        for (_, delivery) in self.claims.iter_mut().filter(|(_, state)| matches!(state, Delivery::Running { .. })) {
            *delivery = Delivery::Overran;
        }
        (self.fingerprint, self.settled_at) = (Some(claim.fingerprint.clone()), claim.settled_at.clone());
        self.add(claim.id, Delivery::Running { renewed_at: moment.now });
        self.tokens.extend(claim.barrier.clone().map(|barrier| Token::new(claim.id, barrier, moment.now)));
        Decision::Deliver
    }

    /// Whether the claim repeats a call that is neither done nor running, so that what became of that decides it.
    pub fn hangs_on_earlier(&self, claim: &Claim, moment: Moment) -> bool {
        let reading = self.read(moment);
        self.fingerprint.as_ref().is_some_and(|first| first.is_of_same_request(&claim.fingerprint))
            && !(self.closed || reading.is_done() || reading.activity == Activity::Running)
    }

    pub fn renew(&mut self, claim: ClaimId, now: Millis) {
        if let Some((_, open @ (Delivery::Running { .. } | Delivery::Overran))) =
            self.claims.iter_mut().find(|(id, _)| *id == claim)
        {
            *open = Delivery::Running { renewed_at: now };
        }
    }

    /// Changes only this claim, and only while it has not ended, so a record may come late or twice.
    pub fn record(&mut self, claim: ClaimId, ending: Ending) {
        let (delivery, response) = match ending {
            Ending::Released => (Delivery::Released, None),
            Ending::Declined { status } if self.token(claim).is_some() => (Delivery::Declined { status }, None),
            Ending::Declined { .. } => (Delivery::Released, None),
            Ending::Died => (Delivery::Died, None),
            Ending::Overran => (Delivery::Overran, None),
            Ending::Responded { status, .. } if status::refuses(status) && self.is_being_fenced(claim) => {
                (Delivery::Died, None)
            }
            Ending::Responded { status, response } => (Delivery::Responded { status }, response),
        };
        let is_success = matches!(delivery, Delivery::Responded { status } if status::shows_effect(status));
        match self.claims.iter().find(|(id, _)| *id == claim) {
            Some((_, Delivery::Running { .. } | Delivery::Overran)) => self.end(claim, delivery, response),
            // The service has passed over the tombstone.
            Some((_, Delivery::Fenced)) if is_success => self.end(claim, delivery, response),
            Some(_) if is_success && response.is_some() && self.rests_on_row(claim) => {
                self.responded_by = None;
                self.end(claim, delivery, response);
            }
            Some(_) => {}
            // Nothing tells whose request this responds to, so it is shown to no one.
            None => self.end(claim, delivery, None),
        }
    }

    fn end(&mut self, claim: ClaimId, delivery: Delivery, response: Option<StoredResponse>) {
        let has_succeeded = self.status().is_some_and(|status| status < 400);
        match self.claims.iter_mut().find(|(id, _)| *id == claim) {
            Some((_, open)) => *open = delivery,
            None => self.add(claim, delivery),
        }
        if matches!(delivery, Delivery::Responded { .. }) && !has_succeeded {
            (self.responded_by, self.response) = (Some(claim), response);
        }
    }

    /// Whether repeats get the response of this claim.
    pub fn replays(&self, claim: ClaimId, moment: Moment) -> bool {
        self.responded_by == Some(claim)
            && !self.closed
            && self.read(moment).is_done()
            && !self.may_be_busy_with_fenced()
    }

    /// No claim is granted from now on. Those that were granted stay, and can still be recorded.
    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn prolong(&mut self) {
        self.prolonged += u32::from(!self.claims.is_empty());
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Closes the key in favour of another Service, if it has had no effect here.
    pub fn divert(&mut self, to: &ServicePort, moment: Moment) -> bool {
        if !self.closed && self.read(moment).shows_no_delivery() {
            (self.closed, self.diverted_to) = (true, Some(to.clone()));
        }
        self.diverted_to.as_ref() == Some(to)
    }

    fn add(&mut self, id: ClaimId, delivery: Delivery) {
        if self.claims.len() >= MAX_CLAIMS {
            let spare = self.claims.iter().enumerate().filter(|(_, (id, _))| Some(*id) != self.responded_by);
            if let Some((oldest, _)) = spare.min_by_key(|(at, (_, delivery))| (delivery.may_have_had_effect(), *at)) {
                let (dropped, delivery) = self.claims.remove(oldest);
                self.forgotten |= delivery.may_have_had_effect();
                self.tokens.retain(|token| token.claim != dropped);
            }
        }
        self.claims.push((id, delivery));
    }
}

#[cfg(test)]
mod tests;
