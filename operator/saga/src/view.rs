//! A run as the API shows it.

use jiff::Timestamp;
use sagamesh_crds::{
    Json,
    saga::{Awaited, Step},
};
use sagamesh_wire::time::Millis;
use serde::{Deserialize, Serialize};

use super::{
    Phase, Relative, Remedies, Run, Stuck,
    event::{AwaitEnd, Verdict},
    step::{Progress, StepState},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    pub id: String,
    pub saga: String,
    pub phase: Phase,
    pub reason: Option<String>,
    pub stuck: Option<Stuck>,
    pub unconfirmed: bool,
    /// Why it is paused, if it is. It is not part of the run's own state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
    pub output: Option<Json>,
    /// What failed it, as `run.error` has that. It is left out of listings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Relative>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub steps: Vec<StepView>,
    /// This and the rest are left out of listings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<LockHolder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedies: Option<Remedies>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Relative>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryItem>,
}

/// The earliest run in the way of a lock. It may itself be waiting for another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockHolder {
    pub key: String,
    pub saga: String,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Good,
    Doubt,
    Bad,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepView {
    pub name: String,
    pub state: String,
    /// Of its action.
    pub attempts: u32,
    /// The alternative of a `firstOf` whose turn it is, or was last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// When its sleep ends, or its next poll is due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryItem {
    pub at: Timestamp,
    /// The step, with its item in brackets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub message: String,
    pub tone: Tone,
    /// Of a response or a signal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Json>,
}

pub(crate) fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap_or_default()
}

impl StepView {
    /// Its state, with its alternative or the end of its sleep.
    pub fn status(&self) -> String {
        match (&self.alternative, self.next_at) {
            (Some(alternative), _) => format!("{} ({alternative})", self.state),
            (_, Some(end)) if self.state == "Sleeping" => format!("Sleeping until {end:.0}"),
            _ => self.state.clone(),
        }
    }
}

impl RunView {
    /// Why it is stuck, and failing that why it is waiting or was undone.
    pub fn why(&self) -> Option<&str> {
        self.stuck.as_ref().map(|stuck| &*stuck.reason).or(self.reason.as_deref())
    }

    /// The steps in progress.
    pub fn current_steps(&self) -> impl Iterator<Item = &str> {
        let is_current = |step: &&StepView| {
            let is_stuck = self.stuck.as_ref().is_some_and(|stuck| stuck.step.as_ref() == Some(&step.name));
            is_stuck
                || (!self.phase.is_end()
                    && matches!(
                        step.state.as_str(),
                        "Running" | "Settling" | "Awaiting" | "Polling" | "Sleeping" | "Compensating"
                    ))
        };
        self.steps.iter().filter(is_current).map(|step| step.name.as_str())
    }

    /// Whether waiting for it could take any time at all: it has ended, is stuck, or awaits a signal. Or it sleeps for
    /// more than a minute from `now`.
    pub fn is_at_rest(&self, now: Millis) -> bool {
        let sleeps_long = |step: &StepView| step.state == "Sleeping" && step.next_at > Some(timestamp(now + 60_000));
        self.phase.is_end()
            || self.stuck.is_some()
            || self.steps.iter().any(|step| step.state == "Awaiting" || sleeps_long(step))
    }
}

impl Run {
    pub fn view(&self, saga: &str) -> RunView {
        let tracked = self.plan.is_tracked().then(|| self.tracked_states());
        let step = |(index, (step, state)): (usize, (&Step, &StepState))| StepView {
            name: step.name.clone(),
            state: tracked.as_ref().map_or_else(|| self.state_of(step, state), |states| states[index]).into(),
            attempts: state
                .units
                .iter()
                .map(|unit| unit.action.counters.total_attempts + u32::from(unit.action.in_flight.is_some()))
                .sum(),
            alternative: step
                .alternatives()
                .get(state.alternative)
                .filter(|_| state.has_begun())
                .map(|alternative| alternative.name.clone()),
            next_at: self.next_at(index).map(timestamp),
        };
        RunView {
            id: self.start.id.clone(),
            saga: saga.into(),
            phase: self.phase,
            reason: self.reason(),
            stuck: self.stuck.clone(),
            unconfirmed: self.is_unconfirmed(),
            output: self.output.clone(),
            error: self.error(),
            parent: self.child_of().map(|parent| Relative { saga: parent.saga.clone(), id: parent.id.clone() }),
            started_at: timestamp(self.started_at),
            ended_at: self.ended_at.map(timestamp),
            steps: self.plan.steps.iter().zip(&self.steps).enumerate().map(step).collect(),
            ..RunView::default()
        }
    }

    fn is_announcing(&self, step: &Step) -> bool {
        step.name == Step::ON_END && self.owes_notice()
    }

    fn state_of(&self, step: &Step, state: &StepState) -> &'static str {
        let any = |holds: fn(&super::step::Unit) -> bool| state.current_units().iter().any(holds);
        let is_going_on = matches!(self.phase, Phase::Running | Phase::Completed);
        // An optional step gives back only the items that failed, and only those whose compensation can be sent.
        let is_left_standing = || {
            is_going_on
                && state.current_units().iter().any(|unit| unit.undo.is_unsendable() || !state.is_dropped(step, unit))
        };
        match state.progress {
            _ if self.is_announcing(step) && !any(|unit| unit.action.is_settling()) => "Running",
            Progress::NotReached => "Pending",
            Progress::Skipped => "Skipped",
            Progress::Faulted(_) => "Failed",
            _ if is_going_on && state.units.iter().any(|unit| state.gives_back(step, unit)) => "Compensating",
            _ if any(|unit| unit.undo.has_begun() || unit.undo.verdict.is_some()) && !is_left_standing() => {
                if state.units.iter().any(|unit| state.owes_undo(step, unit)) { "Compensating" } else { "Compensated" }
            }
            _ if any(|unit| unit.action.is_settling()) => "Settling",
            _ if any(|unit| unit.action.is_open()) => "Running",
            _ if any(|unit| matches!(unit.action.verdict, Some(Verdict::Unknown(_)))) => "Unknown",
            _ if any(|unit| matches!(unit.action.verdict, Some(Verdict::Rejected(_))))
                || state.await_end == Some(AwaitEnd::Rejected) =>
            {
                "Rejected"
            }
            _ if state.failure().is_some() => "Failed",
            _ if state.has_succeeded(step) => "Succeeded",
            _ if self.phase != Phase::Running => "Cancelled",
            _ if let Some(awaits) = step.awaits().filter(|_| state.is_awaiting(step)) => match awaits.awaited {
                Awaited::Signal | Awaited::Event(_) => "Awaiting",
                Awaited::Poll(_) => "Polling",
                Awaited::Sleep(_) => "Sleeping",
            },
            _ => "Running",
        }
    }
}
