//! The engine's metrics and logs, taken from what has been saved.

use std::sync::{
    LazyLock,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts};
use sagamesh_sidecar::telemetry::{counter, register};
use sagamesh_store::{Group, RunName};

use crate::{
    now,
    run::{Event, Outcome, Record, RunView},
};

static STARTED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("sagamesh_runs_started_total", "Runs started.", &["saga"]));
static ENDED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("sagamesh_runs_ended_total", "Runs ended.", &["saga", "phase"]));
static UNCONFIRMED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "sagamesh_unconfirmed_steps_total",
        "Steps undone while their call might still have been running.",
        &["saga"],
    )
});
static ATTEMPTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_step_attempts_total", "Attempts at steps' calls.", &["saga", "step", "direction", "outcome"])
});
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 600.0, 3600.0, 86400.0];
    let options = HistogramOpts::new("sagamesh_run_duration_seconds", "Time from a run's start to its end.");
    register(HistogramVec::new(options.buckets(buckets), &["saga"]))
});
static RUNS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options =
        Opts::new("sagamesh_runs", "Runs in the store that have not ended, by phase, and those that are stuck.");
    register(IntGaugeVec::new(options, &["saga", "state"]))
});
pub static LEDGER_BYTES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register(IntGaugeVec::new(
        Opts::new("sagamesh_ledger_bytes", "How much of its quota a namespace uses."),
        &["owner"],
    ))
});
static STORE_ERRORS: LazyLock<IntCounter> =
    LazyLock::new(|| register(IntCounter::new("sagamesh_store_errors_total", "Operations that the store failed.")));

pub fn observe(name: &RunName, view: &RunView, records: &[Record]) {
    let saga = format!("{}/{}", name.namespace, name.saga);
    let (saga, run) = (saga.as_str(), name.name.as_str());
    for Record { at, event } in records {
        match event {
            Event::Started(_) => STARTED.with_label_values(&[saga]).inc(),
            Event::Unconfirmed { .. } => UNCONFIRMED.with_label_values(&[saga]).inc(),
            Event::Ended { call, outcome } => {
                let outcome = match outcome {
                    Outcome::Succeeded(_) => "succeeded",
                    Outcome::Rejected(_) => "rejected",
                    Outcome::Declined { .. } => "declined",
                    Outcome::Unknown { .. } => "unknown",
                };
                let direction = if call.undo { "compensate" } else { "action" };
                ATTEMPTS.with_label_values(&[saga, &view.steps[call.step].name, direction, outcome]).inc();
            }
            Event::Doomed { reason, .. } => tracing::info!(saga, run, reason, "undoing a run"),
            Event::Stuck(Some(stuck)) => tracing::warn!(saga, run, reason = stuck.reason, "a run is stuck"),
            Event::Repaired { how, note } => tracing::info!(saga, run, how, note, "a run was repaired"),
            Event::Finished { phase, .. } => {
                ENDED.with_label_values(&[saga, &phase.to_string()]).inc();
                DURATION.with_label_values(&[saga]).observe((at - view.started_at.as_millisecond()) as f64 / 1000.0);
                tracing::debug!(saga, run, %phase, "a run ended");
            }
            _ => {}
        }
    }
}

pub fn count(census: Vec<(Group, Option<i64>)>) {
    RUNS.reset();
    for (group, runs) in census.into_iter().filter_map(|(group, runs)| Some((group, runs?))) {
        for state in [group.phase.as_str()].into_iter().chain(group.stuck.then_some("stuck")) {
            RUNS.with_label_values(&[&format!("{}/{}", group.namespace, group.saga), state]).add(runs);
        }
    }
}

/// An outage fails thousands of operations, so it is logged at most once a second.
pub fn store_failed(error: &sagamesh_store::Error) {
    static LOGGED: AtomicI64 = AtomicI64::new(0);
    STORE_ERRORS.inc();
    if LOGGED.swap(now() / 1000, Relaxed) != now() / 1000 {
        tracing::error!(%error, "the store failed");
    }
}
