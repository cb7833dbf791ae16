//! Drives the real state machines of the run and the ledger through a hostile world, on a simulated clock.
//!
//! `SEEDS=n` sets how many worlds are tried, and `SEED=n` replays one and prints its history.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod engine;
mod person;
mod pods;
mod promises;
mod sagas;
mod services;
mod world;

use std::collections::BTreeMap;

use promises::judge;
use world::World;

/// Compiling a saga takes longer than running it, so seeds share them.
const FEW_SAGAS: u64 = 499;
const MANY_SAGAS: u64 = 9973;
const FIRST_SEEDS: u64 = 10_000;

#[test]
fn every_promise_holds_in_every_world() {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(FIRST_SEEDS), |seed| seed..seed + 1);
    let (mut sagas, mut ends) = (BTreeMap::new(), BTreeMap::<String, u32>::new());
    for seed in seeds.clone() {
        let count = if seed < FIRST_SEEDS { FEW_SAGAS } else { MANY_SAGAS };
        let saga = sagas.entry(seed % count).or_insert_with(|| sagas::generate(seed % count));
        let mut world = World::new(seed, saga);
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world.play()));
        let verdict = played.map_err(|_| "it panicked".into()).and_then(|()| judge(&world));
        if verdict.is_err() || setting("SEED").is_some() {
            println!("{}\n{}", saga.plan.source, world.story());
        }
        *ends.entry(verdict.unwrap_or_else(|broken| panic!("SEED={seed}: {broken}"))).or_default() += 1;
    }
    println!("{ends:#?}");
    // A world so kind or so cruel that an ending never occurs would prove little.
    for end in [
        "Completed",
        "Completed flagged",
        "Completed repaired",
        "Compensated",
        "Compensated repaired",
        "Compensated flagged",
        "Compensated late-effect",
        "Compensating flagged",
        "Running flagged",
    ] {
        assert!(seeds.end - seeds.start < 5000 || ends.contains_key(end), "no run ended as {end}");
    }
}
