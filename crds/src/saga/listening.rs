//! The events that a Saga listens for: those that its steps await, and those that it tracks.

use std::{sync::Arc, time};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SagaSpec, StepSpec, references::Visible};
use crate::{
    Json, ValidationErrors,
    events::{CloudEvent, TopicRef},
    template::Template,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwaitedSpec {
    /// NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
    pub topic: String,
    /// The first event of one of these types ends the wait.
    pub types: Vec<String>,
    /// Which run an event is for, such as "${event.data.runId}".
    pub run_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrackSpec {
    /// Where the services publish.
    pub topics: Vec<String>,
    /// Which run an event belongs to, such as "${event.data.orderId}". The first event of an id starts its run.
    pub run_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepEvents {
    /// The type of the event that tells that the step was done.
    pub succeeded: String,
    /// That it was refused.
    pub rejected: Option<String>,
    /// That it was undone. Without this, the step is taken to need no undoing.
    pub compensated: Option<String>,
}

/// What an event says of a tracked step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrackedOutcome {
    Succeeded,
    Rejected,
    Compensated,
}

#[derive(Debug)]
pub struct Tracked {
    pub events: StepEvents,
    pub within: Option<time::Duration>,
}

impl StepEvents {
    fn all(&self) -> impl Iterator<Item = (TrackedOutcome, &String)> {
        let others = [(TrackedOutcome::Rejected, &self.rejected), (TrackedOutcome::Compensated, &self.compensated)];
        [(TrackedOutcome::Succeeded, &self.succeeded)]
            .into_iter()
            .chain(others.into_iter().filter_map(|(outcome, kind)| Some((outcome, kind.as_ref()?))))
    }

    pub fn outcome(&self, kind: &str) -> Option<TrackedOutcome> {
        self.all().find(|(_, own)| *own == kind).map(|(outcome, _)| outcome)
    }
}

/// Events of one topic, and how each names its run.
#[derive(Debug)]
pub struct Listen {
    pub topic: TopicRef,
    /// `None` leaves it to the run.
    types: Option<Vec<String>>,
    pub(super) run_id: Template,
    /// The same in any two definitions that listen for the same.
    pub identity: String,
}

impl Listen {
    fn compile(
        topic: &str,
        types: Option<&[String]>,
        run_id: &str,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Arc<Self>> {
        let identity = serde_json::json!([topic, types, run_id]).to_string();
        let template = Template::compile(run_id).and_then(|template| match template.expressions().count() {
            0 => Err("must come from the event, as in \"${event.data.orderId}\"".into()),
            _ => Visible::event().check(template.expressions()).map(|()| template),
        });
        let (topic, run_id) =
            (errors.note(path, TopicRef::parse(topic)), errors.note(format!("{path}.runId"), template));
        Some(Arc::new(Self { topic: topic?, types: types.map(Vec::from), run_id: run_id?, identity }))
    }

    pub(super) fn awaited(spec: &AwaitedSpec, path: &str, errors: &mut ValidationErrors) -> Option<Arc<Self>> {
        errors.require(!spec.types.is_empty(), format!("{path}.types"), "needs at least one type");
        Self::compile(&spec.topic, Some(&spec.types), &spec.run_id, path, errors)
    }

    pub(super) fn tracked(spec: &TrackSpec, errors: &mut ValidationErrors) -> Vec<Arc<Self>> {
        errors.require((1..=100).contains(&spec.topics.len()), "spec.track.topics", "there must be from 1 to 100");
        let listens = spec.topics.iter().map(|topic| Self::compile(topic, None, &spec.run_id, "spec.track", errors));
        listens.map_while(|listen| listen).collect()
    }

    /// `None` for an event of another type.
    pub fn run_of(&self, event: &CloudEvent) -> Option<Result<String, String>> {
        let is_wanted = self.types.as_ref().is_none_or(|types| types.iter().any(|kind| kind == event.kind()));
        is_wanted.then(|| self.run_id.text(&Json::object([("event", event.json().clone())])))
    }
}

/// A tracked Saga sends nothing and is started by no one, so most fields would mislead.
pub(super) fn check_tracked(saga: &SagaSpec, errors: &mut ValidationErrors) {
    let stated = |value: serde_json::Value, permitted: &[&str]| {
        let fields = value.as_object().into_iter().flatten();
        Vec::from_iter(
            fields
                .filter(|(name, value)| !value.is_null() && !permitted.contains(&name.as_str()))
                .map(|field| field.0.clone()),
        )
    };
    let refusal = "has no meaning in a Saga with track, which only follows events; remove it";
    for field in stated(serde_json::json!(saga), &["track", "steps", "stuckAfter", "retention", "allow", "sensitive"]) {
        errors.add(format!("spec.{field}"), refusal);
    }
    for (index, step @ StepSpec { events, .. }) in saga.steps.iter().enumerate() {
        let path = format!("spec.steps[{index}]");
        for field in stated(serde_json::json!(step), &["name", "kind", "after", "optional", "events", "within"]) {
            errors.add(format!("{path}.{field}"), refusal);
        }
        errors.require(events.is_some(), &path, "needs events, such as {succeeded: OrderCreated}");
        let kinds = Vec::from_iter(events.iter().flat_map(StepEvents::all).map(|(_, kind)| kind));
        let is_clear = kinds.iter().enumerate().all(|(at, kind)| !kind.is_empty() && !kinds[..at].contains(kind));
        errors.require(is_clear, format!("{path}.events"), "needs another type for each outcome");
    }
}
