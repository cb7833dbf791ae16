//! The operators and conversions that take the place of CEL's own, which are binary and refuse `2 * 19.9`.

use std::cmp::Ordering;

use cel::{Context, ExecutionError, ResolveResult, Value, common::ast::operators};
use num_rational::BigRational;
use num_traits::Zero;

use super::{number, time};

const MAX_PLACES: i64 = 100;

pub const FOR_FORMAT: &str = "#for format";

type Unary = fn(Value) -> ResolveResult;
type Binary = fn(Value, Value) -> ResolveResult;

/// Each with the name that it has in an expression, and the one that it is called by.
const BINARY: [(&str, &str, Binary); 11] = [
    (operators::ADD, "#add", |a, b| compute(a, b, |a, b| Some(a + b), |a, b| a + b)),
    (operators::SUBSTRACT, "#subtract", |a, b| compute(a, b, |a, b| Some(a - b), |a, b| a - b)),
    (operators::MULTIPLY, "#multiply", |a, b| compute(a, b, |a, b| Some(a * b), |a, b| a * b)),
    (operators::DIVIDE, "#divide", |a, b| compute(a, b, |a, b| (!b.is_zero()).then(|| a / b), |a, b| a / b)),
    (operators::MODULO, "#remainder", |a, b| compute(a, b, |a, b| (!b.is_zero()).then(|| a % b), |a, b| a % b)),
    (operators::LESS, "#less", |a, b| compare(a, b, Ordering::is_lt)),
    (operators::LESS_EQUALS, "#at most", |a, b| compare(a, b, Ordering::is_le)),
    (operators::GREATER, "#greater", |a, b| compare(a, b, Ordering::is_gt)),
    (operators::GREATER_EQUALS, "#at least", |a, b| compare(a, b, Ordering::is_ge)),
    ("round", "#round", round),
    (FOR_FORMAT, FOR_FORMAT, for_format),
];
const UNARY: [(&str, &str, Unary); 3] =
    [(operators::NEGATE, "#negate", negate), ("int", "#int", int), ("double", "#double", double)];
/// CEL's functions that stay, each with what its argument goes through first.
const ADAPTERS: [(&str, &str, Unary); 5] = [
    ("string", "#digits", digits),
    ("uint", "#whole", whole),
    ("type", "#kind", kind),
    ("duration", "#whole duration", time::whole_duration),
    ("the target of a getter", time::IN_UTC, time::in_utc),
];

/// What a function is called by here, if it is one of ours.
pub fn replacement(function: &str, arguments: usize) -> Option<&'static str> {
    match arguments {
        1 => UNARY.iter().find(|(written, ..)| *written == function).map(|(_, ours, _)| *ours),
        2 => BINARY.iter().find(|(written, ..)| *written == function).map(|(_, ours, _)| *ours),
        _ => None,
    }
}

pub fn adapter(function: &str) -> Option<&'static str> {
    ADAPTERS.iter().find(|(written, ..)| *written == function).map(|(_, ours, _)| *ours)
}

/// Adds the one that is called by this name.
pub fn add_to(context: &mut Context<'_, '_>, name: &str) {
    let unary = UNARY.iter().chain(&ADAPTERS).find(|(_, ours, _)| *ours == name);
    let added = match (unary, BINARY.iter().find(|(_, ours, _)| *ours == name)) {
        (Some(&(.., function)), _) => context.add_function(name, function),
        (_, Some(&(.., function))) => context.add_function(name, function),
        _ => Ok(()),
    };
    added.expect("no standard function has such a name");
}

fn failure(function: &str, why: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, why)
}

fn compute(
    a: Value,
    b: Value,
    exact: fn(BigRational, BigRational) -> Option<BigRational>,
    other: Binary,
) -> ResolveResult {
    let Some((x, y)) = number::of(&a).zip(number::of(&b)) else { return other(a, b) };
    match exact(x, y) {
        None => Err(failure("arithmetic", "division by zero")),
        Some(result) if number::fits(&result) => Ok(number::to_value(result)),
        Some(_) => Err(failure("arithmetic", format!("a result is over the limit of {} digits", number::MAX_DIGITS))),
    }
}

