//! A route that turns a request, most often a signed webhook, into a signal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::references::Sees;
use crate::{
    FreeForm, ValidationErrors,
    expression::Expression,
    saga::{NAME_RULE, SecretRef, is_name},
    sections::is_label,
    template::{Document, Template},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalSpec {
    /// A Saga of this namespace.
    pub saga: String,
    /// The run's id, such as "${request.body.order}".
    pub id: String,
    /// The signal that a step of the Saga awaits.
    pub name: String,
    /// Default "${request.body}".
    pub body: Option<FreeForm>,
    /// A condition. Where it is false, a webhook gets 204 and is passed over, and any other request gets 403.
    pub when: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {
    /// How the sender signs.
    pub scheme: Scheme,
    /// The signing secret, as the sender shows it. While it is being replaced, it may have one on each line.
    pub secret: SecretRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scheme {
    Stripe,
    StandardWebhooks,
    Github,
}

#[derive(Debug)]
pub struct Signal {
    pub saga: String,
    pub id: Template,
    pub name: String,
    pub body: Document,
    pub when: Option<Expression>,
}

impl Signal {
    pub(super) fn compile(
        spec: &SignalSpec,
        sees: &Sees<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let at = |field: &str| format!("{path}.{field}");
        errors.require(spec.saga.split('.').all(is_label), at("saga"), "is the name of a Saga in this namespace");
        errors.require(is_name(&spec.name), at("name"), NAME_RULE);
        let id = Template::compile(&spec.id).and_then(|id| sees.check(id.expressions()).map(|()| id));
        let body = sees.document(spec.body.as_ref().unwrap_or(&FreeForm("${request.body}".into())));
        let when = spec.when.as_ref().and_then(|source| {
            errors.note(at("when"), Expression::condition(source).and_then(|when| sees.check([&when]).map(|()| when)))
        });
        let (id, body) = (errors.note(at("id"), id), errors.note(at("body"), body));
        Some(Self { saga: spec.saga.clone(), id: id?, name: spec.name.clone(), body: body?, when })
    }
}
