//! The flows' metrics.

use std::sync::LazyLock;

use prometheus::IntCounterVec;
use sagamesh_net::telemetry::{Gauges, counter};

use crate::{Kind, Status};

static EVENTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_flow_events_total", "Events published, read or skipped.", &["kind", "flow", "outcome"])
});
static BACKLOG: LazyLock<Gauges<2>> = LazyLock::new(|| {
    Gauges::new("sagamesh_flow_backlog_events", "Rows not published, or events not read.", ["kind", "flow"])
});
static LAG: LazyLock<Gauges<2>> = LazyLock::new(|| {
    Gauges::new("sagamesh_flow_lag_seconds", "How long the oldest of those may have waited.", ["kind", "flow"])
});

pub fn count(kind: Kind, namespace: &str, name: &str, outcome: &str, events: usize) {
    EVENTS.with_label_values(&[kind.name(), &format!("{namespace}/{name}"), outcome]).inc_by(events as u64);
}

pub fn show(statuses: &[Status]) {
    let labels = |status: &Status| [status.kind.name().into(), format!("{}/{}", status.namespace, status.name)];
    BACKLOG.replace(statuses.iter().filter_map(|status| Some((labels(status), status.backlog?))));
    // A Saga may read several topics, and is as far behind as the slowest.
    let mut lags = Vec::from_iter(statuses.iter().map(|status| (labels(status), status.lag_seconds())));
    lags.sort_by(|one, other| other.cmp(one));
    lags.dedup_by(|one, other| one.0 == other.0);
    LAG.replace(lags);
}
