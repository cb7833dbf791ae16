//! The deliveries of a key that carried a barrier's token, and what the barrier said of them.

use sagamesh_store::barrier::{RETENTION, Row};
use sagamesh_wire::{
    Activity, BarrierState, BarrierUse, ClaimId, Digest, StoredResponse, status,
    time::{Millis, millis},
};
use serde::{Deserialize, Serialize};

use super::{Delivery, Entry, Moment};

/// A token is not looked for once its row might have been deleted, by a clock that is up to this far off.
const MARGIN: Millis = 24 * 3_600_000;
/// After this long without a renewal a delivery is settled, even if its sidecar may not have been able to get through.
const LONGEST_SILENCE: Millis = 30_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Token {
    pub claim: ClaimId,
    barrier: BarrierUse,
    given_at: Millis,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Given,
    /// A tombstone may be in its place.
    Fencing,
    Fenced,
    /// Settled without a tombstone.
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Settlement {
    Found(Row),
    /// The service declined, and nothing speaks against that.
    Believed,
    /// The barrier is distrusted, or no longer in the policy.
    Unusable,
}

/// A delivery that its barrier is to be asked about.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenToken {
    pub claim: ClaimId,
    pub barrier: Digest,
    /// It was declined with a 4xx, as anyone can bring about. So it gets no tombstone, and does not wait for the table.
    pub was_turned_away: bool,
}

/// Which deliveries a barrier is to settle.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    InDoubt,
    /// Nobody will wait any longer for those that are running, either.
    All,
}

impl Token {
    pub fn new(claim: ClaimId, barrier: BarrierUse, given_at: Millis) -> Self {
        Self { claim, barrier, given_at, stage: Stage::Given }
    }

    fn is_recent(&self, moment: Moment) -> bool {
        moment.now - self.given_at < millis(RETENTION) - MARGIN
    }
}

impl Delivery {
    /// Whether its transaction may have committed, or may yet, for all that the service has said.
    fn is_open(self) -> bool {
        match self {
            Self::Running { .. } | Self::Overran | Self::Died | Self::Declined { .. } => true,
            Self::Responded { status } => status::is_failure(status),
            Self::Released | Self::Fenced => false,
        }
    }
}

impl Entry {
    pub(super) fn token(&self, claim: ClaimId) -> Option<&Token> {
        self.tokens.iter().find(|token| token.claim == claim)
    }

    /// The barrier in which this claim's row can be looked for.
    pub fn barrier_of(&self, claim: ClaimId, moment: Moment) -> Option<Digest> {
        self.token(claim).filter(|token| token.is_recent(moment)).map(|token| token.barrier.id.clone())
    }

    /// Then its refusal may only be the service's word for running into the tombstone.
    pub(super) fn is_being_fenced(&self, claim: ClaimId) -> bool {
        self.token(claim).is_some_and(|token| token.stage == Stage::Fencing)
    }

    pub fn was_fenced(&self, claim: ClaimId) -> bool {
        self.token(claim).is_some_and(|token| token.stage == Stage::Fenced)
    }

    fn unsettled(&self) -> impl Iterator<Item = (&Token, Delivery)> {
        let open = self.claims.iter().filter(|(_, delivery)| delivery.is_open());
        open.filter_map(|&(id, delivery)| {
            Some((self.token(id).filter(|token| matches!(token.stage, Stage::Given | Stage::Fencing))?, delivery))
        })
    }

    pub fn awaits_barrier(&self, moment: Moment) -> bool {
        self.unsettled().any(|(token, _)| token.is_recent(moment))
    }

    pub(super) fn has_unchecked_decline(&self, moment: Moment) -> bool {
        self.unsettled()
            .any(|(token, delivery)| matches!(delivery, Delivery::Declined { .. }) && token.is_recent(moment))
    }

    pub(super) fn barrier_state(&self, moment: Moment) -> BarrierState {
        let speaks_for_all = || {
            !self.forgotten
                && self.claims.iter().all(|(id, _)| self.token(*id).is_some())
                && self.unsettled().next().is_none()
        };
        if self.awaits_barrier(moment) {
            BarrierState::Awaited
        } else if !self.tokens.is_empty() && speaks_for_all() {
            BarrierState::Settled
        } else {
            BarrierState::Absent
        }
    }

    /// Each outage starts the count of silence anew, so a run of them would keep a dead sidecar's claim running for good. To
    /// fence a delivery is safe even if it is alive.
    pub fn give_up_on_the_silent(&mut self, moment: Moment) {
        for (id, delivery) in &mut self.claims {
            let is_silent =
                matches!(*delivery, Delivery::Running { renewed_at } if moment.now - renewed_at >= LONGEST_SILENCE);
            if is_silent && self.tokens.iter().any(|token| token.claim == *id) {
                *delivery = Delivery::Overran;
            }
        }
    }

    /// The claims that are to be settled now. This must be stored before a tombstone is inserted.
    pub fn begin_settling(&mut self, reach: Reach, moment: Moment) -> Vec<OpenToken> {
        let due = self.unsettled().filter(|(token, delivery)| {
            token.is_recent(moment) && (reach == Reach::All || delivery.activity(moment) != Activity::Running)
        });
        let due = Vec::from_iter(due.map(|(token, delivery)| OpenToken {
            claim: token.claim,
            barrier: token.barrier.id.clone(),
            was_turned_away: matches!(delivery, Delivery::Declined { status: ..500 }),
        }));
        for token in self.tokens.iter_mut().filter(|token| due.iter().any(|open| open.claim == token.claim)) {
            token.stage = Stage::Fencing;
        }
        due
    }

    /// Changes only a delivery that is still open, so the service's own response stands if it came first.
    pub fn settle(&mut self, claim: ClaimId, settlement: &Settlement) {
        let Some(is_grpc) =
            self.unsettled().find(|(token, _)| token.claim == claim).map(|(token, _)| token.barrier.is_grpc)
        else {
            return;
        };
        let (stage, delivery, response) = match settlement {
            Settlement::Unusable | Settlement::Found(Row::TooNew) => {
                return self.tokens.retain(|token| token.claim != claim);
            }
            Settlement::Believed => (Stage::Done, Delivery::Released, None),
            Settlement::Found(Row::Tombstone) => (Stage::Fenced, Delivery::Fenced, None),
            Settlement::Found(Row::Committed { status: Some(status), .. })
                if status::declines(*status, &Default::default(), &[]) =>
            {
                (Stage::Done, Delivery::Released, None)
            }
            Settlement::Found(Row::Committed { status, body }) => {
                let response = StoredResponse::of_row(*status, body.as_deref().filter(|_| !is_grpc));
                (Stage::Done, Delivery::Responded { status: response.status }, Some(response))
            }
        };
        self.tokens.iter_mut().filter(|token| token.claim == claim).for_each(|token| token.stage = stage);
        if self.responded_by == Some(claim) {
            (self.responded_by, self.response) = (None, None);
        }
        self.end(claim, delivery, response);
    }

    /// Whether this claim's response stands, and is only what its row gave.
    pub(super) fn rests_on_row(&self, claim: ClaimId) -> bool {
        self.responded_by == Some(claim) && self.response.as_ref().is_some_and(|response| response.row().is_some())
    }

    /// A service that keeps keys says this of a handler that is still running, even one that can no longer commit.
    pub(super) fn may_be_busy_with_fenced(&self) -> bool {
        self.status() == Some(409) && self.tokens.iter().any(|token| token.stage == Stage::Fenced)
    }
}

#[cfg(test)]
mod tests;
