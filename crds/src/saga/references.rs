//! What an expression may refer to, at each place in a Saga.

use super::{StepSet, StepSpec};
use crate::{
    FreeForm,
    expression::{Expression, Path, Segment},
    template::{Document, Template},
};

#[derive(Clone)]
pub struct Visible<'a> {
    all: &'a [StepSpec],
    steps: StepSet,
    variables: Vec<&'static str>,
    is_at_the_end: bool,
}

impl<'a> Visible<'a> {
    pub fn new(all: &'a [StepSpec], steps: StepSet) -> Self {
        Self { all, steps, variables: vec!["input", "run", "steps"], is_at_the_end: false }
    }

    /// Where there is an event, and no run.
    pub fn event() -> Self {
        Self { all: &[], steps: StepSet::default(), variables: vec!["event"], is_at_the_end: false }
    }

    pub fn with(&self, variable: &'static str) -> Self {
        Self { variables: [&self.variables[..], &[variable]].concat(), ..*self }
    }

    pub fn with_step(&self, step: usize) -> Self {
        Self { steps: self.steps.with(step), ..self.clone() }
    }

    pub fn at_the_end(self) -> Self {
        Self { is_at_the_end: true, ..self }
    }

    pub fn template(&self, text: &str) -> Result<Template, String> {
        let template = Template::compile(text)?;
        self.check(template.expressions())?;
        Ok(template)
    }

    pub fn document(&self, value: &FreeForm) -> Result<Document, String> {
        let document = Document::compile(&value.0)?;
        self.check(document.expressions())?;
        Ok(document)
    }

    pub fn check<'e>(&self, expressions: impl IntoIterator<Item = &'e Expression>) -> Result<(), String> {
        expressions.into_iter().try_for_each(|expression| {
            let source = expression.source();
            expression.paths().try_for_each(|path| self.check_path(path)).map_err(|cause| {
                let mut hyphenated = self.all.iter().map(|step| &step.name).filter(|name| name.contains('-'));
                match hyphenated.find(|name| source.contains(&format!("steps.{name}"))) {
                    Some(name) => format!("`steps.{name}` is a subtraction; write steps[\"{name}\"]"),
                    None => format!("`{source}`: {cause}"),
                }
            })
        })
    }

    fn check_path(&self, path: &Path) -> Result<(), String> {
        let indexed = path.0.contains(&Segment::Index).then_some("index");
        let variable = path.field(0).unwrap_or_default();
        if let Some(unknown) = [variable].into_iter().chain(indexed).find(|name| !self.variables.contains(name)) {
            let known = self.variables.join(", ");
            return Err(format!(
                "`{unknown}` is not known here, only {known}; put text in quotes, and a name with a hyphen in [\"...\"]"
            ));
        }
        let among = |position, fields: &[&str]| match path.field(position) {
            Some(field) if !fields.contains(&field) => {
                Err(format!("there is no `{field}`, only {}", fields.join(", ")))
            }
            Some("headers") if path.field(position + 1).is_some_and(|name| name != name.to_lowercase()) => {
                Err("headers are named in lower case".into())
            }
            _ => Ok(()),
        };
        match variable {
            "run" if path.field(1) == Some("error") => among(2, &["step", "status", "body"]),
            "run" if self.is_at_the_end => among(1, &["id", "reason", "failedStep", "error", "phase", "output"]),
            "run" => among(1, &["id", "reason", "failedStep", "error"]),
            "call" => among(1, &["key"]),
            "response" => among(1, &["status", "headers", "body"]),
            "steps" => {
                let name = path.field(1).ok_or("name one step, as in steps.charge")?;
                let step =
                    self.all.iter().position(|step| step.name == name).ok_or(format!("there is no step {name:?}"))?;
                if !self.steps.contains(step) {
                    return Err(format!("step {name:?} does not come before this; order the two with `after`"));
                }
                let is_list = self.all[step].for_each.is_some();
                if is_list && path.field(2).is_some() {
                    return Err(format!(
                        "step {name:?} has forEach, so it is a list; write steps.{name}[index] or [0]"
                    ));
                }
                among(2 + usize::from(is_list), &["status", "headers", "body", "signal", "event", "poll", "chosen"])
            }
            _ => Ok(()),
        }
    }
}

pub fn condition(source: &str, sees: &Visible<'_>) -> Result<Expression, String> {
    let expression = Expression::condition(source)?;
    sees.check([&expression])?;
    Ok(expression)
}
