//! Which CircuitPolicy holds on which port, and how far it can be enforced.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::ServiceSpec;
use kube::{ResourceExt, api::DynamicObject};
use sagamesh_crds::circuit_policy::{CircuitPolicy, CircuitPolicySpec, PolicyStatus};
use sagamesh_server::{Topology, policy};
use sagamesh_wire::{Policy, Protocol, ServiceName, ServicePort};

use super::{
    Compiled, Observed, name_of,
    pods::Pods,
    services::{declared_protocol, is_left_to_kube_proxy, tcp_ports},
};
use crate::status::{Condition, Report};

/// The ports of a policy that is in force, or why it is not.
type PolicyState = Result<Vec<ServicePort>, Condition>;

#[derive(Default)]
pub struct Assignment<'a> {
    /// With the policy's name.
    by_port: HashMap<ServicePort, (String, Arc<Policy>)>,
    states: Vec<(&'a Arc<DynamicObject>, PolicyState)>,
}

/// Of two policies on one port, the older wins.
pub fn assign(observed: &Observed) -> Assignment<'_> {
    let services: HashMap<_, _> =
        observed.services.iter().filter_map(|service| Some((name_of(&**service), service.spec.as_ref()?))).collect();
    let mut by_age: Vec<_> = observed.policies.iter().collect();
    by_age.sort_by_key(|policy| (policy.object.creation_timestamp(), policy.object.name_any()));
    let mut assignment = Assignment::default();
    for Compiled { object, spec } in by_age {
        let state =
            spec.as_ref().map_err(|errors| Condition::not_ready("Invalid", errors.to_string())).and_then(|spec| {
                let service = ServiceName { name: spec.target_ref.name.clone(), ..name_of(&**object) };
                assignment.claim(object.name_any(), spec, &service, services.get(&service).copied())
            });
        assignment.states.push((object, state));
    }
    assignment
}

impl Assignment<'_> {
    fn claim(
        &mut self,
        name: String,
        spec: &CircuitPolicySpec,
        target: &ServiceName,
        service: Option<&ServiceSpec>,
    ) -> PolicyState {
        let service =
            service.ok_or_else(|| Condition::not_ready("ServiceNotFound", format!("there is no Service {target}")))?;
        if let Some(host) = service.external_name.as_ref().filter(|_| service.type_.as_deref() == Some("ExternalName"))
        {
            let message = format!(
                "{target} is only a name in DNS for {host}, and no policy applies to it; if that is a Service, put the \
                 policy on that one"
            );
            return Err(Condition::not_ready("ExternalName", message));
        }
        if is_left_to_kube_proxy(service) {
            let message = format!(
                "{target} has sessionAffinity or a local traffic policy, so it is left to kube-proxy \
                 and no policy applies"
            );
            return Err(Condition::not_ready("LeftToKubeProxy", message));
        }
        let targeted = tcp_ports(service).filter(|(number, port)| match spec.target_ref.port {
            Some(wanted) => *number == wanted,
            None => declared_protocol(port) != Some(Protocol::Tcp),
        });
        let ports: Vec<_> = targeted.map(|(port, _)| ServicePort { service: target.clone(), port }).collect();
        if ports.is_empty() {
            return Err(Condition::not_ready(
                "PortNotFound",
                format!("{target} has no such port that could carry HTTP"),
            ));
        }
        if let Some((older, _)) = ports.iter().find_map(|port| self.by_port.get(port)) {
            return Err(Condition::not_ready(
                "Conflict",
                format!("the older CircuitPolicy {older} holds for {target}; merge the two"),
            ));
        }
        self.by_port
            .extend(ports.iter().map(|port| (port.clone(), (name.clone(), policy::compile(spec, port).into()))));
        Ok(ports)
    }

    pub fn policy(&self, port: &ServicePort) -> Option<Arc<Policy>> {
        self.by_port.get(port).map(|(_, policy)| policy.clone())
    }

    pub fn reports(&self, topology: &Topology, pods: &Pods<'_>) -> Vec<Report> {
        let report = |(object, state): &(&Arc<DynamicObject>, PolicyState)| {
            let conditions = match state {
                Err(condition) => vec![condition.clone()],
                Ok(ports) => {
                    let numbers: Vec<_> = ports.iter().map(|port| port.port.to_string()).collect();
                    vec![
                        Condition::new("Ready", true, "Accepted", format!("holds for port {}", numbers.join(", "))),
                        enforcement(ports, topology, pods),
                    ]
                }
            };
            let destinations = state.iter().flatten().filter_map(|port| topology.destination(port));
            let endpoints = destinations.map(|destination| destination.endpoints.len()).max();
            let status = PolicyStatus { endpoints: endpoints.map(|count| count as i64), ..PolicyStatus::default() };
            Report::new::<CircuitPolicy>(Arc::clone(object), conditions, status)
        };
        self.states.iter().map(report).collect()
    }
}

fn enforcement(ports: &[ServicePort], topology: &Topology, pods: &Pods<'_>) -> Condition {
    let endpoints =
        || ports.iter().filter_map(|port| topology.destination(port)).flat_map(|destination| &destination.endpoints);
    let is_explicit = |uid: &String| pods.by_uid.get(uid.as_str()).is_some_and(|pod| pod.is_explicit);
    if endpoints().any(|endpoint| endpoint.sidecar.is_none()) {
        let message = "a pod has no sidecar or skips this port, so `allow` and idempotency keys do \
            not hold there; inject it and restart it";
        Condition::new("Enforced", false, "NoSidecar", message)
    } else if endpoints().filter_map(|endpoint| endpoint.pod.as_ref()).any(is_explicit) {
        let message = "a pod is in explicit mode, which covers only calls made through a sidecar, \
            unless a NetworkPolicy closes the application's port";
        Condition::new("Enforced", false, "ExplicitMode", message)
    } else {
        Condition::new("Enforced", true, "Enforced", "every call to a ready pod passes its sidecar")
    }
}
