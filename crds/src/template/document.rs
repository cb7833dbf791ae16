//! A JSON value with templates in its strings.

use serde_json::Value;

use super::{Piece, Template, check_size};
use crate::{
    Json,
    expression::{Expression, Path, Scope},
};

#[derive(Debug)]
pub enum Document {
    Fixed(Json),
    Text(Template),
    /// One expression, which gives null where it is a path that leads nowhere.
    OrNull(Expression),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl Document {
    pub fn compile(value: &Value) -> Result<Self, String> {
        let field = |(name, value): (&String, &Value)| match name.contains("${") {
            true => Err(format!("the field name {name:?} cannot be a template; build the object in one expression")),
            false => Ok((name.clone(), Self::compile(value)?)),
        };
        Ok(match value {
            // What has failed a run, and how, is not known in advance.
            Value::String(text) => Self::Text(Template::compile(text)?)
                .with_nulls_where(&|path| path.field(0) == Some("run") && path.field(1) == Some("error")),
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => Self::Object(fields.iter().map(field).collect::<Result<_, _>>()?),
            scalar => Self::Fixed(Json::of(scalar)),
        })
    }

    /// For a run's end, at which any step may not have been reached.
    pub fn with_nulls(self) -> Self {
        self.with_nulls_where(&|_| true)
    }

    fn with_nulls_where(self, may_be_missing: &impl Fn(&Path) -> bool) -> Self {
        match self {
            Self::Text(Template(mut pieces)) => match &mut pieces[..] {
                [Piece::Value(only)] if only.as_path().is_some_and(may_be_missing) => {
                    Self::OrNull(std::mem::take(only))
                }
                _ => Self::Text(Template(pieces)),
            },
            Self::List(items) => {
                Self::List(items.into_iter().map(|item| item.with_nulls_where(may_be_missing)).collect())
            }
            Self::Object(fields) => Self::Object(
                fields.into_iter().map(|(name, value)| (name, value.with_nulls_where(may_be_missing))).collect(),
            ),
            Self::Fixed(_) | Self::OrNull(_) => self,
        }
    }

    /// If it is nothing but a path.
    pub fn as_path(&self) -> Option<&Path> {
        match self {
            Self::Text(Template(pieces)) if let [Piece::Value(only)] = &pieces[..] => only.as_path(),
            Self::OrNull(only) => only.as_path(),
            _ => None,
        }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(template) => template.expressions().collect(),
            Self::OrNull(path) => vec![path],
            Self::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, value)| value.expressions()).collect(),
        }
    }

    /// A string that is only `${...}` takes the type of its value.
    pub fn render(&self, scope: &Scope) -> Result<Json, String> {
        self.render_counting(scope, &mut 0)
    }

    fn render_counting(&self, scope: &Scope, bytes: &mut usize) -> Result<Json, String> {
        let mut counted = |value: Json| {
            *bytes += value.text().len();
            check_size(*bytes).map(|()| value)
        };
        Ok(match self {
            Self::Fixed(json) => json.clone(),
            Self::Text(Template(pieces)) if let [Piece::Value(only)] = &pieces[..] => counted(only.evaluate(scope)?)?,
            Self::OrNull(path) => counted(path.evaluate(scope).unwrap_or_else(|_| Json::null()))?,
            Self::Text(template) => counted(Json::of(&template.text(scope)?))?,
            Self::List(items) => {
                Json::list(items.iter().map(|item| item.render_counting(scope, bytes)).collect::<Result<Vec<_>, _>>()?)
            }
            Self::Object(fields) => {
                let field = |(name, value): &(String, Self)| Ok((name.clone(), value.render_counting(scope, bytes)?));
                Json::object(fields.iter().map(field).collect::<Result<Vec<_>, String>>()?)
            }
        })
    }
}
