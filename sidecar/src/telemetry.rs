//! Logs and the metrics page, the same for every binary.

use http::{HeaderValue, Response, header::CONTENT_TYPE};
use prometheus::{IntCounterVec, Opts, TEXT_FORMAT, TextEncoder, core::Collector};
use tracing::Level;

use crate::body::Body;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

pub fn log(level: Level, format: LogFormat) {
    let logs = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logs.with_target(false).init(),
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

pub fn metrics_page() -> Response<Body> {
    let page = TextEncoder.encode_to_string(&prometheus::gather()).unwrap_or_default();
    let mut response = Response::new(Body::from(page));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}
