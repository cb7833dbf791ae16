//! `CircuitPolicy`: how a Service is called. The doc comments are what `kubectl explain` shows.

mod barrier;
mod check;

use std::collections::BTreeMap;

pub use barrier::{Barrier, BarrierHealth, BarrierStatus, BarrierTable};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Allowed, Backoff, Duration, FreeForm, Status};

/// Lives beside the Service that it protects, and applies to all its callers. A section that is absent is off.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "CircuitPolicy", namespaced, category = "sagamesh")]
#[kube(
    status = "PolicyStatus",
    doc = "Timeouts, retries, circuit breaking and idempotency keys for calls to one Service."
)]
#[kube(printcolumn = r#"{"name": "Service", "type": "string", "jsonPath": ".spec.targetRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Endpoints", "type": "integer", "jsonPath": ".status.endpoints"}"#)]
#[kube(printcolumn = r#"{"name": "Open-Breakers", "type": "integer", "jsonPath": ".status.openBreakers"}"#)]
#[kube(printcolumn = r#"{"name": "Barrier", "type": "string", "jsonPath": ".status.barriers[0].state"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CircuitPolicySpec {
    /// The Service, in this namespace.
    pub target_ref: TargetRef,
    /// How long a call may take until its response starts, over all attempts.
    pub timeout: Option<Duration>,
    /// Sends a failed request again, where that is safe. `{}` gives the defaults.
    pub retry: Option<Retry>,
    /// Stops calling an endpoint that keeps failing. Each calling pod keeps its own. `{}` gives the defaults.
    pub breaker: Option<Breaker>,
    /// Caps the calls in flight from each calling pod.
    pub bulkhead: Option<Bulkhead>,
    /// Delivers a POST or PATCH with an Idempotency-Key at most once, over all replicas. `{}` gives the defaults.
    pub idempotency: Option<Idempotency>,
    /// What a caller gets when the breaker is open or the last attempt failed. Exactly one kind.
    pub fallback: Option<Fallback>,
    /// Who may call. Absent: anyone. Empty: no one.
    pub allow: Option<Vec<Allowed>>,
    /// The first route that matches a request replaces the sections that it names.
    pub routes: Option<Vec<Route>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    #[serde(flatten)]
    pub conditions: Status,
    /// The Service's ready pods.
    pub endpoints: Option<i64>,
    /// Counts one for each calling pod and endpoint, as of a few seconds ago.
    pub open_breakers: Option<i64>,
    /// Each barrier of the policy and its routes, the worst first.
    pub barriers: Option<Vec<BarrierStatus>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetRef {
    /// Always Service.
    #[serde(default)]
    pub kind: TargetKind,
    /// The Service's name.
    pub name: String,
    /// One port of the Service, by number. Needed when it also has ports that are not HTTP.
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TargetKind {
    #[default]
    Service,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Route {
    /// Names the route in messages.
    pub name: String,
    /// Which requests it is for.
    #[serde(rename = "match")]
    pub matches: Match,
    /// Whether the service may safely get these requests twice. By default their method tells.
    pub idempotent: Option<bool>,
    /// Replaces the policy's `timeout`.
    pub timeout: Option<Duration>,
    /// Replaces the policy's `retry`, with a budget of its own.
    pub retry: Option<Retry>,
    /// Replaces the policy's `breaker`, and opens by itself.
    pub breaker: Option<Breaker>,
    /// Replaces the policy's `bulkhead`, and fills by itself.
    pub bulkhead: Option<Bulkhead>,
    /// Replaces the policy's `idempotency`.
    pub idempotency: Option<Idempotency>,
    /// Replaces the policy's `fallback`.
    pub fallback: Option<Fallback>,
    /// Replaces the policy's `allow`.
    pub allow: Option<Vec<Allowed>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    /// In capitals. Absent: any. GET also matches HEAD.
    pub method: Option<String>,
    /// Whole segments: /search matches /search/all, and not /searchlight. Absent: any.
    pub path_prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Retry {
    /// Including the first.
    pub attempts: u32,
    /// How long one attempt may take until its response starts.
    pub per_try_timeout: Option<Duration>,
    /// The statuses to retry, beside gRPC's UNAVAILABLE and broken connections.
    pub statuses: Vec<u16>,
    /// The wait between attempts. A Retry-After is obeyed; one longer than `max` ends the retries.
    pub backoff: Backoff,
    /// Caps each calling pod's retries.
    pub budget: Budget,
}

impl Default for Retry {
    fn default() -> Self {
        let (backoff, budget) = Default::default();
        Self { attempts: 3, per_try_timeout: None, statuses: vec![429, 502, 503, 504], backoff, budget }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Budget {
    /// Retries per hundred requests of the last ten seconds.
    pub percent: u32,
    /// Retries allowed each second on top of that.
    pub min_per_second: u32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { percent: 20, min_per_second: 10 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Breaker {
    /// Opens after this many failures in a row. A failure is a 5xx, a timeout or a broken connection.
    pub consecutive_failures: u32,
    /// Opens when this percentage of the calls in `window` failed.
    pub failure_rate: u32,
    /// Opens when too many of the calls in `window` were slow.
    pub slow_call: Option<SlowCall>,
    /// The time over which rates are taken.
    pub window: Duration,
    /// Rates count only once `window` holds this many calls.
    pub minimum_calls: u32,
    /// How long it stays open before it lets probes through.
    pub open_for: Duration,
    /// How many calls must succeed to close it. One failure opens it again.
    pub probes: u32,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            consecutive_failures: 5,
            failure_rate: 50,
            slow_call: None,
            window: Duration::seconds(10),
            minimum_calls: 20,
            open_for: Duration::seconds(10),
            probes: 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SlowCall {
    /// A call is slow when its response takes longer than this to start.
    pub longer_than: Duration,
    /// The percentage of slow calls that opens the breaker. Default 50.
    pub rate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Bulkhead {
    /// Calls in flight, each until its response has ended.
    pub max_concurrent: u32,
    /// Calls that may wait for a place. Any more get 503 `overloaded`.
    pub max_waiting: u32,
}

impl Default for Bulkhead {
    fn default() -> Self {
        Self { max_concurrent: 100, max_waiting: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Idempotency {
    /// optional; required: 400 without one; generate: the caller's sidecar adds one.
    pub keys: Keys,
    /// How long a key is remembered.
    pub ttl: Duration,
    /// How long a duplicate waits for the first call's response.
    pub wait: Duration,
    /// After this long without a response, a call's outcome counts as unknown.
    pub max_run: Duration,
    /// Further statuses by which this service means "I did nothing".
    pub declined_statuses: Vec<u16>,
    /// A repeat with other values in these headers is refused, so that no one sees another's response. By default,
    /// every header whose name suggests a credential or a user.
    pub credential_headers: Option<Vec<String>>,
    /// With other values in these headers, such as a tenant's id, the same key is another entry.
    pub scope_headers: Vec<String>,
    /// The service inserts each request's Sagamesh-Barrier header into this table, in the transaction that makes its
    /// change. A call in doubt is then settled without a person.
    pub barrier: Option<Barrier>,
}

impl Default for Idempotency {
    fn default() -> Self {
        let sagamesh_wire::Idempotency { ttl, wait, max_run, .. } = sagamesh_wire::Idempotency::default();
        Self {
            keys: Keys::Optional,
            ttl: Duration(ttl),
            wait: Duration(wait),
            max_run: Duration(max_run),
            declined_statuses: Vec::new(),
            credential_headers: None,
            scope_headers: Vec::new(),
            barrier: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Keys {
    Optional,
    Required,
    Generate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fallback {
    /// A fixed response.
    pub respond: Option<Respond>,
    /// Call another Service of this namespace.
    pub service: Option<Backup>,
    /// The last 200 that this pod got for the same GET with the same headers.
    pub last_good: Option<LastGood>,
    /// For a POST: respond 202 with a Location, and deliver the request later.
    pub enqueue: Option<Enqueue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Respond {
    /// Default 200.
    pub status: Option<u16>,
    /// Content-Type follows from the body unless it is set here.
    pub headers: Option<BTreeMap<String, String>>,
    /// A string is sent as it is, and anything else as JSON.
    pub body: Option<FreeForm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    /// The other Service's name.
    pub name: String,
    /// By default, the port that was called.
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LastGood {
    /// An older response is not used.
    pub max_age: Duration,
}

impl Default for LastGood {
    fn default() -> Self {
        Self { max_age: Duration::seconds(600) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Enqueue {}
