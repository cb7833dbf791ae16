//! A Saga, validated once into the form that the engine runs.

use std::{sync::Arc, time};

use serde_json::Value;

use super::{
    CallPlan, Locks, SagaSpec, Sensitive, Step, Work, labels,
    listening::{Listen, check_tracked},
    order,
    references::Visible,
};
use crate::{
    Allowed, Json, ValidationErrors, defaults,
    events::{Intake, OnFailure, TopicRef},
    expression::Expression,
    template::{Document, Origin, Template},
    validation::read_spec,
};

const MAX_SPEC: usize = 256 << 10;
const MAX_STEPS: usize = 100;
const MAX_CONCURRENT_RUNS: u32 = 10_000;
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
    pub labels: Vec<(String, Template)>,
    pub sensitive: Sensitive,
    pub locks: Option<Locks>,
    pub max_concurrent_runs: Option<u32>,
    pub steps: Vec<Step>,
    /// The place of the step that `onEnd` has become, which is the last.
    pub on_end: Option<usize>,
    pub output: Option<Document>,
    pub output_on_failure: Option<Document>,
    /// Whether any expression reads `call.key`, which is otherwise not worked out.
    pub reads_keys: bool,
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
        let mut steps: Vec<_> = ancestors
            .iter()
            .enumerate()
            .map(|(index, &after)| Step::compile(spec, index, after, &mut errors))
            .collect();
        steps.extend(spec.on_end.as_ref().and_then(|call| Step::on_end(spec, call, &mut errors)));
        let is_sensible = spec.max_concurrent_runs.is_none_or(|runs| (1..=MAX_CONCURRENT_RUNS).contains(&runs));
        errors.require(is_sensible, "spec.maxConcurrentRuns", "must be from 1 to 10000");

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
            labels: labels::compile(spec, &everything, &mut errors),
            sensitive: Sensitive::compile(spec.sensitive.as_deref().unwrap_or_default(), &spec.steps, &mut errors),
            locks: spec.locks.as_ref().map(|locks| Locks::compile(locks, &spec.steps, &mut errors)),
            max_concurrent_runs: spec.max_concurrent_runs,
            steps,
            reads_keys: false,
            on_end: spec.on_end.as_ref().map(|_| spec.steps.len()),
            output_on_failure: spec.output_on_failure.as_ref().and_then(|output| {
                errors.note("spec.outputOnFailure", everything.document(output).map(Document::with_nulls))
            }),
            output: spec.output.as_ref().and_then(|output| errors.note("spec.output", everything.document(output))),
        };
        let expressions = plan.calls().flat_map(|(.., call)| call.expressions().into_iter().chain(call.conditions()));
        let reads_keys = expressions.flat_map(Expression::paths).any(|path| path.field(0) == Some("call"));
        errors.or(Self { reads_keys, ..plan })
    }

    /// `inherited` are its parts that are sensitive to someone else.
    pub fn check_input(&self, input: &Json, inherited: &Sensitive) -> Result<(), String> {
        let Some(schema) = &self.input_schema else { return Ok(()) };
        let input: Value = serde_json::from_str(input.text()).map_err(|error| error.to_string())?;
        schema.validate(&input).map_err(|error| {
            let may_quote = self.sensitive.is_empty() && inherited.is_empty();
            let why = if may_quote { error.to_string() } else { error.masked().to_string() };
            format!("input{}: {why:.300}", error.instance_path())
        })
    }

    /// Its steps without `onEnd`.
    pub fn flow(&self) -> &[Step] {
        &self.steps[..self.on_end.unwrap_or(self.steps.len())]
    }

    /// The steps that this one follows with none in between.
    pub fn nearest(&self, step: usize) -> impl Iterator<Item = usize> {
        let before = self.steps[step].after;
        before.iter().filter(move |&it| !before.iter().any(|later| self.steps[later].after.contains(it)))
    }

    /// Takes each probe for the same as the one of that step in another plan.
    pub fn keep_probes_of(&mut self, other: &Self) {
        let keep = |step: &mut Step| {
            if let Some(original) =
                other.steps.iter().flat_map(Step::variants).find(|original| original.name == step.name)
            {
                step.probe_source.clone_from(&original.probe_source);
            }
        };
        for step in &mut self.steps {
            match &mut step.work {
                Work::FirstOf(alternatives) => {
                    alternatives.iter_mut().for_each(|alternative| keep(&mut alternative.step))
                }
                _ => keep(step),
            }
        }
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
        tracked.iter().chain(self.steps.iter().filter_map(|step| step.awaits()?.event()))
    }

    /// Each topic that it uses, and whether that use is to publish.
    pub fn topics(&self) -> impl Iterator<Item = (&TopicRef, bool)> {
        let written = self.calls().filter_map(|(_, _, call)| Some((call.topic()?, true)));
        self.listens().map(|listen| (&listen.topic, false)).chain(written)
    }

    /// The Sagas that it runs as children.
    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.calls().filter_map(|(_, _, call)| call.child())
    }

    /// Where each request goes, with the path of its URL.
    pub fn origins(&self) -> impl Iterator<Item = (String, &Step, &Origin)> {
        self.calls().flat_map(|(path, step, call)| {
            let issuer = call.oauth2.as_ref().map(|oauth2| (format!("{path}.oauth2.tokenUrl"), step, &oauth2.origin));
            call.origin().map(|origin| (format!("{path}.url"), step, origin)).into_iter().chain(issuer)
        })
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (String, &Step, &CallPlan)> {
        let variants = self.steps.iter().enumerate().flat_map(|(index, step)| {
            let place = move |place| (!step.alternatives().is_empty()).then_some(place);
            step.variants().enumerate().map(move |(at, variant)| (index, place(at), variant))
        });
        variants.flat_map(move |(index, alternative, step)| {
            let path = move |field| match (&self.mode, field, alternative) {
                (Mode::Delivery(_), "action", _) => "spec.deliver".into(),
                (Mode::Delivery(_), ..) => format!("spec.{field}"),
                _ if self.on_end == Some(index) => "spec.onEnd".into(),
                (.., Some(place)) => format!("spec.steps[{index}].firstOf[{place}].{field}"),
                _ => format!("spec.steps[{index}].{field}"),
            };
            let calls = [
                ("action", step.action()),
                ("probe", step.probe()),
                ("poll", step.poll()),
                ("await.remind", step.reminder()),
                ("compensate", step.compensate.as_ref()),
            ];
            calls.into_iter().filter_map(move |(field, call)| Some((path(field), step, call?)))
        })
    }
}
