//! The engine's metrics and logs, taken from what has been saved.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus::{HistogramVec, IntCounterVec, IntGauge};
use sagamesh_crds::circuit_policy::{BarrierHealth, BarrierStatus};
use sagamesh_net::{
    backoff::BackoffExt,
    telemetry::{CALL_SECONDS, Gauges, counter, gauge, histogram},
};
use sagamesh_saga::{Event, Outcome, Phase, Record, RunView, Stuck, without_values};
use sagamesh_store::{BarrierName, Cause, Disk, Pause, RunName, barrier::Row};
use sagamesh_wire::{Backoff, ServiceName, time::now};

use crate::{Budget, RunCounts, Settings};

const RUN_SECONDS: [f64; 15] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 600.0, 3600.0, 86400.0];

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(crate) struct Metrics {
    started: IntCounterVec,
    ended: IntCounterVec,
    unconfirmed_steps: IntCounterVec,
    attempts: IntCounterVec,
    run_seconds: HistogramVec,
    attempt_seconds: HistogramVec,
    lock_wait_seconds: HistogramVec,
    by_phase: Gauges<2>,
    by_step: Gauges<2>,
    stuck: Gauges<1>,
    unconfirmed: Gauges<1>,
    distrusted_probes: Gauges<2>,
    distrusted_barriers: Gauges<1>,
    unavailable_barriers: Gauges<1>,
    settlements: IntCounterVec,
    pub in_memory: IntGauge,
    backlog: IntGauge,
    pub ledger_bytes: Gauges<1>,
    quota: IntGauge,
    memory: IntGauge,
    memory_budget: IntGauge,
    disk_used: Gauges<0>,
    disk_room: Gauges<0>,
    pauses: Gauges<1>,
    pub write_seconds: HistogramVec,
    store_errors: IntCounterVec,
    pub spans: IntCounterVec,
}

impl Metrics {
    fn new() -> Self {
        let (saga, call) = (&["saga"], &["saga", "step", "direction"]);
        Self {
            started: counter("sagamesh_runs_started_total", "Runs started.", saga),
            ended: counter("sagamesh_runs_ended_total", "Runs ended.", &["saga", "phase"]),
            unconfirmed_steps: counter(
                "sagamesh_unconfirmed_steps_total",
                "Steps that may have left an effect that their run's phase does not tell of.",
                saga,
            ),
            attempts: counter(
                "sagamesh_step_attempts_total",
                "Attempts at steps' calls.",
                &["saga", "step", "direction", "outcome"],
            ),
            run_seconds: histogram("sagamesh_run_duration_seconds", "Time from start to end.", saga, &RUN_SECONDS),
            attempt_seconds: histogram("sagamesh_step_duration_seconds", "Time of an attempt.", call, &CALL_SECONDS),
            lock_wait_seconds: histogram("sagamesh_lock_wait_seconds", "Time to get all locks.", saga, &RUN_SECONDS),
            by_phase: Gauges::new("sagamesh_runs", "Runs that have not ended.", ["saga", "phase"]),
            by_step: Gauges::new("sagamesh_runs_at_step", "Runs by the steps that they are at.", ["saga", "step"]),
            stuck: Gauges::new("sagamesh_stuck_runs", "Runs that need a person.", ["saga"]),
            unconfirmed: Gauges::new("sagamesh_unconfirmed_runs", "Runs that may have left an effect.", ["saga"]),
            distrusted_probes: Gauges::new(
                "sagamesh_distrusted_probes",
                "Probes that deny an action that succeeded.",
                ["saga", "step"],
            ),
            distrusted_barriers: Gauges::new(
                "sagamesh_distrusted_barriers",
                "Barriers that a service does not keep.",
                ["destination"],
            ),
            unavailable_barriers: Gauges::new(
                "sagamesh_unavailable_barriers",
                "Barriers that this replica cannot use.",
                ["destination"],
            ),
            settlements: counter(
                "sagamesh_barrier_settlements_total",
                "Deliveries in doubt that a barrier settled.",
                &["destination", "outcome"],
            ),
            in_memory: gauge("sagamesh_backlog_runs", "Runs in flight on this replica, as the backlog counts them."),
            backlog: gauge("sagamesh_backlog_limit_runs", "The backlog at which starts are refused."),
            ledger_bytes: Gauges::new("sagamesh_ledger_bytes", "How much of its quota a namespace uses.", ["owner"]),
            quota: gauge("sagamesh_ledger_quota_bytes", "The quota of each namespace."),
            memory: gauge("sagamesh_memory_bytes", "How much of its memory budget this replica uses."),
            memory_budget: gauge("sagamesh_memory_budget_bytes", "The memory budget of this replica."),
            disk_used: Gauges::new("sagamesh_store_used_bytes", "What an SQLite store holds.", []),
            disk_room: Gauges::new(
                "sagamesh_store_room_bytes",
                "What new runs and keys may still take of its volume.",
                [],
            ),
            pauses: Gauges::new("sagamesh_pauses", "Pauses that are in force.", ["cause"]),
            write_seconds: histogram(
                "sagamesh_store_write_duration_seconds",
                "Time until a run's write is on disk.",
                &[],
                &CALL_SECONDS,
            ),
            store_errors: counter("sagamesh_store_errors_total", "Operations that the store failed.", &[]),
            spans: counter("sagamesh_trace_spans_total", "Spans exported or dropped.", &["outcome"]),
        }
    }
}

