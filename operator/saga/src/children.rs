//! A run's children.
//!
//! A child tells its parent of its end and of its flags, and does not expire before the parent has that on disk. So the
//! parent sleeps meanwhile, and a start that it repeats always finds the same child.

use sagamesh_crds::{
    Json,
    saga::{Lock, Sensitive},
};
use sagamesh_wire::{
    Digest,
    time::{Millis, millis},
};
use serde::{Deserialize, Serialize};

use super::{CallId, Effect, Phase, Run, Starter, advance::Pass};

/// Between tries at a parent or a child that cannot be read for now.
const RETRY_AFTER: Millis = 5000;

/// What a child knows of its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildOf {
    pub saga: String,
    pub id: String,
    /// Of the parent's call.
    pub key: String,
    /// 1 for a child whose parent has none.
    pub depth: u32,
    /// Those that the runs above it hold for it.
    pub locks: Vec<Lock>,
}

/// How a child stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChildStatus {
    /// Only once none of its calls can still land under its parent's locks.
    pub end: Option<Phase>,
    pub reason: Option<String>,
    pub stuck: Option<String>,
    pub unconfirmed: bool,
    /// It completed without one of its steps. Or it was undone, and that has not left things as it found them: an effect has
    /// no compensation, or work from before its start was undone too. Or the same holds for its own child.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// It has completed with a step that has `compensate: {none}`, or only a compensation. Or its own child has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lasting_step: bool,
    /// It was abandoned, and a call of it had succeeded which it has not undone, or it had undone work from before its start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_left_work: bool,
    /// It has ended with a call out, and was abandoned or undone, or keeps its locks for that call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_land: bool,
    /// It has completed or was undone, but nothing has shown that the work of one of its calls has ended, as after a 202.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_at_work: bool,
    /// How many calls have succeeded, in it or below it, after their run had gone on without them.
    #[serde(default)]
    pub late_effects: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChildReport {
    /// Rises with each report, so that one that comes late is known.
    pub number: u32,
    pub status: ChildStatus,
    pub output: Option<Json>,
    /// The parts of its output that are sensitive to the child.
    #[serde(default, skip_serializing_if = "Sensitive::is_empty")]
    pub sensitive: Sensitive,
}

/// What a parent tells a child that it no longer wants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    Cancel,
    Abandon,
}

/// A run's parent or child.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relative {
    pub saga: String,
    pub id: String,
}

impl ChildStatus {
    pub(super) fn is_flagged(&self) -> bool {
        self.stuck.is_some() || self.unconfirmed
    }
}

impl Run {
    /// The digest keeps it apart from the child of an earlier run of the same id, and from any id that a user chooses.
    pub(super) fn child_id(&self, call: CallId) -> String {
        let digest = Digest::of([self.key(self.ticket(call))]).0.replace(['-', '_'], "0");
        format!("{:.170}.{}.{:.12}", self.start.id, self.plan.steps[call.step].name, digest)
    }

    pub(super) fn child(&self, call: CallId) -> Option<Relative> {
        let saga =
            call.spec(&self.plan)?.child().filter(|_| self[call].child.is_some() || self[call].may_have_arrived())?;
        Some(Relative { saga: saga.into(), id: self.child_id(call) })
    }

    pub fn children(&self) -> Vec<Relative> {
        self.call_ids().filter_map(|call| self.child(call)).collect()
    }

    fn child_statuses(&self) -> impl Iterator<Item = (CallId, &ChildStatus)> {
        let calls = self.call_ids().filter(|_| self.phase != Phase::Abandoned);
        calls.filter_map(|call| Some((call, &self[call].child.as_ref()?.status)))
    }

    /// A child that has been opened again after its end is as doubtful as one that says so.
    pub(super) fn has_unconfirmed_child(&self) -> bool {
        self.child_statuses()
            .any(|(call, status)| status.unconfirmed || (status.end.is_none() && self[call].verdict.is_some()))
    }

    /// Another child in its place would repeat what this one has left.
    pub(super) fn has_partial_child(&self, call: CallId) -> bool {
        self[call].child.as_ref().is_some_and(|child| child.status.is_partial)
    }

    pub(super) fn has_lasting_child(&self, call: CallId) -> bool {
        self[call].child.as_ref().is_some_and(|child| child.status.has_lasting_step)
    }

    pub(super) fn has_child_that_left_work(&self, call: CallId) -> bool {
        self[call].child.as_ref().is_some_and(|child| child.status.has_left_work)
    }

    pub(super) fn has_unsettled_child(&self, call: CallId) -> bool {
        self[call].child.as_ref().is_some_and(|child| child.status.end.is_none() || child.status.is_flagged())
    }

