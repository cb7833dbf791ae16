//! Drives runs. `sagamesh-saga` decides what a run does next; this stores that decision, and only then acts on it.
//!
//! The driver knows the world through three traits: the store's `RunStore`, a `Clock` and a [`Transport`]. [`launch`]
//! gives it the real ones, and the simulation gives [`Runs::new`] its own.

mod active;
mod backlog;
mod barriers;
mod budget;
mod catalog;
mod counts;
mod databases;
mod driver;
mod drivers;
pub mod egress;
mod error;
mod evidence;
mod histories;
mod listings;
mod mesh;
pub mod metrics;
mod plans;
mod platform;
mod probes;
mod relatives;
mod retention;
mod runs;
mod spans;
mod suspects;
pub mod traffic;
pub mod transport;
mod upkeep;

use std::{num::NonZeroUsize, sync::Arc};

use barriers::BarrierConnections;
pub use barriers::BarrierKeeper;
pub use budget::{Budget, LARGE};
pub use catalog::{Catalog, TopicError};
pub use counts::{RunCounts, SagaCounts};
pub use databases::{DatabaseError, Databases};
pub use error::Error;
pub use listings::{Listings, Page};
use mesh::{Destinations, MeshTransport};
pub use platform::{Platform, PublishError, Publisher, SecretError};
pub use runs::{Dependencies, MAX_ID, MAX_PAYLOAD, Runs, StartOptions, check_id};
use sagamesh_ledger::{Barriers, Ledger, OperatorKey, Quota};
use sagamesh_net::drain::Drain;
use sagamesh_sidecar::link::Link;
use sagamesh_store::Store;
use sagamesh_wire::time::SystemClock;
pub use spans::Collector;
use tokio::sync::watch;
pub use transport::Transport;

pub struct Settings {
    /// Starts are refused while this many runs are in flight. A run that sleeps does not count.
    pub backlog: usize,
    /// The process's limit, in bytes.
    pub memory: usize,
    /// To one Service's port or one outside host, unless a policy gives it a bulkhead.
    pub calls_per_destination: NonZeroUsize,
    /// Bytes of ledger for each namespace.
    pub quota: i64,
    pub egress: egress::Egress,
    pub key: OperatorKey,
    pub collector: Option<Collector>,
}

impl Settings {
    pub const BACKLOG: usize = 5000;
    pub const MEMORY: usize = 1 << 30;
    pub const CALLS_PER_DESTINATION: NonZeroUsize = NonZeroUsize::new(512).expect("it is not zero");
    pub const QUOTA: i64 = 1 << 30;

    /// The defaults, with nothing outside to call.
    pub fn new(key: OperatorKey) -> Self {
        Self {
            backlog: Self::BACKLOG,
            memory: Self::MEMORY,
            calls_per_destination: Self::CALLS_PER_DESTINATION,
            quota: Self::QUOTA,
            egress: egress::Egress::default(),
            key,
            collector: None,
        }
    }
}

/// What the engine reaches the rest of the world by.
pub struct Connections {
    pub store: Arc<Store>,
    /// Services are called over this, as by any other member of the mesh.
    pub link: Arc<Link>,
    pub platform: Arc<dyn Platform>,
    pub publisher: Option<Arc<dyn Publisher>>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
}

/// The engine's parts, each to be handed to whoever needs it.
pub struct Parts {
    pub runs: Arc<Runs>,
    pub listings: Listings,
    pub ledger: Arc<Ledger>,
    pub quota: Arc<Quota>,
    pub budget: Arc<Budget>,
    pub databases: Arc<Databases>,
    pub barriers: Arc<BarrierKeeper>,
    pub traffic: Arc<traffic::Traffic>,
}

/// Resumes the runs in the store. Once the drain begins, calls in flight end and no more start.
pub fn launch(connections: Connections, settings: Settings, drain: &Drain) -> Parts {
    metrics::announce(&settings);
    let Connections { store, link, platform, publisher, catalog } = connections;
    let Settings { backlog, memory, calls_per_destination, quota, egress, key, collector } = settings;
    let (clock, quota) = (Arc::new(SystemClock), Arc::new(Quota::new(quota)));
    let destinations = Arc::new(Destinations::new(link, egress, calls_per_destination.get()));
    let databases = Arc::new(Databases { platform: platform.clone(), destinations: destinations.clone() });
    let connections = Arc::new(BarrierConnections::new(catalog.clone(), databases.clone()));
    let barriers = Arc::new(Barriers::new(connections.clone(), store.clone()));
    let ledger = Arc::new(Ledger::new(store.clone(), clock.clone(), key.clone(), quota.clone(), barriers.clone()));
    let barriers = Arc::new(BarrierKeeper { connections, barriers, store: store.clone() });
    let budget = Arc::new(Budget::new(memory));
    let traffic = Arc::<traffic::Traffic>::default();
    let exporter = collector.map(spans::Exporter::spawn);
    let runs = Arc::new_cyclic(|runs| {
        let transport = Arc::new(MeshTransport {
            destinations,
            tokens: Default::default(),
            descriptors: Default::default(),
            traffic: traffic.clone(),
            failure_lines: Default::default(),
            platform,
            publisher,
            catalog: catalog.clone(),
            runs: runs.clone(),
            ledger: ledger.clone(),
            key: key.clone(),
            budget: budget.clone(),
            exporter: exporter.clone(),
        });
        let (store, ledger, catalog, drain) = (store.clone(), ledger.clone(), catalog.clone(), drain.clone());
        Runs::new(Dependencies {
            store,
            clock,
            transport,
            ledger,
            catalog,
            key,
            backlog,
            budget: budget.clone(),
            exporter,
            drain,
        })
    });
    runs.resume();
    let listings = Listings::new(store.clone(), catalog.clone());
    upkeep::tidy(store.clone(), ledger.clone(), quota.clone(), drain);
    upkeep::count(listings.clone(), ledger.clone(), drain);
    upkeep::follow_time(store.clone(), runs.clone(), catalog, drain);
    upkeep::measure(store.clone(), budget.clone(), traffic.clone(), drain);
    upkeep::keep_barriers(barriers.clone(), drain);
    upkeep::keep_lease(store);
    Parts { runs, listings, ledger, quota, budget, databases, barriers, traffic }
}