pub(crate) const NO_LABELS: &[&str] = &[];

pub(crate) fn announce(settings: &Settings) {
    METRICS.backlog.set(settings.backlog as i64);
    METRICS.quota.set(settings.quota);
    METRICS.store_errors.with_label_values(NO_LABELS);
}

fn label(namespace: &str, saga: &str) -> String {
    [namespace, saga].join("/")
}

/// A counter that first appears above zero shows no increase, so its first event would raise no alert.
pub fn introduce(namespace: &str, saga: &str) {
    let saga = label(namespace, saga);
    METRICS.started.with_label_values(&[&saga]);
    METRICS.unconfirmed_steps.with_label_values(&[&saga]);
    for phase in Phase::ALL.into_iter().filter(|phase| phase.is_end()) {
        METRICS.ended.with_label_values(&[&saga, &phase.to_string()]);
    }
}

pub(crate) fn observe(name: &RunName, view: &RunView, records: &[Record]) {
    let saga = label(&name.namespace, &name.saga);
    let (saga, run) = (saga.as_str(), name.name.as_str());
    let by = records.iter().find_map(|record| if let Event::Author(by) = &record.event { Some(by) } else { None });
    for Record { at, event } in records {
        let age = || (at - view.started_at.as_millisecond()) as f64 / 1000.0;
        match event {
            Event::Started(_) => METRICS.started.with_label_values(&[saga]).inc(),
            Event::Locked => METRICS.lock_wait_seconds.with_label_values(&[saga]).observe(age()),
            Event::Unconfirmed { .. } => METRICS.unconfirmed_steps.with_label_values(&[saga]).inc(),
            Event::Ended { call, outcome } => {
                let outcome = match outcome {
                    Outcome::Succeeded(_) | Outcome::ChildStarted => "succeeded",
                    Outcome::Rejected(_) => "rejected",
                    Outcome::Declined { .. } | Outcome::Unsent { .. } => "declined",
                    Outcome::Unknown { .. } => "unknown",
                };
                METRICS
                    .attempts
                    .with_label_values(&[saga, &view.steps[call.step].name, call.direction(), outcome])
                    .inc();
            }
            // A note may name a customer, and a log cannot be erased. The view's reasons are masked.
            Event::Aborted { .. } if by.is_some() => tracing::info!(saga, run, by, "a run was asked to cancel"),
            Event::Aborted { .. } => {
                tracing::info!(saga, run, reason = view.reason.as_deref().map(without_values), "undoing a run")
            }
            Event::Stuck(Some(_)) => {
                tracing::warn!(saga, run, reason = view.stuck.as_ref().map(Stuck::cause), "a run is stuck")
            }
            Event::Repaired { how, .. } => tracing::info!(saga, run, how, by, "a run was repaired"),
            Event::Signalled { name, .. } if by.is_some() => tracing::debug!(saga, run, name, by, "a run got a signal"),
            Event::Erased { .. } => tracing::info!(saga, run, by, "a run was erased"),
            Event::Finished { phase, .. } => {
                METRICS.ended.with_label_values(&[saga, &phase.to_string()]).inc();
                METRICS.run_seconds.with_label_values(&[saga]).observe(age());
                tracing::debug!(saga, run, %phase, "a run ended");
            }
            _ => {}
        }
    }
}

