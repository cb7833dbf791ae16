//! From what is in the cluster to the topology, and to the statuses of Sagas and CircuitPolicies. Pure.

mod pods;
mod policies;
mod services;

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
pub use pods::prune;
use sagamesh_crds::{
    Flaws,
    circuit_policy::CircuitPolicySpec,
    saga::{Plan, Saga},
};
use sagamesh_server::Topology;
use sagamesh_sidecar::wire::{ServiceName, ServicePort};

use crate::conditions::{Finding, Report};

#[derive(Default)]
pub struct Observed {
    pub services: Vec<Arc<Service>>,
    pub slices: Vec<Arc<EndpointSlice>>,
    /// Those with a sidecar.
    pub pods: Vec<Arc<Pod>>,
    pub policies: Vec<Compiled<CircuitPolicySpec>>,
    pub sagas: Vec<Compiled<Plan>>,
}

pub struct Compiled<T> {
    pub object: Arc<DynamicObject>,
    /// The webhook keeps flaws out, unless the resource was stored while it was not installed.
    pub spec: Result<Arc<T>, Flaws>,
}

fn name_of(object: &impl ResourceExt) -> ServiceName {
    ServiceName::new(object.namespace().unwrap_or_default(), object.name_any())
}

pub fn discover(observed: &Observed, operator_namespace: &str) -> (Topology, Vec<Report>) {
    let pods = pods::Pods::new(&observed.pods);
    let assignment = policies::assign(observed);
    let mut topology = services::build(observed, &pods, &assignment, operator_namespace);
    let mut reports = assignment.reports(&topology, &pods);
    for Compiled { object, spec } in &observed.sagas {
        let ServiceName { namespace, name } = name_of(&**object);
        let findings = match spec {
            Err(flaws) => vec![Finding::new("Ready", false, "Invalid", flaws.to_string())],
            Ok(plan) => vec![
                Finding::new("Ready", true, "Accepted", "runs can be started"),
                find_services(plan, &namespace, &topology),
            ],
        };
        topology.sagas.extend(spec.clone().ok().map(|plan| ((namespace, name), plan)));
        reports.push(Report {
            kind: ApiResource::erase::<Saga>(&()),
            object: object.clone(),
            findings,
            fields: serde_json::json!({}),
        });
    }
    (topology, reports)
}

fn find_services(plan: &Plan, own_namespace: &str, topology: &Topology) -> Finding {
    let is_missing = |origin: &&sagamesh_crds::template::Origin| {
        origin.service().is_some_and(|(name, namespace)| {
            let service = ServiceName::new(namespace.unwrap_or(own_namespace), name);
            topology.destination(&ServicePort { service, port: origin.port }).is_none()
        })
    };
    let missing: BTreeSet<_> = plan
        .calls()
        .map(|(_, _, call)| &call.url.origin)
        .filter(is_missing)
        .map(|it| format!("{}:{}", it.host, it.port))
        .collect();
    if missing.is_empty() {
        return Finding::new("ServicesFound", true, "ServicesFound", "every Service that the steps call exists");
    }
    let message = format!(
        "no Service has this name and port, so unless egress.allow lists it, calls to it fail: {}",
        Vec::from_iter(missing).join(", ")
    );
    Finding::new("ServicesFound", false, "ServiceNotFound", message)
}

#[cfg(test)]
mod tests;
