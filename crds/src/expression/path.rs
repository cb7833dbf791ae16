//! The plain paths in an expression.

use std::fmt;

use cel::common::ast::{Expr, LiteralValue, operators};

use super::Scope;
use crate::Json;

/// Starts with a variable's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Path(pub Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Field(String),
    Position(usize),
    /// `[index]`, the position of the item in a `forEach`.
    Index,
}

const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

impl Path {
    /// `locals` are the variables of the macros around the expression.
    pub(super) fn of(expression: &Expr, locals: &[String]) -> Option<Self> {
        let (parent, segment) = match expression {
            Expr::Ident(name) if locals.contains(name) || TYPE_NAMES.contains(&name.as_str()) => return None,
            Expr::Ident(name) => return Some(Self(vec![Segment::Field(name.clone())])),
            Expr::Select(select) => (&select.operand.expr, Segment::Field(select.field.clone())),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                let segment = match &call.args.get(1)?.expr {
                    Expr::Literal(LiteralValue::String(name)) => Segment::Field(name.inner().to_owned()),
                    Expr::Literal(LiteralValue::Int(position)) => {
                        Segment::Position((*position.inner()).try_into().ok()?)
                    }
                    Expr::Ident(name) if name == "index" && !locals.contains(name) => Segment::Index,
                    _ => return None,
                };
                (&call.args[0].expr, segment)
            }
            _ => return None,
        };
        let mut path = Self::of(parent, locals)?;
        path.0.push(segment);
        Some(path)
    }

    pub fn field(&self, position: usize) -> Option<&str> {
        if let Segment::Field(name) = self.0.get(position)? { Some(name) } else { None }
    }

    pub(super) fn resolve<'a>(&self, scope: &'a Scope) -> Option<&'a Json> {
        self.0.iter().try_fold(scope, |value, segment| match segment {
            Segment::Field(name) => value.get(name),
            Segment::Position(position) => value.as_list()?.get(*position),
            Segment::Index => value.as_list()?.get(scope.get("index")?.text().parse::<usize>().ok()?),
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Field(name) if position == 0 => f.write_str(name),
            Segment::Field(name) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => write!(f, ".{name}"),
            Segment::Field(name) => write!(f, "[{name:?}]"),
            Segment::Position(position) => write!(f, "[{position}]"),
            Segment::Index => f.write_str("[index]"),
        })
    }
}
