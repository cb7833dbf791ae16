//! The server's own metrics.

use std::sync::{Arc, LazyLock};

use prometheus::IntGauge;
use sagamesh_net::telemetry::gauge;
use tokio::sync::watch;

use crate::{Topology, authority::Authority};

pub static STREAMS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("sagamesh_sidecar_streams", "Streams to this replica, its engine's own among them."));
static ROOT_EXPIRY: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("sagamesh_root_expiry_timestamp_seconds", "When the mesh's newest root expires."));

pub async fn follow(mut topology: watch::Receiver<Arc<Topology>>, mut authority: watch::Receiver<Arc<Authority>>) {
    loop {
        ROOT_EXPIRY.set(authority.borrow_and_update().roots.expires_at() as i64);
        let current = topology.borrow_and_update().clone();
        current.catalog.sagas.keys().for_each(|(namespace, saga)| sagamesh_engine::metrics::introduce(namespace, saga));
        drop(current);
        tokio::select! {
            Ok(()) = topology.changed() => {}
            Ok(()) = authority.changed() => {}
            else => std::future::pending().await,
        }
    }
}
