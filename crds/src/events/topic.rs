//! `Topic`: who else may use a namespace's topic.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Status, ValidationErrors, sections::is_label, validation::read_spec};

/// Shares the topic of this name. A topic that only its own namespace uses needs no Topic.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "Topic", namespaced, category = "sagamesh")]
#[kube(status = "Status", doc = "Shares one of a namespace's topics with other namespaces.")]
#[kube(printcolumn = r#"{"name": "Readers", "type": "string", "jsonPath": ".spec.readers"}"#)]
#[kube(printcolumn = r#"{"name": "Writers", "type": "string", "jsonPath": ".spec.writers"}"#)]
#[serde(deny_unknown_fields)]
pub struct TopicSpec {
    /// Namespaces that may read it, as NAME.NAMESPACE.
    #[serde(default)]
    pub readers: Vec<String>,
    /// Namespaces that may publish to it.
    #[serde(default)]
    pub writers: Vec<String>,
}

impl TopicSpec {
    pub fn read(spec: &serde_json::Value) -> Result<Self, ValidationErrors> {
        let (spec, mut errors): (Self, _) = (read_spec(spec)?, ValidationErrors::default());
        for (field, namespaces) in [("spec.readers", &spec.readers), ("spec.writers", &spec.writers)] {
            errors.require(
                namespaces.iter().all(|namespace| is_label(namespace)),
                field,
                "takes namespaces' names; there is no wildcard",
            );
        }
        errors.or(spec)
    }
}

/// A topic as a resource names it: `accounts`, or `accounts.bank` for another namespace's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicRef {
    name: String,
    namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicName {
    pub namespace: String,
    pub name: String,
}

impl TopicRef {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, namespace) = text.split_once('.').map_or((text, None), |(name, namespace)| (name, Some(namespace)));
        if !is_label(name) || !namespace.is_none_or(is_label) {
            return Err(
                "a topic is NAME or NAME.NAMESPACE, each of up to 63 lower-case letters, digits and hyphens".into()
            );
        }
        Ok(Self { name: name.into(), namespace: namespace.map(String::from) })
    }

    pub fn seen_from(&self, namespace: &str) -> TopicName {
        TopicName { namespace: self.namespace.as_deref().unwrap_or(namespace).into(), name: self.name.clone() }
    }
}

impl fmt::Display for TopicRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, ".{namespace}"))
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
