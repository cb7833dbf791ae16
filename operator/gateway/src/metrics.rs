//! The gateway's own metrics. Its calls to backends are counted as a sidecar's are.

use std::sync::{LazyLock, OnceLock};

use prometheus::{IntCounter, IntCounterVec};
use sagamesh_net::telemetry::counter;

static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("sagamesh_gateway_requests_total", "Clients' requests.", &["gateway", "route", "class"]));
static MIRRORED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "sagamesh_gateway_mirrored_total",
        "Copies, by how their responses compare.",
        &["gateway", "route", "outcome"],
    )
});

pub struct RouteMetrics {
    gateway: String,
    route: String,
    by_class: [OnceLock<IntCounter>; 5],
}

impl RouteMetrics {
    pub fn new(gateway: &str, route: &str) -> Self {
        Self { gateway: gateway.into(), route: route.into(), by_class: Default::default() }
    }

    pub fn responded(&self, status: u16) {
        let class = (status / 100).clamp(1, 5);
        let open = || REQUESTS.with_label_values(&[&self.gateway, &self.route, &format!("{class}xx")]);
        self.by_class[usize::from(class) - 1].get_or_init(open).inc();
    }

    pub fn mirrored(&self, outcome: &str) {
        MIRRORED.with_label_values(&[&self.gateway, &self.route, outcome]).inc();
    }
}
