//! Services and their EndpointSlices, as destinations for callers and as ports that pods serve.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::{
    api::{
        core::v1::{self, ServiceSpec},
        discovery::v1::{self as slices, EndpointSlice},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use sagamesh_server::{Topology, topology::Service};
use sagamesh_sidecar::pod::MESH_PORT;
use sagamesh_wire::{Destination, Endpoint, Identity, Protocol, Served, ServiceName, ServicePort, Sidecar, Target};

use super::{
    Installation, Observed, name_of,
    pods::{Member, Pods},
    policies::Assignment,
};
use crate::API_SERVICE;

pub fn tcp_ports(spec: &ServiceSpec) -> impl Iterator<Item = (u16, &v1::ServicePort)> {
    let ports = spec.ports.iter().flatten().filter(|_| spec.type_.as_deref() != Some("ExternalName"));
    ports
        .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
        .filter_map(|port| Some((port.port.try_into().ok()?, port)))
}

/// What the port's `appProtocol` says, or else its name.
pub fn declared_protocol(port: &v1::ServicePort) -> Option<Protocol> {
    let is_http = |word: &str| ["http", "http2", "h2c", "grpc", "ws"].contains(&word.to_ascii_lowercase().as_str());
    match &port.app_protocol {
        Some(stated) if is_http(stated.trim_start_matches("kubernetes.io/")) => Some(Protocol::Http),
        Some(_) => Some(Protocol::Tcp),
        None => is_http(port.name.as_ref()?.split('-').next()?).then_some(Protocol::Http),
    }
}

pub fn is_left_to_kube_proxy(spec: &ServiceSpec) -> bool {
    spec.session_affinity.as_deref() == Some("ClientIP") || spec.internal_traffic_policy.as_deref() == Some("Local")
}

pub fn build(observed: &Observed, pods: &Pods<'_>, assignment: &Assignment<'_>) -> Topology {
    let Installation { namespace: operator_namespace, cluster_domain, .. } = &observed.installation;
    let mut slices = HashMap::<_, Vec<&EndpointSlice>>::new();
    for slice in &observed.slices {
        if let Some(service) = slice.labels().get("kubernetes.io/service-name") {
            slices.entry(ServiceName { name: service.clone(), ..name_of(&**slice) }).or_default().push(slice);
        }
    }
    let mut topology = Topology { cluster_domain: cluster_domain.clone(), ..Topology::default() };
    for endpoint in observed.slices.iter().flat_map(|slice| &slice.endpoints) {
        let name = endpoint.target_ref.as_ref().and_then(|target| target.name.as_ref());
        let named =
            endpoint.addresses.iter().filter_map(|address| Some((address.parse::<IpAddr>().ok()?, name?.clone())));
        topology.pod_names.extend(named);
    }
    for member in pods.by_uid.values() {
        topology.served.insert(member.uid.into(), Vec::new());
        topology.identities.extend(member.addresses.iter().map(|&address| (address, member.identity.clone())));
    }
    let mut services: Vec<_> =
        observed.services.iter().filter_map(|service| Some((name_of(&**service), service.spec.as_ref()?))).collect();
    services.sort_by(|(one, _), (other, _)| one.cmp(other));
    for (name, spec) in services {
        let is_api = name.namespace == *operator_namespace && name.name == API_SERVICE;
        let slices = slices.remove(&name).unwrap_or_default();
        Builder { name, spec, slices, pods, is_api }.add_to(&mut topology, assignment);
    }
    topology
}

struct Builder<'a> {
    name: ServiceName,
    spec: &'a ServiceSpec,
    slices: Vec<&'a EndpointSlice>,
    pods: &'a Pods<'a>,
    /// Its pods are the operator's own, which takes the part of a sidecar.
    is_api: bool,
}

