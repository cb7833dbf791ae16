//! Between JSON and CEL's values.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Value,
    common::value::{CowVal, Val},
    context::VariableResolver,
    objects::{Key, Opaque},
};

use super::{
    budget::{Budget, PARSED_VALUE},
    number, stored,
};
use crate::{Json, json::Shape};

/// A number past the limit of digits. It can be passed on, and not computed with.
#[derive(Debug, PartialEq, Eq)]
struct Verbatim(String);

impl Opaque for Verbatim {
    fn runtime_type_name(&self) -> &str {
        "number past the limit of digits"
    }
}

fn exact_number(text: &str) -> Option<Value> {
    text.parse().map(Value::Int).ok().or_else(|| number::parse(text).map(number::to_value))
}

/// The values at an expression's paths, each named by its place: `#0`, `#1`.
#[derive(Default)]
pub struct Variables(Vec<Option<Arc<dyn Val>>>);

impl Variables {
    /// A value is converted once, however many items of a `forEach` read it.
    pub fn add(&mut self, json: Option<&Json>, is_stored: bool, budget: &Budget) {
        let convert = |json: &Json| {
            let value = to_cel(json, if is_stored { stored::number } else { exact_number }, budget)?;
            Box::<dyn Val>::try_from(value).ok().map(Arc::from)
        };
        self.0.push(json.and_then(|json| if is_stored { convert(json) } else { json.converted(convert) }));
    }
}

impl VariableResolver for Variables {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let value = self.0.get(name.strip_prefix('#')?.parse::<usize>().ok()?)?;
        Some(CowVal::Borrowed(&**value.as_ref()?))
    }
}

/// `None` past the budget.
fn to_cel(json: &Json, read_number: fn(&str) -> Option<Value>, budget: &Budget) -> Option<Value> {
    let convert = |json| to_cel(json, read_number, budget);
    budget.read(PARSED_VALUE + json.as_scalar().map_or(0, str::len))?;
    Some(match json.shape() {
        Shape::Object(fields) => {
            let field = |(name, value): (&String, _)| Some((name.clone(), convert(value)?));
            fields.iter().map(field).collect::<Option<HashMap<_, _>>>()?.into()
        }
        Shape::List(items) => Value::List(Arc::new(items.iter().map(convert).collect::<Option<_>>()?)),
        Shape::Text(text) => text.as_str().into(),
        Shape::Word => match json.text() {
            "null" => Value::Null,
            word @ ("true" | "false") => Value::Bool(word == "true"),
            word => read_number(word).unwrap_or_else(|| Value::Opaque(Arc::new(Verbatim(word.into())))),
        },
    })
}

pub fn to_json(value: &Value) -> Result<Json, String> {
    Ok(match value {
        Value::Null => Json::null(),
        Value::Bool(truth) => Json::of(truth),
        Value::Int(number) => Json::of(number),
        Value::UInt(number) => Json::of(number),
        Value::Float(number) if number.is_finite() => Json::parse(number.to_string().as_bytes())?,
        Value::String(text) => Json::of(text),
        Value::Timestamp(time) => Json::of(&time.to_rfc3339()),
        Value::Duration(length) => {
            let sign = if length.num_seconds() < 0 || length.subsec_nanos() < 0 { "-" } else { "" };
            let digits = format!("{}.{:09}", length.num_seconds().abs(), length.subsec_nanos().abs());
            Json::of(&format!("{sign}{}s", digits.trim_end_matches('0').trim_end_matches('.')))
        }
        Value::List(items) => Json::list(items.iter().map(to_json).collect::<Result<Vec<_>, _>>()?),
        Value::Map(map) => {
            let field = |(key, value): (&Key, &Value)| Ok((key.to_string(), to_json(value)?));
            Json::object(map.map.iter().map(field).collect::<Result<Vec<_>, String>>()?)
        }
        Value::Opaque(opaque) if let Some(Verbatim(text)) = opaque.downcast_ref() => Json::parse(text.as_bytes())?,
        _ if let Some(text) = number::of(value).as_ref().and_then(number::to_text) => Json::parse(text.as_bytes())?,
        _ => return Err("gives a value that JSON cannot hold".into()),
    })
}
