//! One step of a Saga, compiled.

use std::time;

use super::{
    AlternativeSpec, Await, CallPlan, CallSpec, Kind, MAX_ITEMS, SagaSpec, StepSet, StepSpec, Tracked,
    references::{Visible, condition},
    shape,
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
    /// Makes the call of one alternative after another, until one has or may have an effect.
    FirstOf(Vec<Alternative>),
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
pub struct Alternative {
    pub name: String,
    /// With the kind and the settings of the step that it belongs to, and named as in `ship[air]`.
    pub step: Step,
}

/// The step that is being compiled, and where it stands.
pub(super) struct Context<'a> {
    pub saga: &'a SagaSpec,
    pub spec: &'a StepSpec,
    pub index: usize,
    path: String,
    /// What its expressions may read.
    pub sees: Visible<'a>,
}

impl Context<'_> {
    pub fn at(&self, field: &str) -> String {
        format!("{}.{field}", self.path)
    }

    /// What the expressions of its calls may read.
    fn in_call(&self) -> Visible<'_> {
        let sees = self.sees.with("call");
        if self.spec.for_each.is_some() { sees.with("item").with("index") } else { sees }
    }
}

/// Fit for a path segment, a label's value and a ledger key.
pub fn is_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

pub const NAME_RULE: &str = "must start with a letter, and have up to 63 letters, digits, hyphens and underscores";

impl Step {
    /// The name of the step that `onEnd` becomes.
    pub const ON_END: &str = "onEnd";

    pub(super) fn compile(saga: &SagaSpec, index: usize, after: StepSet, errors: &mut ValidationErrors) -> Self {
        let (spec, sees) = (&saga.steps[index], Visible::new(&saga.steps, after));
        let context = Context { saga, spec, index, path: format!("spec.steps[{index}]"), sees };
        errors.require(is_name(&spec.name), context.at("name"), NAME_RULE);
        let is_taken = saga.steps[..index].iter().any(|earlier| earlier.name == spec.name)
            || (saga.on_end.is_some() && spec.name == Self::ON_END);
        errors.require(!is_taken, context.at("name"), "another step has this name");
        Self::within(&context, after, errors)
    }

    /// A retriable step after all others, which begins when the run ends.
    pub(super) fn on_end(saga: &SagaSpec, call: &CallSpec, errors: &mut ValidationErrors) -> Option<Self> {
        let after = (0..saga.steps.len()).collect();
        errors.require(
            call.saga.is_none(),
            "spec.onEnd.saga",
            "cannot outlive its parent; publish an event that starts it",
        );
        let sees = Visible::new(&saga.steps, after).at_the_end().with("call");
        let action = CallPlan::compile(call, &sees, "spec.onEnd", errors)?.with_nulls().into();
        Some(Self {
            name: Self::ON_END.into(),
            kind: Kind::Retriable,
            after,
            when: None,
            for_each: None,
            optional: false,
            work: Work::Call { action, probe: None, awaits: None },
            settle_timeout: defaults::SETTLE_TIMEOUT.0,
            probe_source: String::new(),
            compensate: None,
        })
    }

