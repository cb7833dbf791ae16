//! A Saga, validated once into the form that the engine runs.

use std::time;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Call, CallSpec, Kind, LocksSpec, OnConflict, SagaSpec, StepSet, StepSpec, order,
    references::{Visible, condition},
};
use crate::{
    Allowed, Duration, Flaws, Json,
    expression::{Expression, Scope},
    flaw::read_spec,
    template::{Document, Template, without_controls},
};

const MAX_SPEC: usize = 256 << 10;
const MAX_STEPS: usize = 100;
/// Of a `forEach`, and of a run's locks.
pub const MAX_ITEMS: usize = 1000;
const MAX_LOCK_KEY: usize = 512;

#[derive(Debug)]
pub struct Plan {
    /// The spec as JSON, to be stored with each run.
    pub source: String,
    input_schema: Option<jsonschema::Validator>,
    pub timeout: Option<time::Duration>,
    pub stuck_after: time::Duration,
    pub retention: time::Duration,
    pub allow: Vec<Allowed>,
    pub locks: Option<Locks>,
    pub steps: Vec<Step>,
    pub output: Option<Document>,
}

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub kind: Kind,
    /// All the steps that end before this one begins, and not only the nearest.
    pub after: StepSet,
    pub when: Option<Expression>,
    pub for_each: Option<ForEach>,
    pub optional: bool,
    pub action: Option<Call>,
    pub settle_timeout: time::Duration,
    pub probe: Option<Call>,
    pub awaits: Option<Await>,
    pub compensate: Option<Call>,
}

#[derive(Debug)]
pub struct ForEach {
    pub items: Document,
    pub max_concurrent: usize,
}

#[derive(Debug)]
pub struct Await {
    pub signal: String,
    pub timeout: Option<time::Duration>,
    pub reject_when: Option<Expression>,
}

#[derive(Debug)]
pub struct Locks {
    /// Each with whether it is shared.
    keys: Vec<(Template, bool)>,
    pub waits: bool,
    pub timeout: time::Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    pub key: String,
    pub shared: bool,
}

impl Plan {
    pub fn read(source: &Value) -> Result<Self, Flaws> {
        let compiled = read_spec(source).and_then(|spec| Self::compile(&spec, source.to_string()));
        compiled.map_err(|mut flaws| {
            for flaw in &mut flaws.0 {
                let step = flaw
                    .path
                    .strip_prefix("spec.steps[")
                    .and_then(|rest| rest.split(']').next()?.parse::<usize>().ok());
                if let Some(name) = step.and_then(|step| source["steps"][step]["name"].as_str()) {
                    flaw.message = format!("step {name:?}: {}", flaw.message);
                }
            }
            flaws
        })
    }

