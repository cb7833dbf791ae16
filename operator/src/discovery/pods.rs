//! The pods that have a sidecar.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, PodStatus},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use sagamesh_crds::namespace::SIDECAR_LABEL;
use sagamesh_wire::Identity;

use crate::inject::{SKIP_PORTS, skipped_ports};

/// Keeps only what discovery reads.
pub fn prune(pod: &mut Pod) {
    let ports_only = |container: Container| Container { ports: container.ports, ..Container::default() };
    pod.annotations_mut().retain(|name, _| name == SKIP_PORTS);
    pod.status = pod.status.take().map(|status| PodStatus {
        phase: status.phase,
        pod_ips: status.pod_ips,
        ..PodStatus::default()
    });
    pod.spec = pod.spec.take().map(|spec| PodSpec {
        service_account_name: spec.service_account_name,
        containers: spec
            .containers
            .into_iter()
            .chain(spec.init_containers.into_iter().flatten())
            .map(ports_only)
            .collect(),
        ..PodSpec::default()
    });
}

pub struct Member<'a> {
    pod: &'a Pod,
    pub uid: &'a str,
    pub namespace: &'a str,
    pub identity: Identity,
    /// None once it has ended, when another pod may have them.
    pub addresses: Vec<IpAddr>,
    pub skipped_ports: Vec<u16>,
    pub is_explicit: bool,
}

impl Member<'_> {
    pub fn port(&self, target: &IntOrString) -> Option<u16> {
        let mut ports = self
            .pod
            .spec
            .iter()
            .flat_map(|spec| &spec.containers)
            .flat_map(|container| container.ports.iter().flatten());
        let number = match target {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => ports.find(|port| port.name.as_ref() == Some(name))?.container_port,
        };
        number.try_into().ok()
    }
}

pub struct Pods<'a> {
    pub by_uid: HashMap<&'a str, Member<'a>>,
    /// By namespace, label and value.
    by_label: HashMap<[String; 3], Vec<&'a str>>,
}

impl<'a> Pods<'a> {
    pub fn new(all: &'a [Arc<Pod>]) -> Self {
        let mut pods = Self { by_uid: HashMap::new(), by_label: HashMap::new() };
        for pod in all {
            let Some((uid, namespace)) = pod.metadata.uid.as_deref().zip(pod.metadata.namespace.as_deref()) else {
                continue;
            };
            let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
            let living =
                pod.status.iter().filter(|status| !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
            let member = Member {
                pod,
                uid,
                namespace,
                identity: Identity::account(namespace, account),
                addresses: living
                    .flat_map(|status| status.pod_ips.iter().flatten())
                    .filter_map(|address| address.ip.parse().ok())
                    .collect(),
                skipped_ports: pod
                    .annotations()
                    .get(SKIP_PORTS)
                    .and_then(|list| skipped_ports(list).ok())
                    .unwrap_or_default(),
                is_explicit: pod.labels().get(SIDECAR_LABEL).is_some_and(|mode| mode == "explicit"),
            };
            pods.by_uid.insert(uid, member);
            for (label, value) in pod.labels() {
                pods.by_label.entry([namespace, label, value].map(String::from)).or_default().push(uid);
            }
        }
        pods
    }

    pub fn selected(&self, namespace: &str, selector: &BTreeMap<String, String>) -> Vec<&Member<'a>> {
        let with_label = |(label, value): (&String, &String)| {
            self.by_label.get(&[namespace, label, value].map(String::from)).map_or(&[][..], Vec::as_slice)
        };
        let candidates = selector.iter().map(with_label).min_by_key(|uids| uids.len()).unwrap_or_default();
        let matches =
            |member: &&Member<'a>| selector.iter().all(|(label, value)| member.pod.labels().get(label) == Some(value));
        candidates.iter().map(|uid| &self.by_uid[uid]).filter(matches).collect()
    }
}