fn compare(a: Value, b: Value, holds: fn(Ordering) -> bool) -> ResolveResult {
    let order = match (number::of(&a).zip(number::of(&b)), &a, &b) {
        (Some((x, y)), ..) => Some(x.cmp(&y)),
        (_, Value::Bytes(x), Value::Bytes(y)) => Some(x.cmp(y)),
        (_, Value::Null, _) => None,
        _ => a.partial_cmp(&b),
    };
    order.map(|order| holds(order).into()).ok_or(ExecutionError::ValuesNotComparable(a, b))
}

fn negate(value: Value) -> ResolveResult {
    match value {
        Value::Duration(duration) => Ok(Value::Duration(-duration)),
        _ => number::of(&value).map(|exact| number::to_value(-exact)).ok_or_else(|| failure("-", "it takes a number")),
    }
}

/// Halves go away from zero.
fn round(value: Value, places: Value) -> ResolveResult {
    let (Some(value), Value::Int(places @ 0..=MAX_PLACES)) = (number::of(&value), places) else {
        return Err(failure("round", format!("it takes a number, and from 0 to {MAX_PLACES} places")));
    };
    let scale = number::power_of_ten(places as i32);
    Ok(number::to_value((value * &scale).round() / scale))
}

fn int(value: Value) -> ResolveResult {
    let whole = match &value {
        Value::Timestamp(time) => return Ok(time.timestamp().into()),
        Value::String(text) => number::parse(text).filter(BigRational::is_integer),
        _ => number::of(&value).map(|exact| exact.trunc()),
    };
    whole.map(number::to_value).ok_or_else(|| failure("int", "it takes a number, the text of a whole one, or a time"))
}

fn double(value: Value) -> ResolveResult {
    let read = if let Value::String(text) = &value { number::parse(text) } else { number::of(&value) };
    read.map(number::to_value).ok_or_else(|| failure("double", "it takes a number, or the text of one"))
}

fn digits(value: Value) -> ResolveResult {
    let Some(number) = number::of(&value) else { return Ok(value) };
    number::to_text(&number).map(Value::from).ok_or_else(|| failure("string", "the number's digits never end"))
}

fn whole(value: Value) -> ResolveResult {
    number::of(&value).map_or(Ok(value), |number| digits(number::to_value(number.trunc())))
}

/// Rounds each value to the places of its `%f`, which would round a half by its binary neighbour.
fn for_format(text: Value, values: Value) -> ResolveResult {
    let (Value::String(text), Value::List(values)) = (&text, &values) else { return Ok(values) };
    let text = text.replace("%%", "");
    let places = text.split('%').skip(1).map(|clause| match clause.split_once('f')? {
        ("", _) => Some(6),
        (places, _) => places.strip_prefix('.')?.parse::<i64>().ok(),
    });
    let rounded = |(value, places): (&Value, Option<i64>)| match places.filter(|_| number::of(value).is_some()) {
        Some(places) => round(value.clone(), places.into()).and_then(binary),
        None => binary(value.clone()),
    };
    Ok(values.iter().zip(places.chain(std::iter::repeat(None))).map(rounded).collect::<Result<Vec<_>, _>>()?.into())
}

/// `format` knows only binary numbers, so one that they cannot tell from its neighbours is refused.
fn binary(value: Value) -> ResolveResult {
    match (&value, number::of(&value)) {
        (Value::List(items), _) => Ok(items.iter().cloned().map(binary).collect::<Result<Vec<_>, _>>()?.into()),
        (Value::Opaque(_), Some(exact)) => {
            let nearest = number::to_text(&exact).and_then(|text| text.parse::<f64>().ok());
            let faithful = nearest.filter(|nearest| number::parse(&nearest.to_string()) == Some(exact));
            faithful.map(Value::Float).ok_or_else(|| failure("format", "it would lose digits; use string()"))
        }
        _ => Ok(value),
    }
}

/// To `type`, a fraction is a `double`.
fn kind(value: Value) -> ResolveResult {
    Ok(if matches!(value, Value::Opaque(_)) { Value::Float(0.5) } else { value })
}
