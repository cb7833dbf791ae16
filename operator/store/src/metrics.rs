//! The store's own metrics.

use std::sync::LazyLock;

use prometheus::HistogramVec;
use sagamesh_net::telemetry::histogram;

static ROUND_TRIPS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Round trips to PostgreSQL that a batch of writes took.";
    histogram("sagamesh_store_batch_round_trips", help, &[], &[2.0, 3.0, 4.0, 5.0])
});

pub fn committed(round_trips: u64) {
    if round_trips > 0 {
        ROUND_TRIPS.with_label_values::<&str>(&[]).observe(round_trips as f64);
    }
}