    fn compile(spec: &SagaSpec, source: String) -> Result<Self, Flaws> {
        let mut flaws = Flaws::default();
        flaws.require((1..=MAX_STEPS).contains(&spec.steps.len()), "spec.steps", "there must be from 1 to 100 steps");
        flaws.require(source.len() <= MAX_SPEC, "spec", "may be 256 KiB at most");
        flaws.clone().or(())?;
        let ancestors = order::ancestors(&spec.steps, &mut flaws);
        let steps =
            ancestors.iter().enumerate().map(|(index, &after)| Step::compile(spec, index, after, &mut flaws)).collect();

        let allow = spec.allow.clone().unwrap_or_default();
        Allowed::check(&allow, "spec", &mut flaws);
        flaws.require(
            allow.iter().all(|it| it.saga.is_none()),
            "spec.allow",
            "takes namespaces and ServiceAccounts, not sagas",
        );
        let schema = |schema: &Value| {
            jsonschema::validator_for(schema).map_err(|error| format!("is not a JSON Schema: {error}"))
        };
        let everything = Visible::new(&spec.steps, (0..spec.steps.len()).collect());
        let plan = Self {
            source,
            input_schema: spec.input_schema.as_ref().and_then(|it| flaws.note("spec.inputSchema", schema(&it.0))),
            timeout: spec.timeout.map(|timeout| timeout.0),
            stuck_after: spec.stuck_after.unwrap_or(Duration::seconds(600)).0,
            retention: spec.retention.unwrap_or(Duration::seconds(168 * 3600)).0,
            allow,
            locks: spec.locks.as_ref().map(|locks| Locks::compile(locks, &spec.steps, &mut flaws)),
            steps,
            output: spec.output.as_ref().and_then(|output| flaws.note("spec.output", everything.document(output))),
        };
        flaws.or(plan)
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

    /// Every call, with the path of its field.
    pub fn calls(&self) -> impl Iterator<Item = (String, &Step, &Call)> {
        self.steps.iter().enumerate().flat_map(|(index, step)| {
            let calls = [("action", &step.action), ("probe", &step.probe), ("compensate", &step.compensate)];
            calls
                .into_iter()
                .filter_map(move |(field, call)| Some((format!("spec.steps[{index}].{field}"), step, call.as_ref()?)))
        })
    }
}

/// Fit for a path segment, a label's value and a ledger key.
fn is_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

const NAME_RULE: &str = "must start with a letter, and have up to 63 letters, digits, hyphens and underscores";

impl Step {
    fn compile(saga: &SagaSpec, index: usize, after: StepSet, flaws: &mut Flaws) -> Self {
        let spec = &saga.steps[index];
        let path = format!("spec.steps[{index}]");
        let at = |field: &str| format!("{path}.{field}");
        let kind = spec.kind.unwrap_or(Kind::Compensable);
        flaws.require(is_name(&spec.name), at("name"), NAME_RULE);
        flaws.require(
            saga.steps[..index].iter().all(|it| it.name != spec.name),
            at("name"),
            "another step has this name",
        );
        check_shape(spec, kind, &path, flaws);

        let sees = Visible::new(&saga.steps, after);
        let in_call = if spec.for_each.is_some() { sees.with("item").with("index") } else { sees.clone() };
        let undo = spec
            .compensate
            .as_ref()
            .filter(|undo| **undo != CallSpec { none: undo.none.clone(), ..CallSpec::default() });
        Self {
            name: spec.name.clone(),
            kind,
            after,
            when: spec.when.as_ref().and_then(|source| flaws.note(at("when"), condition(source, &sees))),
            for_each: spec.for_each.as_ref().and_then(|each| {
                let is_list = each.items.0.is_array() || each.items.0.as_str().is_some_and(|it| it.starts_with("${"));
                flaws.require(
                    is_list,
                    at("forEach.items"),
                    "must be a list, or one expression such as \"${input.items}\"",
                );
                let max_concurrent = each.max_concurrent.unwrap_or(1).into();
                flaws.require(
                    (1..=MAX_ITEMS).contains(&max_concurrent),
                    at("forEach.maxConcurrent"),
                    "must be from 1 to 1000",
                );
                Some(ForEach { items: flaws.note(at("forEach.items"), sees.document(&each.items))?, max_concurrent })
            }),
            optional: spec.optional.unwrap_or(false),
            action: spec
                .action
                .as_ref()
                .and_then(|it| Call::compile(it, kind == Kind::Retriable, &in_call, &at("action"), flaws)),
            settle_timeout: spec.settle_timeout.unwrap_or(Duration::seconds(60)).0,
            probe: spec.probe.as_ref().and_then(|it| Call::compile(&it.into(), false, &in_call, &at("probe"), flaws)),
            awaits: spec.awaits.as_ref().map(|awaits| {
                flaws.require(is_name(&awaits.signal), at("await.signal"), NAME_RULE);
                let in_time = awaits.timeout.zip(saga.timeout).is_none_or(|(own, whole)| own <= whole);
                flaws.require(
                    in_time,
                    at("await.timeout"),
                    "is longer than the saga's timeout; shorten it, or raise that",
                );
                let sees = sees.with_step(index).with("signal");
                let reject_when =
                    awaits.reject_when.as_ref().and_then(|it| flaws.note(at("await.rejectWhen"), condition(it, &sees)));
                Await { signal: awaits.signal.clone(), timeout: awaits.timeout.map(|timeout| timeout.0), reject_when }
            }),
            compensate: undo
                .and_then(|it| Call::compile(it, false, &in_call.with_step(index), &at("compensate"), flaws)),
        }
    }

