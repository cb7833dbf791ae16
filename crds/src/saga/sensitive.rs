//! The parts of a value that nobody is to see, and what a Saga builds from them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{CallPlan, Plan, Recipient, Rendered, StepSpec, payload::Payload, references::Visible};
use crate::{
    Json, ValidationErrors,
    expression::{Expression, Path, Segment},
    template::{Document, Escape},
};

pub const MASK: &str = "***";
const MAX_PATHS: usize = 32;

/// Each part is a list of field names. Lists are passed through, so a part holds for all their elements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensitive(BTreeSet<Vec<String>>);

fn fields(path: &Path) -> Vec<&str> {
    path.0.iter().filter_map(|segment| if let Segment::Field(name) = segment { Some(&**name) } else { None }).collect()
}

impl Sensitive {
    pub(super) fn compile(texts: &[String], steps: &[StepSpec], errors: &mut ValidationErrors) -> Self {
        errors.require(texts.len() <= MAX_PATHS, "spec.sensitive", "may have 32 paths at most");
        let read = |text: &String| {
            let refusal =
                || format!("{text:?} is no path such as input.card or steps.pay[*].body.token, without ${{...}}");
            let expression = Expression::compile(&text.replace("[*]", "[0]")).map_err(|_| refusal())?;
            let path = expression.as_path().filter(|path| matches!(path.field(0), Some("input" | "steps")));
            let path = fields(path.ok_or_else(refusal)?).into_iter().map(String::from).collect();
            let sees = Visible::new(steps, (0..steps.len()).collect());
            sees.check([&expression]).map(|()| path).map_err(|why| why.replace("[index] or [0]", "[*]"))
        };
        let paths = texts.iter().enumerate().take(MAX_PATHS);
        Self(paths.filter_map(|(index, text)| errors.note(format!("spec.sensitive[{index}]"), read(text))).collect())
    }

    pub fn whole() -> Self {
        Self([Vec::new()].into())
    }

    /// The parts of a scope that hold what others have sent to the run, and so may echo what it has sent to them.
    pub fn received() -> Self {
        let paths = ["steps", "item", "event", "signal", "response", "run.error", "run.reason", "run.output"];
        Self(paths.iter().map(|path| path.split('.').map(String::from).collect()).collect())
    }

    /// The parts in which a value differs from its masked copy.
    pub fn between(value: &Json, masked: &Json) -> Self {
        let mut parts = Self::default();
        match (value.as_object().zip(masked.as_object()), value.as_list().zip(masked.as_list())) {
            _ if value.text() == masked.text() => {}
            (Some((fields, masked)), _) => {
                for (name, field) in fields {
                    parts
                        .add(&[name], masked.get(name).map_or_else(Self::whole, |masked| Self::between(field, masked)));
                }
            }
            (_, Some((items, masked))) => {
                items.iter().zip(masked).for_each(|(item, masked)| parts.add(&[], Self::between(item, masked)))
            }
            _ => return Self::whole(),
        }
        if parts.0.len() > MAX_PATHS { Self::whole() } else { parts }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn is_whole(&self) -> bool {
        self.0.first().is_some_and(Vec::is_empty)
    }

    /// Each part, as the names of its fields.
    pub fn paths(&self) -> impl Iterator<Item = Vec<&str>> {
        self.0.iter().map(|path| path.iter().map(String::as_str).collect())
    }

    /// Those of the value at this place.
    pub fn within(&self, place: &[&str]) -> Self {
        let overlapping = self.0.iter().filter(|path| path.iter().zip(place).all(|(one, other)| one == other));
        Self(overlapping.map(|path| path.get(place.len()..).unwrap_or_default().to_vec()).collect())
    }

    pub fn add(&mut self, place: &[&str], parts: Self) {
        self.0.extend(parts.0.into_iter().map(|path| place.iter().map(|name| name.to_string()).chain(path).collect()));
    }

    /// A part that the other leaves open to view.
    pub fn missing_from(&self, other: &Self) -> Option<String> {
        self.paths().find(|path| !other.within(path).is_whole()).map(|path| path.join("."))
    }

    pub fn is_read_by<'a>(&self, expressions: impl IntoIterator<Item = &'a Expression>) -> bool {
        !self.is_empty()
            && expressions.into_iter().flat_map(Expression::paths).any(|path| !self.within(&fields(path)).is_empty())
    }

    /// Those of what the document gives, where these are the parts of its scope.
    pub fn parts_of(&self, document: &Document) -> Self {
        let mut parts = Self::default();
        match document {
            Document::List(items) => items.iter().for_each(|item| parts.add(&[], self.parts_of(item))),
            Document::Object(fields) => {
                fields.iter().for_each(|(name, field)| parts.add(&[name], self.parts_of(field)))
            }
            _ if let Some(path) = document.as_path() => return self.within(&fields(path)),
            _ if self.is_read_by(document.expressions()) => return Self::whole(),
            _ => {}
        }
        parts
    }

    /// Those of its scope that the document builds these parts from.
    pub(super) fn sources_in(&self, document: &Document) -> Self {
        let mut sources = Self::default();
        match document {
            _ if self.is_empty() => {}
            Document::List(items) => items.iter().for_each(|item| sources.add(&[], self.sources_in(item))),
            Document::Object(fields) => {
                fields.iter().for_each(|(name, field)| sources.add(&[], self.within(&[name]).sources_in(field)))
            }
            _ if let Some(path) = document.as_path() => sources.add(&fields(path), self.clone()),
            _ => {
                let paths = document.expressions().into_iter().flat_map(Expression::paths);
                paths.for_each(|path| sources.add(&fields(path), Self::whole()));
            }
        }
        sources
    }

