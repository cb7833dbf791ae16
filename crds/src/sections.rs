//! Sections that several resources share.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Duration, ValidationErrors};

/// Any JSON value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FreeForm(pub serde_json::Value);

impl JsonSchema for FreeForm {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "FreeForm".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backoff {
    /// The wait before the first retry. It doubles each time, less up to half at random. Default 100ms.
    pub initial: Option<Duration>,
    /// The longest wait. Default 5s in a CircuitPolicy, and 1m in a Saga.
    pub max: Option<Duration>,
}

impl Backoff {
    /// The first wait and the longest. A default gives way to the other value where that is stated.
    pub fn bounds(self, default_max: Duration) -> (std::time::Duration, std::time::Duration) {
        let initial = self.initial.unwrap_or(Duration::millis(100).min(self.max.unwrap_or(default_max)));
        (initial.0, self.max.unwrap_or(default_max.max(initial)).0)
    }

    pub(crate) fn check(self, path: &str, errors: &mut ValidationErrors) {
        let ordered = self.initial.zip(self.max).is_none_or(|(initial, max)| initial <= max);
        errors.require(ordered, format!("{path}.backoff"), "initial is longer than max");
    }
}

/// A namespace, or one ServiceAccount or Saga in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Allowed {
    /// The caller's namespace.
    pub namespace: String,
    /// Only pods of this ServiceAccount.
    pub service_account: Option<String>,
    /// Only steps of this Saga.
    pub saga: Option<String>,
}

impl Allowed {
    pub(crate) fn check(list: &[Self], path: &str, errors: &mut ValidationErrors) {
        for (index, entry) in list.iter().enumerate() {
            let path = format!("{path}.allow[{index}]");
            errors.require(
                is_label(&entry.namespace),
                &path,
                "namespace must be one namespace's name; there is no wildcard",
            );
            let both = entry.service_account.is_some() && entry.saga.is_some();
            errors.require(!both, &path, "names both a serviceAccount and a saga; write two entries");
        }
    }
}

/// A name that Kubernetes would accept for a Service or a namespace.
pub(crate) fn is_label(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that the conditions describe.
    pub observed_generation: Option<i64>,
    /// `Ready` tells whether the resource is in force, and if not, why.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
