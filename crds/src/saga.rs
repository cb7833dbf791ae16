//! `Saga`: steps that end all done or all undone. The doc comments are what `kubectl explain` shows.

mod applying;
mod call;
mod call_spec;
mod delivery;
mod labels;
mod listening;
mod locks;
mod order;
mod payload;
mod plan;
mod references;
mod sensitive;
mod shape;
mod step;
mod waiting;

use std::collections::BTreeMap;

pub(crate) use call::check_header_name;
pub use call::{CallPlan, OAuth2, Recipient, Rendered};
pub use call_spec::{
    CallSpec, CredentialsIn, DescriptorsRef, Method, OAuth2Spec, ProbeSpec, PublishSpec, RetrySpec, SecretRef,
};
use kube::CustomResource;
pub use listening::{AwaitedSpec, Listen, StepEvents, TrackSpec, Tracked, TrackedOutcome};
pub use locks::{Lock, Locks};
pub use order::StepSet;
pub use plan::{MAX_ITEMS, Mode, Plan};
use schemars::JsonSchema;
pub use sensitive::{MASK, Sensitive};
use serde::{Deserialize, Serialize};
pub use step::{Alternative, ForEach, Step, Work};
pub(crate) use step::{NAME_RULE, is_name};
pub use waiting::{Await, AwaitSpec, Awaited, Period, PollSpec, RemindSpec, Repeated, SleepSpec};

use crate::{Allowed, Duration, FreeForm, Status};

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
    /// A run that makes no progress for this long, outside a wait, is flagged as stuck. Default 10m.
    pub stuck_after: Option<Duration>,
    /// How long an ended run, and so its id, is kept. A flagged one is kept until it is repaired. Default 168h.
    pub retention: Option<Duration>,
    /// Pods of other namespaces that may start, read, signal and cancel runs.
    pub allow: Option<Vec<Allowed>>,
    /// Up to 8 values by which a run can be found, such as customer: "${input.email}". They may read any step.
    pub labels: Option<BTreeMap<String, String>>,
    /// Paths such as input.card. Runs are then stored encrypted, and these values are shown as a mask.
    pub sensitive: Option<Vec<String>>,
    /// Taken all at once before the first step, and shared by all Sagas of the namespace.
    pub locks: Option<LocksSpec>,
    /// Further runs wait as Pending, in the order of their starts. Up to 10,000.
    pub max_concurrent_runs: Option<u32>,
    /// Makes it a choreography: it sends nothing, and follows the services' own events.
    pub track: Option<TrackSpec>,
    /// Up to 100.
    pub steps: Vec<StepSpec>,
    /// What a completed run gives its caller. Strings may hold `${...}`.
    pub output: Option<FreeForm>,
    /// The same of a compensated run. It may read `run.error`.
    pub output_on_failure: Option<FreeForm>,
    /// A call after any end, retried as a retriable step is. It sees `run.phase`, `run.output` and every step.
    pub on_end: Option<CallSpec>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
    /// Repeats a GET, after the action if there is one, until a condition holds.
    pub poll: Option<PollSpec>,
    /// Waits for a time, and does nothing else.
    pub sleep: Option<SleepSpec>,
    /// From 2 to 10 alternatives, in place of an action. The next is tried only on proof that the last had no effect.
    pub first_of: Option<Vec<AlternativeSpec>>,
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
#[serde(deny_unknown_fields)]
pub struct AlternativeSpec {
    /// Later steps read the name of the one that succeeded as `steps.<step>.chosen`.
    pub name: String,
    /// As in a step.
    pub action: CallSpec,
    /// As in a step.
    pub probe: Option<ProbeSpec>,
    /// As in a step.
    pub compensate: Option<CallSpec>,
}

#[cfg(test)]
mod tests;