    fn within(context: &Context<'_>, after: StepSet, errors: &mut ValidationErrors) -> Self {
        let (Context { saga, spec, index, sees, .. }, at) = (context, |field| context.at(field));
        let kind = spec.kind.unwrap_or(Kind::Compensable);
        if saga.track.is_none() {
            shape::check(spec, kind, &context.path, errors);
        }
        let undo = spec
            .compensate
            .as_ref()
            .filter(|undo| **undo != CallSpec { none: undo.none.clone(), ..CallSpec::default() })
            .map(|undo| following(undo, spec.action.as_ref()));
        Self {
            name: spec.name.clone(),
            kind,
            after,
            when: spec.when.as_ref().and_then(|source| errors.note(at("when"), condition(source, sees))),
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
            work: Work::compile(context, after, errors),
            settle_timeout: spec.settle_timeout.unwrap_or(defaults::SETTLE_TIMEOUT).0,
            probe_source: serde_json::json!((&spec.probe, &spec.action)).to_string(),
            compensate: undo.and_then(|call| {
                CallPlan::compile(&call, &context.in_call().with_step(*index), &at("compensate"), errors)
            }),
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

    /// Empty unless it has `firstOf`.
    pub fn alternatives(&self) -> &[Alternative] {
        if let Work::FirstOf(alternatives) = &self.work { alternatives } else { &[] }
    }

    /// The step whose calls one of its items makes. The items of a `firstOf` are its alternatives.
    pub fn of(&self, item: usize) -> &Self {
        self.alternatives().get(item).map_or(self, |alternative| &alternative.step)
    }

    /// Each of its alternatives, or else itself.
    pub fn variants(&self) -> impl Iterator<Item = &Self> {
        (0..self.alternatives().len().max(1)).map(|item| self.of(item))
    }

    /// Whether it has an action, itself or in its alternatives.
    pub fn acts(&self) -> bool {
        self.of(0).action().is_some()
    }

    pub fn action(&self) -> Option<&CallPlan> {
        if let Work::Call { action, .. } = &self.work { Some(action) } else { None }
    }

    pub fn poll(&self) -> Option<&CallPlan> {
        Some(&self.awaits()?.poll()?.call)
    }

    pub fn reminder(&self) -> Option<&CallPlan> {
        Some(&self.awaits()?.remind.as_ref()?.call)
    }

    pub fn probe(&self) -> Option<&CallPlan> {
        if let Work::Call { probe, .. } = &self.work { probe.as_deref() } else { None }
    }

    pub fn awaits(&self) -> Option<&Await> {
        match &self.work {
            Work::Call { awaits, .. } => awaits.as_ref(),
            Work::Await(awaits) => Some(awaits),
            Work::FirstOf(_) | Work::CompensateOnly | Work::Tracked(_) => None,
        }
    }

    pub fn tracked(&self) -> Option<&Tracked> {
        if let Work::Tracked(tracked) = &self.work { Some(tracked) } else { None }
    }
}

impl Work {
    fn compile(context: &Context<'_>, after: StepSet, errors: &mut ValidationErrors) -> Self {
        let (spec, in_call) = (context.spec, context.in_call());
        if let Some(alternatives) = &spec.first_of {
            let compile = |place| Alternative::compile(context, alternatives, place, after, errors);
            return Self::FirstOf((0..alternatives.len()).map(compile).collect());
        }
        let mut call = |field, call: &CallSpec| CallPlan::compile(call, &in_call, &context.at(field), errors);
        let action = spec.action.as_ref().and_then(|action| call("action", action));
        let probe = spec.probe.as_ref().and_then(|probe| call("probe", &probe.into()));
        let awaits = Await::compile(context, errors);
        match (action, awaits, spec.events.clone()) {
            (Some(action), awaits, _) => Self::Call { action: action.into(), probe: probe.map(Box::new), awaits },
            (None, Some(awaits), _) => Self::Await(awaits),
            (None, None, Some(events)) => Self::Tracked(Tracked { events, within: spec.within.map(|within| within.0) }),
            (None, None, None) => Self::CompensateOnly,
        }
    }
}

impl Alternative {
    fn compile(
        context: &Context<'_>,
        all: &[AlternativeSpec],
        place: usize,
        after: StepSet,
        errors: &mut ValidationErrors,
    ) -> Self {
        let (AlternativeSpec { name, action, probe, compensate }, path) =
            (all[place].clone(), context.at(&format!("firstOf[{place}]")));
        errors.require(is_name(&name), format!("{path}.name"), NAME_RULE);
        let is_new = all[..place].iter().all(|earlier| earlier.name != name);
        errors.require(is_new, format!("{path}.name"), "another alternative has this name");
        let StepSpec { kind, optional, settle_timeout, .. } = *context.spec;
        let settings = StepSpec { kind, optional, settle_timeout, ..StepSpec::default() };
        let spec = &StepSpec {
            name: format!("{}[{name}]", context.spec.name),
            action: Some(action),
            probe,
            compensate,
            ..settings
        };
        Self {
            name,
            step: Step::within(&Context { spec, path, sees: context.sees.clone(), ..*context }, after, errors),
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
