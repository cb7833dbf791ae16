//! One call of a step: its attempts, and what is known of their effect.

mod next;
mod resolved;

use std::time::Duration;

pub use next::{Move, Terms};
use sagamesh_crds::{
    Json,
    saga::{self, Rendered},
};
use sagamesh_wire::{
    Activity, Backoff, BarrierState, ServiceName,
    time::{Millis, millis},
};
use serde::{Deserialize, Serialize};

use super::{
    ChildReport, ChildStatus, Phase, Stop,
    event::{Doubt, Evidence, Finding, Outcome, Response, SelectedEndpoint, Verdict},
};

/// Between looks for evidence.
const POLL: Backoff = Backoff::from_millis(100, 5000);
/// Between looks at a barrier that has been away for long. Each look adds to the history.
const LONGEST_BARRIER_POLL: Millis = 300_000;

#[derive(Debug, Default)]
pub struct CallState {
    pub generation: u32,
    pub counters: Counters,
    pub waiting: Option<Waiting>,
    pub request: Option<Rendered>,
    pub in_flight: Option<SelectedEndpoint>,
    /// Set once the key has been sent to a sidecar.
    pub ledger: Option<ServiceName>,
    /// Every pod that it was sent to.
    pub pods: Vec<Option<String>>,
    pub last: Option<Outcome>,
    /// `None` when the next attempt need not wait.
    pub last_at: Option<Millis>,
    /// Once set, no later refusal clears it.
    doubts: Option<Doubts>,
    settling: Option<Settling>,
    /// Of a success.
    pub response: Option<Response>,
    /// The response is its probe's, so its own status is not known.
    pub was_probed: bool,
    /// The status of its latest attempt if that failed, and the body if that was a rejection.
    pub failure: Option<(u16, Json)>,
    /// Set once its child is known to exist.
    pub child: Option<Box<ChildReport>>,
    /// What its child has been told.
    pub stopped: Option<Stop>,
    pub verdict: Option<Verdict>,
    pub unconfirmed: bool,
    /// It was undone while a delivery might still have been running, whether or not that leaves the run unconfirmed.
    pub overtaken: bool,
    pub late_effect: bool,
    /// A person had it sent again while an earlier generation's outcome was unknown, or its child had left something.
    pub retried_in_doubt: bool,
    /// A delivery under an earlier key might still have been running when this one began.
    pub has_straggler: bool,
    /// A person said that it did not happen.
    pub written_off: bool,
    /// What is known of it rests on a person's word.
    pub vouched: bool,
    /// A person has looked into what it may have left behind, and nothing was sent to undo it since.
    pub confirmed: bool,
}

/// All that an attempt changes which ended as an earlier one did. It is stored.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// Counts every attempt's start and end, so that a result can be matched to its moment.
    pub(crate) serial: u32,
    /// Over all generations.
    pub(crate) total_attempts: u32,
    /// The same, with those that were never sent.
    pub(crate) tries: u32,
    attempts: u32,
    /// The latest tries, if none of them was sent.
    unsent: Option<Streak>,
    /// The resends that the service turned away while it worked.
    still_working: Option<Streak>,
}

/// For an endpoint to send the next attempt to.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub since: Millis,
    pub is_timed: bool,
    /// When to look again. It is not in the history, so a run that has been read anew looks at once.
    pub until: Millis,
}

/// Tries that use up no attempt, and are bounded by time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Streak {
    first: Millis,
    last: Millis,
    count: u32,
}

impl Streak {
    fn extend(streak: &mut Option<Self>, at: Millis) {
        let Self { first, count, .. } = streak.unwrap_or(Self { first: at, last: at, count: 0 });
        *streak = Some(Self { first, last: at, count: count + 1 });
    }

    /// A call gets at least as many tries as it has attempts, so that its backoff rides out what it was set to.
    fn is_over(self, limit: Duration, attempts: u32) -> bool {
        self.last - self.first >= millis(limit) && self.count >= attempts
    }
}

/// About the attempts that may have had an effect.
#[derive(Debug, Default)]
struct Doubts {
    why: String,
    timed_out: bool,
    /// One went to a pod without a sidecar.
    bypassed_ledger: bool,
    /// And that one may still be running, whatever the ledger says.
    lingers: bool,
    /// The service said that the work may go on, which its sidecar may have recorded as a refusal.
    may_be_misrecorded: bool,
    /// The service said that, or that it is still working. Only a barrier can show that it has stopped.
    continues: bool,
}

