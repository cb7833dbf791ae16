//! The Services, pods and resources of one moment. Kubernetes and `sagamesh dev` are two sources of it.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use sagamesh_crds::gateway::Gateway;
use sagamesh_engine::Catalog;
use sagamesh_net::task::supervise;
use sagamesh_wire::{Destination, Identity, Protocol, Served, ServiceName, ServicePort, Target};
use tokio::sync::watch;

pub const DEFAULT_DOMAIN: &str = "cluster.local";

#[derive(Default)]
pub struct Topology {
    pub services: HashMap<ServiceName, Service>,
    pub cluster_ips: HashMap<IpAddr, ServiceName>,
    /// For callers that dial one pod.
    pub pod_ports: HashMap<SocketAddr, Destination>,
    /// The same for addresses that only an EndpointSlice vouches for, by its namespace. Anyone can list any address, so
    /// these hold only for callers that have a reason to believe that namespace.
    pub listed_ports: HashMap<String, HashMap<SocketAddr, Destination>>,
    /// The ways in which pods call the run API.
    pub run_api: Vec<Target>,
    /// Such as `cluster.local`.
    pub cluster_domain: String,
    /// What each pod with a sidecar serves, by uid.
    pub served: HashMap<String, Vec<Served>>,
    /// The pods with a sidecar.
    pub identities: HashMap<IpAddr, Identity>,
    /// Of the pods that Services list, for people to read.
    pub pod_names: HashMap<IpAddr, String>,
    pub catalog: Catalog,
    /// By namespace and name.
    pub gateways: BTreeMap<(String, String), Arc<Gateway>>,
    /// Local processes answer on any port, and from any namespace. This is the namespace of each one's bare name.
    pub homes: HashMap<String, String>,
}

#[derive(Default)]
pub struct Service {
    pub ports: Vec<Arc<Destination>>,
    /// The pods of a headless Service that have names of their own.
    pub hostnames: HashMap<String, IpAddr>,
    /// Only kube-proxy knows how to balance it. The engine, which has no session or node to keep to, still does.
    pub left_to_kube_proxy: bool,
}

/// The engine's part of each topology.
pub(crate) fn catalog(mut topology: watch::Receiver<Arc<Topology>>) -> watch::Receiver<Arc<Catalog>> {
    let (latest, catalog) = watch::channel(topology.borrow_and_update().catalog.clone().into());
    let publish = move |topology: Arc<Topology>| drop(latest.send_replace(topology.catalog.clone().into()));
    supervise("following the catalog", follow(topology, publish));
    catalog
}

/// Never returns, since a topology that no longer changes stays in force.
pub(crate) async fn follow(mut topology: watch::Receiver<Arc<Topology>>, on_change: impl Fn(Arc<Topology>)) {
    while topology.changed().await.is_ok() {
        let latest = topology.borrow_and_update().clone();
        on_change(latest);
    }
    std::future::pending().await
}

impl Topology {
    /// A step's URL says that its port is HTTP, whatever the Service declares, and its call must reach the ledger.
    pub fn resolve(&self, caller: &Identity, target: &Target) -> Option<Arc<Destination>> {
        let mut found = self.find(caller, target)?;
        if *caller == Identity::Operator && found.protocol != Protocol::Http {
            Arc::make_mut(&mut found).protocol = Protocol::Http;
        }
        Some(found)
    }

    /// Of a pod's identity, only its namespace counts.
    fn find(&self, caller: &Identity, target: &Target) -> Option<Arc<Destination>> {
        let own = if let Identity::Account { namespace, .. } = caller { namespace.as_str() } else { "" };
        let pod = |address: SocketAddr, believed: &str| {
            self.pod_ports.get(&address).or_else(|| self.listed_ports.get(believed)?.get(&address)).cloned()
        };
        let (name, port) = match target {
            Target::Address(address) => match self.cluster_ips.get(&address.ip()) {
                Some(name) => (name.clone(), address.port()),
                None => return pod(*address, own).map(|found| Destination { plain: Some(*address), ..found }.into()),
            },
            Target::Name { host, port } => match self.look_up(own, host)? {
                (name, None) => (name, *port),
                (name, Some(ip)) => return pod((ip, *port).into(), &name.namespace).map(Arc::new),
            },
        };
        let is_ours = !self.services.get(&name)?.left_to_kube_proxy || *caller == Identity::Operator;
        self.destination(&ServicePort { service: name, port }).filter(|_| is_ours).cloned()
    }

    pub fn destination(&self, ServicePort { service, port }: &ServicePort) -> Option<&Arc<Destination>> {
        let any_port = self.homes.contains_key(&service.name);
        self.services.get(service)?.ports.iter().find(|destination| any_port || destination.port.port == *port)
    }

    /// Follows the order of a pod's DNS search list: its own namespace first.
    fn look_up(&self, own: &str, host: &str) -> Option<(ServiceName, Option<IpAddr>)> {
        let service = |name: &str, namespace: &str| {
            let named = ServiceName::new(namespace, name);
            let known =
                if self.services.contains_key(&named) { named } else { ServiceName::new(self.homes.get(name)?, name) };
            Some((known, None))
        };
        let pod = |hostname: &str, name: &str, namespace: &str| {
            let name = ServiceName::new(namespace, name);
            let address = *self.services.get(&name)?.hostnames.get(hostname)?;
            Some((name, Some(address)))
        };
        let host = host.trim_end_matches('.');
        let in_domain = host.strip_suffix(&self.cluster_domain).filter(|rest| rest.ends_with(".svc."));
        match in_domain.unwrap_or(host).split_terminator('.').collect::<Vec<_>>()[..] {
            [name] => service(name, self.homes.get(name).map_or(own, String::as_str)),
            [first, second] => pod(first, second, own).or_else(|| service(first, second)),
            [name, namespace, "svc"] => service(name, namespace),
            [hostname, name, namespace] | [hostname, name, namespace, "svc"] => pod(hostname, name, namespace),
            _ => None,
        }
    }
}
