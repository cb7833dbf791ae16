//! Where calls go, and what a pod serves.

use std::{collections::HashSet, net::SocketAddr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Digest, Identity, Policy, ServicePort};

/// What a caller dialled. The operator resolves a name from the caller's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Address(SocketAddr),
    Name { host: String, port: u16 },
}

impl Target {
    /// Reads a URL's host, which may be an IP address, bracketed or not.
    pub fn new(host: &str, port: u16) -> Self {
        match host.trim_matches(['[', ']']).parse() {
            Ok(ip) => Self::Address(SocketAddr::new(ip, port)),
            Err(_) => Self::Name { host: host.to_ascii_lowercase(), port },
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Http,
    /// Also what a protocol of a newer version is taken for.
    #[serde(other)]
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub port: ServicePort,
    /// Set when the caller dialled one pod of the Service, so that no other will do.
    pub pinned: Option<SocketAddr>,
    pub protocol: Protocol,
    #[serde(deserialize_with = "known_endpoints")]
    pub endpoints: Vec<Endpoint>,
    pub policy: Option<Arc<Policy>>,
    /// Where a caller without a sidecar would connect: the Service's ClusterIP, or the address that was dialled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain: Option<SocketAddr>,
    /// Whether it is the operator's own Service for runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_run_api: bool,
}

impl Destination {
    pub fn new(port: ServicePort, protocol: Protocol, endpoints: Vec<Endpoint>, policy: Option<Arc<Policy>>) -> Self {
        Self { port, pinned: None, protocol, endpoints, policy, plain: None, is_run_api: false }
    }

    pub fn digest(&self) -> Digest {
        Digest::of([serde_json::to_vec(self).expect("our own types are valid JSON")])
    }
}

/// What turns one list of endpoints into the next. An endpoint that has changed is both removed and added.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndpointChange {
    removed: Vec<SocketAddr>,
    #[serde(deserialize_with = "known_endpoints")]
    added: Vec<Endpoint>,
}

impl EndpointChange {
    /// `None` where more than the endpoints has changed, or where this would be no shorter than the whole list.
    pub fn between(old: &Destination, new: &Destination) -> Option<Self> {
        let missing = |from: &[Endpoint], all: &[Endpoint]| {
            let present = HashSet::<_>::from_iter(from);
            Vec::from_iter(all.iter().filter(|endpoint| !present.contains(endpoint)).cloned())
        };
        let change = Self {
            removed: missing(&new.endpoints, &old.endpoints).iter().map(|endpoint| endpoint.address).collect(),
            added: missing(&old.endpoints, &new.endpoints),
        };
        (change.added.len() < new.endpoints.len() && change.apply(old) == *new).then_some(change)
    }

    pub fn apply(&self, old: &Destination) -> Destination {
        let (mut new, removed) = (old.clone(), HashSet::<_>::from_iter(&self.removed));
        new.endpoints.retain(|endpoint| !removed.contains(&endpoint.address));
        new.endpoints.extend_from_slice(&self.added);
        new.endpoints.sort_by_key(|endpoint| endpoint.address);
        new
    }
}

/// An endpoint whose identity is of a newer kind could not be verified, and is left out.
fn known_endpoints<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Endpoint>, D::Error> {
    let endpoints = Vec::<Box<RawValue>>::deserialize(list)?;
    Ok(endpoints.iter().filter_map(|endpoint| serde_json::from_str(endpoint.get()).ok()).collect())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The uid of the pod behind the address.
    pub pod: Option<String>,
    pub sidecar: Option<Sidecar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sidecar {
    pub address: SocketAddr,
    pub identity: Identity,
}

/// A port of this pod that a Service targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub port: ServicePort,
    pub target_port: u16,
    pub protocol: Protocol,
    pub policy: Option<Arc<Policy>>,
}

/// The first frame on a connection between sidecars, after which the caller's own bytes follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preface {
    pub port: ServicePort,
    pub target_port: u16,
    pub protocol: Protocol,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Fallback, Idempotency, Keys, Rules};

    #[test]
    fn a_variant_of_a_newer_version_costs_only_its_own_field() {
        let mut rules =
            json!(Rules { idempotent: Some(true), idempotency: Some(Idempotency::default()), ..Rules::NONE });
        (rules["fallback"], rules["idempotency"]["keys"]) = (json!({"Hedge": {"after": 1}}), json!("Derived"));
        let newer = json!({
            "port": {"service": {"namespace": "shop", "name": "pay"}, "port": 80},
            "protocol": "Quic",
            "endpoints": [
                {"address": "127.0.0.1:1", "sidecar": {"address": "127.0.0.1:2", "identity": {"Machine": "m"}}},
                {"address": "127.0.0.1:3"},
            ],
            "policy": {"routes": [], "otherwise": rules},
        });
        let read: Destination = serde_json::from_str(&newer.to_string()).unwrap();
        assert_eq!(Vec::from_iter(read.endpoints.iter().map(|endpoint| endpoint.address.port())), [3]);
        let rules = &read.policy.as_ref().unwrap().otherwise;
        assert!(matches!(rules.fallback, Some(Fallback::Unknown(_))));
        assert_eq!(rules.idempotency.as_ref().unwrap().keys, Keys::Unknown);
        assert_eq!((read.protocol, rules.idempotent), (Protocol::Tcp, Some(true)));
    }
}
