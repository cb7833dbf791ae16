//! Between JSON and CEL's values.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Value,
    objects::{Key, Opaque},
};

use super::number;
use crate::{Json, json::Shape};

/// A number past the limit of digits. It can be passed on, and not computed with.
#[derive(Debug, PartialEq, Eq)]
struct Verbatim(String);

impl Opaque for Verbatim {
    fn runtime_type_name(&self) -> &str {
        "number past the limit of digits"
    }
}

pub fn exact_number(text: &str) -> Option<Value> {
    text.parse().map(Value::Int).ok().or_else(|| number::parse(text).map(number::to_value))
}

pub fn to_cel(json: &Json, read_number: fn(&str) -> Option<Value>) -> Value {
    match json.shape() {
        Shape::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), to_cel(value, read_number)))
            .collect::<HashMap<_, _>>()
            .into(),
        Shape::List(items) => Value::List(Arc::new(items.iter().map(|item| to_cel(item, read_number)).collect())),
        Shape::Text(text) => text.as_str().into(),
        Shape::Word => match json.text() {
            "null" => Value::Null,
            word @ ("true" | "false") => Value::Bool(word == "true"),
            word => read_number(word).unwrap_or_else(|| Value::Opaque(Arc::new(Verbatim(word.into())))),
        },
    }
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
