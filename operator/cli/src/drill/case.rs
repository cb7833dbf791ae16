//! Which faults are tried on which steps. Pure.

use std::fmt;

use clap::ValueEnum;
use sagamesh_crds::saga::{CallPlan, Kind, Plan, Recipient, Step};
use sagamesh_saga::{PROBE_IS_UNCHECKED, PROBE_SAYS_NO, PROBE_SAYS_YES, RunView};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    /// The saga as it is.
    None,
    /// Every step that can be undone is done, and then undone.
    Undone,
    /// The action is refused, and never reaches the service.
    Rejected,
    /// The action gets 500 without reaching the service, and is undone all the same.
    NeverArrives,
    /// The service does the action, and then answers 500.
    FailsAfter,
    /// The probe is asked while the action has not happened, and must say no.
    ProbeBefore,
    /// The probe is asked once the action has happened, and must say yes.
    ProbeAfter,
    /// The service does the action, and its response is lost before any sidecar sees it.
    ReplyLost,
    /// The action reaches the service only after its timeout.
    Slow,
    /// An action that is idempotent reaches the service twice.
    Twice,
    /// The engine dies after the service has done the action, and before it has heard so.
    Restart,
    /// A compensation that is idempotent reaches the service twice.
    UndoTwice,
    /// A compensation is turned away twice before it gets through.
    UndoFails,
    /// The action reaches the service only after its barrier has ruled it out, and must fail.
    Fenced,
    /// The same for a compensation.
    UndoFenced,
    /// The action's response is lost, and the run is undone with what the barrier has of it.
    LostAndUndone,
    /// The run is cancelled while the step waits.
    Cancelled,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Fault {
    /// `has_next` tells that another alternative comes after it.
    fn applies_to(self, step: &Step, has_next: bool, with_barriers: &[String]) -> bool {
        let is_request = |call: &&CallPlan| call.origin().is_some();
        let (action, undo) = (step.action().filter(is_request), step.compensate.as_ref().filter(is_request));
        let has_barrier = |call: &CallPlan| {
            let service = call.origin().and_then(|origin| origin.service());
            call.method != http::Method::GET
                && service.is_some_and(|(name, _)| with_barriers.iter().any(|other| other == name))
        };
        let publishes = step.action().is_some_and(|action| action.topic().is_some());
        match self {
            Self::None | Self::Undone => false,
            // A step that has to succeed is simply stuck on a refusal, whatever the services do.
            Self::Rejected => step.acts() && (step.kind != Kind::Retriable || step.optional || has_next),
            // A compensation that needs the action's response is never sent without one.
            Self::NeverArrives => action.is_some() && undo.is_some_and(|call| !reads_own_step(call, step)),
            Self::ProbeBefore | Self::ProbeAfter => step.probe().is_some(),
            Self::FailsAfter | Self::Slow => action.is_some(),
            Self::ReplyLost | Self::Restart => action.is_some() || publishes,
            Self::Cancelled => step.awaits().is_some() && step.kind == Kind::Compensable,
            Self::Twice => action.is_some_and(|call| call.idempotent && call.method != http::Method::GET),
            Self::UndoTwice => undo.is_some_and(|call| call.idempotent),
            Self::UndoFails => undo.is_some(),
            Self::Fenced => action.is_some_and(has_barrier),
            Self::LostAndUndone => action.is_some_and(has_barrier) && undo.is_some(),
            Self::UndoFenced => undo.is_some_and(has_barrier),
        }
    }

    pub fn needs_undoing(self) -> bool {
        matches!(self, Self::Undone | Self::UndoTwice | Self::UndoFails | Self::UndoFenced | Self::LostAndUndone)
    }
}

fn reads_own_step(call: &CallPlan, step: &Step) -> bool {
    let mut paths = call.expressions().into_iter().flat_map(|expression| expression.paths());
    paths.any(|path| path.field(0) == Some("steps") && path.field(1) == step.name.split('[').next())
}

pub struct Case {
    pub step: Option<String>,
    pub fault: Fault,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.step.as_deref().unwrap_or("-"), self.fault)
    }
}

impl Case {
    /// `with_barriers` names the Services that have one.
    pub fn all(plan: &Plan, with_barriers: &[String]) -> Vec<Self> {
        let mut cases = vec![Self { step: None, fault: Fault::None }];
        if plan.steps.iter().flat_map(Step::variants).any(|step| step.compensate.is_some()) {
            cases.push(Self { step: None, fault: Fault::Undone });
        }
        for step in &plan.steps {
            for (place, variant) in step.variants().enumerate() {
                // A later alternative must first be seen to work, which also checks its probe.
                cases.extend((place > 0).then(|| Self { step: Some(variant.name.clone()), fault: Fault::None }));
                let has_next = place + 1 < step.alternatives().len();
                let faults =
                    Fault::value_variants().iter().filter(|fault| fault.applies_to(variant, has_next, with_barriers));
                cases.extend(faults.map(|&fault| Self { step: Some(variant.name.clone()), fault }));
            }
        }
        cases
    }

    /// What is wrong with the step's probe, if it is under test.
    pub fn probe_failure(&self, run: &RunView) -> Option<&'static str> {
        let (expected, failure): (&[&str], _) = match self.fault {
            Fault::ProbeBefore => (&[PROBE_SAYS_NO, PROBE_IS_UNCHECKED], "the probe does not say no before its action"),
            Fault::ProbeAfter => (&[PROBE_SAYS_YES], "the probe does not say yes after its action"),
            _ => return None,
        };
        let is_expected = |message: &str| expected.iter().any(|words| message.starts_with(words));
        (!run.history.iter().any(|item| is_expected(&item.message))).then_some(failure)
    }

    pub fn must_complete(&self) -> bool {
        matches!(self.fault, Fault::None | Fault::Twice)
    }

    pub fn is_of(&self, step: &Step) -> bool {
        self.step.as_ref() == Some(&step.name)
    }

    /// The type of the event that is to get the fault.
    pub fn marked_type(&self, plan: &Plan) -> Option<String> {
        let step = plan.steps.iter().flat_map(Step::variants).find(|step| self.is_of(step))?;
        if let Recipient::Topic { kind, .. } = &step.action()?.recipient { Some(kind.clone()) } else { None }
    }
}
