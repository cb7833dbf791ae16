//! From what is in the cluster to the topology, and to the statuses of our resources. Pure.

mod pods;
mod policies;
mod resources;
mod services;

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{ResourceExt, api::DynamicObject};
pub use pods::prune;
pub use resources::find_services;
use sagamesh_crds::{
    ValidationErrors,
    circuit_policy::CircuitPolicySpec,
    events::{Intake, OutboxSpec, TopicSpec},
    gateway::Gateway,
    saga::Plan,
};
use sagamesh_server::Topology;
use sagamesh_wire::ServiceName;

use crate::status::Report;

#[derive(Default)]
pub struct Observed {
    pub services: Vec<Arc<Service>>,
    pub slices: Vec<Arc<EndpointSlice>>,
    /// Those with a sidecar.
    pub pods: Vec<Arc<Pod>>,
    pub policies: Vec<Compiled<CircuitPolicySpec>>,
    pub sagas: Vec<Compiled<Plan>>,
    pub outboxes: Vec<Compiled<OutboxSpec>>,
    pub subscriptions: Vec<Compiled<Intake>>,
    pub topics: Vec<Compiled<TopicSpec>>,
    pub gateways: Vec<Compiled<Gateway>>,
    pub installation: Installation,
}

/// What does not change while the operator runs.
#[derive(Clone, Default)]
pub struct Installation {
    pub namespace: String,
    pub cluster_domain: String,
    pub has_broker: bool,
}

pub struct Compiled<T> {
    pub object: Arc<DynamicObject>,
    /// The webhook keeps invalid ones out, unless the resource was stored while it was not installed.
    pub spec: Result<Arc<T>, ValidationErrors>,
}

fn name_of(object: &impl ResourceExt) -> ServiceName {
    ServiceName::new(object.namespace().unwrap_or_default(), object.name_any())
}

pub fn discover(observed: &Observed) -> (Topology, Vec<Report>) {
    let pods = pods::Pods::new(&observed.pods);
    let assignment = policies::assign(observed);
    let mut topology = services::build(observed, &pods, &assignment);
    let mut reports = assignment.reports(&topology, &pods);
    reports.extend(resources::add(observed, &mut topology));
    for Compiled { object, spec } in &observed.policies {
        spec.iter().for_each(|spec| topology.catalog.add_barriers(&name_of(&**object).namespace, spec));
    }
    (topology, reports)
}

#[cfg(test)]
mod tests;
