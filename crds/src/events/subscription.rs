//! `Subscription`: a topic's events, delivered to a Service or made into runs.

use std::sync::Arc;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::TopicRef;
use crate::{
    Duration, FreeForm, Status, ValidationErrors,
    saga::{CallSpec, Plan, ProbeSpec},
    validation::read_spec,
};

const DELIVERIES: &str = "subscription:";

/// Each delivery is a run of one step. This is the name of the saga that a Subscription's are listed under.
pub fn deliveries_of(subscription: &str) -> String {
    format!("{DELIVERIES}{subscription}")
}

/// The Subscription whose deliveries are listed under this name, unless it is a Saga's.
pub fn subscription_of(saga: &str) -> Option<&str> {
    saga.strip_prefix(DELIVERIES)
}

/// Starts at the oldest event that is kept. Keys go side by side, and each key's events in order.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sagamesh.io", version = "v1alpha1", kind = "Subscription", namespaced, category = "sagamesh")]
#[kube(status = "SubscriptionStatus", doc = "Delivers a topic's events to a Service, or starts a saga for each.")]
#[kube(printcolumn = r#"{"name": "Topic", "type": "string", "jsonPath": ".spec.topic"}"#)]
#[kube(printcolumn = r#"{"name": "Backlog", "type": "integer", "jsonPath": ".status.backlog"}"#)]
#[kube(printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.failed"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubscriptionSpec {
    /// NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
    pub topic: String,
    /// By default, all.
    pub types: Option<Vec<String>>,
    /// A call, as in a step, whose expressions see `event`. Without a body or a form, it is the event in CloudEvents'
    /// binary mode. It has 20 attempts by default.
    pub deliver: Option<CallSpec>,
    /// Starts a run, in place of a call.
    pub start: Option<StartSpec>,
    /// As in a step.
    pub probe: Option<ProbeSpec>,
    /// As in a step. Default 1m.
    pub settle_timeout: Option<Duration>,
    /// For an event that is refused, out of attempts, or of unknown outcome. hold (the default): later events of its key
    /// wait. deadLetter: they go on. Either way it is kept, and can be replayed.
    pub on_failure: Option<OnFailure>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartSpec {
    /// A Saga of this namespace.
    pub saga: String,
    /// The run's id. Default "${event.id}@${event.source}".
    pub id: Option<String>,
    /// By default the event's data, or {} if it has none.
    pub input: Option<FreeForm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    Hold,
    DeadLetter,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionStatus {
    #[serde(flatten)]
    pub conditions: Status,
    /// The events that have been neither delivered nor given up on, as of a few seconds ago.
    pub backlog: Option<i64>,
    /// The events that are held or dead-lettered, or have kept failing for ten minutes.
    pub failed: Option<i64>,
    /// As in a Saga.
    #[serde(rename = "distrustedProbes")]
    pub distrusted_probes: Option<Vec<String>>,
}

/// A Subscription, validated.
#[derive(Debug)]
pub struct Intake {
    pub topic: TopicRef,
    types: Option<Vec<String>>,
    pub plan: Arc<Plan>,
}

impl Intake {
    pub fn read(source: &Value) -> Result<Self, ValidationErrors> {
        let intake = Self::restore(source)?;
        intake.plan.check_as_new().or(intake)
    }

    /// As [`Plan::restore`].
    pub(crate) fn restore(source: &Value) -> Result<Self, ValidationErrors> {
        let (spec, mut errors): (SubscriptionSpec, _) = (read_spec(source)?, ValidationErrors::default());
        let topic = errors.note("spec.topic", TopicRef::parse(&spec.topic));
        errors.require(
            spec.types.as_ref().is_none_or(|types| !types.is_empty()),
            "spec.types",
            "is empty; remove it to get all",
        );
        let plan = Plan::of_delivery(&spec, json!({"subscription": source}).to_string(), &mut errors);
        match topic {
            Some(topic) => errors.or(Self { topic, types: spec.types, plan: plan.into() }),
            None => Err(errors),
        }
    }

    pub fn takes(&self, kind: &str) -> bool {
        self.types.as_ref().is_none_or(|types| types.iter().any(|wanted| wanted == kind))
    }
}
