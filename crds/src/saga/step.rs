//! One step of a Saga, compiled.

use std::{sync::Arc, time};

use super::{
    CallPlan, CallSpec, Kind, Listen, MAX_ITEMS, SagaSpec, StepSet, StepSpec, Tracked,
    references::{Visible, condition},
};
use crate::{ValidationErrors, defaults, expression::Expression, template::Document};

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub kind: Kind,
    /// All the steps that end before this one begins, and not only the nearest.
    pub after: StepSet,
    pub when: Option<Expression>,
    pub for_each: Option<ForEach>,
    pub optional: bool,
    pub work: Work,
    pub settle_timeout: time::Duration,
    /// Changes whenever the probe does, or the action that it looks for.
    pub probe_source: String,
    pub compensate: Option<CallPlan>,
}

/// What a step does on the way forward.
#[derive(Debug)]
pub enum Work {
    /// Makes a call, and may then wait for its result.
    Call {
        action: Box<CallPlan>,
        probe: Option<Box<CallPlan>>,
        awaits: Option<Await>,
    },
    Await(Await),
    /// Nothing: it was made before the saga began, and is only there to be undone.
    CompensateOnly,
    /// The services do it among themselves, and the run follows their events.
    Tracked(Tracked),
}

#[derive(Debug)]
pub struct ForEach {
    pub items: Document,
    pub max_concurrent: usize,
}

#[derive(Debug)]
pub struct Await {
    /// An event is kept as a signal too, under a name that no other can have.
    pub signal: String,
    pub event: Option<Arc<Listen>>,
    pub timeout: Option<time::Duration>,
    pub reject_when: Option<Expression>,
}

/// Fit for a path segment, a label's value and a ledger key.
fn is_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

const NAME_RULE: &str = "must start with a letter, and have up to 63 letters, digits, hyphens and underscores";

impl Step {
    pub(super) fn compile(saga: &SagaSpec, index: usize, after: StepSet, errors: &mut ValidationErrors) -> Self {
        let spec = &saga.steps[index];
        let path = format!("spec.steps[{index}]");
        let at = |field: &str| format!("{path}.{field}");
        let kind = spec.kind.unwrap_or(Kind::Compensable);
        errors.require(is_name(&spec.name), at("name"), NAME_RULE);
        errors.require(
            saga.steps[..index].iter().all(|earlier| earlier.name != spec.name),
            at("name"),
            "another step has this name",
        );
        if saga.track.is_none() {
            check_shape(spec, kind, &path, errors);
        }

        let sees = Visible::new(&saga.steps, after);
        let in_call = if spec.for_each.is_some() { sees.with("item").with("index") } else { sees.clone() };
        let undo = spec
            .compensate
            .as_ref()
            .filter(|undo| **undo != CallSpec { none: undo.none.clone(), ..CallSpec::default() })
            .map(|undo| following(undo, spec.action.as_ref()));
        Self {
            name: spec.name.clone(),
            kind,
            after,
            when: spec.when.as_ref().and_then(|source| errors.note(at("when"), condition(source, &sees))),
            for_each: spec.for_each.as_ref().and_then(|each| {
                let is_list =
                    each.items.0.is_array() || each.items.0.as_str().is_some_and(|text| text.starts_with("${"));
                errors.require(
                    is_list,
                    at("forEach.items"),
                    "must be a list, or one expression such as \"${input.items}\"",
                );
                let max_concurrent = each.max_concurrent.unwrap_or(1).into();
                errors.require(
                    (1..=MAX_ITEMS).contains(&max_concurrent),
                    at("forEach.maxConcurrent"),
                    "must be from 1 to 1000",
                );
                Some(ForEach { items: errors.note(at("forEach.items"), sees.document(&each.items))?, max_concurrent })
            }),
            optional: spec.optional.unwrap_or(false),
            work: Work::compile(saga, index, &sees, &in_call, errors),
            settle_timeout: spec.settle_timeout.unwrap_or(defaults::SETTLE_TIMEOUT).0,
            probe_source: serde_json::json!((&spec.probe, &spec.action)).to_string(),
            compensate: undo
                .and_then(|call| CallPlan::compile(&call, &in_call.with_step(index), &at("compensate"), errors)),
        }
    }

    /// Those that decide whether it begins, and with which items.
    pub fn entry_expressions(&self) -> Vec<&Expression> {
        self.when.iter().chain(self.for_each.iter().flat_map(|each| each.items.expressions())).collect()
    }

    /// Made before the saga began: there is nothing to do, and something to undo.
    pub fn is_compensate_only(&self) -> bool {
        matches!(self.work, Work::CompensateOnly)
    }

