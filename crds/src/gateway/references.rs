//! What an expression may refer to, at each place in an ApiGateway.

use crate::{
    FreeForm,
    expression::{Expression, Path},
    template::{Document, Template},
};

#[derive(Clone, Default)]
pub struct Sees<'a> {
    pub jwt: bool,
    pub body: bool,
    /// A signature covers only the body, so whoever has seen one request could send it again with another path.
    pub is_signed: bool,
    pub params: Vec<&'a str>,
    pub calls: Vec<&'a str>,
}

impl Sees<'_> {
    fn path(&self, path: &Path) -> Result<(), String> {
        let among = |at, known: &[&str], hint: &str| match path.field(at) {
            Some(name) if !known.contains(&name) => Err(format!("there is no `{name}` here; {hint}")),
            _ => Ok(()),
        };
        match [0, 1, 2].map(|at| path.field(at)) {
            [Some("jwt"), ..] if self.jwt => Ok(()),
            [Some("jwt"), ..] => Err("there is no token here: the route is public, or spec.jwt is absent".into()),
            [Some("request"), Some("body"), _] if self.is_signed => Ok(()),
            _ if self.is_signed => Err("only request.body is signed, so take the value from that".into()),
            [Some("params"), ..] => among(1, &self.params, "name it in the route's path, as in /orders/{id}"),
            [Some("calls"), None, _] => Err("name one call, as in calls.order".into()),
            [Some("calls"), ..] => among(1, &self.calls, "a call sees those above it").and(among(
                2,
                &["status", "body"],
                "a call has status and body",
            )),
            [Some("request"), Some("body"), _] if !self.body => {
                Err("only start and signal read the request's body".into())
            }
            [Some("request"), Some("headers"), Some(name)] if name != name.to_lowercase() => {
                Err("headers are named in lower case".into())
            }
            [Some("request"), ..] => among(
                1,
                &["method", "path", "query", "headers", "body"],
                "a request has method, path, query, headers and body",
            ),
            _ => among(0, &[], "expressions see request, params, jwt and calls"),
        }
    }

    pub fn check<'e>(&self, expressions: impl IntoIterator<Item = &'e Expression>) -> Result<(), String> {
        let check = |expression: &Expression| {
            expression.check_division()?;
            expression
                .paths()
                .try_for_each(|path| self.path(path))
                .map_err(|why| format!("`{}`: {why}", expression.source()))
        };
        expressions.into_iter().try_for_each(check)
    }

    /// Fixed text would put all clients together.
    pub fn key(&self, text: &str) -> Result<Template, String> {
        let template = Template::compile(text)?;
        template.expressions().next().ok_or("needs an expression, such as \"${jwt.sub}\"")?;
        self.check(template.expressions()).map(|()| template)
    }

    pub fn document(&self, value: &FreeForm) -> Result<Document, String> {
        Document::compile(&value.0).and_then(|document| self.check(document.expressions()).map(|()| document))
    }
}
