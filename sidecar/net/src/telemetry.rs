//! Logs and the metrics page, the same for every binary.

use std::{
    collections::HashMap,
    str::FromStr,
    time::{Duration, Instant},
};

use http::{HeaderValue, Response, header::CONTENT_TYPE};
use parking_lot::Mutex;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, TEXT_FORMAT, TextEncoder, core::Collector,
};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::body::Body;

/// Buckets for the time that one call takes.
pub const CALL_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// A level, with further ones for modules: `info,sagamesh_engine=debug`.
#[derive(Clone)]
pub struct LogFilter(Targets);

#[derive(Debug, thiserror::Error)]
#[error("write error, warn, info or debug, and after it any MODULE=LEVEL, as in info,sagamesh_engine=debug")]
pub struct InvalidLogFilter;

impl FromStr for LogFilter {
    type Err = InvalidLogFilter;

    fn from_str(text: &str) -> Result<Self, InvalidLogFilter> {
        // The library would take a misspelt level for a module, and log nothing else.
        let mut filter = Targets::new().with_default(Level::INFO);
        for part in text.split(',').map(str::trim) {
            let level = |text: &str| text.parse::<Level>().map_err(|_| InvalidLogFilter);
            filter = match part.split_once('=') {
                Some((module, text)) => filter.with_target(module.replace('-', "_"), level(text)?),
                None => filter.with_default(level(part)?),
            };
        }
        Ok(Self(filter))
    }
}

pub fn log(LogFilter(filter): LogFilter, format: LogFormat) {
    let (registry, lines) = (tracing_subscriber::registry().with(filter), fmt::layer().with_writer(std::io::stderr));
    match format {
        LogFormat::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).init(),
        LogFormat::Text => registry.with(lines.with_target(false)).init(),
    }
}

/// Keeps a line that others can cause to one a second.
#[derive(Default)]
pub struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new((None, 0)))
    }

    /// If the line may be logged, how many were not since the last.
    pub fn admit(&self) -> Option<u64> {
        let (last, unlogged) = &mut *self.0.lock();
        if last.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            *unlogged += 1;
            return None;
        }
        *last = Some(Instant::now());
        Some(std::mem::take(unlogged))
    }
}

/// Adds a metric to the process's registry. Its name and labels are constants, so failure is a bug.
pub fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name and labels are valid");
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}

pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn gauge(name: &str, help: &str) -> IntGauge {
    register(IntGauge::new(name, help))
}

pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels))
}

/// Gauges that are all set together. A series that stays is never absent in between, which would restart an alert.
pub struct Gauges<const N: usize> {
    family: IntGaugeVec,
    shown: Mutex<HashMap<[String; N], i64>>,
}

impl<const N: usize> Gauges<N> {
    pub fn new(name: &str, help: &str, labels: [&str; N]) -> Self {
        Self { family: register(IntGaugeVec::new(Opts::new(name, help), &labels)), shown: Mutex::default() }
    }

    /// Values with the same labels are summed.
    pub fn replace(&self, values: impl IntoIterator<Item = ([String; N], i64)>) {
        let (mut sums, mut shown) = (HashMap::new(), self.shown.lock());
        values.into_iter().for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
        sums.iter().for_each(|(labels, sum)| self.family.with_label_values(labels).set(*sum));
        for gone in shown.keys().filter(|labels| !sums.contains_key(*labels)) {
            drop(self.family.remove_label_values(gone));
        }
        *shown = sums;
    }
}

pub fn metrics_page() -> Response<Body> {
    let page = TextEncoder.encode_to_string(&prometheus::gather()).unwrap_or_default();
    let mut response = Response::new(Body::from(page));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}
