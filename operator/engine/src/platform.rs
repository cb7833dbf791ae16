//! What the engine asks of the place where it runs: Kubernetes, or `sagamesh dev`.

use async_trait::async_trait;
use sagamesh_crds::{
    READABLE_LABEL,
    events::{CloudEvent, TopicName},
    saga::{DescriptorsRef, SecretRef},
};

#[async_trait]
pub trait Platform: Send + Sync {
    /// Asked afresh for each attempt.
    async fn secret(&self, namespace: &str, secret: &SecretRef) -> Result<Vec<u8>, SecretError>;

    /// From a ConfigMap, or why they cannot be had.
    async fn descriptors(&self, namespace: &str, descriptors: &DescriptorsRef) -> Result<Vec<u8>, String>;

    /// True only once every process of the pod is known to have ended.
    fn pod_has_ended(&self, uid: &str) -> bool;
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    /// It may exist without the label. That is not told, or a Saga could be used to learn which Secrets exist.
    #[error("there is no Secret {0} labelled {READABLE_LABEL}: \"true\"")]
    NotReadable(String),
    #[error("the Secret {} has no key {}", .0.name, .0.key)]
    NoKey(SecretRef),
    #[error("{0}")]
    Unavailable(String),
}

/// The broker, as a step that publishes sees it.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Returns once the broker has stored the event.
    async fn publish(&self, topic: &TopicName, event: &CloudEvent) -> Result<(), PublishError>;
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// No other attempt could succeed.
    #[error("it is larger than the broker's max_payload, or its stream's max_msg_size")]
    TooLarge,
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    InDoubt(String),
}
