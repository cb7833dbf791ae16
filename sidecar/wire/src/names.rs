//! The names of Services and of those who call them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

impl ServiceName {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The name that reaches this Service from any namespace.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServicePort {
    pub service: ServiceName,
    pub port: u16,
}

/// Who is at the other end of a connection, as its certificate proves.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Identity {
    Operator,
    Account { namespace: String, name: String },
}

impl Identity {
    const TRUST_DOMAIN: &str = "spiffe://sagamesh/";

    pub fn account(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self::Account { namespace: namespace.into(), name: name.into() }
    }

    pub fn uri(&self) -> String {
        match self {
            Self::Operator => format!("{}operator", Self::TRUST_DOMAIN),
            Self::Account { namespace, name } => format!("{}ns/{namespace}/sa/{name}", Self::TRUST_DOMAIN),
        }
    }

    pub fn from_uri(uri: &str) -> Option<Self> {
        match uri.strip_prefix(Self::TRUST_DOMAIN)?.split('/').collect::<Vec<_>>()[..] {
            ["operator"] => Some(Self::Operator),
            ["ns", namespace, "sa", name] => Some(Self::account(namespace, name)),
            _ => None,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("the operator"),
            Self::Account { namespace, name } => write!(f, "ServiceAccount {namespace}/{name}"),
        }
    }
}
