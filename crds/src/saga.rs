//! `Saga`: steps that end all done or all undone. The doc comments are what `kubectl explain` shows.

mod applying;
mod call;
mod delivery;
mod listening;
mod locks;
mod order;
mod plan;
mod references;
mod step;

use std::collections::BTreeMap;

pub(crate) use call::check_header_name;
pub use call::{CallPlan, Recipient, Rendered};
use kube::CustomResource;
pub use listening::{AwaitedSpec, Listen, StepEvents, TrackSpec, Tracked, TrackedOutcome};
pub use locks::{Lock, Locks};
pub use order::StepSet;
pub use plan::{MAX_ITEMS, Mode, Plan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use step::{Await, ForEach, Step, Work};

use crate::{Allowed, Backoff, Duration, FreeForm, Status};

/// The steps of a business operation, and how to undo each. A run keeps the definition that it started with.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "Saga", namespaced, category = "sagamesh")]
#[kube(status = "SagaStatus", doc = "A business operation over several services that ends either done or undone.")]
#[kube(printcolumn = r#"{"name": "Running", "type": "integer", "jsonPath": ".status.running"}"#)]
#[kube(printcolumn = r#"{"name": "Stuck", "type": "integer", "jsonPath": ".status.stuck"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SagaSpec {
    /// A JSON Schema. A start whose input does not fit it gets 422.
    pub input_schema: Option<FreeForm>,
    /// A run that has not passed its point of no return by then is compensated.
    pub timeout: Option<Duration>,
    /// A run that makes no progress for this long, outside an `await`, is flagged as stuck. Default 10m.
    pub stuck_after: Option<Duration>,
    /// How long an ended run, and so its id, is kept. A flagged one is kept until it is repaired. Default 168h.
    pub retention: Option<Duration>,
    /// Pods of other namespaces that may start, read, signal and cancel runs.
    pub allow: Option<Vec<Allowed>>,
    /// Taken all at once before the first step, and shared by all Sagas of the namespace.
    pub locks: Option<LocksSpec>,
    /// Makes it a choreography: it sends nothing, and follows the services' own events.
    pub track: Option<TrackSpec>,
    /// Up to 100.
    pub steps: Vec<StepSpec>,
    /// What a completed run gives its caller. Strings may hold `${...}`.
    pub output: Option<FreeForm>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SagaStatus {
    #[serde(flatten)]
    pub conditions: Status,
    /// The runs that have not ended, as of a few seconds ago.
    pub running: Option<i64>,
    /// The runs that need a person.
    pub stuck: Option<i64>,
    /// The steps whose probe has denied an action that is known to have succeeded. Its "no" proves nothing for now.
    #[serde(rename = "distrustedProbes")]
    pub distrusted_probes: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LocksSpec {
    /// Held by one run at a time. An expression that gives a list makes one key of each element.
    pub keys: Option<Vec<String>>,
    /// Held by any number of runs, while none holds the key exclusively.
    pub shared: Option<Vec<String>>,
    /// wait (the default): first come, first served. reject: the start gets 409.
    pub on_conflict: Option<OnConflict>,
    /// A run that has waited this long is compensated. One that an event started, or that has a step with only
    /// `compensate`, is stuck instead, and stays in the queue. Default 10m.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnConflict {
    Wait,
    Reject,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StepSpec {
    /// Later steps read this one's response as `steps.<name>`.
    pub name: String,
    /// compensable (the default): can be undone. pivot: once it succeeds, there is no way back. retriable: comes after
    /// that, and is retried until it succeeds.
    pub kind: Option<Kind>,
    /// The steps that must end first. By default, the step above.
    pub after: Option<Vec<String>>,
    /// A condition. Where it is false, the step is skipped.
    pub when: Option<String>,
    /// Runs the action once for each item, each with its own key and compensation.
    pub for_each: Option<ForEachSpec>,
    /// If the step fails, whatever it may have done is undone, and the run goes on.
    pub optional: Option<bool>,
    /// The call that does the step.
    pub action: Option<CallSpec>,
    /// How long to seek evidence of what became of a call whose outcome is unknown. Default 1m.
    pub settle_timeout: Option<Duration>,
    /// A GET that tells whether the action happened. A 2xx is read as the action's own response. 404: it did not.
    pub probe: Option<ProbeSpec>,
    /// Waits for a signal or an event, after the action if there is one.
    #[serde(rename = "await")]
    pub awaits: Option<AwaitSpec>,
    /// The call that undoes the step, or `none` with the reason why there is none.
    pub compensate: Option<CallSpec>,
    /// With `track`: the events that tell of this step.
    pub events: Option<StepEvents>,
    /// With `track`: the run is stuck once the step, or its undoing, has been due for this long. By default, stuckAfter.
    pub within: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Compensable,
    Pivot,
    Retriable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForEachSpec {
    /// A list of up to 1,000, such as "${input.items}". The step's calls see `item` and `index`.
    pub items: FreeForm,
    /// How many items are in flight at once. Default 1.
    pub max_concurrent: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwaitSpec {
    /// The signal's name, which no other step may await. One that comes early is kept.
    pub signal: Option<String>,
    /// An event, in place of a signal. After a publish, it counts from before that is sent.
    pub event: Option<AwaitedSpec>,
    /// After this long the step fails, and its action is undone. By default it waits without end.
    pub timeout: Option<Duration>,
    /// A condition on `signal` or `event`. Where it is true the step is rejected, and its action is undone,
    /// unless this is the reply to a publish or to a call that got 202.
    pub reject_when: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CallSpec {
    /// Default POST.
    pub method: Option<Method>,
    /// Its host is fixed text: a Service, or an outside host in the chart's `egress.allow`.
    pub url: Option<String>,
    /// Values may hold `${...}`. An Idempotency-Key here is what the service sees in place of Sagamesh's.
    pub headers: Option<BTreeMap<String, String>>,
    /// Headers read, for each attempt, from Secrets labelled sagamesh.io/readable: "true".
    pub secret_headers: Option<BTreeMap<String, SecretRef>>,
    /// Sent as JSON. A string that is only `${...}` keeps its value's type.
    pub body: Option<FreeForm>,
    /// Sent as application/x-www-form-urlencoded, in place of a body.
    pub form: Option<BTreeMap<String, String>>,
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
    /// A Secret in the Saga's namespace.
    pub name: String,
    /// The key in it whose value is the header's.
    pub key: String,
}

#[cfg(test)]
mod tests;
