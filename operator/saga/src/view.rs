//! A run as the API shows it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sagamesh_crds::{
    Json,
    saga::{Awaited, Step},
};
use sagamesh_wire::{Digest, time::Millis};
use serde::{Deserialize, Serialize};

use super::{
    Phase, Relative, Remedies, Run, Stuck,
    command::CANCELLED,
    event::{AwaitEnd, Outcome, Verdict},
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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Why the last attempt failed, of a call that is being tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrying: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    /// Which of its Saga's definitions it uses, counted from 1 in the order of their first runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<usize>,
    /// Whether its Saga has another definition now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outdated: bool,
    /// The digest of its definition.
    #[serde(skip)]
    pub definition: String,
    /// Of a tracked run: the labels that failed deliveries of its events would have.
    #[serde(skip)]
    pub event_labels: BTreeSet<(String, String)>,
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

/// The earliest run in the way of a lock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockHolder {
    pub key: String,
    pub saga: String,
    pub id: String,
    /// It is only ahead in the queue, and waits for another lock or for its turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waiting: bool,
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
    /// Of its action, for all its items together.
    pub attempts: u32,
    /// Of a `forEach`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<usize>,
    /// Whether it may have left an effect that its state does not tell of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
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
    /// The body that was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Json>,
    /// Who asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// Says what became of a cancel or a timeout, which found the run at or past its pivot.
pub(super) fn tell_wish(reason: &str, fate: &str) -> String {
    match reason.strip_prefix(CANCELLED).map(|note| note.trim_start_matches(": ")) {
        Some("") => format!("the cancel {fate}"),
        Some(note) => format!("the cancel ({note}) {fate}"),
        None => format!("the run's timeout {fate}"),
    }
}

pub(super) const TOO_LATE: &str = "came too late: the run was past its point of no return";

pub(crate) fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap_or_default()
}

impl StepView {
    /// Its state, with its alternative or the end of its sleep.
    pub fn status(&self) -> String {
        match (&self.alternative, self.next_at) {
            (Some(alternative), _) => format!("{} ({alternative})", self.state),
            (_, Some(end)) if self.state == "Sleeping" => format!("Sleeping until {end:.0}"),
            _ if self.unconfirmed => format!("{} (unconfirmed)", self.state),
            _ => self.state.clone(),
        }
    }
}

impl RunView {
    /// Why it is stuck, and failing that why it is waiting or was undone.
    pub fn why(&self) -> Option<&str> {
        self.stuck.as_ref().map(|stuck| &*stuck.reason).or(self.reason.as_deref())
    }

    /// A repair is a response to what someone saw. Sent twice, or from a page left open, it could meet another cause, for
    /// which it is the wrong one.
    pub fn situation(&self) -> String {
        let flagged = Vec::from_iter(self.steps.iter().filter(|step| step.unconfirmed).map(|step| &step.name));
        Digest::of([serde_json::json!([self.phase, self.stuck, self.unconfirmed, flagged]).to_string()]).0
    }

    /// Whether it may still send a call.
    pub fn is_active(&self) -> bool {
        let is_announcing =
            |step: &StepView| step.name == Step::ON_END && matches!(step.state.as_str(), "Running" | "Settling");
        !self.phase.is_end() || self.steps.iter().any(is_announcing)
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
            items: state.items.as_ref().map(|_| state.units.len()),
            unconfirmed: state.units.iter().any(|unit| unit.action.unconfirmed || unit.undo.unconfirmed),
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
            reason: self.shown_reason().map(|reason| self.mask_text(&reason)),
            stuck: self.stuck.clone().map(|stuck| Stuck { reason: self.mask_text(&stuck.reason), ..stuck }),
            labels: self.labels(),
            retrying: self.last_failure().map(|why| self.mask_text(why)),
            erased: self.is_erased,
            unconfirmed: self.is_unconfirmed(),
            output: self.masked_output(),
            error: self.masked_error(),
            parent: self.child_of().map(|parent| Relative { saga: parent.saga.clone(), id: parent.id.clone() }),
            started_at: timestamp(self.started_at),
            ended_at: self.ended_at.map(timestamp),
            steps: self.plan.steps.iter().zip(&self.steps).enumerate().map(step).collect(),
            ..RunView::default()
        }
    }

    fn shown_reason(&self) -> Option<String> {
        match self.abort_reason.as_ref().filter(|abort| abort.step.is_none() && self.remark.is_none()) {
            Some(abort) if self.is_committed() => Some(tell_wish(&abort.reason, TOO_LATE)),
            Some(abort) if self.phase == Phase::Running && self.pivot_is_in_doubt() => {
                Some(tell_wish(&abort.reason, "undoes the run only if its pivot has had no effect"))
            }
            _ => self.reason(),
        }
    }

    fn last_failure(&self) -> Option<&String> {
        let mut open = self.call_ids().filter(|&id| self[id].is_open() && self.is_active());
        open.find_map(|id| match self[id].last.as_ref()? {
            Outcome::Declined { why, .. } | Outcome::Unsent { why } | Outcome::Unknown { why, .. } => Some(why),
            _ => None,
        })
    }

    fn is_announcing(&self, step: &Step) -> bool {
        step.name == Step::ON_END && self.owes_notice()
    }

    fn state_of(&self, step: &Step, state: &StepState) -> &'static str {
        match self.own_state_of(step, state) {
            "Running" | "Settling" | "Compensating" | "Cancelled"
                if self.phase == Phase::Abandoned && !self.is_announcing(step) =>
            {
                "Abandoned"
            }
            own => own,
        }
    }

    fn own_state_of(&self, step: &Step, state: &StepState) -> &'static str {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_on_another_step_is_another_situation() {
        let flagged_at = |flagged: &str| {
            let step =
                |name| json!({"name": name, "state": "Compensated", "attempts": 1, "unconfirmed": name == flagged});
            let steps = serde_json::from_value(json!([step("a"), step("b")])).unwrap();
            RunView { steps, unconfirmed: true, ..RunView::default() }.situation()
        };
        assert_ne!(flagged_at("a"), flagged_at("b"));
    }
}
