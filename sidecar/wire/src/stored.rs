//! HTTP messages as values, to be stored or sent as JSON.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::{content, grpc};

/// Headers or trailers. A value's bytes are kept as the characters of the same number, so none is lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(pub Vec<(String, String)>);

fn as_characters(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() => text.into(),
        _ => bytes.iter().copied().map(char::from).collect(),
    }
}

fn as_bytes(characters: &str) -> Vec<u8> {
    characters.chars().map(|c| c as u8).collect()
}

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        Self(map.iter().map(|(name, value)| (name.as_str().into(), as_characters(value.as_bytes()))).collect())
    }
}

impl Headers {
    pub fn to_map(&self) -> HeaderMap {
        self.to_map_of(|_| true)
    }

    fn to_map_of(&self, is_wanted: impl Fn(&str) -> bool) -> HeaderMap {
        let field = |(name, value): &(String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(as_bytes(value)).ok()?))
        };
        self.0.iter().filter(|(name, _)| is_wanted(name)).filter_map(field).collect()
    }

    fn size(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len() + size_of::<(String, String)>()).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredResponse {
    pub status: u16,
    pub headers: Headers,
    #[serde(with = "base64_bytes")]
    pub body: Bytes,
    pub trailers: Option<Headers>,
}

impl StoredResponse {
    /// The largest body that is stored.
    pub const MAX_BODY: usize = 1 << 20;

    pub fn size(&self) -> usize {
        self.body.len() + self.headers.size() + self.trailers.as_ref().map_or(0, Headers::size)
    }

    /// Its body, decoded. `None` where that cannot be done within the limit.
    pub fn text(&self) -> Option<String> {
        let says_how = |name: &str| content::HEADERS.iter().any(|wanted| wanted == name);
        content::text(&self.headers.to_map_of(says_how), &self.body, Self::MAX_BODY)
    }

    /// Overwrites the secrets that the service echoed. A body that cannot be searched for them is dropped.
    pub fn redact(&mut self, secrets: &[String]) {
        if secrets.is_empty() {
            return;
        }
        // A gRPC message is no text, and stays readable as long as it keeps its length.
        let is_binary = grpc::is_grpc(&self.headers.to_map());
        let mut text = if is_binary { as_characters(&self.body) } else { self.text().unwrap_or_default() };
        for secret in secrets.iter().filter_map(|secret| searchable(secret)).flat_map(spellings) {
            let secret = secret.as_str();
            let (mask, as_field) = ("*".repeat(secret.len()), as_characters(secret.as_bytes()));
            for (_, value) in
                self.headers.0.iter_mut().chain(self.trailers.iter_mut().flat_map(|trailers| &mut trailers.0))
            {
                *value = value.replace(&as_field, &mask);
            }
            text = text.replace(if is_binary { &as_field } else { secret }, &mask);
        }
        if is_binary {
            self.body = as_bytes(&text).into();
        } else if text.as_bytes() != self.body {
            self.body = text.into();
            self.headers.0.retain(|(name, _)| name != "content-encoding" && name != "content-length");
            for (_, kind) in self.headers.0.iter_mut().filter(|(name, _)| name == "content-type") {
                kind.truncate(kind.find(';').unwrap_or(kind.len()));
            }
        }
    }
}

/// A secret without a scheme such as `Bearer` before it. `None` if it is so short that ordinary data would match.
fn searchable(secret: &str) -> Option<&str> {
    const SHORTEST: usize = 8;
    let token = secret.split_once(' ').map_or(secret, |(_scheme, token)| token);
    [token, secret].into_iter().find(|text| text.len() >= SHORTEST)
}

/// As it is, and with base64's three signs as URLs and the common JSON libraries escape them.
fn spellings(secret: &str) -> [String; 5] {
    const SIGNS: [&str; 3] = ["/", "+", "="];
    [SIGNS, ["%2F", "%2B", "%3D"], ["\\/", "+", "="], ["/", "\\u002B", "="], ["/", "+", "\\u003d"]].map(|escapes| {
        SIGNS.into_iter().zip(escapes).fold(secret.to_owned(), |text, (sign, escape)| text.replace(sign, escape))
    })
}

/// A request that the `enqueue` fallback hands to the operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRequest {
    pub method: String,
    pub path: String,
    pub http2: bool,
    pub headers: Headers,
    #[serde(with = "base64_bytes")]
    pub body: Bytes,
}

mod base64_bytes {
    use base64::prelude::*;
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(Error::custom)
    }
}