    /// The step whose child needs a person before this run is done with it, and why.
    pub(super) fn stuck_child(&self) -> Option<(usize, String)> {
        self.child_statuses().find_map(|(call, status)| {
            let is_awaited = status.unconfirmed && status.end.is_some() && self[call].verdict.is_none();
            let why = status
                .stuck
                .as_ref()
                .map(|why| format!("is stuck: {why}"))
                .or(is_awaited.then(|| "is unconfirmed".into()))?;
            Some((call.step, self.say_of_child(call, &why)?))
        })
    }

    /// An abandoned run has no flags, but the runs above it wait for as long as a stuck child keeps their locks.
    pub(super) fn stuck_child_with_locks(&self) -> Option<String> {
        self.call_ids().find_map(|call| {
            let status = &self[call].child.as_ref()?.status;
            let why = status.stuck.as_ref().filter(|_| status.may_land && status.end.is_none())?;
            self.say_of_child(call, &format!("is stuck: {why}"))
        })
    }

    fn say_of_child(&self, call: CallId, what: &str) -> Option<String> {
        self.child(call).map(|Relative { saga, id }| format!("its child, run {id} of {saga}, {what}"))
    }

    pub(super) fn flagged_child(&self) -> Option<Relative> {
        self.child(self.child_statuses().find(|(_, status)| status.is_flagged())?.0)
    }

    pub(super) fn is_flagged_only_for_children(&self) -> bool {
        let is_stuck_itself = !self.stuck_causes().is_empty() || (self.stuck.is_some() && self.stuck_child().is_none());
        let has_own_flag = is_stuck_itself || self.call_ids().any(|call| self[call].unconfirmed);
        !has_own_flag && (self.stuck_child().is_some() || self.has_unconfirmed_child())
    }

    pub(super) fn stop_child(&self, call: CallId, stop: Stop, pass: &mut Pass<'_>) {
        let is_due = self[call].stopped != Some(stop) && !pass.is_busy(call);
        if let Some(child) = self.child(call).filter(|_| is_due && pass.reached(self.relatives_due_at)) {
            pass.add(self.ticket(call), Effect::StopChild { child, stop });
        }
    }

    pub(super) fn unwanted_children(&self) -> impl Iterator<Item = CallId> {
        let calls = self.call_ids().filter(|_| self.phase == Phase::Abandoned);
        calls.filter(|&call| {
            self[call].is_open() && self[call].stopped != Some(Stop::Abandon) && self.child(call).is_some()
        })
    }

    /// Whoever abandons a run takes its work over, so its children must send nothing more either.
    pub(super) fn abandon_children(&mut self, pass: &mut Pass<'_>) {
        self.unwanted_children().for_each(|call| self.stop_child(call, Stop::Abandon, pass));
    }

    /// Whether an abandoned run has a child that may still have a call out. One that says so is waited for until it has
    /// let its locks go, and one that says nothing for up to `settleTimeout`.
    pub(super) fn awaits_abandoned_children(&self, pass: &mut Pass<'_>) -> bool {
        let is_going_on = |&call: &CallId| {
            self[call].stopped == Some(Stop::Abandon)
                && self[call].child.as_ref().is_none_or(|child| child.status.end.is_none())
        };
        let longest = self.call_ids().filter(is_going_on).map(|call| self.plan.steps[call.step].settle_timeout).max();
        self.unwanted_children().next().is_some()
            || self.call_ids().filter(is_going_on).any(|call| self[call].has_child_with_call_out())
            || longest.zip(self.ended_at).is_some_and(|(limit, since)| !pass.reached(since + millis(limit)))
    }

    pub fn child_of(&self) -> Option<&ChildOf> {
        self.start.child_of()
    }

    pub(super) fn put_off_relatives(&mut self, now: Millis) {
        self.relatives_due_at = now + RETRY_AFTER;
    }
}

impl super::Start {
    pub fn child_of(&self) -> Option<&ChildOf> {
        if let Some(Starter::Parent(parent)) = &self.starter { Some(parent) } else { None }
    }

    /// Its own, and those that are held for it.
    pub fn all_locks(&self) -> impl Iterator<Item = &Lock> {
        self.locks.iter().chain(self.child_of().into_iter().flat_map(|parent| &parent.locks))
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Arc};

    use sagamesh_crds::saga::Plan;
    use serde_json::json;

    use super::*;
    use crate::{Command, Input, Reply, SelectedEndpoint, Start};

    const ACTION: CallId = CallId { step: 0, item: 0, undo: false };

    fn parent() -> Run {
        parent_with(&json!({"name": "a", "action": {"saga": "child"}, "compensate": {"saga": "back"}}))
    }

