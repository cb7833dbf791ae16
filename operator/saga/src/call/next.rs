//! What to do next about a call.

use std::time::Duration;

use sagamesh_crds::saga;
use sagamesh_wire::{
    Backoff, BarrierState,
    time::{Millis, millis},
};

use super::CallState;
use crate::{
    ChildStatus, Phase,
    event::{Doubt, Finding, Outcome, Verdict},
};

/// A `Retry-After` is obeyed up to this.
const LONGEST_PAUSE: Millis = 3_600_000;
/// After this many keys of a call have come to nothing behind a barrier, a person has to ask for more.
const MAX_FENCED_KEYS: u32 = 50;

/// What the step and the run ask of a call.
pub struct Terms<'a> {
    pub spec: &'a saga::CallPlan,
    pub has_probe: bool,
    pub settle_timeout: Duration,
    /// A compensation, or a step past the point of no return: it must get done.
    pub persistent: bool,
    pub fails_on_timeout: bool,
    /// After a rejection the work is done in another way, or others' work is undone for good.
    pub needs_proof: bool,
    /// The run must be undone, so nothing more is sent.
    pub withdrawn: bool,
    /// From 0 to 1.
    pub jitter: f64,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    Send {
        at: Millis,
    },
    /// Close the key, read its entry, and see whether its pods have ended.
    Investigate {
        at: Millis,
    },
    Probe,
    Renew,
    /// Its child has yet to end.
    AwaitChild,
    Conclude(Verdict),
}

impl CallState {
    /// The next move of a call that has no verdict and no attempt in flight.
    pub fn next(&self, terms: &Terms<'_>) -> Move {
        match self.next_of_this_generation(terms) {
            Move::Conclude(Verdict::Rejected(why)) if self.retried_in_doubt => {
                Move::Conclude(Verdict::Unknown(format!("its retry {why}, which says nothing of the first time")))
            }
            next => next,
        }
    }

    /// The verdict that late evidence gives a call that was written off as unknown.
    pub fn reconsidered(&self, terms: &Terms<'_>) -> Option<Verdict> {
        self.settled(terms).filter(|verdict| !(self.retried_in_doubt && matches!(verdict, Verdict::Rejected(_))))
    }

    fn next_of_this_generation(&self, terms: &Terms<'_>) -> Move {
        if let Some(child) = &self.child {
            return verdict_of_child(&child.status, terms).map_or(Move::AwaitChild, Move::Conclude);
        }
        let Some(settling) = &self.settling else {
            return if self.response.is_some() {
                Move::Conclude(Verdict::Succeeded)
            } else if self.may_send(terms) {
                Move::Send { at: self.waiting.map_or_else(|| self.due(terms), |waiting| waiting.until) }
            } else if self.doubts.is_none() && self.ledger.is_none() {
                Move::Conclude(self.rejection(terms))
            } else {
                Move::Investigate { at: 0 }
            };
        };
        if let Some(verdict) = self.settled(terms) {
            let refused = matches!(self.last, Some(Outcome::Rejected(_)))
                || matches!(settling.evidence.finding, Finding::Refused { .. })
                || settling.probe_found_refusal;
            // A service that always fails would otherwise fill the history, and its barrier with tombstones.
            let is_hopeless =
                self.barrier() == BarrierState::Settled && (self.generation + 1).is_multiple_of(MAX_FENCED_KEYS);
            let again = terms.persistent && !refused && !is_hopeless && matches!(verdict, Verdict::Rejected(_));
            return if again { Move::Renew } else { Move::Conclude(verdict) };
        }
        let out_of_time = settling.looked_at >= settling.deadline(terms.settle_timeout);
        if terms.has_probe && !settling.probed && (out_of_time || !self.is_running()) {
            Move::Probe
        } else if !out_of_time && (terms.has_probe || self.awaits_record()) {
            Move::Investigate { at: settling.next_look().min(settling.deadline(terms.settle_timeout)) }
        } else {
            Move::Conclude(Verdict::Unknown(self.doubts.as_ref().map(|doubts| doubts.why.clone()).unwrap_or_default()))
        }
    }

    fn may_send(&self, terms: &Terms<'_>) -> bool {
        let harmless = terms.spec.idempotent || terms.spec.child().is_some() || self.doubts.is_none();
        // Sidecars will not deliver the key twice, as long as every attempt in doubt went to one.
        let deduplicated = self.doubts.as_ref().is_some_and(|doubts| !self.is_unledgered(doubts));
        !terms.withdrawn
            && !matches!(self.last, Some(Outcome::Rejected(_) | Outcome::Unknown { kind: Doubt::Spent, .. }))
            && !self.failed_by_timeout(terms)
            && (harmless || deduplicated)
            && (self.has_attempts_left(terms) || (terms.persistent && harmless))
    }

