//! `ApiGateway`: one address for a kind of client. The doc comments are what `kubectl explain` shows.

mod compile;
mod pattern;
mod references;
mod route;
mod signal;

use std::collections::BTreeMap;

pub use compile::Gateway;
use kube::CustomResource;
pub use pattern::{Part, Pattern};
pub use route::{Action, Aggregate, Fetch, Limit, Route, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use signal::{Scheme, Signal, SignalSpec, Verify};

use crate::{Duration, FreeForm, Status};

/// Ends the name of a gateway's Deployment, Service and ServiceAccount.
pub const SUFFIX: &str = "-gateway";

/// Each backend's CircuitPolicy applies. Changes take effect without dropping a connection.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "ApiGateway", namespaced, category = "sagamesh")]
#[kube(status = "GatewayStatus", doc = "The front door for one kind of client.")]
#[kube(printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.address"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiGatewaySpec {
    /// Default 2. Leave it out to let a HorizontalPodAutoscaler scale the Deployment.
    pub replicas: Option<u16>,
    /// Default ClusterIP.
    pub service_type: Option<ServiceType>,
    /// Serves HTTPS, and redirects HTTP to it.
    pub tls: Option<Tls>,
    /// How many proxies of your own stand in front, each adding to X-Forwarded-For. Default 0.
    pub trusted_hops: Option<u16>,
    /// Which web pages may call it.
    pub cors: Option<Cors>,
    /// With this, each route needs a token unless it is public.
    pub jwt: Option<Jwt>,
    /// Over all routes that have none of their own.
    pub rate_limit: Option<RateLimit>,
    /// The first that matches is taken. Up to 500.
    pub routes: Vec<RouteSpec>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GatewayStatus {
    #[serde(flatten)]
    pub conditions: Status,
    /// The load balancer's, once it has one, and otherwise the Service's within the cluster.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tls {
    /// Has tls.crt and tls.key, and the label sagamesh.io/readable: "true". It is read again every few seconds.
    pub secret_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cors {
    /// Such as https://shop.example, or "*".
    pub origins: Vec<String>,
    /// Whether pages may send cookies. Not with "*".
    pub credentials: Option<bool>,
    /// The headers that pages may read, beside Location, Retry-After and Sagamesh's own.
    pub expose_headers: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Jwt {
    /// What `iss` must be.
    pub issuer: String,
    /// The audience claim must have one of these.
    pub audiences: Vec<String>,
    /// Default aud. For an issuer that names the client in its place, such as client_id or azp.
    pub audience_claim: Option<String>,
    /// An https URL, or an http one of a Service.
    pub jwks_url: String,
    /// Default RS256 and ES256.
    pub algorithms: Option<Vec<Algorithm>>,
    /// Headers for backends, each with the claim that fills it, such as sub or realm_access.roles. A client cannot set them.
    pub claim_headers: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Rs256,
    Rs384,
    Rs512,
    Ps256,
    Ps384,
    Ps512,
    Es256,
    Es384,
    #[serde(rename = "EdDSA")]
    EdDsa,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// On each replica. They may all come at once.
    pub requests: u32,
    /// The time in which a client earns that many.
    pub per: Duration,
    /// Who a client is, such as "${jwt.sub}". By default, and where this has no value, its address.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RouteSpec {
    /// For metrics and logs. By default, its method and path.
    pub name: Option<String>,
    /// By default, any request.
    #[serde(rename = "match")]
    pub matches: Option<Match>,
    /// Needs no token, and reads none.
    pub public: Option<bool>,
    /// In place of the gateway's.
    pub rate_limit: Option<RateLimit>,
    /// Passes the request on to one of these Services.
    pub backends: Option<Vec<Backend>>,
    /// Requests with the same value, such as "${jwt.sub}", go to the same backend.
    pub sticky_by: Option<String>,
    /// Also sends a copy to this Service, and compares its response with the one that the client got.
    pub mirror: Option<Mirror>,
    /// Builds one response from several GETs.
    pub aggregate: Option<AggregateSpec>,
    /// Starts a run. Its starter alone can follow it, with a GET of this path and the run's id.
    pub start: Option<StartSpec>,
    /// Gives a run a signal. On a route that needs no token, it needs verify.
    pub signal: Option<SignalSpec>,
    /// Takes only webhooks with a valid signature. Goes with signal.
    pub verify: Option<Verify>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    /// Such as shop.example or *.shop.example.
    pub host: Option<String>,
    /// GET also takes HEAD.
    pub method: Option<String>,
    /// The whole path. A segment such as {id} takes any, and expressions see it as params.id.
    pub path: Option<String>,
    /// Whole segments at the start of the path.
    pub path_prefix: Option<String>,
    /// Whether a segment such as {id} may hold %2F. Only for backends that do not decode a path before they route it.
    pub escaped_slashes: Option<bool>,
    /// Each must be there, with just this value.
    pub headers: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backend {
    /// A Service of this namespace.
    pub name: String,
    /// Default 80.
    pub port: Option<u16>,
    /// Its share, against the sum of the route's weights. Needed where there are several.
    pub weight: Option<u16>,
    /// Takes the place of the pathPrefix.
    pub replace_prefix: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mirror {
    /// A Service of this namespace.
    pub name: String,
    /// Default 80.
    pub port: Option<u16>,
    /// Takes the place of the pathPrefix.
    pub replace_prefix: Option<String>,
    /// Default 100.
    pub percent: Option<u16>,
    /// Default GET. A copy of a write takes effect too.
    pub methods: Option<Vec<String>>,
    /// Names of JSON fields that may differ, such as a time.
    pub ignore: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AggregateSpec {
    /// Up to 32. They go side by side, unless one refers to another above it.
    pub calls: Vec<FetchSpec>,
    /// The response. Strings may hold `${...}`.
    pub body: FreeForm,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FetchSpec {
    /// Its response is `calls.<name>`, with `status` and `body`.
    pub name: String,
    /// Its host is a Service.
    pub url: String,
    /// Default 5s.
    pub timeout: Option<Duration>,
    /// Makes the call optional: this is its body if it fails.
    pub default: Option<FreeForm>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StartSpec {
    /// A Saga of this namespace.
    pub saga: String,
    /// Default "${request.body}".
    pub input: Option<FreeForm>,
    /// How long to wait for the run's end before answering 202. Default 10s.
    pub wait: Option<Duration>,
    /// For a run that was undone. Default 422.
    pub compensated_status: Option<u16>,
}

#[cfg(test)]
mod tests;
