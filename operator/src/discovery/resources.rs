//! The resources that the engine works from, and what can be said of them without running them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Resource, ResourceExt, core::object::HasStatus};
use sagamesh_crds::{
    events::{Outbox, Subscription, Topic},
    saga::{Plan, Saga},
    template::Origin,
};
use sagamesh_engine::TopicError;
use sagamesh_events::FlowError;
use sagamesh_server::Topology;
use sagamesh_wire::{ServiceName, ServicePort};
use serde::Serialize;

use super::{Compiled, Observed, name_of};
use crate::status::{Condition, Report};

fn valid<T>(all: &[Compiled<T>]) -> BTreeMap<(String, String), Arc<T>> {
    let named = all.iter().filter_map(|compiled| Some((name_of(&*compiled.object), compiled.spec.clone().ok()?)));
    named.map(|(ServiceName { namespace, name }, spec)| ((namespace, name), spec)).collect()
}

fn reports<K: Resource<DynamicType = ()> + HasStatus<Status: Default + Serialize>, T>(
    all: &[Compiled<T>],
    find: impl Fn(&T, &str) -> Vec<Condition>,
) -> Vec<Report> {
    let report = |Compiled { object, spec }: &Compiled<T>| {
        let conditions = match spec {
            Ok(spec) => find(spec, &object.namespace().unwrap_or_default()),
            Err(errors) => vec![Condition::not_ready("Invalid", errors.to_string())],
        };
        Report::new::<K>(object.clone(), conditions, K::Status::default())
    };
    all.iter().map(report).collect()
}

/// Whether an Outbox or a Subscription is ready is known only by running it, so their reports have no conditions.
pub fn add(observed: &Observed, topology: &mut Topology) -> Vec<Report> {
    let Observed { sagas, outboxes, subscriptions, topics, .. } = observed;
    topology.catalog = sagamesh_engine::Catalog {
        sagas: valid(sagas),
        outboxes: valid(outboxes),
        subscriptions: valid(subscriptions),
        topics: valid(topics),
        ..Default::default()
    };
    topology.gateways = valid(&observed.gateways);
    let of_saga = |plan: &Plan, namespace: &str| {
        let reach = |(topic, writes)| match observed.installation.has_broker {
            true => topology.catalog.reach(namespace, topic, writes).err(),
            false => Some(TopicError::NoBroker),
        };
        let ready = match plan.topics().find_map(reach).map(FlowError::from) {
            Some(FlowError { reason, message }) => Condition::not_ready(reason, message),
            None if let Some(child) =
                plan.children().find(|child| topology.catalog.saga(namespace, child).is_none()) =>
            {
                Condition::not_ready(
                    "ChildNotFound",
                    format!("it runs the Saga {child}, which is not in this namespace"),
                )
            }
            None if plan.is_tracked() => Condition::new("Ready", true, "Accepted", "events start its runs"),
            None => Condition::new("Ready", true, "Accepted", "runs can be started"),
        };
        vec![ready, find_services(plan, namespace, topology)]
    };
    let all = [
        reports::<Saga, _>(sagas, of_saga),
        reports::<Outbox, _>(outboxes, |_, _| Vec::new()),
        reports::<Subscription, _>(subscriptions, |_, _| Vec::new()),
        reports::<Topic, _>(topics, |_, _| vec![Condition::new("Ready", true, "Accepted", "the topic is shared")]),
    ];
    all.into_iter().flatten().collect()
}

pub fn find_services(plan: &Plan, own_namespace: &str, topology: &Topology) -> Condition {
    let is_missing = |origin: &&Origin| {
        origin.service().is_some_and(|(name, namespace)| {
            let service = ServiceName::new(namespace.unwrap_or(own_namespace), name);
            topology.destination(&ServicePort { service, port: origin.port }).is_none()
        })
    };
    let missing = plan.origins().map(|(_, _, origin)| origin).filter(is_missing);
    let missing: BTreeSet<_> = missing.map(|origin| format!("{}:{}", origin.host, origin.port)).collect();
    if missing.is_empty() {
        return Condition::new("ServicesFound", true, "ServicesFound", "every Service that it calls exists");
    }
    let message = format!(
        "no Service has this name and port, so unless egress.allow lists it, calls to it fail: {}",
        Vec::from_iter(missing).join(", ")
    );
    Condition::new("ServicesFound", false, "ServiceNotFound", message)
}
