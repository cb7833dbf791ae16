//! What is refused, or remarked on, when a definition is applied. A run that was stored before a rule is still read.

use super::{Kind, Locks, Mode, Plan, Sensitive, Step};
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
        let scope = self.sensitive.in_scope(self, None);
        let mut require_clear = |path: String, expressions: Vec<&Expression>| {
            let message =
                "reads a sensitive value, and is itself stored and shown in clear; use another, such as an id";
            errors.require(!scope.is_read_by(expressions), path, message);
        };
        require_clear("spec.locks".into(), self.locks.iter().flat_map(Locks::expressions).collect());
        for (index, step) in self.steps.iter().enumerate() {
            let period = step.awaits().and_then(|awaits| awaits.period());
            require_clear(
                format!("spec.steps[{index}]"),
                period.iter().flat_map(|period| period.template().expressions()).collect(),
            );
        }
        for (name, value) in &self.labels {
            require_clear(format!("spec.labels.{name}"), value.expressions().collect());
        }
        errors
    }

    /// What is valid, and may not be what its author expects.
    pub fn hints(&self) -> Vec<ValidationError> {
        if !matches!(self.mode, Mode::Orchestrated) {
            return Vec::new();
        }
        let (spec, mut retried) = (self.spec(), Vec::new());
        for (index, step) in spec.steps.iter().enumerate().filter(|(_, step)| step.kind == Some(Kind::Retriable)) {
            let alternatives = step.first_of.iter().flatten().enumerate();
            let actions = alternatives.map(|(place, alternative)| (format!(".firstOf[{place}]"), &alternative.action));
            for (place, action) in actions.chain(step.action.iter().map(|action| (String::new(), action))) {
                retried.push((format!("spec.steps[{index}]{place}.action"), step.name.as_str(), action));
            }
        }
        retried.extend(spec.on_end.iter().map(|call| ("spec.onEnd".into(), Step::ON_END, call)));
        retried.retain(|(.., call)| call.url.is_some() && call.idempotent.is_none() && !call.method().is_idempotent());
        let remedy = "add idempotent: true if a repeat does nothing, or else idempotent: false";
        let hint = |(path, name, _)| ValidationError {
            path,
            message: format!("step {name:?}: after a 500 it is not sent again, and needs a person; {remedy}"),
        };
        retried.into_iter().map(hint).chain(self.hints_on_sensitive()).collect()
    }

    fn hints_on_sensitive(&self) -> Vec<ValidationError> {
        let (mut hints, scope) = (ValidationErrors::default(), self.sensitive.in_scope(self, None));
        for (path, output) in [("spec.output", &self.output), ("spec.outputOnFailure", &self.output_on_failure)] {
            let is_masked = output.as_ref().is_some_and(|output| !scope.parts_of(output).is_empty());
            hints.require(
                !is_masked,
                path,
                "holds a sensitive value, which a parent run gets, and any other caller sees as ***",
            );
        }
        for (path, .., call) in self.calls() {
            let is_published = call.topic().is_some() && scope.is_read_by(call.expressions());
            hints.require(
                !is_published,
                &path,
                "publishes a sensitive value, which the broker and its readers keep in clear",
            );
        }
        for path in self.sensitive.paths().filter(|path| path[0] == "input") {
            let mut alone = Sensitive::default();
            alone.add(&path, Sensitive::whole());
            let is_read = alone.is_read_by(self.expressions().into_iter().flat_map(|(_, expressions)| expressions));
            hints.require(is_read, "spec.sensitive", &format!("nothing reads {}; check its spelling", path.join(".")));
        }
        hints.0
    }

    /// All of them, by where they stand.
    pub fn expressions(&self) -> Vec<(String, Vec<&Expression>)> {
        let mut all = vec![
            ("spec.locks".into(), self.locks.iter().flat_map(Locks::expressions).collect()),
            ("spec.labels".into(), self.labels.iter().flat_map(|(_, value)| value.expressions()).collect()),
            ("spec.output".into(), self.output.iter().flat_map(|output| output.expressions()).collect()),
            (
                "spec.outputOnFailure".into(),
                self.output_on_failure.iter().flat_map(|output| output.expressions()).collect(),
            ),
            ("spec".into(), self.listens().flat_map(|listen| listen.run_id.expressions()).collect()),
        ];
        for (index, step) in self.steps.iter().enumerate() {
            let awaited = step.awaits().into_iter().flat_map(|awaits| awaits.expressions());
            all.push((format!("spec.steps[{index}]"), step.entry_expressions().into_iter().chain(awaited).collect()));
        }
        for (path, _, call) in self.calls() {
            all.push((path, call.expressions().into_iter().chain(call.conditions()).collect()));
        }
        all
    }
}
