//! What a run is started with. Part of the stored format.

use sagamesh_crds::{
    Json,
    saga::{Lock, Sensitive},
};
use sagamesh_wire::{Digest, Identity, time::Millis};
use serde::{Deserialize, Serialize};

use crate::{ChildOf, trace::Parent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub id: String,
    pub uid: String,
    pub input: Json,
    pub locks: Vec<Lock>,
    #[serde(rename = "errand")]
    pub enqueued: Option<EnqueuedRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starter: Option<Starter>,
    /// The parts of its input that are sensitive to its parent, or to the Saga that it is to start a run of.
    #[serde(default, skip_serializing_if = "Sensitive::is_empty")]
    pub sensitive: Sensitive,
    /// False in a run of 0.1.0, whose services have seen its keys as the ledger has them.
    #[serde(default)]
    pub has_uuid_keys: bool,
}

#[cfg(test)]
impl Start {
    pub(crate) fn of(input: Json) -> Self {
        Self {
            id: "1".into(),
            uid: "1".into(),
            sensitive: Sensitive::default(),
            input,
            locks: Vec::new(),
            enqueued: None,
            parent: None,
            starter: None,
            has_uuid_keys: true,
        }
    }
}

/// Who started a run, where that matters later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Starter {
    /// Nobody waits for the run, so nobody would hear that it never began.
    Event,
    /// It may be applied again at any time, so its id is never forgotten.
    SagaRun,
    /// A gateway's client without a token, or the user behind an enqueued request, by a keyed hash of its credentials.
    Client(Digest),
    Parent(ChildOf),
}

/// A request that the `enqueue` fallback left with the engine. It takes the place of the run's one call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnqueuedRequest {
    pub caller: Identity,
    /// Encrypted, since it holds the caller's credentials.
    pub sealed: String,
    /// The caller's key, and the time until which the ledger is sure to remember it.
    pub key: Option<(Digest, Millis)>,
}
