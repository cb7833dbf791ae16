//! A table in a service's own database, by which a delivery in doubt is settled.

use sagamesh_wire::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::saga::SecretRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Barrier {
    /// Where the table is.
    pub postgres: BarrierTable,
    /// A barrier that is distrusted stays so. Mend the service, and then raise this number. Default 0.
    #[serde(default)]
    pub revision: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BarrierTable {
    /// A postgres:// URL of the service's own database, in a Secret labelled sagamesh.io/readable: "true". Its host is a
    /// Service, or an outside host in the chart's `egress.allow`.
    pub url_from: SecretRef,
    /// The server's CA in PEM, in such a Secret, where the system's roots do not cover it.
    pub ca_from: Option<SecretRef>,
    /// TABLE or SCHEMA.TABLE.
    #[serde(default = "default_table")]
    pub table: String,
}

fn default_table() -> String {
    "sagamesh_barrier".into()
}

impl Barrier {
    /// A token is looked for only in the barrier that it was given out for, since its absence from another proves nothing.
    pub fn id(&self) -> Digest {
        let BarrierTable { url_from, table, .. } = &self.postgres;
        Digest::of([&url_from.name, &url_from.key, table, &self.revision.to_string()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BarrierStatus {
    pub table: String,
    /// While it is Unavailable, calls in doubt wait. Distrusted lasts until the barrier's `revision` is raised.
    pub state: BarrierHealth,
    /// Why it is not Trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BarrierHealth {
    Distrusted,
    Unavailable,
    Trusted,
}
