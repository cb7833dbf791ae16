//! Text with `${...}` in it. Each value is escaped for the place where it lands, so a user's text stays text.

mod document;
mod url;

use std::borrow::Cow;

pub use document::Document;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use url::{Origin, Url};

use crate::{
    Json,
    expression::{Expression, Scope, number},
};

const MAX_RENDERED: usize = 32 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug)]
pub struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Fixed(String),
    Value(Expression),
}

/// How a value is kept from being read as part of the text around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escape {
    None,
    Form,
    Xml,
}

impl Escape {
    pub fn apply(self, text: &str) -> Result<Cow<'_, str>, String> {
        Ok(match self {
            Self::None => text.into(),
            Self::Form => utf8_percent_encode(text, RESERVED).into(),
            Self::Xml => {
                let mut escaped = String::new();
                for c in text.chars() {
                    match c {
                        '&' => escaped.push_str("&amp;"),
                        '<' => escaped.push_str("&lt;"),
                        '>' => escaped.push_str("&gt;"),
                        '"' => escaped.push_str("&quot;"),
                        // A parser would change the last three, in an attribute or at a line's end.
                        '\'' | '\t' | '\n' | '\r' => escaped.push_str(&format!("&#{};", c as u8)),
                        ..' ' | '\u{fffe}' | '\u{ffff}' => return Err(format!("XML cannot hold the character {c:?}")),
                        _ => escaped.push(c),
                    }
                }
                escaped.into()
            }
        })
    }
}

impl Template {
    /// `$${` stands for a plain `${`.
    pub fn compile(mut text: &str) -> Result<Self, String> {
        let (mut pieces, mut fixed) = (Vec::new(), String::new());
        while let Some((before, after)) = text.split_once("${") {
            fixed.push_str(before);
            if before.ends_with('$') {
                fixed.push('{');
                text = after;
                continue;
            }
            let end = closing_brace(after).ok_or("a `${` is never closed; write `$${` for those two characters")?;
            pieces.extend((!fixed.is_empty()).then(|| Piece::Fixed(std::mem::take(&mut fixed))));
            pieces.push(Piece::Value(Expression::compile(&after[..end])?));
            text = &after[end + 1..];
        }
        fixed.push_str(text);
        pieces.extend((!fixed.is_empty()).then_some(Piece::Fixed(fixed)));
        Ok(Self(pieces))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().filter_map(|piece| if let Piece::Value(expression) = piece { Some(expression) } else { None })
    }

    pub fn text(&self, scope: &Scope) -> Result<String, String> {
        self.escaped(scope, Escape::None)
    }

    pub fn escaped(&self, scope: &Scope, escape: Escape) -> Result<String, String> {
        self.0.iter().try_fold(String::new(), |text, piece| match piece {
            Piece::Fixed(fixed) => Ok(text + fixed),
            Piece::Value(expression) => {
                let text = text + &*escape.apply(scalar(expression, &expression.evaluate(scope)?)?)?;
                check_size(text.len()).map(|()| text)
            }
        })
    }

    pub fn header(&self, scope: &Scope) -> Result<String, String> {
        Ok(without_controls(&self.text(scope)?))
    }

    /// One text for each element, where a value is a list. Equal numbers give the same text.
    pub fn each(&self, scope: &Scope, limit: usize) -> Result<Vec<String>, String> {
        self.0.iter().try_fold(vec![String::new()], |texts, piece| match piece {
            Piece::Fixed(fixed) => Ok(texts.into_iter().map(|text| text + fixed).collect()),
            Piece::Value(expression) => {
                let value = expression.evaluate(scope)?;
                let values = value.as_list().unwrap_or(std::slice::from_ref(&value));
                if texts.len() * values.len() > limit {
                    return Err(format!("`{}` gives more than {limit} values", expression.source()));
                }
                check_size(
                    texts.len() * value.text().len() + values.len() * texts.iter().map(String::len).sum::<usize>(),
                )?;
                let pairs = texts.iter().flat_map(|text| values.iter().map(move |value| (text, value)));
                let spell = |value: &Json| match number::canonical(value.text()) {
                    Some(number) => Ok(number),
                    None => scalar(expression, value).map(String::from),
                };
                pairs.map(|(text, value)| Ok(text.clone() + &spell(value)?)).collect()
            }
        })
    }
}

/// Each value is within its limits, but a template can repeat one many times.
fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_RENDERED {
        Err(format!("its values are over the limit of {} MiB", MAX_RENDERED >> 20))
    } else {
        Ok(())
    }
}

/// Percent-encodes control characters, and nothing else.
pub fn without_controls(text: &str) -> String {
    let escape = |c: char| if c.is_ascii_control() { format!("%{:02X}", c as u8) } else { c.into() };
    if text.contains(|c: char| c.is_ascii_control()) { text.chars().map(escape).collect() } else { text.into() }
}

fn scalar<'a>(expression: &Expression, value: &'a Json) -> Result<&'a str, String> {
    let refusal =
        || format!("`{}` is {:.40}, where text, a number or a boolean is needed", expression.source(), value.text());
    value.as_scalar().ok_or_else(refusal)
}

/// The brace that ends an expression, which may have braces and strings of its own.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0, None, false);
    for (position, c) in text.char_indices() {
        match (quote, c) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(open), c) if c == open => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '{') => depth += 1,
            (None, '}') if depth == 0 => return Some(position),
            (None, '}') => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests;
