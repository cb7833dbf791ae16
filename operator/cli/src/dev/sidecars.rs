//! Sidecars and gateways within this process.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use sagamesh_crds::gateway::SUFFIX;
use sagamesh_gateway::Gateway;
use sagamesh_net::{drain::Drain, listener::Listener, memory::Memory, task::supervise, tls::Credentials};
use sagamesh_server::{Server, Topology, Workload};
use sagamesh_sidecar::{inbound::Inbound, link::Link};
use sagamesh_wire::Identity;
use tokio::sync::watch;

use super::{Error, LocalService, local::Local};

pub struct Sidecars {
    pub drain: Drain,
    /// What they connect to. They outlive it, as in a cluster.
    pub operator: watch::Sender<Option<Arc<Server>>>,
}

impl Sidecars {
    /// One for each process that is to have one, on the listeners that were bound for them. Each keeps its journal under `journals`.
    pub async fn start(
        server: &Arc<Server>,
        local: &Local,
        listeners: Vec<Listener>,
        journals: Option<&Path>,
    ) -> io::Result<Self> {
        let sidecars = Self { drain: Drain::default(), operator: watch::Sender::new(Some(server.clone())) };
        for (process, listener) in local.processes.iter().filter(|process| process.sidecar.is_some()).zip(listeners) {
            let link = sidecars.link(process.workload()).await?;
            let journal = journals.map(|all| all.join(local.replica_name(process)));
            let inbound = Inbound::new(link, Memory::default(), sidecars.drain.clone(), journal.as_deref());
            let host = process.address.ip();
            listener.spawn(&sidecars.drain, move |tcp, _| inbound.clone().serve_mesh(tcp, host));
        }
        Ok(sidecars)
    }

    /// Returns each one's name and address.
    pub async fn start_gateways(
        &self,
        topology: &Topology,
        wanted: &[LocalService],
    ) -> Result<Vec<(String, SocketAddr)>, Error> {
        for (_, name) in topology.gateways.keys().filter(|(_, name)| wanted.iter().all(|served| served.name != *name)) {
            tracing::warn!("the ApiGateway {name} is not served; pass --gateway {name}=127.0.0.1:8000");
        }
        let mut started = Vec::new();
        for LocalService { name, namespace, addresses } in wanted {
            let is_meant = |candidate: &&(String, String)| {
                candidate.1 == *name && namespace.as_ref().is_none_or(|own| *own == candidate.0)
            };
            let [(namespace, _)] = Vec::from_iter(topology.gateways.keys().filter(is_meant))[..] else {
                return Err(Error::Gateway(name.clone()));
            };
            for &address in addresses {
                let (listener, identity) =
                    (Listener::bind(address)?, Identity::account(namespace, format!("{name}{SUFFIX}")));
                started.push((name.clone(), listener.address()?));
                let link = self.link(Workload { identity, pod: String::new() }).await?;
                Gateway::start(link, sagamesh_gateway::MEMORY_LIMIT, self.drain.clone()).await.listen(listener);
            }
        }
        Ok(started)
    }

    pub async fn link(&self, workload: Workload) -> io::Result<Arc<Link>> {
        let (link, operator) =
            (Link::new(Credentials::generate().map_err(io::Error::other)?), self.operator.subscribe());
        supervise(
            "a stream to the operator",
            link.clone().maintain(move || {
                let connection = operator.borrow().as_ref().map(|server| server.connect(workload.clone()));
                std::future::ready(connection.ok_or(io::ErrorKind::NotConnected.into()))
            }),
        );
        link.connected().await;
        Ok(link)
    }
}
