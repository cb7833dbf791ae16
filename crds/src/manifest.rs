//! Reading YAML and JSON files as kubectl does, with the line of each error.

mod outline;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use outline::Outline;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{
    API_VERSION, READABLE_LABEL, ValidationError, ValidationErrors,
    circuit_policy::CircuitPolicySpec,
    events::{Intake, OutboxSpec, TopicSpec},
    gateway::Gateway,
    saga::Plan,
    saga_run::SagaRunSpec,
    validation::refuse_rounded_numbers,
};

const KINDS: [&str; 7] = ["Saga", "SagaRun", "CircuitPolicy", "Outbox", "Subscription", "Topic", "ApiGateway"];

#[derive(Debug)]
pub struct Resource {
    pub namespace: String,
    pub name: String,
    pub line: usize,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Saga(Arc<Plan>),
    SagaRun(SagaRunSpec),
    CircuitPolicy(Box<CircuitPolicySpec>),
    Outbox(Arc<OutboxSpec>),
    Subscription(Arc<Intake>),
    Topic(Arc<TopicSpec>),
    ApiGateway(Arc<Gateway>),
    /// Only those that are labelled readable.
    Secret(BTreeMap<String, Vec<u8>>),
    /// Only its binary data, which may be a gRPC call's descriptors.
    ConfigMap(BTreeMap<String, Vec<u8>>),
}

impl Content {
    /// Validates the `spec` of one of our kinds. The webhook calls this too.
    pub fn read(kind: &str, spec: &Value) -> Result<Self, ValidationErrors> {
        refuse_rounded_numbers(spec)?;
        match kind {
            "Saga" => Plan::read(spec).map(|plan| Self::Saga(plan.into())),
            "SagaRun" => SagaRunSpec::read(spec).map(Self::SagaRun),
            "CircuitPolicy" => CircuitPolicySpec::read(spec).map(|policy| Self::CircuitPolicy(policy.into())),
            "Outbox" => OutboxSpec::read(spec).map(|outbox| Self::Outbox(outbox.into())),
            "Subscription" => Intake::read(spec).map(|intake| Self::Subscription(intake.into())),
            "ApiGateway" => Gateway::read(spec).map(|gateway| Self::ApiGateway(gateway.into())),
            "Topic" => TopicSpec::read(spec).map(|topic| Self::Topic(topic.into())),
            _ => Err(error("kind", format!("{kind:?} is none of {}", KINDS.join(", ")))),
        }
    }

    pub fn hints(&self) -> Vec<ValidationError> {
        if let Self::Saga(plan) = self { plan.hints() } else { Vec::new() }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Saga(_) => "Saga",
            Self::SagaRun(_) => "SagaRun",
            Self::CircuitPolicy(_) => "CircuitPolicy",
            Self::Outbox(_) => "Outbox",
            Self::Subscription(_) => "Subscription",
            Self::Topic(_) => "Topic",
            Self::ApiGateway(_) => "ApiGateway",
            Self::Secret(_) => "Secret",
            Self::ConfigMap(_) => "ConfigMap",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

fn error(path: &str, message: impl Into<String>) -> ValidationErrors {
    ValidationErrors(vec![ValidationError { path: path.into(), message: message.into() }])
}

/// Other kinds than ours, Secrets and ConfigMaps are passed over.
pub fn read(file: &[u8]) -> Result<Vec<Resource>, Vec<Problem>> {
    let (text, _, garbled) = encoding_rs::UTF_8.decode(file);
    if garbled {
        let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
        return Err(vec![Problem { line, message: "this is not UTF-8; save the file in that encoding".into() }]);
    }
    let outlines = outline::read(&text).map_err(|problem| vec![problem])?;
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let documents: Vec<Spanned<Value>> = serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
        let message = match &error {
            serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } => {
                format!("`{key}` is given twice; remove one, or put --- between two resources")
            }
            _ => error.to_string(),
        };
        vec![Problem { line: error.location().map_or(1, |at| at.line() as usize), message }]
    })?;

    let (mut resources, mut problems) = (Vec::new(), Vec::new());
    for document in documents {
        let outline = Outline::at(&outlines, document.referenced.line() as usize);
        let mut pending = vec![(String::new(), &document.value)];
        while let Some((prefix, object)) = pending.pop() {
            if let (Some(true), Some(items)) =
                (object["kind"].as_str().map(|kind| kind.ends_with("List")), object["items"].as_array())
            {
                pending.extend(
                    items.iter().enumerate().rev().map(|(index, item)| (format!("{prefix}items[{index}]."), item)),
                );
                continue;
            }
            match resource(object, outline.line(&format!("{prefix}kind"))) {
                Ok(resource) => resources.extend(resource),
                Err(errors) => problems.extend(errors.0.iter().map(|error| Problem {
                    line: outline.line(&format!("{prefix}{}", error.path)),
                    message: error.to_string(),
                })),
            }
        }
    }
    if problems.is_empty() { Ok(resources) } else { Err(problems) }
}

