//! Holds what the runs tell their user against the services' true state.

use sagamesh_crds::saga::{CallPlan, Kind, Plan, Step};
use sagamesh_saga::{Event, Phase, Record, RunView};

use crate::{
    family::{Call, Member, ROOT, units},
    sagas::LONG_SLEEP,
    services::Truth,
    world::{CALM, State, World},
};

/// One run at the world's end.
struct Ending {
    run: usize,
    member: Member,
    view: RunView,
    records: Vec<Record>,
}

/// The place of the alternative whose turn it was last.
pub fn chosen(plan: &Plan, view: &RunView, step: usize) -> usize {
    let mut alternatives = plan.steps[step].alternatives().iter();
    alternatives.position(|alternative| Some(&alternative.name) == view.steps[step].alternative.as_ref()).unwrap_or(0)
}

/// Whether its effect is meant to stand when its run is undone.
pub fn is_for_good(step: &Step) -> bool {
    step.kind == Kind::Compensable && step.compensate.is_none()
}

/// How the first run ended, or which promise was broken.
pub fn judge(world: &World) -> Result<String, String> {
    let members = world.state().members.clone();
    let endings = Vec::from_iter(members.into_iter().enumerate().filter_map(|(run, member)| {
        Some(Ending { run, view: world.stored_run(run)?.view("s"), member, records: world.records(run) })
    }));
    let root = &endings[ROOT];
    let is_done = root.is_over() && root.view.phase != Phase::Abandoned && !world.state().has_gone_back;
    if let Some((run, how)) = world.overlooked_effect().filter(|_| is_done) {
        return Err(format!("run {run}: {how}, and the first run is clean"));
    }
    let state = &world.state();
    let is_any_stuck = endings.iter().any(|ending| ending.view.stuck.is_some());
    for ending in &endings {
        let parent = endings.iter().find(|parent| ending.member.parent.is_some_and(|call| call.run == parent.run));
        let broken =
            ending.broken(state, is_any_stuck).or_else(|| ending.broken_as_child(parent?, state).map(String::from));
        broken.map_or(Ok(()), |broken| Err(format!("run {}: {broken}", ending.run)))?;
    }
    let plan = &root.member.saga.plan;
    if root.is_over() && (plan.locks.is_some() || plan.max_concurrent_runs.is_some()) && !state.database.has_unlocked {
        return Err("the run has ended, and keeps its locks".into());
    }
    if let Some(reason) = &state.barrier.distrust {
        return Err(format!("a barrier that was kept is distrusted: {reason}"));
    }
    if state.sent_unlocked {
        return Err("a call was sent before the run had its locks".into());
    }
    if world.is_by_event && root.view.reason.as_ref().is_some_and(|reason| reason.contains("for its locks")) {
        return Err("an event's run was dropped from the queue".into());
    }
    let flag = match &root.view.stuck {
        Some(stuck) if stuck.reason == "late-effect" => " late-effect",
        Some(stuck) if stuck.reason.starts_with("its child") => " for a child",
        _ if !root.is_clean() => " flagged",
        _ if state.has_gone_back => " restored",
        _ if endings.iter().any(|ending| ending.view.phase == Phase::Abandoned) => " with an abandoned child",
        _ if state.was_repaired => " repaired",
        _ if root.has(|event| matches!(event, Event::ChildStopped { .. })) => " with a cancelled child",
        _ if root.has(|event| matches!(event, Event::FellThrough { .. })) => " after an alternative",
        _ if state.barrier.has_settled => " by a barrier",
        _ if state.has_used_a_journal => " by a journal",
        _ => "",
    };
    Ok(format!("{}{flag}", root.view.phase))
}

impl Ending {
    fn is_clean(&self) -> bool {
        self.view.stuck.is_none() && !self.view.unconfirmed
    }

    fn is_left_to_a_person(&self) -> bool {
        !self.is_clean() || self.view.phase == Phase::Abandoned
    }

    fn is_over(&self) -> bool {
        self.view.phase.is_end() && self.is_clean()
    }

    fn has(&self, is_it: impl Fn(&Event) -> bool) -> bool {
        self.records.iter().any(|record| is_it(&record.event))
    }

    fn broken(&self, state: &State, is_any_stuck: bool) -> Option<String> {
        let (view, plan) = (&self.view, &self.member.saga.plan);
        if !view.phase.is_end() && view.stuck.is_none() {
            return Some("the run neither ended nor was flagged".into());
        }
        let summary = &state.database.row_of(&self.member.name).unwrap().summary;
        let may_wait_for_a_child = view.phase == Phase::Abandoned && is_any_stuck;
        if (summary.phase.as_str(), summary.stuck, summary.unconfirmed)
            != (view.phase.name(), view.stuck.is_some(), view.unconfirmed)
            || (summary.expires_at.is_some() != self.is_over() && !may_wait_for_a_child)
        {
            return Some("the run is listed, or would expire, otherwise than its history says".into());
        }
        let untouched = Truth::default();
        let truth = |step, item| state.truths.get(&(self.run, step, item)).unwrap_or(&untouched);
        let is_owed =
            |&step: &usize| !self.has(|event| matches!(event, Event::Forgone { step: given_up } if *given_up == step));
        if let Some(notice) =
            plan.on_end.filter(is_owed).map(|step| truth(step, 0)).filter(|notice| self.is_over() && !notice.excused)
            && !notice.paths.contains(&format!("/{}", view.phase))
        {
            return Some("its end was never made known".into());
        }
        for (index, step) in plan.flow().iter().enumerate().filter(|(_, step)| step.acts() || step.is_compensate_only())
        {
            for item in 0..units(step) {
                let is_passed_over = step.for_each.is_none() && truth(index, item + 1).was_sent;
                let broken = match truth(index, item) {
                    truth if truth.has_landed_unseen() || (truth.is_at_risk && self.is_left_to_a_person()) => None,
                    truth if is_passed_over && truth.times_done > 0 && !state.was_repaired && !state.has_gone_back => {
                        Some("took effect, and the next alternative was tried")
                    }
                    truth => self
                        .broken_always(state, index, item, truth)
                        .or_else(|| self.broken_by_end(state, index, item, truth)),
                };
                if let Some(broken) = broken {
                    return Some(format!("{}[{item}] {broken}", step.name));
                }
            }
        }
        None
    }

