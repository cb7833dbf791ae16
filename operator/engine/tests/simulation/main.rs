//! Drives the real state machines of the run and the ledger through a hostile world, on a simulated clock.
//!
//! `SEEDS=n` sets how many worlds are tried, and `SEED=n` replays one and prints its history.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod engine;
mod pods;
mod sagas;
mod world;

use std::{collections::BTreeMap, sync::Arc};

use sagamesh_crds::saga::{Kind, Plan};
use sagamesh_engine::run::Phase;
use world::World;

/// Compiling a saga takes longer than running it, so seeds share this many.
const SAGAS: u64 = 499;

/// How the run ended, or which promise it broke.
fn judge(world: &World) -> Result<String, String> {
    let view = world.stored_run().view("s");
    let steps = &world.plan.steps;
    let truths = || {
        world.truths.iter().map(|(&(step, item), truth)| (&steps[step], format!("{}[{item}]", steps[step].name), truth))
    };
    let is_flagged = view.stuck.is_some() || view.unconfirmed;
    for (step, name, truth) in truths() {
        let repeats = |call: &Option<sagamesh_crds::saga::Call>, times| {
            call.as_ref().is_some_and(|call| !call.idempotent && times > 1)
        };
        if repeats(&step.action, truth.times_done) || repeats(&step.compensate, truth.times_undone) {
            return Err(format!("{name} took effect twice"));
        }
        if view.phase == Phase::Compensated && !is_flagged && truth.stands {
            return Err(format!("the run is Compensated and not flagged, and {name} still stands"));
        }
        if step.kind != Kind::Compensable && truth.stands && truths().any(|(_, _, other)| other.undo_arrived) {
            return Err(format!("something was undone, though {name} is past the point of no return"));
        }
    }
    for (index, (step, shown)) in steps.iter().zip(&view.steps).enumerate().filter(|_| view.phase == Phase::Completed) {
        let stands = |item| world.truths.get(&(index, item)).is_some_and(|truth| truth.stands);
        let items = if step.for_each.is_some() { sagas::ITEMS } else { 1 };
        if step.action.is_some() && !step.optional && shown.state != "Skipped" && !(0..items).all(stands) {
            return Err(format!("the run is Completed, and {} did not happen", step.name));
        }
    }
    if !view.phase.is_end() && view.stuck.is_none() {
        return Err("the run neither ended nor was flagged".into());
    }
    let late = view.stuck.is_some_and(|stuck| stuck.reason == "late-effect");
    Ok(format!(
        "{}{}",
        view.phase,
        if late {
            " late-effect"
        } else if is_flagged {
            " flagged"
        } else {
            ""
        }
    ))
}

#[test]
fn every_promise_holds_in_every_world() {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(10_000), |seed| seed..seed + 1);
    let (mut plans, mut ends) = (BTreeMap::<u64, Arc<Plan>>::new(), BTreeMap::<String, u32>::new());
    for seed in seeds.clone() {
        let plan = plans.entry(seed % SAGAS).or_insert_with(|| sagas::generate(seed % SAGAS).into());
        let mut world = World::new(seed, plan.clone());
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world.play()));
        let verdict = played.map_err(|_| "it panicked".into()).and_then(|()| judge(&world));
        if verdict.is_err() || setting("SEED").is_some() {
            println!("{}\n{}", plan.source, world.story());
        }
        *ends.entry(verdict.unwrap_or_else(|broken| panic!("SEED={seed}: {broken}"))).or_default() += 1;
    }
    println!("{ends:#?}");
    // A world so kind or so cruel that an ending never occurs would prove little.
    for end in [
        "Completed",
        "Compensated",
        "Compensated flagged",
        "Compensated late-effect",
        "Compensating flagged",
        "Running flagged",
    ] {
        assert!(seeds.end - seeds.start < 5000 || ends.contains_key(end), "no run ended as {end}");
    }
}
