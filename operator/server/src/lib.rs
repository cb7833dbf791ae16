//! What others connect to: the sidecars' stream with its configuration, certificates and ledger, the run API and
//! the pages.
//!
//! The operator and `sagamesh dev` both run this. They differ only in where the [`Topology`] comes from.

pub mod api;
pub mod authority;
pub mod breakers;
pub mod flows;
pub mod help;
mod metrics;
pub mod notices;
pub mod pages;
pub mod people;
pub mod policy;
mod repairs;
mod session;
pub mod topology;
mod watches;

use std::{io, sync::Arc, time::Duration};

use authority::Authority;
use sagamesh_engine::{
    BarrierKeeper, Budget, Connections, Error, Listings, Parts, Platform, Publisher, Runs, traffic::Traffic,
};
use sagamesh_events::{Broker, Status};
use sagamesh_ledger::Ledger;
use sagamesh_net::{drain::Drain, task::supervise, tls::Credentials};
use sagamesh_saga::RunView;
use sagamesh_sidecar::link::{Connection, Link};
use sagamesh_store::{RunName, Store};
use sagamesh_wire::Identity;
pub use session::{Authenticator, Unauthenticated};
use tokio::{
    runtime::{self, Runtime},
    sync::watch,
};
pub use topology::Topology;

/// The store's writer needs a core of its own, and tasks that pass from core to core cost more than they gain until
/// there are cores to spare.
pub fn runtime() -> io::Result<Runtime> {
    let workers = (std::thread::available_parallelism()?.get() / 2).clamp(1, 4);
    runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()
}

/// Who is at the other end of a sidecar's stream.
#[derive(Clone, Debug)]
pub struct Workload {
    pub identity: Identity,
    /// The uid under which the topology knows its pod.
    pub pod: String,
}

pub struct Settings {
    pub engine: sagamesh_engine::Settings,
    pub broker: Option<Arc<dyn Broker>>,
    /// False for a store that is meant to be forgotten, which the broker is then not to miss.
    pub is_lasting: bool,
    pub topology: watch::Receiver<Arc<Topology>>,
    pub authority: watch::Receiver<Arc<Authority>>,
    /// Where pods reach the run API, such as `http://sagas.sagamesh`.
    pub api_url: String,
}

pub struct Server {
    pub store: Arc<Store>,
    pub runs: Arc<Runs>,
    pub listings: Listings,
    pub barriers: Arc<BarrierKeeper>,
    ledger: Arc<Ledger>,
    budget: Arc<Budget>,
    traffic: Arc<Traffic>,
    flow_statuses: watch::Receiver<Vec<Status>>,
    /// The operator's own, renewed like a sidecar's.
    pub credentials: Arc<Credentials>,
    /// Of the connections that it serves.
    pub drain: Drain,
    engine_drain: Drain,
    topology: watch::Receiver<Arc<Topology>>,
    watches: Arc<watches::Watches>,
    authority: watch::Receiver<Arc<Authority>>,
    platform: Arc<dyn Platform>,
    api_url: String,
    breakers: breakers::Breakers,
    runtime: runtime::Handle,
}

impl Server {
    /// Returns once the engine has its certificate.
    pub async fn launch(store: Store, platform: Arc<dyn Platform>, settings: Settings) -> io::Result<Arc<Self>> {
        let Settings { engine, broker, is_lasting, topology, authority, api_url } = settings;
        let link = Link::new(Credentials::generate().map_err(io::Error::other)?);
        let (store, catalog, engine_drain) = (Arc::new(store), topology::catalog(topology.clone()), Drain::default());
        let connections = Connections {
            store: store.clone(),
            link: link.clone(),
            platform: platform.clone(),
            publisher: broker.clone().map(|broker| broker as Arc<dyn Publisher>),
            catalog: catalog.clone(),
        };
        let Parts { runs, listings, ledger, quota, budget, databases, barriers, traffic } =
            sagamesh_engine::launch(connections, engine, &engine_drain);
        sagamesh_net::http::count_buffers_in(budget.memory().up_to(25));
        let events = sagamesh_events::Dependencies {
            store: store.clone(),
            runs: runs.clone(),
            quota,
            broker,
            keeps_marks: is_lasting,
            outboxes: databases,
            catalog,
        };
        let server = Arc::new(Self {
            store,
            runs,
            listings,
            barriers,
            ledger,
            budget,
            traffic,
            flow_statuses: sagamesh_events::launch(events, &engine_drain),
            credentials: link.credentials.clone(),
            drain: Drain::default(),
            engine_drain,
            watches: watches::Watches::new(topology.clone()),
            topology,
            authority,
            platform,
            api_url,
            breakers: breakers::Breakers::default(),
            runtime: runtime::Handle::current(),
        });
        supervise("telling sidecars of changes", server.watches.clone().follow());
        supervise("the server's metrics", metrics::follow(server.topology.clone(), server.authority.clone()));
        if server.store.is_shared() {
            supervise("sharing notices", server.clone().share_notices());
        }
        let (own, workload) = (server.clone(), Workload { identity: Identity::Operator, pod: String::new() });
        supervise(
            "the engine's stream",
            link.clone().maintain(move || std::future::ready(Ok(own.connect(workload.clone())))),
        );
        link.connected().await;
        Ok(server)
    }

    /// Lets the calls in flight end, starts no more, and leaves the runs to another replica or the next start.
    pub async fn stop_engine(&self, deadline: Duration) {
        let finishing = self.engine_drain.finish(deadline);
        tracing::info!("stopping once the calls in flight have ended");
        finishing.await;
        if let Err(error) = self.store.resign().await {
            tracing::warn!(%error, "cannot hand the runs over; they resume when the lease ends");
        }
    }

    /// Connects a link of this process, over the same protocol as any other.
    pub fn connect(self: &Arc<Self>, workload: Workload) -> Connection {
        let (near, far) = tokio::io::duplex(256 << 10);
        self.runtime.spawn(self.clone().serve_link(Box::new(far), workload));
        Connection { stream: Box::new(near), token: String::new() }
    }

    /// With its input, its history and its revision.
    pub(crate) async fn run(&self, name: &RunName, wait: Duration) -> Result<RunView, Error> {
        let mut view = self.runs.get(name, wait).await?;
        self.listings.revisions(&name.namespace, &name.saga).await?.show(&mut view);
        Ok(view)
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }
}
