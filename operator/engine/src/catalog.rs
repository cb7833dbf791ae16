//! The resources that the engine works from.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use sagamesh_crds::{
    circuit_policy::{BarrierTable, CircuitPolicySpec},
    events::{Intake, OutboxSpec, TopicName, TopicRef, TopicSpec, subscription_of},
    saga::Plan,
};
use sagamesh_store::BarrierName;
use sagamesh_wire::ServiceName;

/// By namespace and name.
type Named<T> = BTreeMap<(String, String), Arc<T>>;

#[derive(Clone, Default)]
pub struct Catalog {
    pub sagas: Named<Plan>,
    pub outboxes: Named<OutboxSpec>,
    pub subscriptions: Named<Intake>,
    pub topics: Named<TopicSpec>,
    pub barriers: HashMap<BarrierName, Arc<BarrierTable>>,
}

impl Catalog {
    pub fn add_barriers(&mut self, namespace: &str, policy: &CircuitPolicySpec) {
        for barrier in policy.barriers() {
            let name = BarrierName { service: ServiceName::new(namespace, &policy.target_ref.name), id: barrier.id() };
            self.barriers.insert(name, barrier.postgres.clone().into());
        }
    }

    pub fn saga(&self, namespace: &str, name: &str) -> Option<Arc<Plan>> {
        self.sagas.get(&(namespace.into(), name.into())).cloned()
    }

    /// Of a Saga, or of a Subscription's deliveries.
    pub fn plan(&self, namespace: &str, saga: &str) -> Option<Arc<Plan>> {
        match subscription_of(saga) {
            Some(name) => Some(self.subscriptions.get(&(namespace.into(), name.into()))?.plan.clone()),
            None => self.saga(namespace, saga),
        }
    }

    /// The topic, if this namespace may use it in this way.
    pub fn reach(&self, namespace: &str, topic: &TopicRef, writes: bool) -> Result<TopicName, TopicError> {
        let topic = topic.seen_from(namespace);
        let shared = self.topics.get(&(topic.namespace.clone(), topic.name.clone()));
        let mut guests = shared
            .into_iter()
            .flat_map(|shared_topic| if writes { &shared_topic.writers } else { &shared_topic.readers });
        if topic.namespace == namespace || guests.any(|guest| guest == namespace) {
            return Ok(topic);
        }
        Err(TopicError::NotShared { topic, guest: namespace.into(), role: if writes { "writers" } else { "readers" } })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    #[error("there is no broker; set nats.url or nats.trial.enabled in the chart, or pass --nats to dev")]
    NoBroker,
    #[error("the namespace {} needs a Topic {} that lists {guest} among its {role}", topic.namespace, topic.name)]
    NotShared { topic: TopicName, guest: String, role: &'static str },
}