    fn has_attempts_left(&self, terms: &Terms<'_>) -> bool {
        let saga::CallPlan { attempts, timeout, .. } = *terms.spec;
        self.counters.attempts < attempts
            && !self.counters.unsent.is_some_and(|streak| streak.is_over(timeout, attempts))
            && !self.counters.still_working.is_some_and(|streak| streak.is_over(terms.settle_timeout, 0))
    }

    fn failed_by_timeout(&self, terms: &Terms<'_>) -> bool {
        terms.fails_on_timeout && self.doubts.as_ref().is_some_and(|doubts| doubts.timed_out)
    }

    fn due(&self, terms: &Terms<'_>) -> Millis {
        let (initial, max) = terms.spec.backoff;
        let asked = match self.last {
            Some(Outcome::Declined { retry_after, .. } | Outcome::Unknown { retry_after, .. }) => {
                retry_after.unwrap_or(0)
            }
            _ => 0,
        };
        let pause = millis(Backoff { initial, max }.delay(self.counters.tries, terms.jitter))
            .max(asked.clamp(1, LONGEST_PAUSE));
        // The last try of a streak falls on its deadline, and not a whole backoff later.
        let deadline = match (&self.last, self.counters.unsent, self.counters.still_working) {
            (Some(Outcome::Unsent { .. }), Some(streak), _) => streak.first + millis(terms.spec.timeout),
            (Some(Outcome::Unknown { kind: Doubt::StillWorking, .. }), _, Some(streak)) => {
                streak.first + millis(terms.settle_timeout)
            }
            _ => 0,
        };
        self.last_at.map_or(0, |at| if at < deadline { deadline.min(at + pause) } else { at + pause })
    }

    /// The verdict that the evidence so far supports, if any.
    fn settled(&self, terms: &Terms<'_>) -> Option<Verdict> {
        let settling = self.settling.as_ref()?;
        if self.response.is_some() {
            return Some(if self.failed_by_timeout(terms) { Verdict::Overdue } else { Verdict::Succeeded });
        }
        let Some(doubts) = &self.doubts else { return Some(self.rejection(terms)) };
        // Absence is proof only if the ledger saw every attempt in doubt.
        let ledger_saw_all = !self.is_unledgered(doubts);
        match settling.evidence.finding {
            Finding::Refused { status, .. } if ledger_saw_all => {
                Some(Verdict::Rejected(format!("was rejected: {status}")))
            }
            Finding::Nothing if ledger_saw_all && self.barrier() == BarrierState::Settled => {
                Some(Verdict::Rejected(format!("did not happen, says its barrier, after: {}", doubts.why)))
            }
            Finding::Nothing if ledger_saw_all => {
                Some(Verdict::Rejected(format!("was never delivered: {}", doubts.why)))
            }
            _ if settling.probe_found_refusal => Some(Verdict::Rejected("was rejected, says its probe".into())),
            _ if settling.probe_found_nothing => {
                Some(Verdict::Rejected(format!("did not happen, says its probe, after: {}", doubts.why)))
            }
            _ => None,
        }
    }

    fn rejection(&self, terms: &Terms<'_>) -> Verdict {
        Verdict::Rejected(match &self.last {
            Some(Outcome::Rejected(response)) if terms.spec.child().is_some() => {
                format!("could not start its child: {}", response.body.as_scalar().unwrap_or_default())
            }
            Some(Outcome::Rejected(response)) => format!("was rejected: {}", response.status),
            Some(Outcome::Declined { why, .. }) if !terms.withdrawn => format!("ran out of attempts: {why}"),
            Some(Outcome::Unsent { why }) if !terms.withdrawn => format!("could not be sent in time: {why}"),
            _ => "was withdrawn".into(),
        })
    }
}

fn verdict_of_child(status: &ChildStatus, terms: &Terms<'_>) -> Option<Verdict> {
    Some(match status.end? {
        Phase::Completed => Verdict::Succeeded,
        Phase::Compensated if terms.needs_proof && status.is_flagged() => return None,
        Phase::Compensated => Verdict::Rejected(format!(
            "was rejected: its child was undone, since {}",
            status.reason.as_deref().unwrap_or_default()
        )),
        _ => Verdict::Unknown("its child was abandoned".into()),
    })
}
