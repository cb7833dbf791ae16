//! Where calls go, and what a pod serves.

use std::{net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Identity, Policy, ServicePort};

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
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub port: ServicePort,
    /// Set when the caller dialled one pod of the Service, so that no other will do.
    pub pinned: Option<SocketAddr>,
    pub protocol: Protocol,
    pub endpoints: Vec<Endpoint>,
    pub policy: Option<Arc<Policy>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The uid of the pod behind the address.
    pub pod: Option<String>,
    pub sidecar: Option<Sidecar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