/// From the moment that the key is closed.
#[derive(Debug)]
struct Settling {
    since: Millis,
    looked_at: Millis,
    looks: u32,
    evidence: Evidence,
    /// Whether the probe was asked since the last look at the ledger.
    probed: bool,
    probe_found_nothing: bool,
    probe_found_refusal: bool,
}

impl CallState {
    pub fn has_begun(&self) -> bool {
        self.counters.serial > 0
    }

    /// Begun, and without a verdict.
    pub fn is_open(&self) -> bool {
        self.has_begun() && self.verdict.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| *verdict != Verdict::Succeeded)
    }

    /// Whether it is proven to have had no effect, in any generation.
    pub fn came_to_nothing(&self) -> bool {
        let is_refused = matches!(self.verdict, Some(Verdict::Rejected(_) | Verdict::Unsendable(_)));
        is_refused && (self.written_off || !self.retried_in_doubt)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Unknown(_)))
    }

    pub fn is_unsendable(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Unsendable(_)))
    }

    /// Its service has only promised to do it.
    pub fn was_accepted(&self) -> bool {
        // A person's word may have given it another response before the ledger heard.
        matches!(self.response, Some(Response { status: 202, .. }))
            || (self.vouched && matches!(self.finding(), Some(Finding::Happened(Response { status: 202, .. }))))
    }

    /// The ledger's latest.
    fn finding(&self) -> Option<&Finding> {
        self.settling.as_ref().map(|settling| &settling.evidence.finding)
    }

    pub fn may_have_arrived(&self) -> bool {
        self.in_flight.is_some() || self.is_in_doubt() || self.response.is_some()
    }

    /// Then what one delivery reports says nothing of the other.
    pub fn may_have_come_twice(&self, spec: &saga::CallPlan) -> bool {
        self.retried_in_doubt || (spec.idempotent && self.is_in_doubt())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubts.is_some()
    }

    pub fn is_settling(&self) -> bool {
        self.settling.is_some() && self.verdict.is_none()
    }

    pub fn sent(&mut self, request: Option<&Rendered>, endpoint: &SelectedEndpoint) {
        self.counters.serial += 1;
        self.waiting = None;
        self.request = self.request.take().or_else(|| request.cloned());
        self.ledger = endpoint.ledger.clone().or(self.ledger.take());
        self.in_flight = Some(endpoint.clone());
        if !self.pods.contains(&endpoint.pod) {
            self.pods.push(endpoint.pod.clone());
        }
    }

    pub fn ended(&mut self, outcome: &Outcome, at: Millis) {
        let endpoint = self.in_flight.take().unwrap_or_default();
        let interrupted = matches!(outcome, Outcome::Unknown { kind: Doubt::Interrupted, .. });
        self.counters.serial += 1;
        self.counters.tries += 1;
        self.waiting = None;
        match outcome {
            Outcome::Unsent { .. } => Streak::extend(&mut self.counters.unsent, at),
            Outcome::Unknown { kind: Doubt::StillWorking, .. } => Streak::extend(&mut self.counters.still_working, at),
            _ => self.counters.attempts += u32::from(!interrupted),
        }
        if !matches!(outcome, Outcome::Unsent { .. }) {
            (self.counters.total_attempts, self.counters.unsent) = (self.counters.total_attempts + 1, None);
        }
        (self.last, self.last_at) = (Some(outcome.clone()), (!interrupted).then_some(at));
        self.failure = match outcome {
            _ if self.child.is_some() => self.failure.take(),
            Outcome::Rejected(response) => Some((response.status, response.body.clone())),
            Outcome::Declined { status, .. } | Outcome::Unknown { status, .. } => {
                status.map(|status| (status, Json::null()))
            }
            _ => None,
        };
        match outcome {
            // The only doubt about a child's start is whether it exists.
            _ if self.child.is_some() => {}
            Outcome::ChildStarted => (self.child, self.doubts) = (Some(Box::default()), None),
            Outcome::Succeeded(response) => self.response = Some(response.clone()),
            Outcome::Unsent { .. } => {}
            Outcome::Rejected(_) | Outcome::Declined { .. } => {}
            Outcome::Unknown { why, kind, .. } => {
                let doubts = self.doubts.get_or_insert_with(|| Doubts { why: why.clone(), ..Doubts::default() });
                doubts.timed_out |= *kind == Doubt::TimedOut;
                doubts.bypassed_ledger |= endpoint.ledger.is_none();
                doubts.lingers |= endpoint.ledger.is_none() && *kind != Doubt::Responded;
                doubts.may_be_misrecorded |= *kind == Doubt::Continuing;
                doubts.continues |= matches!(kind, Doubt::Continuing | Doubt::StillWorking);
            }
        }
    }

    pub fn investigated(&mut self, evidence: &Evidence, at: Millis) {
        let (since, looks, probe_found_nothing) = self
            .settling
            .as_ref()
            .map_or((at, 1, false), |last| (last.since, last.looks + 1, last.probe_found_nothing));
        self.settling = Some(Settling {
            since,
            looked_at: at,
            looks,
            evidence: evidence.clone(),
            probed: false,
            probe_found_nothing,
            probe_found_refusal: self.settling.as_ref().is_some_and(|last| last.probe_found_refusal),
        });
        // The ledger may know of a delivery that no attempt's response told of.
        if matches!(evidence.finding, Finding::Unclear) || evidence.activity > Activity::Ended {
            self.doubts
                .get_or_insert_with(|| Doubts { why: "the ledger shows another delivery".into(), ..Doubts::default() });
        }
        self.note(&evidence.finding);
    }

    fn note(&mut self, finding: &Finding) {
        match finding {
            Finding::Happened(response) => _ = self.response.get_or_insert_with(|| response.clone()),
            Finding::Refused { status, body: Some(body) } if !matches!(self.last, Some(Outcome::Rejected(_))) => {
                self.failure = Some((*status, body.clone()))
            }
            _ => {}
        }
    }

    pub fn new_late_effects(&self, status: &ChildStatus) -> u32 {
        status.late_effects.saturating_sub(self.child.as_ref().map_or(0, |known| known.status.late_effects))
    }

    pub fn child_reported(&mut self, report: &ChildReport) {
        let output = report.output.clone().unwrap_or_else(Json::null);
        match report.status.end {
            Some(Phase::Completed) => _ = self.response.get_or_insert(Response { body: output, ..Response::bare(200) }),
            Some(Phase::Compensated) => self.failure = Some((422, output)),
            _ => {}
        }
        (self.child, self.doubts) = (Some(report.clone().into()), None);
    }

    pub fn probed(&mut self, finding: &Finding) {
        if let Some(settling) = &mut self.settling {
            settling.probed = true;
            settling.probe_found_nothing |= matches!(finding, Finding::Nothing);
            settling.probe_found_refusal |= matches!(finding, Finding::Refused { .. });
        }
        self.was_probed |= matches!(finding, Finding::Happened(_)) && self.response.is_none();
        self.note(finding);
    }

    pub fn renewed(&mut self) {
        let Self { generation, last_at, unconfirmed, late_effect, .. } = *self;
        let Counters { serial, total_attempts, tries, .. } = self.counters;
        let may_have_left_something =
            self.is_unknown() || (self.written_off && self.overtaken) || self.has_undone_child_that_left_something();
        let retried_in_doubt = self.retried_in_doubt || may_have_left_something;
        let is_out = self.has_straggler || self.might_be_running() || self.has_child_at_work();
        let has_straggler = is_out && !self.vouched && !self.confirmed;
        let (generation, serial) = (generation + 1, serial + 1);
        *self = Self {
            generation,
            counters: Counters { serial, total_attempts, tries, ..Counters::default() },
            last_at,
            unconfirmed,
            late_effect,
            retried_in_doubt,
            has_straggler,
            ..Self::default()
        };
    }

    /// The moments that its timeouts and its backoff run from.
    pub fn timers(&mut self) -> impl Iterator<Item = &mut Millis> {
        let streaks = self.counters.unsent.iter_mut().chain(&mut self.counters.still_working);
        (streaks.flat_map(|streak| [&mut streak.first, &mut streak.last]))
            .chain(self.settling.iter_mut().flat_map(|settling| [&mut settling.since, &mut settling.looked_at]))
            .chain(self.waiting.iter_mut().flat_map(|waiting| [&mut waiting.since, &mut waiting.until]))
            .chain(&mut self.last_at)
    }

    pub fn barrier(&self) -> BarrierState {
        self.settling.as_ref().map_or(BarrierState::Absent, |settling| settling.evidence.barrier)
    }

    /// Whether the ledger cannot speak for some attempt that is in doubt.
    fn is_unledgered(&self, doubts: &Doubts) -> bool {
        doubts.bypassed_ledger || (doubts.may_be_misrecorded && self.barrier() != BarrierState::Settled)
    }

    pub fn has_settled_for(&self, period: Duration, now: Millis) -> bool {
        self.settling.as_ref().is_some_and(|settling| now >= settling.since + millis(period))
    }

    fn activity(&self) -> Activity {
        let Some(doubts) = &self.doubts else { return Activity::Ended };
        let may_go_on = doubts.lingers || (doubts.continues && self.barrier() != BarrierState::Settled);
        let unseen = if may_go_on { Activity::Possible } else { Activity::Ended };
        match &self.settling {
            Some(settling) if self.barrier() == BarrierState::Awaited => {
                settling.evidence.activity.max(Activity::Awaited)
            }
            Some(settling) if settling.evidence.pods_ended => Activity::Ended,
            Some(settling) => settling.evidence.activity.max(unseen),
            None => Activity::Possible,
        }
    }

    pub fn might_be_running(&self) -> bool {
        self.activity() > Activity::Ended || self.has_child_with_call_out()
    }

    pub fn has_child_with_call_out(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.status.may_land)
    }

    pub fn has_child_at_work(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.status.may_be_at_work)
    }

    /// An effect that nothing takes back, or a call that may still land.
    pub fn has_undone_child_that_left_something(&self) -> bool {
        let has_left_something = |status: &ChildStatus| {
            status.end == Some(Phase::Compensated) && (status.is_partial || status.may_land || status.may_be_at_work)
        };
        self.child.as_ref().is_some_and(|child| has_left_something(&child.status))
    }

    pub fn has_abandoned_child(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.status.end == Some(Phase::Abandoned))
    }

    pub fn may_still_land(&self) -> bool {
        self.in_flight.is_some() || self.might_be_running()
    }

    /// Whether it is in doubt, and the ledger has yet to be asked.
    pub fn has_open_key(&self) -> bool {
        self.ledger.is_some() && !self.is_key_closed() && self.is_in_doubt() && self.in_flight.is_none()
    }

    pub fn is_key_closed(&self) -> bool {
        self.settling.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.activity() == Activity::Running
    }

    /// Whether the run is likely to hear more of it, even if it has ended.
    pub fn is_still_expected(&self) -> bool {
        self.is_running() || self.in_flight.is_some() || self.has_child_with_call_out()
    }

    fn awaits_record(&self) -> bool {
        self.activity() >= Activity::Awaited
    }

    /// When to look again, before an action with a verdict is undone: an earlier attempt may still be on its way.
    pub fn look_before_undoing(&self, settle_timeout: Duration) -> Option<Millis> {
        let Some(settling) = &self.settling else {
            return (self.doubts.is_some() || self.ledger.is_some()).then_some(0);
        };
        let deadline = settling.deadline(settle_timeout);
        (self.awaits_record() && settling.looked_at < deadline).then(|| settling.next_look().min(deadline))
    }

    /// When to look again, before its run's locks go to another run that a late delivery could overtake.
    pub fn look_before_unlocking(&self, settle_timeout: Duration) -> Option<Millis> {
        let Some(settling) = &self.settling else { return Some(0) };
        let deadline = settling.deadline(settle_timeout);
        (settling.looked_at < deadline).then(|| settling.next_look().min(deadline))
    }

    /// When to look again at a delivery that the ledger knows to be running, or at one that was abandoned unexamined.
    pub fn look_while_running(&self) -> Option<Millis> {
        match &self.settling {
            Some(settling) => self.is_running().then(|| settling.next_look()),
            None => (self.is_open() && self.in_flight.is_none() && self.ledger.is_some()).then_some(0),
        }
    }
}

impl Settling {
    /// A barrier is sure to answer in the end, so it is waited for however long it is away.
    fn deadline(&self, settle_timeout: Duration) -> Millis {
        if self.evidence.barrier == BarrierState::Awaited { Millis::MAX } else { self.since + millis(settle_timeout) }
    }

    fn next_look(&self) -> Millis {
        let waited = if self.evidence.barrier == BarrierState::Awaited { self.looked_at - self.since } else { 0 };
        self.looked_at + millis(POLL.delay(self.looks, 0.0)).max((waited / 10).min(LONGEST_BARRIER_POLL))
    }
}
