//! What Sagamesh aims for, against what this run measured.

use crate::{
    cluster::{CLUSTER, FEW, MANY, SIDECAR},
    events::{EVENTS, LATENCY, RELAYED},
    growth::{EMPTY, GROWN, GROWTH, LISTING, RESTART},
    keyed::{self, ADDED, FSYNC, KEYED},
    proxies::{CPU, GATEWAY, MEMORY, ONE_HOP, TWO_HOPS},
    report::{Report, number},
    sagas::{ALONE, ON_POSTGRES, ON_SQLITE, RATE, SAGAS, WITH_LEDGER},
};

enum Aim {
    AtMost(f64),
    AtLeast(f64),
}

pub fn table(report: &Report) -> String {
    use Aim::{AtLeast, AtMost};
    let get = |table, row, column| report.get(table, row, column);
    let ratio = |table, ours, theirs, column| Some(get(table, ours, column)? / get(table, theirs, column)?);
    let beyond_syncs = get(KEYED, "SQLite", ADDED).zip(get(KEYED, "SQLite", FSYNC)).map(|(all, one)| all - 2.0 * one);
    let goals = [
        ("One hop: CPU, to HAProxy's", ratio(ONE_HOP, "Sagamesh", "HAProxy", CPU), AtMost(1.0)),
        ("One hop: CPU, to Envoy's", ratio(ONE_HOP, "Sagamesh", "Envoy", CPU), AtMost(0.3)),
        ("One hop: MiB", get(ONE_HOP, "Sagamesh", MEMORY), AtMost(12.0)),
        ("Two hops with mutual TLS: CPU, to HAProxy's", ratio(TWO_HOPS, "Sagamesh", "HAProxy", CPU), AtMost(1.1)),
        ("A gateway's plain route: CPU, to HAProxy's", ratio(ONE_HOP, GATEWAY, "HAProxy", CPU), AtMost(1.2)),
        ("Sagas on SQLite: rate, to Restate's", ratio(SAGAS, ON_SQLITE, "Restate", RATE), AtLeast(10.0)),
        ("Sagas on SQLite: one alone, to Restate's", ratio(SAGAS, ON_SQLITE, "Restate", ALONE), AtMost(0.5)),
        ("Sagas on SQLite: MiB", get(SAGAS, ON_SQLITE, MEMORY), AtMost(100.0)),
        ("Sagas with sidecars: rate, to Restate's", ratio(SAGAS, WITH_LEDGER, "Restate", RATE), AtLeast(4.0)),
        ("Sagas on PostgreSQL: rate, to Restate's", ratio(SAGAS, ON_POSTGRES, "Restate", RATE), AtLeast(6.0)),
        ("Keyed calls a second", get(KEYED, "SQLite", keyed::RATE), AtLeast(5000.0)),
        ("One keyed call: ms added beyond two fsyncs", beyond_syncs, AtMost(1.0)),
        ("Events relayed a second", get(EVENTS, "SQLite", RELAYED), AtLeast(10_000.0)),
        ("One event, from commit to consumer: ms", get(EVENTS, "SQLite", LATENCY), AtMost(50.0)),
        ("Grown store: rate, to an empty one's", ratio(GROWTH, GROWN, EMPTY, RATE), AtLeast(0.8)),
        ("Grown store: slowest listing, ms", get(GROWTH, GROWN, LISTING), AtMost(100.0)),
        ("Grown store: restart, s", get(GROWTH, GROWN, RESTART), AtMost(5.0)),
        ("A sidecar's size among 2,003 Services, to that among 3", ratio(CLUSTER, MANY, FEW, SIDECAR), AtMost(1.05)),
    ];
    let mut text = String::from("| Goal | Measured | Aim | |\n|---|--:|---|---|\n");
    for (goal, value, aim) in goals {
        let Some(value) = value else { continue };
        let (aim, is_met) = match aim {
            AtMost(limit) => (format!("at most {limit}"), value <= limit),
            AtLeast(limit) => (format!("at least {limit}"), value >= limit),
        };
        text += &format!("| {goal} | {} | {aim} | {} |\n", number(value), if is_met { "met" } else { "**missed**" });
    }
    text
}
