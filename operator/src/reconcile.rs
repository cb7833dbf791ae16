//! The span and the metrics around each reconcile.

use std::{fmt::Display, sync::LazyLock};

use kube::{ResourceExt, api::DynamicObject};
use prometheus::{HistogramVec, IntCounterVec};
use sagamesh_net::telemetry::{CALL_SECONDS, counter, histogram};
use tokio::time::Instant;
use tracing::Instrument;

static RECONCILES: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("sagamesh_reconciles_total", "Reconciles of resources.", &["kind", "result"]));
static SECONDS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("sagamesh_reconcile_seconds", "Time of a reconcile.", &["kind"], &CALL_SECONDS));

/// Also logs its failure.
pub async fn observed<T, E: Display>(
    kind: &str,
    object: &DynamicObject,
    reconcile: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let span = tracing::info_span!("reconcile", kind, namespace = object.namespace(), name = object.name_any());
    let began = Instant::now();
    let result = reconcile.instrument(span.clone()).await;
    SECONDS.with_label_values(&[kind]).observe(began.elapsed().as_secs_f64());
    RECONCILES.with_label_values(&[kind, if result.is_ok() { "ok" } else { "error" }]).inc();
    result.inspect_err(|error| span.in_scope(|| tracing::warn!(%error, "cannot reconcile")))
}