    fn parent_with(step: &serde_json::Value) -> Run {
        started(step, Start::of(Json::null()))
    }

    fn started(step: &serde_json::Value, start: Start) -> Run {
        let plan = Plan::read(&json!({"stuckAfter": "1s", "steps": [step]})).unwrap();
        let mut run = Run::new(Arc::new(plan), start, 0);
        run.locked(0);
        let (ticket, Effect::SelectEndpoint { request, .. }) = run.advance(0, &BTreeSet::new()).effects.remove(0)
        else {
            panic!("the child is not started");
        };
        run.record_intent(ticket, &request, SelectedEndpoint::default(), 0).unwrap();
        run
    }

    fn hear(run: &mut Run, call: CallId, number: u32, end: Phase) {
        let status = ChildStatus { end: Some(end), ..ChildStatus::default() };
        run.hear_from_child(&run.key(run.ticket(call)), &ChildReport { number, status, ..ChildReport::default() }, 0);
        run.advance(0, &BTreeSet::new());
    }

    #[test]
    fn a_child_that_ends_again_in_another_way_flags_its_parent() {
        let ends = [Phase::Completed, Phase::Compensated];
        for (first, second) in ends.into_iter().flat_map(|first| ends.map(|second| (first, second))) {
            let mut run = parent();
            hear(&mut run, ACTION, 1, first);
            hear(&mut run, ACTION, 2, second);
            assert_eq!((run.phase, run.is_unconfirmed()), (first, first != second));
        }
    }

    #[test]
    fn a_child_that_may_have_started_is_not_left_behind_on_a_persons_word() {
        let mut run = parent_with(&json!({"name": "a", "kind": "retriable", "action": {"saga": "child"}}));
        run.handle(run.ticket(ACTION), Input::Replied(Reply::Lost("the store failed".into())), 0);
        run.advance(2000, &BTreeSet::new());
        assert!(run.stuck.is_some());
        let word = serde_json::from_value(json!({"step": "a", "as": "succeeded", "note": "by hand"})).unwrap();
        assert_eq!(run.obey(Command::Resolve(word), 2000).unwrap_err().to_string(), "step a is not stuck");
    }

    #[test]
    fn an_abandoned_run_does_not_keep_its_locks_for_ever_for_a_child_that_never_started() {
        let step = json!({"name": "a", "kind": "pivot", "settleTimeout": "20s", "action": {"saga": "child"}});
        let locks = vec![serde_json::from_value(json!({"key": "k", "shared": false})).unwrap()];
        let mut run = started(&step, Start { locks, ..Start::of(Json::null()) });
        run.handle(run.ticket(ACTION), Input::Replied(Reply::Lost("the store failed".into())), 0);
        run.obey(Command::Abandon { note: String::new() }, 0).unwrap();
        run.handle(run.ticket(ACTION), Input::ChildStopped(Stop::Abandon), 0);
        for (now, holds_locks) in [(19_999, true), (20_000, false)] {
            run.advance(now, &BTreeSet::new());
            assert_eq!(run.holds_locks(), holds_locks);
        }
    }

    #[test]
    fn an_abandoned_child_of_a_step_without_a_compensation_flags_a_parent_that_is_being_undone() {
        for optional in [false, true] {
            let step = json!({"name": "a", "optional": optional, "action": {"saga": "child"}, "compensate": {"none": "it stands"}});
            let mut run = parent_with(&step);
            run.handle(run.ticket(ACTION), Input::Replied(Reply::Lost("the store failed".into())), 0);
            run.obey(Command::Cancel { note: String::new() }, 0).unwrap();
            hear(&mut run, ACTION, 1, Phase::Abandoned);
            assert!(run.is_unconfirmed(), "{optional}");
        }
    }

    #[test]
    fn a_child_that_was_opened_again_is_not_replaced_by_a_retry() {
        let mut run = parent_with(&json!({"name": "a", "kind": "retriable", "action": {"saga": "child"}}));
        hear(&mut run, ACTION, 1, Phase::Compensated);
        run.hear_from_child(&run.key(run.ticket(ACTION)), &ChildReport { number: 2, ..ChildReport::default() }, 0);
        let refusal = run.obey(Command::Retry { note: String::new(), in_bulk: false }, 0).unwrap_err();
        assert!(refusal.to_string().contains("repair that run"), "{refusal}");
    }

    #[test]
    fn a_compensation_that_the_parent_knows_nothing_of_flags_it() {
        let mut run = parent();
        hear(&mut run, ACTION, 1, Phase::Completed);
        hear(&mut run, ACTION.compensation(), 1, Phase::Completed);
        assert_eq!((run.phase, run.is_unconfirmed()), (Phase::Completed, true));
    }
}
