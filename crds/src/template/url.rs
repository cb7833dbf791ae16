//! A call's URL. Its host is fixed text, so no input can steer a call elsewhere.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Piece, RESERVED, Template, scalar};
use crate::expression::{Expression, Scope};

const MAX_LENGTH: usize = 16 << 10;
/// What is escaped even in the author's own text.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\');

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    pub is_grpc: bool,
    /// In lower case.
    pub host: String,
    pub port: u16,
}

impl Origin {
    /// As it goes in a `Host` header.
    pub fn authority(&self) -> String {
        if self.port == if self.tls { 443 } else { 80 } {
            self.host.clone()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// The name and, if given, the namespace, where the host has the form of a Service's.
    pub fn service(&self) -> Option<(&str, Option<&str>)> {
        match self.host.split('.').collect::<Vec<_>>()[..] {
            _ if self.tls || self.host.starts_with('[') => None,
            [name] => Some((name, None)),
            [name, namespace] | [name, namespace, "svc", ..] => Some((name, Some(namespace))),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Url {
    pub origin: Origin,
    rest: Template,
}

impl Url {
    /// Also takes `grpc://` and `grpcs://`.
    pub fn of_call(text: &str) -> Result<Self, String> {
        let Some(rest) = text.trim().strip_prefix("grpc") else { return Self::compile(text) };
        let mut url = Self::compile(&format!("http{rest}"))?;
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let names_a_method =
            |path: &str| path[1..].split_once('/').is_some_and(|(service, method)| is_word(service) && is_word(method));
        if !matches!(&url.rest.0[..], [Piece::Fixed(path)] if names_a_method(path)) {
            return Err("must name a method in fixed text, as in grpc://fraud:50051/fraud.v1.Fraud/Check".into());
        }
        url.origin.is_grpc = true;
        Ok(url)
    }

    pub fn compile(text: &str) -> Result<Self, String> {
        let (tls, after_scheme) = match text.trim().split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            _ => return Err("the URL must start with http:// or https://, as in http://payments/charges".into()),
        };
        let (authority, rest) = after_scheme.split_at(after_scheme.find(['/', '?']).unwrap_or(after_scheme.len()));
        if authority.contains("${") {
            return Err("the host must be fixed text; expressions may stand only in the path and the query".into());
        }
        if authority.contains('@') {
            return Err("credentials do not belong in the URL; use secretHeaders".into());
        }
        let invalid = || format!("{authority:?} is not a host with an optional port");
        let parsed: http::uri::Authority = authority.parse().map_err(|_| invalid())?;
        let port = match parsed.port_u16() {
            _ if parsed.host().is_empty() => return Err(invalid()),
            None if parsed.host() == authority => {
                if tls {
                    443
                } else {
                    80
                }
            }
            None | Some(0) => return Err(invalid()),
            Some(port) => port,
        };

        let mut rest = Template::compile(&if rest.starts_with('/') { rest.into() } else { format!("/{rest}") })?;
        for piece in &mut rest.0 {
            match piece {
                Piece::Fixed(fixed) if fixed.contains('#') => {
                    return Err("a fragment is never sent; write %23 for a #".into());
                }
                Piece::Fixed(fixed) => *fixed = utf8_percent_encode(fixed, UNSAFE).to_string(),
                Piece::Value(_) => {}
            }
        }
        Ok(Self { origin: Origin { tls, is_grpc: false, host: parsed.host().to_ascii_lowercase(), port }, rest })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.rest.expressions()
    }

    /// The path and the query, with this text for each expression.
    pub fn with_each_value_as(&self, text: &str) -> String {
        self.rest.0.iter().map(|piece| if let Piece::Fixed(fixed) = piece { fixed } else { text }).collect()
    }

    /// The path and the query.
    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        let (mut url, mut values) = (String::new(), Vec::new());
        for piece in &self.rest.0 {
            match piece {
                Piece::Fixed(fixed) => url.push_str(fixed),
                Piece::Value(expression) => {
                    values.push((url.len(), expression));
                    url.extend(utf8_percent_encode(scalar(expression, &expression.evaluate(scope)?)?, RESERVED));
                }
            }
        }
        if url.len() > MAX_LENGTH {
            return Err(format!("the URL is over the limit of {MAX_LENGTH} bytes"));
        }
        // `DELETE /orders/` and `DELETE /orders/..` are other calls than the one that was meant.
        let path = url.split('?').next().unwrap_or_default();
        for (at, expression) in values.into_iter().filter(|(at, _)| *at <= path.len()) {
            let segment = path[path[..at].rfind('/').map_or(0, |slash| slash + 1)..].split('/').next();
            if let Some(segment @ ("" | "." | "..")) = segment {
                return Err(format!("`{}` would make a segment of the path {segment:?}", expression.source()));
            }
        }
        Ok(url)
    }
}
