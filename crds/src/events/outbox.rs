//! `Outbox`: a table whose committed rows become events.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TopicRef;
use crate::{
    Duration, Status, ValidationErrors,
    saga::SecretRef,
    validation::{POSTGRES_NAME, is_postgres_name, is_table_name, read_spec},
};

/// Each committed row is published at least once, and in order for each key.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sagamesh.io",
    version = "v1alpha1",
    kind = "Outbox",
    plural = "outboxes",
    namespaced,
    category = "sagamesh"
)]
#[kube(status = "OutboxStatus", doc = "Publishes the rows that a service commits to a table of its own database.")]
#[kube(printcolumn = r#"{"name": "Topic", "type": "string", "jsonPath": ".spec.topic"}"#)]
#[kube(printcolumn = r#"{"name": "Backlog", "type": "integer", "jsonPath": ".status.backlog"}"#)]
#[kube(printcolumn = r#"{"name": "Oldest", "type": "string", "jsonPath": ".status.oldest"}"#)]
#[serde(deny_unknown_fields)]
pub struct OutboxSpec {
    /// Where the table is.
    pub postgres: Postgres,
    /// The table's columns, spelled as PostgreSQL has them.
    #[serde(default)]
    pub columns: Columns,
    /// NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
    pub topic: String,
    /// How long a sent row is kept. Default 1h, and 168h at most.
    pub retention: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Postgres {
    /// A postgres:// URL, in a Secret labelled sagamesh.io/readable: "true". Its host is a Service, or an outside host in
    /// the chart's `egress.allow`.
    pub url_from: SecretRef,
    /// The server's CA in PEM, in such a Secret, where the system's roots do not cover it.
    pub ca_from: Option<SecretRef>,
    /// TABLE or SCHEMA.TABLE.
    #[serde(default = "default_table")]
    pub table: String,
}

fn default_table() -> String {
    "outbox".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Columns {
    /// The event's id. It needs a unique index, which in a partitioned table may have further columns. A value must never be used again.
    pub id: String,
    /// The event's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Events with the same key keep their order. Null asks for no order.
    pub key: String,
    /// The event's data: json, jsonb or text.
    pub data: String,
    /// A number that rises with each row.
    pub order: String,
    /// A timestamp that is null until the row has been published.
    pub sent_at: String,
    /// A W3C traceparent, for the trace to go on. By default the column traceparent, if the table has one.
    pub traceparent: Option<String>,
}

impl Default for Columns {
    fn default() -> Self {
        let [id, kind, key, data, order, sent_at] =
            ["id", "type", "aggregateid", "payload", "seq", "sent_at"].map(String::from);
        Self { id, kind, key, data, order, sent_at, traceparent: None }
    }
}

impl Columns {
    /// Each column's name, after that of its field.
    pub fn by_field(&self) -> [(&'static str, &String); 6] {
        [
            ("id", &self.id),
            ("type", &self.kind),
            ("key", &self.key),
            ("data", &self.data),
            ("order", &self.order),
            ("sentAt", &self.sent_at),
        ]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutboxStatus {
    #[serde(flatten)]
    pub conditions: Status,
    /// The rows that have not been published, as of a few seconds ago.
    pub backlog: Option<i64>,
    /// How long the oldest of them may have waited: the time since the relay last caught up.
    pub oldest: Option<String>,
}

impl OutboxSpec {
    pub fn read(spec: &serde_json::Value) -> Result<Self, ValidationErrors> {
        let (spec, mut errors): (Self, _) = (read_spec(spec)?, ValidationErrors::default());
        errors.note("spec.topic", TopicRef::parse(&spec.topic));
        // A row that is published again must still be known for a repeat.
        errors.require(spec.retention <= Some(Duration::seconds(168 * 3600)), "spec.retention", "may be 168h at most");
        errors.require(is_table_name(&spec.postgres.table), "spec.postgres.table", POSTGRES_NAME);
        let columns = spec.columns.by_field().map(|(_, name)| name);
        let are_names = columns.into_iter().chain(&spec.columns.traceparent).all(|name| is_postgres_name(name));
        errors.require(are_names, "spec.columns", POSTGRES_NAME);
        errors.or(spec)
    }

    pub fn topic(&self) -> TopicRef {
        TopicRef::parse(&self.topic).expect("the spec was validated")
    }
}
