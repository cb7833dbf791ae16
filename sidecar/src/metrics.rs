//! The sidecar's metrics. A Service's series are looked up once, not on each request.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};
use sagamesh_net::telemetry::{CALL_SECONDS, Throttle, counter, gauge, histogram, register};
use sagamesh_wire::{Calls, Code, ServiceName};

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_requests_total", "Requests answered, by class of status.", &["direction", "destination", "class"])
});
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let (name, help) = ("sagamesh_request_duration_seconds", "Time until the response starts.");
    histogram(name, help, &["direction", "destination"], &CALL_SECONDS)
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_errors_total", "Errors that Sagamesh itself answered.", &["direction", "destination", "code"])
});
static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_retries_total", "Retries sent, or denied by the budget.", &["destination", "outcome"])
});
static FALLBACKS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("sagamesh_fallbacks_total", "Responses given by a fallback.", &["destination", "kind"]));
static KEYED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("sagamesh_keyed_requests_total", "Keyed requests, by what became of them.", &["destination", "outcome"])
});
static OPEN_BREAKERS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = Opts::new("sagamesh_open_breakers", "Breakers that are open or half-open.");
    register(IntGaugeVec::new(options, &["destination"]))
});
pub static CONNECTED: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("sagamesh_operator_connected", "Whether the stream to the operator is up."));
pub static CERTIFICATE_EXPIRY: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("sagamesh_certificate_expiry_timestamp_seconds", "When this process's own certificate expires.")
});

pub struct Traffic {
    direction: &'static str,
    destination: String,
    requests: [IntCounter; 5],
    duration: Histogram,
    unreported: Mutex<Calls>,
    pub failure_lines: Throttle,
}

impl Traffic {
    pub fn outbound(service: &ServiceName) -> Self {
        Self::new("outbound", service)
    }

    pub fn inbound(service: &ServiceName) -> Self {
        Self::new("inbound", service)
    }

    fn new(direction: &'static str, service: &ServiceName) -> Self {
        let destination = service.to_string();
        let requests = |class| REQUESTS.with_label_values(&[direction, &destination, class]);
        Self {
            requests: ["1xx", "2xx", "3xx", "4xx", "5xx"].map(requests),
            duration: DURATION.with_label_values(&[direction, &destination]),
            unreported: Mutex::default(),
            failure_lines: Throttle::new(),
            direction,
            destination,
        }
    }

    pub fn responded(&self, status: u16, took: Duration) {
        self.requests[usize::from(status / 100).clamp(1, 5) - 1].inc();
        self.duration.observe(took.as_secs_f64());
        self.unreported.lock().note(status >= 500, took);
    }

    pub fn take_unreported(&self) -> Option<Calls> {
        Some(std::mem::take(&mut *self.unreported.lock())).filter(|calls| *calls != Calls::default())
    }

    pub fn rejected(&self, code: Code) {
        ERRORS.with_label_values(&[self.direction, &self.destination, code.name()]).inc();
    }

    pub fn retry(&self, is_granted: bool) {
        RETRIES.with_label_values(&[self.destination.as_str(), if is_granted { "sent" } else { "denied" }]).inc();
        self.unreported.lock().retries += u64::from(is_granted);
    }

    pub fn fell_back(&self, kind: &str) {
        FALLBACKS.with_label_values(&[&self.destination, kind]).inc();
    }

    pub fn keyed(&self, outcome: &str) {
        KEYED.with_label_values(&[&self.destination, outcome]).inc();
    }

    pub fn open_breakers(&self) -> IntGauge {
        OPEN_BREAKERS.with_label_values(&[&self.destination])
    }
}
