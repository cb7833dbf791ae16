//! Arithmetic for an expression with a bare division, which only a run that started under 0.1.0 can have.
//!
//! It computes as that version did, on integers and binary decimals, so that a refund that is worked out after an upgrade
//! matches the charge that was worked out before it.

use cel::{Context, ResolveResult, Value, common::ast::operators};

type Operation = fn(Value, Value) -> ResolveResult;

const OPERATIONS: [(&str, &str, Operation); 4] = [
    (operators::ADD, "#add", |a, b| a + b),
    (operators::SUBSTRACT, "#subtract", |a, b| a - b),
    (operators::MULTIPLY, "#multiply", |a, b| a * b),
    (operators::DIVIDE, "#divide", |a, b| a / b),
];

pub fn replacement(function: &str) -> Option<&'static str> {
    OPERATIONS.iter().find(|(written, ..)| *written == function).map(|(_, ours, _)| *ours)
}

/// A number is an integer or a decimal by how it is written.
pub fn number(text: &str) -> Option<Value> {
    if text.contains(['.', 'e', 'E']) { text.parse().map(Value::Float).ok() } else { text.parse().map(Value::Int).ok() }
}

/// An integer beside a decimal becomes a decimal.
pub fn add_to(context: &mut Context<'_, '_>) {
    for (_, name, operation) in OPERATIONS {
        let mixed = move |a: Value, b: Value| {
            let (a, b) = match (a, b) {
                (Value::Int(a), Value::Float(b)) => (a as f64, b),
                (Value::Float(a), Value::Int(b)) => (a, b as f64),
                (Value::Float(a), Value::Float(b)) => (a, b),
                (a, b) => return operation(a, b),
            };
            // A sum is only as precise as its larger operand.
            let operand = if matches!(name, "#add" | "#subtract") { a.abs().max(b.abs()) } else { 0.0 };
            Ok(match operation(a.into(), b.into())? {
                Value::Float(result) => fifteen_digits(result, result.abs().max(operand)).into(),
                other => other,
            })
        };
        context.add_function(name, mixed).expect("no standard function has such a name");
    }
}

/// The digits past the fifteenth of `magnitude` are binary noise.
fn fifteen_digits(result: f64, magnitude: f64) -> f64 {
    if !magnitude.is_normal() {
        return result;
    }
    let decimals = (14.0 - magnitude.log10().floor()).max(0.0) as usize;
    format!("{result:.decimals$}").parse().unwrap_or(result)
}
