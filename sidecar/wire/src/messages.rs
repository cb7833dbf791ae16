//! The messages on a sidecar's one stream to the operator.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Calls, Claim, ClaimId, Decision, Destination, Digest, Ending, EndpointChange, EntryId, Identity, Served,
    ServiceName, ServicePort, StoredRequest, StoredResponse, Target,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum ToOperator {
    /// Always first. The token proves which pod this is; the signing request carries its public key.
    Hello {
        token: String,
        signing_request: String,
        /// The sender's [`VERSION`](crate::VERSION).
        #[serde(default = "first_version")]
        version: u32,
    },
    /// Before its `Watch`, when a stream begins: the digest of the destination that the sidecar has from earlier. If that
    /// is still right, the operator says nothing until it changes.
    Knows(Target, Digest),
    Watch(Target),
    Unwatch(Target),
    #[serde(rename = "Ask")]
    Request {
        id: u64,
        #[serde(rename = "ask")]
        request: Box<OperatorRequest>,
    },
    /// All of the sidecar's breakers that are not closed, whenever they change.
    Breakers(Vec<OpenBreaker>),
    /// The calls that it has made since it last said.
    Traffic(Vec<(ServiceName, Calls)>),
    Ping,
}

/// It did not say so.
fn first_version() -> u32 {
    1
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSidecar {
    Refused(String),
    Certificate(Certificate),
    Served(Vec<Served>),
    /// `None` leaves the target to the network.
    Resolved {
        target: Target,
        destination: Option<Arc<Destination>>,
    },
    /// To what was last said of this target on this stream. Not for a sidecar of the first version.
    EndpointsChanged {
        target: Target,
        change: Arc<EndpointChange>,
    },
    Reply {
        id: u64,
        reply: OperatorReply,
    },
    Gateway(Box<GatewaySettings>),
    Pong,
}

/// For the pods of an ApiGateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewaySettings {
    pub name: ServiceName,
    /// As JSON.
    pub spec: String,
    /// Absent also while it cannot be read.
    pub certificate: Option<KeyedChain>,
    /// For each route, the secret that its webhooks are signed with. Empty where it has none that can be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signing_secrets: Vec<String>,
}

/// A certificate chain and then its key, in PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyedChain(pub String, pub String);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenBreaker {
    pub port: ServicePort,
    pub endpoint: SocketAddr,
    /// Of the policy, where that has a breaker of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<crate::time::Millis>,
}

impl OpenBreaker {
    /// How many one sidecar reports.
    pub const MAX: usize = 256;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// In PEM, like the roots.
    pub leaf: String,
    pub roots: String,
    /// In seconds since the Unix epoch.
    pub expires_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OperatorRequest {
    /// Is there a pod with a sidecar at this address?
    Identify(IpAddr),
    Claim {
        entry: EntryId,
        claim: Claim,
    },
    /// The delivery is still going on.
    Renew {
        entry: EntryId,
        claim: ClaimId,
    },
    Record {
        entry: EntryId,
        claim: ClaimId,
        ending: Ending,
        ttl: Duration,
    },
    /// Has the asker's own key had no effect?
    Inspect {
        service: ServiceName,
        key: Digest,
    },
    /// The same, and if so, close the key and send its repeats to another Service.
    Divert {
        service: ServiceName,
        key: Digest,
        to: ServicePort,
        ttl: Duration,
    },
    Enqueue(Enqueue),
    /// A request to the run API.
    Runs(StoredRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enqueue {
    pub port: ServicePort,
    pub parcel: StoredRequest,
    pub idempotent: bool,
    /// The caller's key and how long the ledger remembers it.
    pub key: Option<(Digest, Duration)>,
    /// With another credential, the same key does not find the same run.
    pub credential: Digest,
    /// Whatever else may tell who is asking. It is compared where both requests have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum OperatorReply {
    Identity(Option<Identity>),
    Decision(Decision),
    /// `replays` tells that repeats will get the response that was just recorded.
    Recorded {
        replays: bool,
    },
    NoEffect(bool),
    Enqueued {
        location: String,
    },
    #[serde(rename = "Answer")]
    Response(StoredResponse),
    /// The store failed, perhaps after committing.
    Unavailable(String),
    Forbidden(String),
}
