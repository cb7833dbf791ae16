//! A run that only follows a choreography. Where it stands depends on which events have come, and not on their order.

use sagamesh_crds::{
    Duration,
    events::CloudEvent,
    saga::{Kind, Tracked, TrackedOutcome},
};
use sagamesh_wire::time::{Millis, millis};

use super::{Event, Phase, Refusal, Run, WhichCall, advance::Pass, command::conflict};

impl Run {
    fn tracked(&self, step: usize) -> &Tracked {
        self.plan.steps[step].tracked().expect("each step of a tracked plan has events")
    }

    fn reported_at(&self, step: usize, reported: TrackedOutcome) -> Option<Millis> {
        self.steps[step].reports.iter().find(|(outcome, _)| *outcome == reported).map(|(_, at)| *at)
    }

    fn has_reported(&self, step: usize, reported: TrackedOutcome) -> bool {
        self.reported_at(step, reported).is_some()
    }

    /// A step that was both refused and done was tried again.
    fn was_rejected(&self, step: usize) -> bool {
        self.has_reported(step, TrackedOutcome::Rejected) && !self.has_reported(step, TrackedOutcome::Succeeded)
    }

    /// The first step to show that the services are going back, and since when.
    fn turning_point(&self) -> Option<(usize, Millis)> {
        let turns = self.plan.steps.iter().enumerate().filter_map(|(index, step)| {
            let fails = self.was_rejected(index) && !step.optional && step.kind != Kind::Retriable;
            Some((
                !fails,
                index,
                self.reported_at(index, if fails { TrackedOutcome::Rejected } else { TrackedOutcome::Compensated })?,
            ))
        });
        turns.min().map(|(_, step, since)| (step, since))
    }

    /// Its own event may still be on its way when a later step's has come.
    fn took_effect(&self, step: usize) -> bool {
        let mut later = self.plan.steps.iter().zip(&self.steps).filter(|(later, _)| later.after.contains(step));
        let is_implied = later.any(|(_, state)| !state.reports.is_empty());
        self.has_reported(step, TrackedOutcome::Succeeded)
            || (is_implied && !self.plan.steps[step].optional && !self.was_rejected(step))
    }

    /// Since when the run has been waiting for an event of this step, if it is.
    fn due_since(&self, index: usize, turned_at: Option<Millis>) -> Option<Millis> {
        let step = &self.plan.steps[index];
        if let Some(turned_at) = turned_at {
            let stands = self.took_effect(index)
                && !self.has_reported(index, TrackedOutcome::Compensated)
                && !self.steps[index].waived;
            let matters = self.tracked(index).events.compensated.is_some() || step.kind != Kind::Compensable;
            return (stands && matters)
                .then(|| turned_at.max(self.reported_at(index, TrackedOutcome::Succeeded).unwrap_or(0)));
        }
        let mut before = step.after.iter().filter(|&earlier| !self.plan.steps[earlier].optional);
        let since = before.try_fold(self.timed_since, |since, earlier| {
            Some(since.max(self.reported_at(earlier, TrackedOutcome::Succeeded)?))
        });
        since.filter(|_| !step.optional && !self.has_reported(index, TrackedOutcome::Succeeded))
    }

    fn due(&self) -> Vec<(usize, Millis)> {
        let turned_at = self.turning_point().map(|(_, since)| since);
        (0..self.steps.len()).filter_map(|step| Some((step, self.due_since(step, turned_at)?))).collect()
    }

    /// Even a run that has ended is opened again by an event that contradicts its end.
    pub(super) fn track(&mut self, pass: &mut Pass<'_>) {
        if self.phase == Phase::Abandoned {
            return self.set_stuck(None, pass.now);
        }
        let (turn, due) = (self.turning_point(), self.due());
        let phase = match (turn.is_some(), due.is_empty()) {
            (false, false) => Phase::Running,
            (false, true) => Phase::Completed,
            (true, false) => Phase::Compensating,
            (true, true) => Phase::Compensated,
        };
        if let Some((step, _)) = turn
            .filter(|&(step, _)| self.abort_reason.as_ref().is_none_or(|abort_reason| abort_reason.step != Some(step)))
        {
            let what = if self.was_rejected(step) { "rejected" } else { "undone" };
            let reason = format!("step {} was {what}", self.plan.steps[step].name);
            self.record(Event::Aborted { reason, step: Some(step) }, pass.now);
        }
        if phase != self.phase {
            if !phase.is_end() || self.phase.is_end() || self.abort_reason.is_some() != turn.is_some() {
                self.record(Event::Turned { back: turn.is_some() }, pass.now);
            }
            if phase.is_end() {
                self.record(Event::Finished { phase, output: None, remark: None }, pass.now);
            }
        }
        let limit = |step: usize| self.tracked(step).within.unwrap_or(self.plan.stuck_after);
        let overdue = due.into_iter().find(|&(step, since)| pass.reached(since + millis(limit(step))));
        let cause = overdue.map(|(step, _)| (Some(step), self.overdue(step, turn.is_some(), Duration(limit(step)))));
        self.set_stuck(cause, pass.now);
    }

