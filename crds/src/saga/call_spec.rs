//! A call as it is written. The doc comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Backoff, Duration, FreeForm};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CallSpec {
    /// Default POST.
    pub method: Option<Method>,
    /// http, https, grpc or grpcs. Its host is fixed text: a Service, or an outside host in the chart's `egress.allow`.
    pub url: Option<String>,
    /// Values may hold `${...}`. An Idempotency-Key here is what the service sees in place of Sagamesh's.
    pub headers: Option<BTreeMap<String, String>>,
    /// Headers read, for each attempt, from Secrets labelled sagamesh.io/readable: "true".
    pub secret_headers: Option<BTreeMap<String, SecretRef>>,
    /// Gets a token by client credentials, and sends it as Authorization.
    pub oauth2: Option<OAuth2Spec>,
    /// Sent as JSON. A string that is only `${...}` keeps its value's type. Under a Content-Type that is not JSON, a
    /// string is sent as it is.
    pub body: Option<FreeForm>,
    /// Sent as application/x-www-form-urlencoded, in place of a body. Nested values are named as in a[b][0].
    pub form: Option<BTreeMap<String, FreeForm>>,
    /// For a grpc:// URL whose server has no reflection.
    pub descriptors: Option<DescriptorsRef>,
    /// A condition on `response` that tells success. Beyond a 2xx, it counts only where it turns on `response.status`.
    pub succeed_when: Option<String>,
    /// A condition on `response` that tells rejection. Beyond a 2xx, it counts only where it turns on `response.status`.
    pub reject_when: Option<String>,
    /// Whether the service may safely get the call twice. True for GET, PUT and DELETE. A POST or PATCH
    /// compensation must state it.
    pub idempotent: Option<bool>,
    /// For each attempt. Default 30s.
    pub timeout: Option<Duration>,
    /// How often, and how soon, the call is sent again.
    pub retry: Option<RetrySpec>,
    /// Only in `compensate`, and alone: why this step needs no undoing.
    pub none: Option<String>,
    /// Publishes an event, in place of a request. It is resent until the broker has it, and before any compensation.
    pub publish: Option<PublishSpec>,
    /// Runs this Saga of the same namespace as a child, in place of a request. Its output is the response's body.
    pub saga: Option<String>,
    /// The child's input. Strings may hold `${...}`. Default {}.
    pub input: Option<FreeForm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishSpec {
    /// NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
    pub topic: String,
    /// The event's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Events with the same key keep their order. Default "${run.id}", and in a compensation its action's.
    pub key: Option<String>,
    /// Strings may hold `${...}`.
    pub data: Option<FreeForm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProbeSpec {
    /// As in an action.
    pub url: String,
    /// As in an action.
    pub headers: Option<BTreeMap<String, String>>,
    /// As in an action.
    pub secret_headers: Option<BTreeMap<String, SecretRef>>,
    /// As in an action.
    pub oauth2: Option<OAuth2Spec>,
    /// Makes it a POST, or is the message of a gRPC call. That call must change nothing.
    pub body: Option<FreeForm>,
    /// As in an action.
    pub descriptors: Option<DescriptorsRef>,
    /// A condition on `response` that tells that the action happened.
    pub succeed_when: Option<String>,
    /// A condition on `response` that tells that it did not.
    pub reject_when: Option<String>,
    /// For each poll. Default 30s.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetrySpec {
    /// Deliveries, including the first. Default 3. Compensations and retriable steps that are safe to resend never run out.
    pub attempts: Option<u32>,
    /// The wait between attempts.
    pub backoff: Option<Backoff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// A Secret in the same namespace, labelled sagamesh.io/readable: "true".
    pub name: String,
    /// The key in it.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2Spec {
    /// Fixed text. Its host is a Service, or an outside host in the chart's `egress.allow`.
    pub token_url: String,
    /// A Secret labelled sagamesh.io/readable: "true", with the keys client_id and client_secret.
    pub secret: String,
    /// By default, none is asked for.
    pub scopes: Option<Vec<String>>,
    /// Further fields of the request for a token, such as audience.
    pub params: Option<BTreeMap<String, String>>,
    /// header (the default): HTTP Basic. body: as fields of the request for a token.
    pub credentials_in: Option<CredentialsIn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CredentialsIn {
    Header,
    Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DescriptorsRef {
    /// A ConfigMap in the Saga's namespace.
    pub config_map: String,
    /// The key of what `protoc --include_imports --descriptor_set_out` wrote.
    pub key: String,
}

impl DescriptorsRef {
    pub fn missing(&self) -> String {
        format!("there is no ConfigMap {} with {} in its binaryData", self.config_map, self.key)
    }
}

impl CallSpec {
    pub(super) fn method(&self) -> http::Method {
        match self.method.unwrap_or(Method::Post) {
            Method::Get => http::Method::GET,
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
            Method::Delete => http::Method::DELETE,
        }
    }

    /// Only a POST has a body, and every gRPC call is one.
    pub(super) fn reading(self) -> Self {
        let is_post = self.body.is_some() || self.url.as_ref().is_some_and(|url| url.trim().starts_with("grpc"));
        Self { method: (!is_post).then_some(Method::Get), ..self }
    }
}

impl From<&ProbeSpec> for CallSpec {
    fn from(probe: &ProbeSpec) -> Self {
        let ProbeSpec { url, headers, secret_headers, oauth2, body, descriptors, succeed_when, reject_when, timeout } =
            probe.clone();
        let request = Self { url: Some(url), headers, secret_headers, oauth2, body, descriptors, ..Self::default() };
        Self { succeed_when, reject_when, timeout, ..request }.reading()
    }
}
