//! How a flow is doing.

use sagamesh_engine::TopicError;
use sagamesh_wire::time::{Millis, now};
use serde::{Deserialize, Serialize};

const BROKER_UNAVAILABLE: &str = "BrokerUnavailable";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Outbox,
    Subscription,
    Saga,
}

impl Kind {
    /// As in Kubernetes. It is part of the name under which a reader's offset is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Outbox => "Outbox",
            Self::Subscription => "Subscription",
            Self::Saga => "Saga",
        }
    }
}

/// Why events are not moving. The reason is that of a condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct FlowError {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub topic: String,
    #[serde(rename = "trouble")]
    pub error: Option<FlowError>,
    /// Rows not published, or events not read. Absent until the flow has first looked, and while it cannot.
    pub backlog: Option<i64>,
    /// All that came before this has been published, or read.
    pub current_to: Millis,
    /// When the oldest event that is being delivered was read.
    pub delivering_from: Option<Millis>,
    /// Of an Outbox: the statements that would make them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_indexes: Vec<String>,
}

impl Status {
    /// Since when the oldest event may have been waiting.
    pub fn behind_since(&self) -> Millis {
        self.current_to.min(self.delivering_from.unwrap_or(Millis::MAX))
    }

    pub fn lag_seconds(&self) -> i64 {
        (now() - self.behind_since()).max(0) / 1000
    }
}

impl FlowError {
    pub(crate) fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }

    pub(crate) fn broker(cause: impl std::fmt::Display) -> Self {
        Self::new(BROKER_UNAVAILABLE, format!("the broker failed: {cause}"))
    }

    pub(crate) fn is_of_broker(&self) -> bool {
        self.reason == BROKER_UNAVAILABLE
    }
}

impl From<sagamesh_engine::Error> for FlowError {
    fn from(error: sagamesh_engine::Error) -> Self {
        Self::new("StoreUnavailable", error)
    }
}

impl From<sagamesh_store::Error> for FlowError {
    fn from(error: sagamesh_store::Error) -> Self {
        sagamesh_engine::Error::from(error).into()
    }
}

impl From<TopicError> for FlowError {
    fn from(error: TopicError) -> Self {
        let reason = match error {
            TopicError::NoBroker => "NoBroker",
            TopicError::NotShared { .. } => "NotShared",
        };
        Self::new(reason, error)
    }
}
