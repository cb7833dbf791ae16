//! Which faults are tried on which steps, and how the Saga is changed for each. Pure.

use std::fmt;

use clap::ValueEnum;
use sagamesh_crds::{
    Duration, ValidationErrors,
    saga::{CallPlan, Kind, Plan, Step},
};
use sagamesh_saga::{PROBE_IS_UNCHECKED, PROBE_SAYS_NO, PROBE_SAYS_YES, RunView};
use serde_json::{Value, json};

use super::saboteur::{MARK, REFUSER};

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
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Fault {
    fn applies_to(self, step: &Step) -> bool {
        let (action, undo) = (step.action(), step.compensate.as_ref());
        match self {
            Self::None | Self::Undone => false,
            // A step that has to succeed is simply stuck on a refusal, whatever the services do.
            Self::Rejected => action.is_some() && (step.kind != Kind::Retriable || step.optional),
            // A compensation that needs the action's response is never sent without one.
            Self::NeverArrives => action.is_some() && undo.is_some_and(|call| !reads_own_step(call, step)),
            Self::ProbeBefore | Self::ProbeAfter => step.probe().is_some(),
            Self::FailsAfter | Self::ReplyLost | Self::Slow | Self::Restart => action.is_some(),
            Self::Twice => action.is_some_and(|call| call.idempotent && call.method != http::Method::GET),
            Self::UndoTwice => undo.is_some_and(|call| call.idempotent),
            Self::UndoFails => undo.is_some(),
        }
    }

    fn needs_undoing(self) -> bool {
        matches!(self, Self::Undone | Self::UndoTwice | Self::UndoFails)
    }
}

fn reads_own_step(call: &CallPlan, step: &Step) -> bool {
    let mut paths = call.expressions().into_iter().flat_map(|expression| expression.paths());
    paths.any(|path| path.field(0) == Some("steps") && path.field(1) == Some(&step.name))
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
    pub fn all(plan: &Plan) -> Vec<Self> {
        let mut cases = vec![Self { step: None, fault: Fault::None }];
        if plan.steps.iter().any(|step| step.compensate.is_some()) {
            cases.push(Self { step: None, fault: Fault::Undone });
        }
        for step in &plan.steps {
            let faults = Fault::value_variants().iter().filter(|fault| fault.applies_to(step));
            cases.extend(faults.map(|&fault| Self { step: Some(step.name.clone()), fault }));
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

    /// Marks the call for the saboteur, and shortens the waits. To have a run undone, everything from the point of no
    /// return on is replaced by one step that is refused.
    pub fn rewrite(&self, plan: &Plan, timeout: Duration) -> Result<Plan, ValidationErrors> {
        let mut spec: Value = serde_json::from_str(&plan.source).unwrap_or_default();
        let mut steps = Vec::new();
        for (index, compiled) in plan.steps.iter().enumerate() {
            let mut step = spec["steps"][index].take();
            step["after"] = plan.nearest(index).map(|earlier| plan.steps[earlier].name.as_str()).collect();
            step["settleTimeout"] = json!(Duration(timeout.0 * 4).to_string());
            for call in ["action", "compensate"] {
                if step[call]["url"].is_string() {
                    step[call]["retry"]["backoff"] = json!({"initial": "50ms", "max": "250ms"});
                }
            }
            if self.step.as_ref() == Some(&compiled.name) {
                let call = &mut step[if self.fault.needs_undoing() { "compensate" } else { "action" }];
                call["headers"][MARK] = json!("true");
                if self.fault == Fault::Slow {
                    call["timeout"] = json!(timeout.to_string());
                }
                // A resend, or the probe, would settle the doubt before the call under test is made.
                if matches!(self.fault, Fault::NeverArrives | Fault::ProbeBefore | Fault::ProbeAfter) {
                    (call["idempotent"], call["retry"]["attempts"]) = (json!(false), json!(1));
                }
                if self.fault == Fault::NeverArrives {
                    step.as_object_mut().map(|fields| fields.remove("probe"));
                }
            }
            if compiled.kind == Kind::Compensable || !self.fault.needs_undoing() {
                steps.push(step);
            }
        }
        if self.fault.needs_undoing() {
            let after = Vec::from_iter(steps.iter().map(|step| step["name"].clone()));
            steps.push(json!({"name": REFUSER, "kind": "pivot", "after": after, "action": {"url": format!("http://{REFUSER}")}}));
            spec["output"] = json!({});
        }
        spec["steps"] = steps.into();
        spec["stuckAfter"] = json!(Duration(timeout.0 * 15).to_string());
        let mut rewritten = Plan::read(&spec)?;
        // The marks and the shorter waits are no edit, after which a probe would have to be checked anew.
        for step in &mut rewritten.steps {
            if let Some(original) = plan.steps.iter().find(|original| original.name == step.name) {
                step.probe_source.clone_from(&original.probe_source);
            }
        }
        Ok(rewritten)
    }
}
