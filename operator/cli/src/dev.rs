//! `sagamesh dev`: the operator's server and the sidecars in one process, configured from files.

mod local;
mod options;
mod reload;
mod sidecars;

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

pub(crate) use local::{Local, Process};
pub use options::{LocalService, Options, Services};
use sagamesh_engine::{Settings, egress::Egress};
use sagamesh_events::Nats;
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{listener::Listener, memory::Memory, task::supervise};
use sagamesh_server::{Server, Workload, authority::Authority};
use sagamesh_sidecar::outbound::Outbound;
use sagamesh_store::{Location, Opening, Store};
pub(crate) use sidecars::Sidecars;
use tokio::sync::watch;

use crate::files::{self, Files};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Files(#[from] files::Error),
    #[error("cannot open {0}: {1}")]
    Store(String, sagamesh_store::Error),
    #[error("--store takes a file or a URL, and {0}")]
    Url(sagamesh_store::UrlError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("--gateway {0} must name just one ApiGateway of the manifests, as NAME or NAME.NAMESPACE")]
    Gateway(String),
}

pub struct Dev {
    pub api: SocketAddr,
    pub proxy: SocketAddr,
    gateways: Vec<(String, SocketAddr)>,
    server: Arc<Server>,
    sidecars: Sidecars,
    store: Location,
    scratch: Option<tempfile::TempDir>,
}

impl Dev {
    /// Returns once every port listens.
    pub async fn launch(options: Options) -> Result<Self, Error> {
        let files = Files::read(&options.files)?;
        let resources = files.resources()?;
        let (admin, proxy) = (Listener::bind(options.listen)?, Listener::bind(options.proxy)?);
        let (processes, mesh_listeners) = Process::all(&options.services)?;
        let egress = Egress { loopback: true, stand_ins: options.services.stand_ins(), ..options.egress.clone() };
        egress.trust.check()?;
        let local = Arc::new(Local::new(processes, egress.clone()));
        let runs = local.load(resources);

        let scratch = options.store.is_none().then(tempfile::tempdir).transpose()?;
        let location = match &scratch {
            Some(scratch) => Location::Sqlite(scratch.path().join("sagamesh.db")),
            None => options.store.as_deref().unwrap_or_default().parse().map_err(Error::Url)?,
        };
        let store = Store::open(location.clone(), Opening { paused: options.paused, ..Opening::default() })
            .await
            .map_err(|error| Error::Store(location.to_string(), error))?;
        // A fixed key, so that a store can be opened again. It protects nothing, and the manual says so.
        let engine = Settings {
            backlog: options.backlog,
            memory: options.memory_limit_mib << 20,
            calls_per_destination: options.calls_per_destination,
            quota: options.ledger_quota_mib << 20,
            egress,
            key: OperatorKey::new(b"dev"),
            collector: options.otlp.clone(),
        };
        let (_, authority) = watch::channel(Arc::new(Authority::ephemeral().map_err(io::Error::other)?));
        let api = admin.address()?;
        let settings = sagamesh_server::Settings {
            engine,
            broker: Nats::connect(options.broker.clone()).await?,
            is_lasting: scratch.is_none(),
            topology: local.topology.subscribe(),
            authority,
            api_url: format!("http://{api}"),
        };
        let server = Server::launch(store, local.clone(), settings).await?;

        let journals = match &location {
            Location::Sqlite(path) if scratch.is_none() => Some(path.with_added_extension("journals")),
            _ => None,
        };
        let sidecars = Sidecars::start(&server, &local, mesh_listeners, journals.as_deref()).await?;
        let caller = sidecars.link(Workload { identity: options.caller.clone(), pod: String::new() }).await?;
        let outbound = Outbound::new(caller, Memory::default(), sidecars.drain.clone());
        let gateways = sidecars.start_gateways(&server.topology(), &options.gateway).await?;
        let dev = Self { api, proxy: proxy.address()?, gateways, server, sidecars, store: location, scratch };
        proxy.spawn(&dev.sidecars.drain, move |tcp, _| outbound.clone().serve_proxy(Box::new(tcp)));
        let started = reload::start_runs(&dev.server, &local, runs).await;
        dev.server.serve_admin(admin);
        supervise("reloading the manifests", reload::follow(options.files, files, started, local, dev.server.clone()));
        Ok(dev)
    }

    pub async fn stop(self) {
        self.server.stop_engine(Duration::from_secs(5)).await;
        tokio::join!(
            self.sidecars.drain.finish(Duration::from_secs(2)),
            self.server.drain.finish(Duration::from_secs(2))
        );
    }
}

impl fmt::Display for Dev {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "api    http://{}  (and the dashboard)", self.api)?;
        writeln!(f, "proxy  http://{}", self.proxy)?;
        for (name, address) in &self.gateways {
            writeln!(f, "{name}  http://{address}  (gateway)")?;
        }
        for pause in self.server.store.watch_pauses().borrow().in_force() {
            writeln!(f, "paused There is {pause}.")?;
        }
        match self.scratch {
            Some(_) => writeln!(f, "store  temporary; pass --store to keep runs and keys"),
            None => writeln!(f, "store  {}", self.store),
        }
    }
}
