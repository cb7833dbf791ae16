//! `SagaRun`: a handle for one run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FreeForm, Json, ValidationErrors, validation::read_spec};

/// Starts the run of this resource's name, once only. It cannot be changed, and deleting it does not cancel the run.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "SagaRun", namespaced, category = "sagamesh")]
#[kube(status = "SagaRunStatus", doc = "One run of a Saga, started by kubectl apply.")]
#[kube(printcolumn = r#"{"name": "Saga", "type": "string", "jsonPath": ".spec.saga"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#)]
#[serde(deny_unknown_fields)]
pub struct SagaRunSpec {
    /// The Saga, in this namespace.
    pub saga: String,
    /// The run's input. Kubernetes reads numbers as 64-bit values, so write longer ones as strings.
    pub input: Option<FreeForm>,
}

impl SagaRunSpec {
    pub fn read(spec: &serde_json::Value) -> Result<Self, ValidationErrors> {
        read_spec(spec)
    }

    pub fn input(&self) -> Json {
        self.input.as_ref().map_or_else(|| Json::object::<&str>([]), Json::of)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SagaRunStatus {
    /// The generation that the status describes.
    pub observed_generation: Option<i64>,
    /// `Ready`: the run has started. `Complete`: it is done. `Failed`: it was undone, abandoned or refused.
    pub conditions: Vec<Condition>,
    /// Pending, Running, Compensating, Completed, Compensated or Abandoned.
    pub phase: Option<String>,
    /// Why the run is stuck, or was undone.
    pub reason: Option<String>,
    /// Whether the run needs attention.
    pub stuck: Option<bool>,
    /// Whether a step may have left an effect that the phase does not tell of.
    pub unconfirmed: Option<bool>,
    /// Each step's name, state and attempts.
    pub steps: Option<FreeForm>,
    /// The Saga's `output`, once the run has completed.
    pub output: Option<FreeForm>,
}