    /// Made before the saga began: there is nothing to do, and something to undo.
    pub fn is_compensate_only(&self) -> bool {
        self.action.is_none() && self.awaits.is_none()
    }
}

/// Which fields go together.
fn check_shape(step: &StepSpec, kind: Kind, path: &str, flaws: &mut Flaws) {
    let mut refuse = |wrong: bool, field: &str, message: &str| flaws.require(!wrong, format!("{path}{field}"), message);
    let changes = step.action.as_ref().is_some_and(|action| action.method() != http::Method::GET);
    refuse(
        step.action.is_none() && step.awaits.is_none() && step.compensate.is_none(),
        "",
        "needs an action, an await or a compensate",
    );
    refuse(
        kind == Kind::Compensable && changes && step.compensate.is_none(),
        "",
        "changes something and has no compensate; add one, or write compensate: {none: \"the reason why\"}",
    );
    if let Some(undo) = &step.compensate {
        refuse(kind != Kind::Compensable, ".compensate", "is never run for a pivot or a retriable step; remove it");
        refuse(
            undo.url.is_none() && undo.none.as_deref().is_none_or(str::is_empty),
            ".compensate",
            "needs a url, or none with the reason why",
        );
        refuse(
            undo.url.is_some() && !undo.method().is_idempotent() && undo.idempotent.is_none(),
            ".compensate",
            "a POST or PATCH compensation must say whether the service may get it twice; add idempotent: \
             true or idempotent: false",
        );
    }
    refuse(step.probe.is_some() && step.action.is_none(), ".probe", "needs an action to ask about");
    refuse(
        step.for_each.is_some() && step.awaits.is_some(),
        ".await",
        "cannot go with forEach; await in a step of its own",
    );
    refuse(
        kind == Kind::Pivot && step.for_each.is_some(),
        ".forEach",
        "a pivot is one call: it cannot happen for some items only",
    );
    refuse(
        kind == Kind::Pivot && step.optional == Some(true),
        ".optional",
        "a pivot decides the run, so it cannot be optional",
    );
}

impl Locks {
    fn compile(spec: &LocksSpec, steps: &[StepSpec], flaws: &mut Flaws) -> Self {
        let sees = Visible::new(steps, StepSet::default());
        let mut keys = Vec::new();
        flaws.require(
            spec.keys.iter().chain(&spec.shared).any(|list| !list.is_empty()),
            "spec.locks",
            "needs keys or shared",
        );
        for (field, texts, shared) in [("keys", &spec.keys, false), ("shared", &spec.shared, true)] {
            for (index, text) in texts.iter().flatten().enumerate() {
                let template =
                    Template::compile(text).and_then(|it| sees.check(it.expressions()).map(|()| (it, shared)));
                keys.extend(flaws.note(format!("spec.locks.{field}[{index}]"), template));
            }
        }
        let timeout = spec.timeout.unwrap_or(Duration::seconds(600)).0;
        Self { keys, waits: spec.on_conflict != Some(OnConflict::Reject), timeout }
    }

    /// Each key once. One that is wanted both ways is exclusive.
    pub fn render(&self, scope: &Scope) -> Result<Vec<Lock>, String> {
        let mut locks = Vec::new();
        for (template, shared) in &self.keys {
            let keys = template.each(scope, MAX_ITEMS)?;
            locks.extend(keys.iter().map(|key| Lock { key: without_controls(key), shared: *shared }));
        }
        locks.sort();
        locks.dedup_by(|later, earlier| later.key == earlier.key);
        if locks.len() > MAX_ITEMS || locks.iter().any(|lock| lock.key.len() > MAX_LOCK_KEY) {
            return Err(format!("a run may take {MAX_ITEMS} locks, with keys of up to {MAX_LOCK_KEY} bytes"));
        }
        Ok(locks)
    }
}