    pub fn action(&self) -> Option<&CallPlan> {
        if let Work::Call { action, .. } = &self.work { Some(action) } else { None }
    }

    pub fn probe(&self) -> Option<&CallPlan> {
        if let Work::Call { probe, .. } = &self.work { probe.as_deref() } else { None }
    }

    pub fn awaits(&self) -> Option<&Await> {
        match &self.work {
            Work::Call { awaits, .. } => awaits.as_ref(),
            Work::Await(awaits) => Some(awaits),
            Work::CompensateOnly | Work::Tracked(_) => None,
        }
    }

    pub fn tracked(&self) -> Option<&Tracked> {
        if let Work::Tracked(tracked) = &self.work { Some(tracked) } else { None }
    }
}

impl Work {
    /// `sees` is what the step's expressions may read, and `in_call` what those of its calls may.
    fn compile(
        saga: &SagaSpec,
        index: usize,
        sees: &Visible<'_>,
        in_call: &Visible<'_>,
        errors: &mut ValidationErrors,
    ) -> Self {
        let spec = &saga.steps[index];
        let at = |field: &str| format!("spec.steps[{index}].{field}");
        let action = spec.action.as_ref().and_then(|action| CallPlan::compile(action, in_call, &at("action"), errors));
        let probe =
            spec.probe.as_ref().and_then(|probe| CallPlan::compile(&probe.into(), in_call, &at("probe"), errors));
        let awaits = spec.awaits.as_ref().map(|awaits| {
            errors.require(
                awaits.signal.is_some() != awaits.event.is_some(),
                at("await"),
                "needs either signal or event",
            );
            errors.require(awaits.signal.as_deref().is_none_or(is_name), at("await.signal"), NAME_RULE);
            let event = awaits.event.as_ref().and_then(|event| Listen::awaited(event, &at("await.event"), errors));
            let in_time = awaits.timeout.zip(saga.timeout).is_none_or(|(own, whole)| own <= whole);
            errors.require(
                in_time,
                at("await.timeout"),
                "is longer than the saga's timeout; shorten it, or raise that",
            );
            let sees = sees.with_step(index).with(if awaits.event.is_some() { "event" } else { "signal" });
            let reject_when = awaits
                .reject_when
                .as_ref()
                .and_then(|written| errors.note(at("await.rejectWhen"), condition(written, &sees)));
            let signal = awaits.signal.clone().unwrap_or_else(|| format!("event:{}", spec.name));
            Await { signal, event, timeout: awaits.timeout.map(|timeout| timeout.0), reject_when }
        });
        match (action, awaits, spec.events.clone()) {
            (Some(action), awaits, _) => Self::Call { action: action.into(), probe: probe.map(Box::new), awaits },
            (None, Some(awaits), _) => Self::Await(awaits),
            (None, None, Some(events)) => Self::Tracked(Tracked { events, within: spec.within.map(|within| within.0) }),
            (None, None, None) => Self::CompensateOnly,
        }
    }
}

/// Under another key than its action's, a compensation's event could reach the consumer first.
fn following(undo: &CallSpec, action: Option<&CallSpec>) -> CallSpec {
    let mut undo = undo.clone();
    if let Some(publish) = undo.publish.as_mut().filter(|publish| publish.key.is_none()) {
        publish.key = action.and_then(|action| action.publish.as_ref()?.key.clone());
    }
    undo
}

/// Which fields go together.
fn check_shape(step: &StepSpec, kind: Kind, path: &str, errors: &mut ValidationErrors) {
    let mut refuse =
        |wrong: bool, field: &str, message: &str| errors.require(!wrong, format!("{path}{field}"), message);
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
            undo.url.is_none() && undo.publish.is_none() && undo.none.as_deref().is_none_or(str::is_empty),
            ".compensate",
            "needs a url or publish, or none with the reason why",
        );
        refuse(
            undo.url.is_some() && !undo.method().is_idempotent() && undo.idempotent.is_none(),
            ".compensate",
            "a POST or PATCH compensation must say whether the service may get it twice; add idempotent: \
             true or idempotent: false",
        );
    }
    let is_request = step.action.as_ref().is_some_and(|action| action.publish.is_none());
    refuse(step.probe.is_some() && !is_request, ".probe", "needs an action with a url to ask about");
    refuse(step.events.is_some() || step.within.is_some(), "", "has events or within, which need spec.track");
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

impl Await {
    /// What it waits for, which is also the name under which expressions see that.
    pub fn noun(&self) -> &'static str {
        if self.event.is_some() { "event" } else { "signal" }
    }
}