    /// Text in the place of an object, such as a form or JSON that was cut short, is masked if it names a part.
    pub fn mask(&self, value: &Json) -> Json {
        match (self.is_empty(), self.is_whole()) {
            (true, _) => value.clone(),
            (_, true) => Json::of(&MASK),
            _ if let Some(fields) = value.as_object() => {
                Json::object(fields.iter().map(|(name, field)| (name, self.within(&[name]).mask(field))))
            }
            _ if let Some(items) = value.as_list() => Json::list(items.iter().map(|item| self.mask(item))),
            _ if self.0.iter().filter_map(|path| path.last()).any(|name| value.text().contains(name)) => {
                Json::of(&MASK)
            }
            _ => value.clone(),
        }
    }

    /// Replaces each of these parts of a value. `name` is that of the field which the value stands in.
    pub fn replace(&self, name: &str, value: &Json, with: &impl Fn(&str, &Json) -> Json) -> Json {
        match (self.is_empty(), self.is_whole()) {
            (true, _) => value.clone(),
            (_, true) => with(name, value),
            _ if let Some(fields) = value.as_object() => {
                Json::object(fields.iter().map(|(name, field)| (name, self.within(&[name]).replace(name, field, with))))
            }
            _ if let Some(items) = value.as_list() => {
                Json::list(items.iter().map(|item| self.replace(name, item, with)))
            }
            _ => value.clone(),
        }
    }

    /// Gives each string and number in the value's sensitive parts, after the name of its field.
    pub fn visit(&self, name: &str, value: &Json, each: &mut impl FnMut(&str, &str)) {
        if self.is_empty() {
            return;
        }
        value.as_object().into_iter().flatten().for_each(|(name, field)| self.within(&[name]).visit(name, field, each));
        value.as_list().into_iter().flatten().for_each(|item| self.visit(name, item, each));
        if let Some(text) = value.as_scalar().filter(|_| self.is_whole() && !["true", "false"].contains(&value.text()))
        {
            each(name, text);
        }
    }

    /// Those of whatever one step gets: a response's body, a signal, or an event's data.
    pub fn of_bodies(&self, step: &str) -> Self {
        let mut parts = Self::default();
        for place in [&["body"][..], &["signal"], &["poll", "body"], &["event", "data"]] {
            parts.add(&[], self.within(&[&["steps", step], place].concat()));
        }
        parts
    }

    /// With the variables that are other names for these values. `item` is that of one step, or else of any.
    pub fn in_scope(&self, plan: &Plan, step: Option<usize>) -> Self {
        let mut scope = self.clone();
        if plan.is_delivery() {
            scope.add(&["event"], self.within(&["input"]));
        }
        for name in plan.steps.iter().map(|step| &step.name).filter(|_| !self.is_empty()) {
            let own = |field| self.within(&["steps", name, field]);
            ["signal", "event"].into_iter().for_each(|field| scope.add(&[field], own(field)));
            scope.add(&["response", "headers"], own("headers"));
            scope.add(&["response", "body"], self.of_bodies(name));
            for parts in [self.of_bodies(name), own("event")] {
                scope.add(&["run", "error", "body"], parts);
            }
        }
        for output in plan.output.iter().chain(&plan.output_on_failure) {
            scope.add(&["run", "output"], scope.parts_of(output));
        }
        let steps = plan.steps.iter().enumerate().filter(|(index, _)| step.is_none_or(|step| step == *index));
        for each in steps.filter_map(|(_, step)| step.for_each.as_ref()) {
            scope.add(&["item"], scope.parts_of(&each.items));
        }
        scope
    }
}

impl CallPlan {
    /// Those of its JSON body that are built from these parts of its scope.
    pub fn parts_built_from(&self, scope: &Sensitive) -> Sensitive {
        if let Payload::Json(document) = &self.payload { scope.parts_of(document) } else { Sensitive::default() }
    }

    /// The path and the body of a request of this call, without what was built from sensitive parts of its scope.
    pub fn mask(&self, request: &Rendered, scope: &Sensitive) -> (String, Json) {
        let path = match &self.recipient {
            Recipient::Url(url) if scope.is_read_by(url.expressions()) => url.with_each_value_as(MASK),
            _ => request.path.clone(),
        };
        let body = match &self.payload {
            Payload::EventData => scope.within(&["event", "data"]).mask(&Json::of_body(&request.body)),
            _ if request.body.is_empty() || !scope.is_read_by(self.payload.expressions()) => {
                Json::of_body(&request.body)
            }
            Payload::Json(document) => scope.parts_of(document).mask(&Json::of_body(&request.body)),
            Payload::Form(fields) => Json::of(&mask_form(&request.body, fields, scope)),
            _ => Json::of(&MASK),
        };
        (path, body)
    }
}

fn mask_form(form: &str, fields: &[(String, Document)], scope: &Sensitive) -> String {
    let hidden = fields.iter().filter(|(_, value)| scope.is_read_by(value.expressions()));
    let hidden = Vec::from_iter(hidden.filter_map(|(name, _)| Escape::Form.apply(name).ok()));
    let mask = |pair: &str| {
        let name = pair.split('=').next().unwrap_or_default();
        let is_in =
            |field: &str| name.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with("%5B"));
        if hidden.iter().any(|field| is_in(field)) { format!("{name}={MASK}") } else { pair.into() }
    };
    Vec::from_iter(form.split('&').map(mask)).join("&")
}
