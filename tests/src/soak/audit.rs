//! Holds each run's end against the services' books.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::Duration,
};

use serde_json::Value;

use super::{Options, STEPS, Services};
use crate::{chaos::Kills, dev::phase};

pub struct Report {
    pub(super) store: String,
    pub(super) services: Services,
    pub completed: usize,
    pub compensated: usize,
    pub stuck: usize,
    pub unconfirmed: usize,
    /// Of the flagged runs, those with a call that a service was working on when its connection closed.
    pub(super) cut_off: usize,
    pub tombstones: usize,
    pub(super) kills: Kills,
    pub(super) took: Duration,
}

pub fn audit(options: &Options, runs: &[Value], lines: &str, kills: Kills, took: Duration) -> Report {
    // For each step and order: how often it took effect, and whether that stands.
    let mut books = HashMap::<(&str, &str), (u32, bool)>::new();
    let mut cut_off = HashSet::new();
    for line in lines.lines() {
        let [method, what, order] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("a torn line: {line}") };
        if method == "CUT" {
            cut_off.insert(order);
            continue;
        }
        let (times, stands) = books.entry((what, order)).or_default();
        let may_be_repeated = options.services != Services::Barrier;
        assert!(method == "POST" || *stands || may_be_repeated, "undone twice, or without having been done: {line}");
        (*times, *stands) = (*times + u32::from(method == "POST"), method == "POST");
    }
    assert_eq!(runs.len() as u64, options.checkouts, "every acknowledged start has its run");
    for run in runs {
        let entries = STEPS.map(|step| books.get(&(step, run["id"].as_str().unwrap())).copied().unwrap_or_default());
        assert!(entries.iter().all(|(times, _)| *times <= 1), "a step took effect twice: {entries:?} {run}");
        let stands = entries.map(|(_, stands)| stands);
        match phase(run).as_str() {
            "Completed" => assert_eq!(stands, [true; 3], "{run}"),
            "Compensated" => assert_eq!(stands, [false; 3], "{run}"),
            _ => assert!(!stands[2] || stands == [true; 3], "a shipped order was undone: {run}"),
        }
    }
    let count = |holds: fn(&str) -> bool| runs.iter().filter(|run| holds(&phase(run))).count();
    let flagged = runs.iter().filter(|run| !matches!(phase(run).as_str(), "Completed" | "Compensated"));
    Report {
        store: options.store.clone(),
        services: options.services,
        completed: count(|phase| phase == "Completed"),
        compensated: count(|phase| phase == "Compensated"),
        stuck: count(|phase| phase.contains("stuck")),
        unconfirmed: count(|phase| phase.ends_with("unconfirmed") && !phase.contains("stuck")),
        cut_off: flagged.filter(|run| cut_off.contains(run["id"].as_str().unwrap())).count(),
        tombstones: 0,
        kills,
        took,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { store, services, completed, compensated, stuck, unconfirmed, cut_off, tombstones, kills, took } =
            self;
        let share = 100.0 * (stuck + unconfirmed) as f64 / (completed + compensated + stuck + unconfirmed) as f64;
        write!(f, "{store}, {services:?}: {kills} in {took:.0?}; {completed} completed, {compensated} compensated, ")?;
        write!(f, "{stuck} stuck, {unconfirmed} unconfirmed; {share:.2}% flagged, ")?;
        write!(f, "{cut_off} of them cut off inside a service; {tombstones} tombstones")
    }
}
