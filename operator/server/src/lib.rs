//! What others connect to: the sidecars' stream with its configuration, certificates and ledger, the run API and
//! the pages.
//!
//! The operator and `sagamesh dev` both run this. They differ only in where the [`Topology`] comes from.

pub mod api;
pub mod authority;
pub mod breakers;
pub mod flows;
mod metrics;
pub mod notices;
pub mod pages;
pub mod policy;
mod session;
pub mod topology;

use std::{io, sync::Arc};

use authority::Authority;
use sagamesh_engine::{Engine, Surroundings};
use sagamesh_net::{drain::Drain, task::supervise, tls::Credentials};
use sagamesh_sidecar::link::{Connection, Link};
use sagamesh_store::Store;
use sagamesh_wire::Identity;
pub use session::Authenticator;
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
    pub topology: watch::Receiver<Arc<Topology>>,
    pub authority: watch::Receiver<Arc<Authority>>,
    /// Where pods reach the run API, such as `http://sagas.sagamesh`.
    pub api_url: String,
}

pub struct Server {
    pub engine: Arc<Engine>,
    /// The operator's own, renewed like a sidecar's.
    pub credentials: Arc<Credentials>,
    pub drain: Drain,
    topology: watch::Receiver<Arc<Topology>>,
    authority: watch::Receiver<Arc<Authority>>,
    surroundings: Arc<dyn Surroundings>,
    api_url: String,
    breakers: breakers::Breakers,
    runtime: runtime::Handle,
}

impl Server {
    /// Returns once the engine has its certificate.
    pub async fn launch(
        store: Store,
        surroundings: Arc<dyn Surroundings>,
        settings: Settings,
    ) -> io::Result<Arc<Self>> {
        let Settings { engine, topology, authority, api_url } = settings;
        let link = Link::new(Credentials::generate().map_err(io::Error::other)?);
        let engine =
            Engine::launch(store, link.clone(), surroundings.clone(), topology::catalog(topology.clone()), engine);
        let credentials = link.credentials.clone();
        let (runtime, (drain, breakers)) = (runtime::Handle::current(), Default::default());
        let server = Arc::new(Self {
            engine,
            credentials,
            drain,
            topology,
            authority,
            surroundings,
            api_url,
            breakers,
            runtime,
        });
        supervise("the server's metrics", metrics::follow(server.clone()));
        if server.engine.store.is_shared() {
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

    /// Connects a link of this process, over the same protocol as any other.
    pub fn connect(self: &Arc<Self>, workload: Workload) -> Connection {
        let (near, far) = tokio::io::duplex(256 << 10);
        self.runtime.spawn(self.clone().serve_sidecar(Box::new(far), Arc::new(workload)));
        Connection { stream: Box::new(near), token: String::new() }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }
}
