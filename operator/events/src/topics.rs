//! The topics that a namespace may use.

use std::sync::Arc;

use sagamesh_crds::events::TopicName;
use sagamesh_engine::{Catalog, TopicError};
use tokio::sync::watch;

use crate::{Broker, flow::Flow};

pub struct Topics {
    pub broker: Option<Arc<dyn Broker>>,
    /// False for a store that is meant to be forgotten.
    pub keeps_marks: bool,
    pub catalog: watch::Receiver<Arc<Catalog>>,
}

impl Topics {
    /// The flow's topic. Asked again for each use, so that a Topic that is withdrawn stops it.
    pub fn reach(&self, flow: &Flow, writes: bool) -> Result<(&dyn Broker, TopicName), TopicError> {
        let broker = self.broker.as_deref().ok_or(TopicError::NoBroker)?;
        Ok((broker, self.catalog.borrow().reach(&flow.namespace, &flow.topic, writes)?))
    }
}
