//! A call's body: JSON, a form, or text.

use std::collections::BTreeMap;

use super::{CallSpec, references::Visible};
use crate::{
    FreeForm, Json, ValidationErrors,
    expression::{Expression, Scope},
    template::{Document, Escape, Template},
};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Debug)]
pub(super) enum Payload {
    None,
    /// The event that is being delivered.
    Event,
    /// An empty object for an event that has none.
    EventData,
    Json(Document),
    Form(Vec<(String, Document)>),
    /// A string is sent as it is, and any other value as JSON.
    Plain(Document),
    Escaped(Template, Escape),
}

/// The `Content-Type` that the call states, if that is fixed text and no kind of JSON.
fn text_type(spec: &CallSpec) -> Option<String> {
    let (_, stated) = spec.headers.iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case("content-type"))?;
    let essence = stated.split(';').next()?.trim().to_ascii_lowercase();
    (!essence.contains("json") && !essence.contains("${")).then_some(essence)
}

impl Payload {
    pub fn compile(spec: &CallSpec, sees: &Visible<'_>, path: &str, errors: &mut ValidationErrors) -> Option<Self> {
        errors.require(spec.body.is_none() || spec.form.is_none(), path, "has both body and form; keep one");
        match (&spec.body, &spec.form) {
            (Some(body), _) => {
                let payload = match body.0.as_str().zip(text_type(spec)) {
                    Some((text, kind)) => sees.template(text).and_then(|text| Self::text(text, &kind)),
                    None => sees.document(body).map(Self::Json),
                };
                errors.note(format!("{path}.body"), payload)
            }
            (None, Some(fields)) => Some(Self::form(fields, sees, path, errors)),
            (None, None) => Some(Self::None),
        }
    }

    fn text(text: Template, kind: &str) -> Result<Self, String> {
        if kind.starts_with("multipart/") && text.expressions().next().is_some() {
            return Err("a value could hold the boundary, and add a part of its own; use form, or JSON".into());
        }
        Ok(match kind {
            FORM => Self::Escaped(text, Escape::Form),
            _ if kind.ends_with("xml") || kind == "text/html" => Self::Escaped(text, Escape::Xml),
            _ => Self::Plain(Document::Text(text)),
        })
    }

    fn form(
        fields: &BTreeMap<String, FreeForm>,
        sees: &Visible<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Self {
        let field = |(name, value): (&String, _)| {
            Some((name.clone(), errors.note(format!("{path}.form.{name}"), sees.document(value))?))
        };
        Self::Form(fields.iter().filter_map(field).collect())
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::None | Self::Event | Self::EventData => Vec::new(),
            Self::Json(document) | Self::Plain(document) => document.expressions(),
            Self::Form(fields) => fields.iter().flat_map(|(_, value)| value.expressions()).collect(),
            Self::Escaped(text, _) => text.expressions().collect(),
        }
    }

    /// With the `Content-Type` that it has unless the call states another.
    pub fn render(&self, scope: &Scope, limit: usize) -> Result<(String, Option<&'static str>), String> {
        Ok(match self {
            Self::None | Self::Event => (String::new(), None),
            Self::EventData => {
                (scope.get("event").and_then(|event| event.get("data")).map_or("{}", Json::text).into(), Some(JSON))
            }
            Self::Json(document) => (document.render(scope)?.text().to_owned(), Some(JSON)),
            Self::Form(fields) => {
                let mut form = String::new();
                for (name, value) in fields {
                    add_field(&mut form, name, &value.render(scope)?, limit)?;
                }
                (form, Some(FORM))
            }
            Self::Plain(document) => {
                let value = document.render(scope)?;
                (value.as_scalar().unwrap_or(value.text()).into(), None)
            }
            Self::Escaped(text, escape) => (text.escaped(scope, *escape)?, None),
        })
    }
}

/// Adds nothing once the form is past `limit`, since each value repeats all the names above it.
fn add_field(form: &mut String, name: &str, value: &Json, limit: usize) -> Result<(), String> {
    if form.len() > limit {
        return Ok(());
    }
    let mut add = |key: &str, value| match key.is_empty() || key.contains(['[', ']']) {
        true => Err(format!("the form's field {name} has the key \"{key:.40}\", which would read as another")),
        false => add_field(form, &format!("{name}[{key}]"), value, limit),
    };
    match (value.as_object(), value.as_list(), value.as_scalar()) {
        (Some(fields), ..) => fields.iter().try_for_each(|(key, value)| add(key, value)),
        (_, Some(items), _) => items.iter().enumerate().try_for_each(|(index, item)| add(&index.to_string(), item)),
        (.., Some(text)) => {
            let separator = if form.is_empty() { "" } else { "&" };
            form.extend([separator, &Escape::Form.apply(name)?, "=", &Escape::Form.apply(text)?]);
            Ok(())
        }
        _ => Err(format!("the form's field {name} is null, where text, a number or a boolean is needed")),
    }
}
