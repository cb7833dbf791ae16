//! What is refused, or remarked on, when a definition is applied. A run that was stored before a rule is still read.

use super::{Kind, Mode, Plan};
use crate::{ValidationError, ValidationErrors, expression::Expression};

impl Plan {
    pub(crate) fn check_as_new(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        for (path, expressions) in self.expressions() {
            errors.note(path, expressions.into_iter().try_for_each(Expression::check_division));
        }
        let signal = |step: usize| self.steps[step].awaits().map(|awaits| &awaits.signal);
        for step in (0..self.steps.len()).filter(|&step| signal(step).is_some()) {
            if let Some(earlier) = (0..step).find(|&earlier| signal(earlier) == signal(step)) {
                let name = &self.steps[earlier].name;
                let message =
                    format!("step {name:?} awaits this signal too, so one would pass both; rename one of them");
                errors.add(format!("spec.steps[{step}].await.signal"), message);
            }
        }
        errors
    }

    /// What is valid, and may not be what its author expects.
    pub fn hints(&self) -> Vec<ValidationError> {
        if !matches!(self.mode, Mode::Orchestrated) {
            return Vec::new();
        }
        let steps = self.spec().steps.into_iter().enumerate();
        let unstated = steps.filter(|(_, step)| {
            let action = step.action.as_ref().filter(|action| action.url.is_some());
            step.kind == Some(Kind::Retriable)
                && action.is_some_and(|action| action.idempotent.is_none() && !action.method().is_idempotent())
        });
        let remedy = "add idempotent: true if a repeat does nothing, or else idempotent: false";
        let hint = |(index, step): (usize, super::StepSpec)| ValidationError {
            path: format!("spec.steps[{index}].action"),
            message: format!("step {:?}: after a 500 it is not sent again, and needs a person; {remedy}", step.name),
        };
        unstated.map(hint).collect()
    }

    /// All of them, by where they stand.
    fn expressions(&self) -> Vec<(String, Vec<&Expression>)> {
        let locks = self.locks.iter().flat_map(|locks| &locks.keys).flat_map(|(key, _)| key.expressions());
        let mut all = vec![
            ("spec.locks".into(), locks.collect()),
            ("spec.output".into(), self.output.iter().flat_map(|output| output.expressions()).collect()),
            ("spec".into(), self.listens().flat_map(|listen| listen.run_id.expressions()).collect()),
        ];
        for (index, step) in self.steps.iter().enumerate() {
            let awaited = step.awaits().into_iter().flat_map(|awaits| &awaits.reject_when);
            all.push((format!("spec.steps[{index}]"), step.entry_expressions().into_iter().chain(awaited).collect()));
        }
        for (path, _, call) in self.calls() {
            all.push((path, call.expressions().into_iter().chain(call.conditions()).collect()));
        }
        all
    }
}
