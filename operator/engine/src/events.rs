//! Events: relayed from outboxes, delivered by subscriptions, and heard by runs.
//!
//! Each of those is a flow. A topic is read as a log, and what was read is in the store before the reader's cursor
//! moves past it. Anything may therefore be read twice, and the store is what knows a repeat.

mod broker;
mod flows;
mod intake;
mod kept;
mod listener;
mod reading;
mod relay;
mod status;

use std::{collections::HashMap, hash::Hash, sync::Arc};

pub use broker::Broker;
pub(crate) use broker::Unpublished;
pub(crate) use flows::keep_going;
pub(crate) use intake::adopt_current_plan;
pub(crate) use kept::expire_kept;
use sagamesh_crds::events::{TopicName, TopicRef};
pub use status::{Kind, Status, Trouble};
use tokio::sync::watch;

use crate::Catalog;

pub struct Events {
    broker: Option<Broker>,
    catalog: watch::Receiver<Arc<Catalog>>,
    statuses: watch::Sender<Vec<Status>>,
}

impl Events {
    pub(crate) fn new(broker: Option<Broker>, catalog: watch::Receiver<Arc<Catalog>>) -> Self {
        Self { broker, catalog, statuses: watch::Sender::default() }
    }

    /// Of the flows that this replica runs.
    pub fn statuses(&self) -> Vec<Status> {
        self.statuses.borrow().clone()
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// Asked again for each use, so that a Topic that is withdrawn stops it.
    pub(crate) fn reach(
        &self,
        namespace: &str,
        topic: &TopicRef,
        writes: bool,
    ) -> Result<(Broker, TopicName), Trouble> {
        let broker = self.broker.clone().ok_or_else(Trouble::no_broker)?;
        Ok((broker, self.catalog().reach(namespace, topic, writes)?))
    }
}

/// Items with the same key make one chain, in their order. An item without a key is a chain of its own.
fn chains<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> Option<K>) -> Vec<Vec<T>> {
    let (mut chains, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = key(&item).map_or(chains.len(), |key| *places.entry(key).or_insert(chains.len()));
        match chains.get_mut(place) {
            Some(chain) => chain.push(item),
            None => chains.push(vec![item]),
        }
    }
    chains
}