fn resource(object: &Value, line: usize) -> Result<Option<Resource>, ValidationErrors> {
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        return if object.is_null() {
            Ok(None)
        } else {
            Err(error("kind", "a resource needs both apiVersion and kind"))
        };
    };
    let metadata = &object["metadata"];
    let content = match (version, kind) {
        (API_VERSION, _) => {
            let known = ["apiVersion", "kind", "metadata", "spec", "status"];
            if let Some(field) =
                object.as_object().and_then(|fields| fields.keys().find(|field| !known.contains(&field.as_str())))
            {
                return Err(error(field, "is not a field of a resource; is it meant to be indented under spec?"));
            }
            Content::read(kind, &object["spec"])?
        }
        ("v1", "Secret") if metadata["labels"][READABLE_LABEL] == "true" => secret(object)?,
        ("v1", "Secret") if metadata["labels"][READABLE_LABEL] == true => {
            return Err(error("metadata.labels", "a label's value is a string; write \"true\" in quotes"));
        }
        _ if version == "v1" && kind != "Secret" && !metadata["labels"][READABLE_LABEL].is_null() => {
            return Err(error("kind", format!("must be Secret, since only a Secret can be {READABLE_LABEL}")));
        }
        ("v1", "ConfigMap") if !object["binaryData"].is_null() => config_map(object)?,
        _ if is_meant_for_us(version, kind) => return Err(error("apiVersion", format!("must be {API_VERSION}"))),
        _ => return Ok(None),
    };
    let name = |field: &str, default: Option<&str>| {
        let is_valid = |name: &&str| {
            name.len() <= 253
                && name.split(['.', '-']).all(|part| part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit()))
                && !name.is_empty()
        };
        let name = if metadata[field].is_null() { default } else { metadata[field].as_str().filter(is_valid) };
        name.map(String::from).ok_or_else(|| {
            error(&format!("metadata.{field}"), "must be a string of lower-case letters, digits, - and .")
        })
    };
    Ok(Some(Resource { namespace: name("namespace", Some("default"))?, name: name("name", None)?, line, content }))
}

/// Other projects have a `Subscription` or a `Topic` too, so the kind alone does not tell.
fn is_meant_for_us(version: &str, kind: &str) -> bool {
    let is_mistyped = !version.contains('.') || strsim::osa_distance(version, API_VERSION) <= 2;
    version.starts_with("sagamesh") || (KINDS.contains(&kind) && is_mistyped)
}

fn secret(object: &Value) -> Result<Content, ValidationErrors> {
    // The parser's own message would quote the value.
    let malformed = |_| error("data", "a Secret's data must be base64, and its stringData strings");
    let secret: Secret = serde_json::from_value(object.clone()).map_err(malformed)?;
    let data = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0));
    Ok(Content::Secret(
        data.chain(secret.string_data.into_iter().flatten().map(|(key, text)| (key, text.into()))).collect(),
    ))
}

fn config_map(object: &Value) -> Result<Content, ValidationErrors> {
    let map: ConfigMap =
        serde_json::from_value(object.clone()).map_err(|cause| error("binaryData", cause.to_string()))?;
    Ok(Content::ConfigMap(map.binary_data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()))
}

#[cfg(test)]
mod tests;