pub(crate) fn attempted(name: &RunName, step: &str, direction: &str, took: Duration) {
    let saga = label(&name.namespace, &name.saga);
    METRICS.attempt_seconds.with_label_values(&[&saga, step, direction]).observe(took.as_secs_f64());
}

pub(crate) fn count(run_counts: &RunCounts) {
    let sagas = || run_counts.iter().map(|((namespace, saga), counts)| (label(namespace, saga), counts));
    METRICS.by_phase.replace(sagas().flat_map(|(saga, counts)| {
        let runs =
            move |phase: Phase| ([saga.clone(), phase.to_string()], counts.by_phase.get(&phase).map_or(0, |n| *n));
        Phase::ALL.into_iter().filter(|phase| !phase.is_end()).map(runs)
    }));
    METRICS.by_step.replace(sagas().flat_map(|(saga, counts)| {
        counts.by_step.iter().map(move |(step, (runs, _))| ([saga.clone(), step.clone()], *runs))
    }));
    METRICS.stuck.replace(sagas().map(|(saga, counts)| ([saga], counts.stuck)));
    METRICS.unconfirmed.replace(sagas().map(|(saga, counts)| ([saga], counts.unconfirmed)));
    METRICS.distrusted_probes.replace(
        sagas().flat_map(|(saga, counts)| {
            counts.distrusted_probes.iter().map(move |step| ([saga.clone(), step.clone()], 1))
        }),
    );
}

pub(crate) fn count_barriers(statuses: &[(BarrierName, BarrierStatus)]) {
    let count = |state| {
        statuses.iter().map(move |(name, status)| ([name.service.to_string()], i64::from(status.state == state)))
    };
    METRICS.distrusted_barriers.replace(count(BarrierHealth::Distrusted));
    METRICS.unavailable_barriers.replace(count(BarrierHealth::Unavailable));
}

pub(crate) fn settled(service: &ServiceName, row: &Row) {
    let outcome = match row {
        Row::Tombstone => "fenced",
        Row::Committed { .. } => "committed",
        Row::TooNew => return,
    };
    METRICS.settlements.with_label_values(&[&service.to_string(), outcome]).inc();
}

pub(crate) fn measure(budget: &Budget, pauses: &[Pause]) {
    METRICS.memory.set(budget.memory().used() as i64);
    METRICS.memory_budget.set(budget.memory().limit() as i64);
    let count = |cause| pauses.iter().filter(|pause| pause.cause == cause).count() as i64;
    METRICS.pauses.replace(Cause::ALL.map(|cause| ([cause.name().to_owned()], count(cause))));
}

pub(crate) fn measure_disk(disk: Option<Disk>) {
    METRICS.disk_used.replace(disk.map(|disk| ([], disk.used as i64)));
    METRICS.disk_room.replace(disk.map(|disk| ([], disk.room as i64)));
}

pub(crate) const STORE_RETRY: Backoff = Backoff::from_millis(50, 1000);

/// Reports a failure, and waits before the next try.
pub(crate) async fn wait_for_store(error: &sagamesh_store::Error, failures: u32) {
    store_failed(error);
    STORE_RETRY.sleep(failures).await;
}

/// An outage fails thousands of operations, so it is logged at most once a second.
pub fn store_failed(error: &sagamesh_store::Error) {
    static LOGGED: AtomicI64 = AtomicI64::new(0);
    METRICS.store_errors.with_label_values(NO_LABELS).inc();
    if LOGGED.swap(now() / 1000, Relaxed) != now() / 1000 {
        tracing::error!(%error, "the store failed");
    }
}
