//! Holds what a run tells its user against the services' true state.

use sagamesh_crds::saga::{CallPlan, Kind};
use sagamesh_saga::{Phase, RunView};

use crate::{
    sagas::ITEMS,
    services::Truth,
    world::{State, World},
};

/// How the run ended, or which promise it broke.
pub fn judge(world: &World) -> Result<String, String> {
    let view = world.stored_run().view("s");
    let state = &world.state();
    let is_flagged = view.stuck.is_some() || view.unconfirmed;
    if !view.phase.is_end() && view.stuck.is_none() {
        return Err("the run neither ended nor was flagged".into());
    }
    let summary = state.database.summary.as_ref().unwrap();
    let is_over = view.phase.is_end() && !is_flagged;
    if (summary.phase.as_str(), summary.stuck, summary.unconfirmed, summary.expires_at.is_some())
        != (view.phase.name(), view.stuck.is_some(), view.unconfirmed, is_over)
    {
        return Err("the run is listed, or would expire, otherwise than its history says".into());
    }
    if is_over && world.plan.locks.is_some() && !state.database.has_unlocked {
        return Err("the run has ended, and keeps its locks".into());
    }
    if state.sent_unlocked {
        return Err("a call was sent before the run had its locks".into());
    }
    if world.is_by_event && view.reason.as_ref().is_some_and(|reason| reason.contains("for its locks")) {
        return Err("an event's run was dropped from the queue".into());
    }
    for (index, step) in world.plan.steps.iter().enumerate() {
        for item in 0..if step.for_each.is_some() { ITEMS } else { 1 } {
            let untouched = Truth::default();
            let truth = state.truths.get(&(index, item)).unwrap_or(&untouched);
            let broken = broken_always(world, state, index, truth)
                .or_else(|| broken_by_end(world, state, &view, index, item, truth));
            broken.map_or(Ok(()), |broken| Err(format!("{}[{item}] {broken}", step.name)))?;
        }
    }
    let flag = match &view.stuck {
        Some(stuck) if stuck.reason == "late-effect" => " late-effect",
        _ if is_flagged => " flagged",
        _ if state.has_gone_back => " restored",
        _ if state.was_repaired => " repaired",
        _ => "",
    };
    Ok(format!("{}{flag}", view.phase))
}

fn broken_always(world: &World, state: &State, index: usize, truth: &Truth) -> Option<&'static str> {
    let step = &world.plan.steps[index];
    let repeats = |call: Option<&CallPlan>, times| call.is_some_and(|call| !call.idempotent && times > 1);
    let was_any_undone = || {
        state
            .truths
            .iter()
            .any(|(&(other, _), other_truth)| other_truth.undo_arrived && !world.plan.steps[other].optional)
    };
    if repeats(step.action(), truth.times_done) || repeats(step.compensate.as_ref(), truth.times_undone) {
        Some("took effect twice")
    } else if step.kind != Kind::Compensable && truth.stands && was_any_undone() {
        Some("is past the point of no return, and something was undone")
    } else {
        None
    }
}

fn broken_by_end(
    world: &World,
    state: &State,
    view: &RunView,
    index: usize,
    item: usize,
    truth: &Truth,
) -> Option<&'static str> {
    let step = &world.plan.steps[index];
    let is_clean = view.stuck.is_none() && !view.unconfirmed;
    // The output lists the items of an optional step that later steps would count on.
    let is_counted_on = match view.output.as_ref().and_then(|output| output.get(&step.name)?.as_list()) {
        Some(items) => items.get(item).is_some_and(|flag| flag.text() == "true"),
        None => !world.habits[index].is_skipped,
    };
    match view.phase {
        _ if truth.excused => None,
        _ if is_clean && truth.landed_unlocked && !state.was_repaired => Some("landed after the locks were let go"),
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
