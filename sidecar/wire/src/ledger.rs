//! Claims and records.

use std::{net::IpAddr, time::Duration};

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Identity, ServiceName, ServicePort, StoredResponse};
use crate::status;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EntryId {
    pub service: ServiceName,
    pub key: EntryKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum EntryKey {
    /// The key of a saga's call, which names its run.
    Saga(String),
    /// An `Idempotency-Key`, digested together with the policy's scope headers.
    Client { caller: Caller, key: Digest },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Caller {
    Known(Identity),
    /// A caller without a certificate. All of these share one scope.
    At(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub String);

impl Digest {
    /// Each part is preceded by its length, so that no two lists of parts give the same input.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        for part in parts {
            hash.update(&(part.as_ref().len() as u64).to_be_bytes());
            hash.update(part.as_ref());
        }
        Self::encode(hash.finish().as_ref())
    }

    /// Keeps 192 bits of a hash, as text that is safe in a URL.
    pub fn encode(hash: &[u8]) -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(&hash[..24]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The method, the path with its query, and the body.
    pub request: Digest,
    /// The same without the boundary of a multipart body, which a client draws anew for each repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Digest>,
    /// Absent for a saga's call, whose Secret may change between attempts.
    pub credential: Option<Digest>,
    /// Whatever else may tell who is asking. It is compared where both requests have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Digest>,
}

impl Fingerprint {
    pub fn is_of_same_request(&self, other: &Self) -> bool {
        self.request == other.request || (self.parts.is_some() && self.parts == other.parts)
    }

    pub fn is_by_same_caller(&self, other: &Self) -> bool {
        let contexts = self.context.as_ref().zip(other.context.as_ref());
        self.credential == other.credential && contexts.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimId(pub Uuid);

impl ClaimId {
    /// Ids sort by their time, which keeps a barrier's old rows together in its index.
    pub fn random() -> Self {
        Self(Uuid::now_v7())
    }
}

/// A sidecar asks to deliver a call. It never sends one id twice: in doubt, it releases the id and takes another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    pub fingerprint: Fingerprint,
    pub idempotent: bool,
    pub ttl: Duration,
    /// Set where the service is given this claim's id as its token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barrier: Option<BarrierUse>,
    /// Set by a gateway for a backend with a barrier, which settles a repeat by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_at: Option<ServiceName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BarrierUse {
    /// Which of its Service's barriers.
    pub id: Digest,
    /// The body that a service stores is JSON, which no caller of gRPC could read.
    pub is_grpc: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Deliver,
    Running,
    Replay(StoredResponse),
    #[serde(rename = "AnswerNotStored")]
    ResponseNotStored,
    OutcomeUnknown,
    Closed {
        diverted_to: Option<ServicePort>,
    },
    KeyReused,
    CredentialChanged,
    QuotaReached,
}

/// What became of a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The service never got the call, or declined it.
    Released,
    /// The same for a call that was declined, but a barrier is asked whether the service has committed after all.
    Declined { status: u16 },
    /// `status` is the HTTP equivalent for gRPC, and 504 for a relayed `in-progress`. `response` is absent when it could not be kept.
    #[serde(rename = "Answered")]
    Responded {
        status: u16,
        #[serde(rename = "answer")]
        response: Option<StoredResponse>,
    },
    /// The service closed the connection without answering.
    Died,
    /// The service has outlived `maxRun`, and may still answer.
    Overran,
}

impl Ending {
    /// Of its response's body.
    pub fn bytes(&self) -> usize {
        if let Self::Responded { response: Some(response), .. } = self { response.body.len() } else { 0 }
    }
}

/// Whether a delivery may still be going on, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Activity {
    #[default]
    Ended,
    /// It was answered by something that may not have waited for the work. No more will be heard.
    Possible,
    /// It outlived `maxRun`, or its sidecar fell silent. A late record may yet come.
    Awaited,
    Running,
}

/// What a barrier has to say of a key's deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BarrierState {
    /// It cannot speak for all of them.
    #[default]
    Absent,
    /// It will settle one that is still open.
    Awaited,
    /// Each carried a token, and none is open.
    Settled,
}

impl BarrierState {
    pub fn is_absent(&self) -> bool {
        *self == Self::Absent
    }
}

/// All that an entry knows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub status: Option<u16>,
    pub response: Option<StoredResponse>,
    /// Whether a delivery other than the one with this status may have had an effect.
    pub doubt: bool,
    pub activity: Activity,
    pub barrier: BarrierState,
}

impl Reading {
    pub fn shows_no_delivery(&self) -> bool {
        self.status.is_none() && !self.doubt
    }

    /// While another delivery may have had an effect, only a success settles the key.
    pub fn is_done(&self) -> bool {
        self.status.is_some_and(|status| status < 400 || (status::refuses(status) && !self.doubt))
    }
}
