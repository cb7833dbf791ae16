//! The saga engine and the ledger.
//!
//! [`run`] and [`ledger::entry`] decide, and do no I/O. Everything else here drives them: it stores what they
//! decided, and only then acts on it.

mod calls;
mod catalog;
mod census;
mod driver;
pub mod egress;
mod errand;
pub mod events;
pub mod ledger;
mod metrics;
mod operations;
mod plans;
mod probes;
pub mod run;
mod seats;
mod secret;
pub mod trace;
mod upkeep;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use catalog::Catalog;
pub use census::{Census, Tally};
use futures::future::BoxFuture;
pub use metrics::introduce;
pub use operations::{Error, MAX_ID, MAX_PAYLOAD, Opening, Page};
use sagamesh_crds::saga::SecretRef;
use sagamesh_net::drain::Drain;
use sagamesh_sidecar::link::Link;
use sagamesh_store::Store;
pub use secret::Secret;

/// Since the Unix epoch.
pub type Millis = i64;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}

/// What the engine needs to know of the place where it runs.
pub trait Surroundings: Send + Sync + 'static {
    /// The value, or why it cannot be read. Asked afresh for each attempt.
    fn secret<'a>(&'a self, namespace: &'a str, secret: &'a SecretRef) -> BoxFuture<'a, Result<Vec<u8>, String>>;

    /// True only once every process of the pod is known to have ended.
    fn pod_has_ended(&self, uid: &str) -> bool;
}

pub struct Settings {
    /// Starts are refused while this many runs are in flight. A run that sleeps does not count.
    pub backlog: usize,
    /// Bytes of ledger for each namespace.
    pub quota: i64,
    pub egress: egress::Egress,
    pub secret: Secret,
    pub collector: Option<trace::Collector>,
    pub broker: Option<events::Broker>,
}

impl Settings {
    pub const BACKLOG: usize = 5000;
    pub const QUOTA: i64 = 1 << 30;

    /// The defaults, with nothing outside to call.
    pub fn new(secret: Secret) -> Self {
        let (backlog, quota, egress) = (Self::BACKLOG, Self::QUOTA, egress::Egress::default());
        Self { backlog, quota, egress, secret, collector: None, broker: None }
    }
}

pub struct Engine {
    pub store: Arc<Store>,
    pub ledger: ledger::Ledger,
    pub events: events::Events,
    plans: plans::Plans,
    probes: probes::Probes,
    calls: calls::Calls,
    seats: seats::Seats,
    secret: Secret,
    exporter: Option<trace::Exporter>,
    drain: Drain,
    /// Hurries the search for runs that are due.
    stirred: tokio::sync::Notify,
}

impl Engine {
    /// Resumes the runs in the store. The engine calls services over `link`, like any other member of the mesh.
    pub fn launch(
        store: Store,
        link: Arc<Link>,
        surroundings: Arc<dyn Surroundings>,
        catalog: tokio::sync::watch::Receiver<Arc<Catalog>>,
        settings: Settings,
    ) -> Arc<Self> {
        metrics::announce(&settings);
        let store = Arc::new(store);
        let engine = Arc::new(Self {
            ledger: ledger::Ledger::new(store.clone(), settings.secret.clone(), settings.quota),
            events: events::Events::new(settings.broker, catalog),
            plans: plans::Plans::new(store.clone()),
            probes: probes::Probes::new(store.clone()),
            calls: calls::Calls::new(link, surroundings, settings.egress),
            seats: seats::Seats::new(settings.backlog),
            secret: settings.secret,
            exporter: settings.collector.map(trace::Exporter::spawn),
            drain: Drain::default(),
            stirred: tokio::sync::Notify::new(),
            store,
        });
        upkeep::spawn(&engine);
        engine
    }

    /// Lets the calls in flight end, starts no more, and leaves the runs to another replica or the next start.
    pub async fn stop(&self, deadline: Duration) {
        let finishing = self.drain.finish(deadline);
        tracing::info!("stopping once the calls in flight have ended");
        finishing.await;
        if let Err(error) = self.store.resign().await {
            tracing::warn!(%error, "cannot hand the runs over; they resume when the lease ends");
        }
    }
}