impl Builder<'_> {
    fn add_to(&self, topology: &mut Topology, assignment: &Assignment<'_>) {
        let cluster_ips: Vec<IpAddr> =
            self.spec.cluster_ips.iter().flatten().filter_map(|ip| ip.parse().ok()).collect();
        let is_headless = cluster_ips.is_empty();
        topology.cluster_ips.extend(cluster_ips.iter().map(|&ip| (ip, self.name.clone())));
        let mut service = Service { left_to_kube_proxy: is_left_to_kube_proxy(self.spec), ..Service::default() };
        let selected = self
            .spec
            .selector
            .as_ref()
            .map(|selector| self.pods.selected(&self.name.namespace, selector))
            .unwrap_or_default();

        for (number, spec) in tcp_ports(self.spec) {
            let port = ServicePort { service: self.name.clone(), port: number };
            let policy = assignment.policy(&port);
            let protocol =
                if policy.is_some() { Protocol::Http } else { declared_protocol(spec).unwrap_or(Protocol::Tcp) };
            let listed = self.listed(spec);
            let destination = Destination {
                plain: cluster_ips.first().map(|&ip| (ip, number).into()),
                is_run_api: self.is_api,
                ..Destination::new(port, protocol, self.ready(&listed), policy)
            };
            // Whoever dials a pod of an ordinary Service by its address has asked for no retry and no fallback.
            let pin = |endpoint: Endpoint| Destination {
                pinned: Some(endpoint.address),
                is_run_api: self.is_api,
                ..Destination::new(
                    destination.port.clone(),
                    protocol,
                    vec![endpoint],
                    destination.policy.clone().filter(|_| is_headless),
                )
            };
            if self.is_api {
                let name = Target::new(&format!("{}.{}", self.name.name, self.name.namespace), number);
                topology.run_api.extend(destination.plain.map(Target::Address).into_iter().chain([name]));
                // With socket load balancing, callers dial these.
                for (address, listing) in &listed {
                    offer(&mut topology.pod_ports, assignment, pin(self.endpoint(*address, listing)));
                }
            }

            // The selector knows of a pod before it has an address, and so before it could be called.
            let target = spec.target_port.clone().unwrap_or(IntOrString::Int(spec.port));
            let by_selector = selected.iter().filter_map(|&member| Some((member, member.port(&target)?)));
            let by_slice = listed
                .iter()
                .filter_map(|(address, listed_endpoint)| Some((self.member(listed_endpoint)?, address.port())));
            for (member, target_port) in
                by_selector.chain(by_slice).filter(|(candidate, port)| !candidate.skipped_ports.contains(port))
            {
                let served = Served {
                    port: destination.port.clone(),
                    target_port,
                    protocol,
                    policy: destination.policy.clone(),
                };
                let all = topology.served.entry(member.uid.into()).or_default();
                if !all.contains(&served) {
                    all.push(served);
                    for &ip in &member.addresses {
                        offer(
                            &mut topology.pod_ports,
                            assignment,
                            pin(endpoint((ip, target_port).into(), Some(member.uid), Some(&member.identity))),
                        );
                    }
                }
            }
            for (address, listing) in
                listed.iter().filter(|(_, endpoint)| is_headless && self.pod_uid(endpoint).is_some())
            {
                service.hostnames.extend(listing.hostname.clone().map(|hostname| (hostname, address.ip())));
                if destination.policy.is_some() && self.member(listing).is_none() {
                    let listed_ports = topology.listed_ports.entry(self.name.namespace.clone()).or_default();
                    offer(listed_ports, assignment, pin(self.endpoint(*address, listing)));
                }
            }
            service.ports.push(destination.into());
        }
        topology.services.insert(self.name.clone(), service);
    }

    /// In the Service's first address family. Each slice gives its own pods' number for the port.
    fn listed(&self, port: &v1::ServicePort) -> Vec<(SocketAddr, &slices::Endpoint)> {
        let family = self.spec.ip_families.as_ref().and_then(|families| families.first());
        let name = port.name.as_deref().unwrap_or_default();
        let mut listed = Vec::new();
        for slice in self.slices.iter().filter(|slice| family.is_none_or(|family| *family == slice.address_type)) {
            let named =
                slice.ports.iter().flatten().find(|slice_port| slice_port.name.as_deref().unwrap_or_default() == name);
            let Some(number) = named.and_then(|slice_port| u16::try_from(slice_port.port?).ok()) else { continue };
            listed.extend(slice.endpoints.iter().filter_map(|endpoint| {
                Some((SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, number), endpoint))
            }));
        }
        listed.sort_by_key(|(address, _)| *address);
        listed
    }

    /// As kube-proxy does, it falls back on pods that are shutting down and still serve.
    fn ready(&self, listed: &[(SocketAddr, &slices::Endpoint)]) -> Vec<Endpoint> {
        let those = |holds: fn(&slices::EndpointConditions) -> bool| {
            let chosen = listed.iter().filter(|(_, listing)| listing.conditions.as_ref().is_none_or(holds));
            let mut endpoints: Vec<_> = chosen.map(|(address, listing)| self.endpoint(*address, listing)).collect();
            endpoints.dedup_by_key(|endpoint| endpoint.address);
            endpoints
        };
        Some(those(|conditions| conditions.ready != Some(false)))
            .filter(|ready| !ready.is_empty())
            .unwrap_or_else(|| those(|conditions| conditions.serving == Some(true)))
    }

    /// A slice can name any pod, and is believed only about those of its own namespace.
    fn pod_uid<'l>(&self, listing: &'l slices::Endpoint) -> Option<&'l str> {
        let is_own = |reference: &&v1::ObjectReference| {
            reference.kind.as_deref() == Some("Pod") && reference.namespace.as_ref() == Some(&self.name.namespace)
        };
        listing.target_ref.as_ref().filter(is_own)?.uid.as_deref()
    }

    fn member(&self, listing: &slices::Endpoint) -> Option<&Member<'_>> {
        self.pods.by_uid.get(self.pod_uid(listing)?).filter(|member| member.namespace == self.name.namespace)
    }

    fn endpoint(&self, address: SocketAddr, listing: &slices::Endpoint) -> Endpoint {
        let meshed = self.member(listing).filter(|member| !member.skipped_ports.contains(&address.port()));
        let identity = if self.is_api { Some(&Identity::Operator) } else { meshed.map(|member| &member.identity) };
        endpoint(address, self.pod_uid(listing), identity)
    }
}

fn endpoint(address: SocketAddr, pod: Option<&str>, identity: Option<&Identity>) -> Endpoint {
    let sidecar =
        identity.map(|identity| Sidecar { address: (address.ip(), MESH_PORT).into(), identity: identity.clone() });
    Endpoint { address, pod: pod.map(String::from), sidecar }
}

/// Of several Services on one port of a pod, the one that tells most about it stands for it.
fn offer(ports: &mut HashMap<SocketAddr, Destination>, assignment: &Assignment<'_>, destination: Destination) {
    let rank = |candidate: &Destination| {
        (
            candidate.endpoints.iter().any(|endpoint| endpoint.sidecar.is_some()),
            assignment.policy(&candidate.port).is_some(),
            candidate.protocol == Protocol::Http,
        )
    };
    if let Some(address) = destination.pinned
        && ports.get(&address).is_none_or(|known| rank(known) < rank(&destination))
    {
        ports.insert(address, destination);
    }
}
