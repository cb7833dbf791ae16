//! `SignIn`: how the `sagamesh` command has Kubernetes vouch for its user, whatever kind of credential that user has.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The sagamesh command makes one, and the operator deletes it a moment later.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "SignIn", namespaced)]
#[kube(doc = "Tells the operator who is using the sagamesh command.")]
#[kube(printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".spec.user.username"}"#)]
#[serde(rename_all = "camelCase")]
pub struct SignInSpec {
    /// Of a secret that only the command knows.
    pub secret_digest: String,
    /// Whoever made this resource. The operator's webhook writes it, and clears it at any edit.
    pub user: Option<User>,
}

/// As the API server has authenticated them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub username: Option<String>,
    pub uid: Option<String>,
    pub groups: Option<Vec<String>>,
    pub extra: Option<BTreeMap<String, Vec<String>>>,
}