    fn broken_as_child(&self, parent: &Self, state: &State) -> Option<&'static str> {
        let is_only_unannounced = self.view.stuck.as_ref().is_some_and(|stuck| stuck.step.as_deref() == Some("onEnd"));
        let aborted = parent.records.iter().find(|record| matches!(record.event, Event::Aborted { .. }));
        let is_unwanted = self.member.parent.is_some_and(|call| !call.id.undo)
            && !state.has_gone_back
            && parent.view.phase != Phase::Completed;
        let spec = self.member.saga.plan.spec();
        let slept_out = |record: &&Record| match record.event {
            Event::AwaitEnded { step, .. } => {
                spec.steps[step].sleep.as_ref().is_some_and(|sleep| sleep.period.as_deref() == Some(LONG_SLEEP))
            }
            _ => false,
        };
        let woke = self.records.iter().find(slept_out).filter(|_| is_unwanted);
        // An abandoned run takes no flag from a child that a person has opened again.
        let is_in_a_persons_hands = parent.view.phase == Phase::Abandoned
            && self.has(|event| matches!(event, Event::Finished { .. }))
            && self.has(|event| matches!(event, Event::Repaired { .. }));
        // A child that was replaced flags its parent once, and a person may repair the parent first.
        let was_looked_at = |call: Call| state.truths.get(&(call.run, call.id.step, call.id.item))?.looked_at;
        let is_written_off = parent.view.children.iter().all(|child| child.id != self.member.name.name)
            && self.member.parent.and_then(was_looked_at).is_some();
        if is_written_off {
            None
        } else if parent.is_over() && !self.view.phase.is_end() && !is_in_a_persons_hands {
            Some("goes on after its parent has ended")
        } else if parent.is_over()
            && parent.view.phase != Phase::Abandoned
            && (self.view.unconfirmed || (self.view.stuck.is_some() && !is_only_unannounced))
        {
            Some("is flagged, and its parent is not")
        } else if woke.zip(aborted).is_some_and(|(woke, aborted)| woke.at > aborted.at.max(CALM) + 120_000) {
            Some("outlived the cancel of its parent")
        } else {
            None
        }
    }

    fn broken_always(&self, state: &State, index: usize, item: usize, truth: &Truth) -> Option<&'static str> {
        let plan = &self.member.saga.plan;
        let step = plan.steps[index].of(item);
        let repeats = |call: Option<&CallPlan>, times| call.is_some_and(|call| !call.idempotent && times > 1);
        let is_undone_twice =
            truth.times_undone > 1 && state.members[self.run].saga.habits(index, item).undoes_once_a_key;
        let is_twice =
            repeats(step.action(), truth.times_done) || repeats(step.compensate.as_ref(), truth.times_undone);
        let was_any_undone = || {
            let mut own = state.truths.iter().filter(|((run, ..), _)| *run == self.run);
            own.any(|(&(_, other, _), other_truth)| other_truth.undo_arrived && !plan.steps[other].optional)
        };
        // A store that went back has forgotten the claims that would have stopped a resend which was on its way.
        if (is_twice || is_undone_twice) && !truth.landed_unguarded {
            Some("took effect twice")
        } else if step.kind != Kind::Compensable && truth.stands && !truth.landed_unguarded && was_any_undone() {
            Some("is past the point of no return, and something was undone")
        } else {
            None
        }
    }

    fn broken_by_end(&self, state: &State, index: usize, item: usize, truth: &Truth) -> Option<&'static str> {
        let (view, saga, is_clean) = (&self.view, &self.member.saga, self.is_clean());
        let step = &saga.plan.steps[index];
        let is_chosen = step.for_each.is_some() || item == chosen(&saga.plan, view, index);
        // The output lists the items of an optional step that later steps would count on.
        let is_counted_on = is_chosen
            && match view.output.as_ref().and_then(|output| output.get(&step.name)?.as_list()) {
                Some(items) => {
                    items.get(if step.for_each.is_some() { item } else { 0 }).is_some_and(|flag| flag.text() == "true")
                }
                None => !saga.habits(index, item).is_skipped,
            };
        match view.phase {
            _ if truth.excused => None,
            _ if is_clean && truth.landed_unlocked && !state.was_repaired => Some("landed after the locks were let go"),
            Phase::Compensated if is_for_good(step.of(item)) => None,
            Phase::Compensated if is_clean && truth.stands => Some("stands, and the run is Compensated with no flag"),
            Phase::Completed if is_counted_on && !truth.stands && !truth.promised => {
                Some("did not happen, and the run is Completed")
            }
            Phase::Completed if is_clean && !is_counted_on && truth.stands => {
                Some("stands, and the run went on without it")
            }
            _ => None,
        }
    }
}
