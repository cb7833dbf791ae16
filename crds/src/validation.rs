//! What is wrong with a resource, where, and how to mend it.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidationError {
    /// Such as `spec.steps[2].compensate`.
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
pub struct ValidationErrors(pub Vec<ValidationError>);

impl fmt::Display for ValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

impl fmt::Display for ValidationErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ValidationError::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl ValidationErrors {
    pub fn add(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.0.push(ValidationError { path: path.into(), message: message.into() });
    }

    pub(crate) fn note<T>(&mut self, path: impl Into<String>, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(path, message)).ok()
    }

    pub(crate) fn require(&mut self, holds: bool, path: impl Into<String>, message: &str) {
        if !holds {
            self.add(path, message);
        }
    }

    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

/// Reads a `spec`, refusing unknown fields and null sections.
pub(crate) fn read_spec<T: DeserializeOwned>(spec: &Value) -> Result<T, ValidationErrors> {
    refuse_nulls(spec)?;
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let path = format!("spec.{}", error.path()).trim_end_matches('.').to_owned();
        ValidationErrors(vec![ValidationError { path, message: in_plain_words(&error.into_inner().to_string()) }])
    })
}

/// serde names Rust's types.
fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let expected = match expected {
        "a string" => "a string; put the value in quotes",
        "u16" => "a whole number up to 65535",
        "u32" => "a whole number, with no unit",
        "string or map" => "one of the field's own words",
        "struct CallSpec" => "a call such as {url: ...}, or for a compensation {none: \"the reason why\"}",
        "struct ForEachSpec" => "{items: ...}",
        "struct AwaitSpec" => "{signal: ...} or {event: ...}",
        "struct SleepSpec" => "{for: ...} or {until: ...}",
        "struct Backoff" => "{initial: ..., max: ...}",
        "struct Fallback" => "one kind with its settings, such as {lastGood: {}}",
        other if other.starts_with("struct ") => "a section with fields, or {} for its defaults",
        other => other,
    };
    format!("{found}, expected {expected}")
}

/// A bare `retry:` looks as if it turned retries on, and would do nothing.
pub fn refuse_nulls(spec: &Value) -> Result<(), ValidationErrors> {
    let mut errors = ValidationErrors::default();
    find_nulls(spec, "spec", &mut errors);
    errors.or(())
}

fn find_nulls(value: &Value, path: &str, errors: &mut ValidationErrors) {
    const FREE_FORM: [&str; 8] =
        ["body", "data", "default", "input", "inputSchema", "items", "output", "outputOnFailure"];
    match value {
        Value::Null => errors.add(path, "is empty; give it a value ({} for a section's defaults), or remove it"),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| find_nulls(item, &format!("{path}[{index}]"), errors));
        }
        Value::Object(fields) => {
            for (name, field) in
                fields.iter().filter(|(name, field)| field.is_null() || !FREE_FORM.contains(&name.as_str()))
            {
                find_nulls(field, &format!("{path}.{name}"), errors);
            }
        }
        _ => {}
    }
}

/// Kubernetes reads a number that is no 64-bit integer as a binary one, which keeps 15 digits. One that shows more has
/// most likely lost some already.
pub(crate) fn refuse_rounded_numbers(spec: &Value) -> Result<(), ValidationErrors> {
    let (mut errors, mut pending) = (ValidationErrors::default(), vec![("spec".to_owned(), spec)]);
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Number(number) if let (None, Some(binary)) = (number.as_i64(), number.as_f64()) => {
                let is_exact = format!("{binary:.14e}").parse() == Ok(binary);
                errors.require(is_exact, path, "has more digits than Kubernetes keeps; write it as a string");
            }
            Value::Array(items) => {
                pending.extend(items.iter().enumerate().map(|(at, item)| (format!("{path}[{at}]"), item)))
            }
            Value::Object(fields) => {
                let inner = fields.iter().filter(|(name, _)| *name != "inputSchema");
                pending.extend(inner.map(|(name, field)| (format!("{path}.{name}"), field)));
            }
            _ => {}
        }
    }
    errors.or(())
}

pub(crate) const POSTGRES_NAME: &str = "a name in PostgreSQL has from 1 to 63 bytes";

/// PostgreSQL would cut a longer name short, and so could find another table.
pub(crate) fn is_postgres_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && !name.contains('\0')
}

/// With or without its schema.
pub(crate) fn is_table_name(name: &str) -> bool {
    name.splitn(2, '.').all(is_postgres_name)
}
