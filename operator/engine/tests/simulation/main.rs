//! Drives the real driver and the real ledger through a hostile world, over a store in memory and on a paused clock.
//!
//! `SEEDS=n` sets how many worlds are tried, and `SEED=n` replays one and prints its history.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod abandoning;
mod barrier;
mod family;
mod overlooked;
mod pauses;
mod person;
mod pods;
mod promises;
mod replica;
mod sagas;
mod services;
mod store;
mod world;

use std::{
    cell::Cell,
    collections::BTreeMap,
    io::Write,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use parking_lot::Mutex;
use promises::judge;

/// Compiling a saga takes longer than running it, so seeds share them.
const FEW_SAGAS: u64 = 499;
const MANY_SAGAS: u64 = 9973;
const FIRST_SEEDS: u64 = 10_000;
const USUAL_SEEDS: u64 = 5000;

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

/// The runtime would swallow the panic of a task.
fn fail_on_any_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let why = panic.payload_as_str().unwrap_or_default();
        // Past the test harness's capture, which an exit would lose.
        drop(writeln!(std::io::stderr(), "SEED={}: {why}\n{}", SEED.get(), panic.location().unwrap()));
        std::process::exit(1);
    }));
}

#[test]
fn every_promise_holds_in_every_world() {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(USUAL_SEEDS), |seed| seed..seed + 1);
    fail_on_any_panic();
    let sagas = Vec::from_iter((0..MANY_SAGAS).map(|_| OnceLock::new()));
    let (next, ends) = (AtomicU64::new(seeds.start), Mutex::new(BTreeMap::<String, u32>::new()));
    let play_seeds = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed)) {
            let number = seed % if seed < FIRST_SEEDS { FEW_SAGAS } else { MANY_SAGAS };
            let family = sagas[number as usize].get_or_init(|| sagas::generate(number));
            SEED.set(seed);
            let world = world::play(seed, family);
            if setting("SEED").is_some() {
                println!("{}", world.story());
            }
            let end = judge(&world).unwrap_or_else(|broken| panic!("{broken}"));
            *ends.lock().entry(end).or_default() += 1;
        }
    };
    thread::scope(|threads| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(threads.spawn(play_seeds)))
    });
    let ends = ends.into_inner();
    println!("{ends:#?}");
    // A world so kind or so cruel that an ending never occurs would prove little.
    for end in [
        "Abandoned restored",
        "Completed restored",
        "Completed",
        "Completed by a barrier",
        "Completed by a journal",
        "Completed flagged",
        "Completed repaired",
        "Compensated",
        "Compensated by a barrier",
        "Compensated repaired",
        "Compensated with a cancelled child",
        "Compensated with an abandoned child",
        "Completed with an abandoned child",
        "Completed after an alternative",
        "Running for a child",
        "Compensated flagged",
        "Compensated late-effect",
        "Compensating flagged",
        "Running flagged",
    ] {
        assert!(seeds.end - seeds.start < USUAL_SEEDS || ends.contains_key(end), "no run ended as {end}");
    }
}