    fn overdue(&self, step: usize, is_going_back: bool, limit: Duration) -> String {
        let (name, events) = (&self.plan.steps[step].name, &self.tracked(step).events);
        match (is_going_back, &events.compensated) {
            (false, _) => format!("step {name} has had no {} within {limit}", events.succeeded),
            (true, Some(undone)) => format!("step {name} is to be undone, and has had no {undone} within {limit}"),
            (true, None) => format!("step {name} took effect and cannot be undone, while the others went back"),
        }
    }

    pub(super) fn correlate_tracked(&mut self, event: &CloudEvent, now: Millis) {
        for step in 0..self.steps.len() {
            let reported =
                self.tracked(step).events.outcome(event.kind()).filter(|&reported| !self.has_reported(step, reported));
            if let Some(reported) = reported.filter(|_| self.phase != Phase::Abandoned) {
                self.record(Event::Correlated { step, reported, event: Some(event.json().clone()) }, now);
            }
        }
    }

    /// A person's word stands in for the event that has not come.
    pub(super) fn resolve_tracked(
        &mut self,
        step: usize,
        succeeded: bool,
        call: Option<WhichCall>,
        now: Millis,
    ) -> Result<(), Refusal> {
        let name = &self.plan.steps[step].name;
        if self.due().iter().all(|(due, _)| *due != step) {
            return conflict(format!("the run is not waiting for step {name}"));
        }
        let reported = if succeeded { TrackedOutcome::Succeeded } else { TrackedOutcome::Rejected };
        let event = match (self.turning_point().is_some(), call, succeeded) {
            (false, Some(WhichCall::Compensation), _) => return conflict(format!("step {name} is not being undone")),
            (false, ..) => Event::Correlated { step, reported, event: None },
            (true, Some(WhichCall::Action), false) if !self.has_reported(step, TrackedOutcome::Succeeded) => {
                Event::Correlated { step, reported, event: None }
            }
            (true, None | Some(WhichCall::Compensation), true) => Event::Waived { step },
            (true, ..) => {
                return conflict(format!(
                    "the undoing of step {name} is still owed; do it by hand and resolve the step as succeeded, or abandon the run"
                ));
            }
        };
        self.record(event, now);
        Ok(())
    }

    pub(super) fn tracked_states(&self) -> Vec<&'static str> {
        let due = self.due();
        let state = |step: usize| match due.iter().any(|(due, _)| *due == step) && !self.phase.is_end() {
            true if self.phase == Phase::Compensating => "Compensating",
            true => "Awaiting",
            _ if self.has_reported(step, TrackedOutcome::Compensated) || self.steps[step].waived => "Compensated",
            _ if self.was_rejected(step) => "Rejected",
            _ if self.has_reported(step, TrackedOutcome::Succeeded) => "Succeeded",
            _ => "Pending",
        };
        (0..self.steps.len()).map(state).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Arc};

    use sagamesh_crds::{Json, saga::Plan};
    use serde_json::json;

    use super::*;
    use crate::Start;

    /// How a run stands, long after these events have come in this order.
    fn outcome(kinds: &[&str]) -> String {
        let step = |name: &str| json!({"name": name, "events": {"succeeded": name, "rejected": format!("no {name}"), "compensated": format!("un{name}")}});
        let charge =
            json!({"name": "charge", "kind": "pivot", "events": {"succeeded": "charge", "rejected": "no charge"}});
        let spec = json!({"track": {"topics": ["t"], "runId": "${event.id}"}, "steps": [step("order"), step("stock"), charge]});
        let start = Start::of(Json::null());
        let mut run = Run::new(Arc::new(Plan::read(&spec).unwrap()), start, 0);
        for kind in kinds {
            run.correlate("", &CloudEvent::new(["s", "1", kind], None, None, []).unwrap(), false, 0).unwrap();
            run.advance(0, &BTreeSet::new());
        }
        run.advance(3_600_000, &BTreeSet::new());
        let view = Run::restore(run.plan.clone(), &run.take_unsaved()).unwrap().view("");
        let words = [Some(view.phase.to_string()), view.stuck.and_then(|stuck| stuck.step), view.reason];
        Vec::from_iter(words.into_iter().flatten()).join(", ")
    }

    #[test]
    fn any_order_and_any_repeats_give_the_same_result() {
        let mut random = fastrand::Rng::with_seed(7);
        for (kinds, expected) in [
            (&["order", "stock", "charge"][..], "Completed"),
            (&["order", "stock", "no charge", "charge"], "Completed"),
            (&["order", "stock"], "Running, charge"),
            (&["order", "charge"], "Running, stock"),
            (&["order", "no stock", "unorder"], "Compensated, step stock was rejected"),
            (&["order", "stock", "no charge", "unstock", "unorder"], "Compensated, step charge was rejected"),
            (&["order", "no charge", "unorder"], "Compensating, stock, step charge was rejected"),
            (&["order", "stock", "charge", "unstock", "unorder"], "Compensating, charge, step order was undone"),
        ] {
            for _ in 0..50 {
                let mut arrivals = [kinds, &kinds[..random.usize(..kinds.len())]].concat();
                random.shuffle(&mut arrivals);
                assert_eq!(outcome(&arrivals), expected, "{arrivals:?}");
            }
        }
    }
}
