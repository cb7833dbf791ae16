//! Between JSON and CEL's values, and arithmetic fit for prices.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, ResolveResult, Value,
    common::ast::operators,
    objects::{Key, Opaque},
};

use crate::{Json, json::Shape};

/// A number that neither `int` nor `double` holds exactly. It can be passed on and compared, and not computed with.
#[derive(Debug, PartialEq, Eq)]
struct Verbatim(String);

impl Opaque for Verbatim {
    fn runtime_type_name(&self) -> &str {
        "long number"
    }
}

pub fn to_cel(json: &Json) -> Value {
    match json.shape() {
        Shape::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
        Shape::List(items) => Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Shape::Text(text) => text.as_str().into(),
        Shape::Word => match json.text() {
            "null" => Value::Null,
            word @ ("true" | "false") => Value::Bool(word == "true"),
            word => if word.contains(['.', 'e', 'E']) {
                word.parse().map(Value::Float).ok()
            } else {
                word.parse().map(Value::Int).ok()
            }
            .unwrap_or_else(|| Value::Opaque(Arc::new(Verbatim(word.into())))),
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
        _ => return Err("gives a value that JSON cannot hold".into()),
    })
}

type Operation = fn(Value, Value) -> ResolveResult;

const ARITHMETIC: [(&str, &str, Operation); 4] = [
    (operators::ADD, "#add", |left, right| left + right),
    (operators::SUBSTRACT, "#subtract", |left, right| left - right),
    (operators::MULTIPLY, "#multiply", |left, right| left * right),
    (operators::DIVIDE, "#divide", |left, right| left / right),
];

pub fn mix_numbers(function: &mut String) {
    if let Some((_, ours, _)) = ARITHMETIC.iter().find(|(standard, ..)| standard == function) {
        *function = (*ours).into();
    }
}

/// CEL refuses `2 * 19.9`. Here an integer beside a decimal becomes a decimal.
pub fn add_arithmetic(context: &mut Context<'_, '_>) {
    for (_, name, operation) in ARITHMETIC {
        let mixed = move |left: Value, right: Value| {
            let (left, right) = match (left, right) {
                (Value::Int(left), Value::Float(right)) => (left as f64, right),
                (Value::Float(left), Value::Int(right)) => (left, right as f64),
                (Value::Float(left), Value::Float(right)) => (left, right),
                (left, right) => return operation(left, right),
            };
            let is_sum = matches!(name, "#add" | "#subtract");
            match operation(left.into(), right.into())? {
                Value::Float(result) => Ok(tidy(result, if is_sum { left.abs().max(right.abs()) } else { 0.0 }).into()),
                other => Ok(other),
            }
        };
        context.add_function(name, mixed).expect("no standard function has such a name");
    }
}

/// Drops the digits past the fifteenth, which are binary noise: `19.9 * 3` is 59.7, and `100.1 - 100` is 0.1. A sum is
/// only as precise as its larger operand, so digits are counted from there.
fn tidy(result: f64, operand: f64) -> f64 {
    let magnitude = result.abs().max(operand);
    if !magnitude.is_normal() {
        return result;
    }
    let decimals = (14.0 - magnitude.log10().floor()).max(0.0) as usize;
    format!("{result:.decimals$}").parse().unwrap_or(result)
}
