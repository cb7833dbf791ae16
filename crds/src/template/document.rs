//! A JSON value with templates in its strings.

use serde_json::Value;

use super::{Piece, Template, check_size};
use crate::{
    Json,
    expression::{Expression, Scope},
};

#[derive(Debug)]
pub enum Document {
    Fixed(Json),
    Text(Template),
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
            Value::String(text) => Self::Text(Template::compile(text)?),
            Value::Array(items) => Self::List(items.iter().map(Self::compile).collect::<Result<_, _>>()?),
            Value::Object(fields) => Self::Object(fields.iter().map(field).collect::<Result<_, _>>()?),
            scalar => Self::Fixed(Json::of(scalar)),
        })
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(template) => template.expressions().collect(),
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
