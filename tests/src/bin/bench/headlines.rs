//! The figures that sum a run up, most of them ratios to a peer. Each ratio is of two figures of the same round.

use crate::{
    cluster::{CLUSTER, FEW, MANY, SIDECAR},
    distance::{self, DELIVERIES, DISTANCE, LOCKING, PLAIN, SIGNALS},
    events::{EVENTS, LATENCY, RELAYED},
    growth::{BY_CAUSE, BY_LABEL, EMPTY, GROWN, GROWTH, LISTING, RESTART},
    keyed::{self, ADDED, FSYNC, KEYED, NO_JOURNAL},
    pods::{self, PODS},
    proxies::{CPU, GATEWAY, MEMORY, ONE_HOP, TWO_HOPS},
    report::{Report, median, number},
    sagas::{ALONE, DISK, ON_POSTGRES, ON_SQLITE, RATE, SAGAS, WITH_LEDGER, WITH_LEDGER_ON_POSTGRES},
    waits::{AFTER_RESTART, HISTORY, POLLING, POLLS, SLEEPERS, SLEEPING},
};

pub fn table(report: &Report) -> String {
    let get = |table, row, column| report.samples(table, row, column);
    let by_round = |ours: Vec<f64>, theirs: Vec<f64>, combine: fn(f64, f64) -> f64| {
        Vec::from_iter(ours.into_iter().zip(theirs).map(|(ours, theirs)| combine(ours, theirs)))
    };
    let ratio = |table, ours, theirs, column| {
        by_round(get(table, ours, column), get(table, theirs, column), |ours, theirs| ours / theirs)
    };
    let beyond_syncs = by_round(get(KEYED, "SQLite", ADDED), get(KEYED, "SQLite", FSYNC), |all, one| all - 2.0 * one);
    let headlines = [
        ("One hop: CPU, to HAProxy's", ratio(ONE_HOP, "Sagamesh", "HAProxy", CPU)),
        ("One hop: CPU, to Envoy's", ratio(ONE_HOP, "Sagamesh", "Envoy", CPU)),
        ("One hop: MiB", get(ONE_HOP, "Sagamesh", MEMORY)),
        ("Two hops with mutual TLS: CPU, to HAProxy's", ratio(TWO_HOPS, "Sagamesh", "HAProxy", CPU)),
        ("A gateway's plain route: CPU, to HAProxy's", ratio(ONE_HOP, GATEWAY, "HAProxy", CPU)),
        ("Sagas with sidecars, on SQLite: rate, to Restate's", ratio(SAGAS, WITH_LEDGER, "Restate", RATE)),
        (
            "Sagas with sidecars, on PostgreSQL: rate, to Restate's",
            ratio(SAGAS, WITH_LEDGER_ON_POSTGRES, "Restate", RATE),
        ),
        ("Sagas without sidecars, on SQLite: rate, to Restate's", ratio(SAGAS, ON_SQLITE, "Restate", RATE)),
        ("Sagas without sidecars, on PostgreSQL: rate, to Restate's", ratio(SAGAS, ON_POSTGRES, "Restate", RATE)),
        ("Sagas with sidecars: one alone, to Restate's", ratio(SAGAS, WITH_LEDGER, "Restate", ALONE)),
        ("Sagas with sidecars: the operator's MiB", get(SAGAS, WITH_LEDGER, MEMORY)),
        ("Sagas with sidecars: bytes on disk", get(SAGAS, WITH_LEDGER, DISK)),
        ("PostgreSQL 2 ms away: sagas with a lock, to those without", ratio(DISTANCE, LOCKING, PLAIN, distance::RATE)),
        ("PostgreSQL 2 ms away: signals, to sagas", ratio(DISTANCE, SIGNALS, PLAIN, distance::RATE)),
        ("PostgreSQL 2 ms away: keyed deliveries, to sagas", ratio(DISTANCE, DELIVERIES, PLAIN, distance::RATE)),
        ("PostgreSQL 2 ms away: 160 clients, to 16", ratio(DISTANCE, PLAIN, distance::FEW, distance::RATE)),
        ("Keyed calls a second", get(KEYED, "SQLite", keyed::RATE)),
        ("Keyed calls: rate, to that without the journal", ratio(KEYED, "SQLite", NO_JOURNAL, keyed::RATE)),
        ("Keyed calls: CPU, to that without the journal", ratio(KEYED, "SQLite", NO_JOURNAL, keyed::CPU)),
        ("One keyed call: ms added beyond two fsyncs", beyond_syncs),
        ("Events relayed a second", get(EVENTS, "SQLite", RELAYED)),
        ("One event, from commit to consumer: ms", get(EVENTS, "SQLite", LATENCY)),
        ("Grown store: rate, to an empty one's", ratio(GROWTH, GROWN, EMPTY, RATE)),
        ("Grown store: slowest listing, ms", get(GROWTH, GROWN, LISTING)),
        ("Grown store: slowest search by label, ms", get(GROWTH, GROWN, BY_LABEL)),
        ("Grown store: grouping by cause, ms", get(GROWTH, GROWN, BY_CAUSE)),
        ("Grown store: restart, s", get(GROWTH, GROWN, RESTART)),
        ("100,000 sleeping runs: memory, to 1,000", ratio(SLEEPING, SLEEPERS[1].0, SLEEPERS[0].0, AFTER_RESTART)),
        ("A day of polling: history, to a minute's", ratio(POLLING, POLLS[1].0, POLLS[0].0, HISTORY)),
        ("A sidecar's size among 2,003 Services, to that among 3", ratio(CLUSTER, MANY, FEW, SIDECAR)),
        ("10,000 pods: the operator's MiB", get(PODS, pods::ROW, pods::MEMORY)),
        ("10,000 pods: an endpoint change reaches all, ms", get(PODS, pods::ROW, pods::CHANGE)),
        ("10,000 pods: all served after a restart, s", get(PODS, pods::ROW, pods::RESTART)),
    ];
    let rows = headlines.into_iter().filter_map(|(name, values)| {
        let [least, most] = [f64::min, f64::max].map(|extreme| values.iter().copied().reduce(extreme).map(number));
        let range = if values.len() > 1 { format!("{} to {}", least?, most?) } else { least.map(|_| String::new())? };
        Some(format!("| {name} | {} | {range} |\n", number(median(values))))
    });
    rows.fold("| In short | Median | Range |\n|---|--:|--:|\n".into(), |table, row| table + &row)
}
