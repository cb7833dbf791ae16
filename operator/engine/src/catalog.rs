//! The resources that the engine works from.

use std::{collections::BTreeMap, sync::Arc};

use sagamesh_crds::{
    events::{DELIVERIES, Intake, OutboxSpec, TopicName, TopicRef, TopicSpec},
    saga::Plan,
};

use crate::events::Trouble;

/// By namespace and name.
type Named<T> = BTreeMap<(String, String), Arc<T>>;

#[derive(Clone, Default)]
pub struct Catalog {
    pub sagas: Named<Plan>,
    pub outboxes: Named<OutboxSpec>,
    pub subscriptions: Named<Intake>,
    pub topics: Named<TopicSpec>,
}

impl Catalog {
    pub fn saga(&self, namespace: &str, name: &str) -> Option<Arc<Plan>> {
        self.sagas.get(&(namespace.into(), name.into())).cloned()
    }

    /// Of a Saga, or of a Subscription's deliveries.
    pub fn plan(&self, namespace: &str, saga: &str) -> Option<Arc<Plan>> {
        match saga.strip_prefix(DELIVERIES) {
            Some(name) => Some(self.subscriptions.get(&(namespace.into(), name.into()))?.plan.clone()),
            None => self.saga(namespace, saga),
        }
    }

    /// The topic, if this namespace may use it in this way.
    pub fn reach(&self, namespace: &str, topic: &TopicRef, writes: bool) -> Result<TopicName, Trouble> {
        let topic = topic.seen_from(namespace);
        let shared = self.topics.get(&(topic.namespace.clone(), topic.name.clone()));
        let mut guests = shared.into_iter().flat_map(|it| if writes { &it.writers } else { &it.readers });
        if topic.namespace == namespace || guests.any(|guest| guest == namespace) {
            return Ok(topic);
        }
        let (TopicName { namespace: owner, name }, role) = (topic, if writes { "writers" } else { "readers" });
        let message = format!("the namespace {owner} needs a Topic {name} that lists {namespace} among its {role}");
        Err(Trouble::new("NotShared", message))
    }
}
