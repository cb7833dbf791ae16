//! A Saga, validated once into the form that the engine runs.

use std::{sync::Arc, time};

use serde_json::Value;

use super::{
    CallPlan, Locks, SagaSpec, Step,
    listening::{Listen, check_tracked},
    order,
    references::Visible,
};
use crate::{
    Allowed, Json, ValidationErrors, defaults,
    events::{Intake, OnFailure, TopicRef},
    template::{Document, Origin},
    validation::read_spec,
};

const MAX_SPEC: usize = 256 << 10;
const MAX_STEPS: usize = 100;
/// Of a `forEach`, and of a run's locks.
pub const MAX_ITEMS: usize = 1000;

#[derive(Debug)]
pub struct Plan {
    /// The spec as JSON, to be stored with each run.
    pub source: String,
    pub mode: Mode,
    pub(super) input_schema: Option<jsonschema::Validator>,
    pub timeout: Option<time::Duration>,
    pub stuck_after: time::Duration,
    pub retention: time::Duration,
    pub allow: Vec<Allowed>,
    pub locks: Option<Locks>,
    pub steps: Vec<Step>,
    pub output: Option<Document>,
}

#[derive(Debug)]
pub enum Mode {
    Orchestrated,
    /// With what it listens for on each of its topics.
    Tracked(Vec<Arc<Listen>>),
    /// One event of a Subscription, which is the run's input.
    Delivery(OnFailure),
}

impl Plan {
    pub fn read(source: &Value) -> Result<Self, ValidationErrors> {
        Self::compile(source).and_then(|plan| plan.check_as_new().or(plan)).map_err(|mut errors| {
            for error in &mut errors.0 {
                let step = error
                    .path
                    .strip_prefix("spec.steps[")
                    .and_then(|rest| rest.split(']').next()?.parse::<usize>().ok());
                if let Some(name) = step.and_then(|step| source["steps"][step]["name"].as_str()) {
                    error.message = format!("step {name:?}: {}", error.message);
                }
            }
            errors
        })
    }

    /// From a stored `source`, which is not held to the rules that came after it.
    pub fn restore(source: &Value) -> Result<Arc<Self>, ValidationErrors> {
        match source.get("subscription") {
            Some(subscription) => Ok(Intake::restore(subscription)?.plan),
            None => Self::compile(source).map(Arc::new),
        }
    }

    fn compile(source: &Value) -> Result<Self, ValidationErrors> {
        let (spec, source): (&SagaSpec, _) = (&read_spec(source)?, source.to_string());
        let mut errors = ValidationErrors::default();
        errors.require((1..=MAX_STEPS).contains(&spec.steps.len()), "spec.steps", "there must be from 1 to 100 steps");
        errors.require(source.len() <= MAX_SPEC, "spec", "may be 256 KiB at most");
        if spec.track.is_some() {
            check_tracked(spec, &mut errors);
        }
        errors.clone().or(())?;
        let ancestors = order::ancestors(&spec.steps, &mut errors);
        let steps = ancestors
            .iter()
            .enumerate()
            .map(|(index, &after)| Step::compile(spec, index, after, &mut errors))
            .collect();

        let allow = spec.allow.clone().unwrap_or_default();
        Allowed::check(&allow, "spec", &mut errors);
        errors.require(
            allow.iter().all(|allowed| allowed.saga.is_none()),
            "spec.allow",
            "takes namespaces and ServiceAccounts, not sagas",
        );
        let schema = |schema: &Value| {
            jsonschema::validator_for(schema).map_err(|error| format!("is not a JSON Schema: {error}"))
        };
        let everything = Visible::new(&spec.steps, (0..spec.steps.len()).collect());
        let plan = Self {
            source,
            mode: spec
                .track
                .as_ref()
                .map_or(Mode::Orchestrated, |track| Mode::Tracked(Listen::tracked(track, &mut errors))),
            input_schema: spec
                .input_schema
                .as_ref()
                .and_then(|input_schema| errors.note("spec.inputSchema", schema(&input_schema.0))),
            timeout: spec.timeout.map(|timeout| timeout.0),
            stuck_after: spec.stuck_after.unwrap_or(defaults::STUCK_AFTER).0,
            retention: spec.retention.unwrap_or(defaults::RETENTION).0,
            allow,
            locks: spec.locks.as_ref().map(|locks| Locks::compile(locks, &spec.steps, &mut errors)),
            steps,
            output: spec.output.as_ref().and_then(|output| errors.note("spec.output", everything.document(output))),
        };
        errors.or(plan)
    }

    pub fn check_input(&self, input: &Json) -> Result<(), String> {
        let Some(schema) = &self.input_schema else { return Ok(()) };
        let input: Value = serde_json::from_str(input.text()).map_err(|error| error.to_string())?;
        schema.validate(&input).map_err(|error| format!("input{}: {:.300}", error.instance_path(), error.to_string()))
    }

    /// The steps that this one follows with none in between.
    pub fn nearest(&self, step: usize) -> impl Iterator<Item = usize> {
        let before = self.steps[step].after;
        before.iter().filter(move |&it| !before.iter().any(|later| self.steps[later].after.contains(it)))
    }

    /// The Saga as it was written.
    pub fn spec(&self) -> SagaSpec {
        serde_json::from_str(&self.source).expect("the plan was compiled from this")
    }

    /// Whether a step has only `compensate`, and so must be undone even if the run has sent nothing.
    pub fn owes_from_the_start(&self) -> bool {
        self.steps.iter().any(|step| step.is_compensate_only() && step.compensate.is_some())
    }

    pub fn is_delivery(&self) -> bool {
        matches!(self.mode, Mode::Delivery(_))
    }

    pub fn is_tracked(&self) -> bool {
        matches!(self.mode, Mode::Tracked(_))
    }

    /// Whether events of this type tell of one of its steps.
    pub fn tracks(&self, kind: &str) -> bool {
        self.steps.iter().filter_map(|step| step.tracked()).any(|tracked| tracked.events.outcome(kind).is_some())
    }

    pub fn listens(&self) -> impl Iterator<Item = &Arc<Listen>> {
        let tracked = if let Mode::Tracked(listens) = &self.mode { &listens[..] } else { &[] };
        tracked.iter().chain(self.steps.iter().filter_map(|step| step.awaits()?.event.as_ref()))
    }

    /// Each topic that it uses, and whether that use is to publish.
    pub fn topics(&self) -> impl Iterator<Item = (&TopicRef, bool)> {
        let written = self.calls().filter_map(|(_, _, call)| Some((call.topic()?, true)));
        self.listens().map(|listen| (&listen.topic, false)).chain(written)
    }

    /// Where each request over HTTP goes, with the path of its call.
    pub fn origins(&self) -> impl Iterator<Item = (String, &Step, &Origin)> {
        self.calls().filter_map(|(path, step, call)| Some((path, step, call.origin()?)))
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (String, &Step, &CallPlan)> {
        self.steps.iter().enumerate().flat_map(move |(index, step)| {
            let path = move |field| match (&self.mode, field) {
                (Mode::Delivery(_), "action") => "spec.deliver".into(),
                (Mode::Delivery(_), _) => format!("spec.{field}"),
                _ => format!("spec.steps[{index}].{field}"),
            };
            let calls = [("action", step.action()), ("probe", step.probe()), ("compensate", step.compensate.as_ref())];
            calls.into_iter().filter_map(move |(field, call)| Some((path(field), step, call?)))
        })
    }
}
