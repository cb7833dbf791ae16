//! A CloudEvent 1.0, in its JSON format.

use base64::prelude::*;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::Json;

#[derive(Clone, Debug)]
pub struct CloudEvent(Json);

impl CloudEvent {
    /// With its attributes. A NATS server takes 1 MiB by default, of which its own headers need a little.
    pub const MAX_BYTES: usize = 1_000_000;

    /// `key` becomes the extension `partitionkey`. Events with one key keep their order.
    pub fn new<'a>(
        [source, id, kind]: [&str; 3],
        key: Option<&str>,
        data: Option<Json>,
        further: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let required = [("specversion", "1.0"), ("source", source), ("id", id), ("type", kind)];
        let mut fields = Vec::from(required.map(|(name, value)| (name, Json::of(&value))));
        fields.extend(key.map(|key| ("partitionkey", Json::of(&key))));
        fields.extend(further.into_iter().map(|(name, value)| (name, Json::of(&value))));
        fields.extend(data.map(|data| ("data", data)));
        Self::parse(Json::object(fields).text().as_bytes())
    }

    pub fn parse(text: &[u8]) -> Result<Self, String> {
        if text.len() > Self::MAX_BYTES {
            return Err(format!("it is over the limit of {} bytes", Self::MAX_BYTES));
        }
        let event = Self(Json::parse(text)?);
        match ["specversion", "source", "id", "type"].into_iter().find(|name| event.attribute(name).is_none()) {
            Some(missing) => Err(format!("it has no {missing}")),
            None => Ok(event.with_data_decoded().unwrap_or(event)),
        }
    }

    /// Some SDKs put any data that they are given as bytes in `data_base64`, JSON and text included.
    fn with_data_decoded(&self) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(self.attribute("data_base64")?).ok()?;
        let data = match self.attribute("datacontenttype").map(str::to_ascii_lowercase) {
            Some(kind) if kind.contains("json") => Json::parse(&bytes).ok()?,
            Some(kind) if kind.starts_with("text/") => Json::of(&str::from_utf8(&bytes).ok()?),
            Some(_) => return None,
            None => Json::parse(&bytes).ok().filter(|json| json.as_scalar().is_none())?,
        };
        let mut fields = self.0.as_object()?.clone();
        fields.remove("data_base64");
        fields.entry("data".into()).or_insert(data);
        Some(Self(Json::object(fields)))
    }

    pub fn json(&self) -> &Json {
        &self.0
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_scalar().filter(|value| !value.is_empty())
    }

    pub fn kind(&self) -> &str {
        self.attribute("type").unwrap_or_default()
    }

    pub fn key(&self) -> Option<&str> {
        self.attribute("partitionkey")
    }

    /// Two events with the same source and id are one event.
    pub fn identity(&self) -> [&str; 2] {
        ["id", "source"].map(|name| self.attribute(name).unwrap_or_default())
    }

    /// The headers and the body of HTTP's binary mode. Data that is not text goes in the structured mode.
    pub(crate) fn to_http(event: &Json) -> (Vec<(String, String)>, String) {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
        let content_type = |name: &str| ("content-type".to_owned(), crate::template::without_controls(name));
        if event.get("data_base64").is_some() {
            return (vec![content_type("application/cloudevents+json")], event.text().into());
        }
        let is_attribute = |name: &str| {
            !["", "data", "datacontenttype"].contains(&name) && name.bytes().all(|b| b.is_ascii_alphanumeric())
        };
        let attributes = event.as_object().into_iter().flatten().filter(|(name, _)| is_attribute(name));
        let header = |(name, value): (&String, &Json)| {
            Some((format!("ce-{name}"), utf8_percent_encode(value.as_scalar()?, ESCAPED).to_string()))
        };
        let mut headers: Vec<_> = attributes.filter_map(header).collect();
        let Some(data) = event.get("data") else { return (headers, String::new()) };
        let stated = event.get("datacontenttype").and_then(Json::as_scalar).unwrap_or("application/json");
        headers.push(content_type(stated));
        (headers, data.as_scalar().filter(|_| !stated.contains("json")).unwrap_or(data.text()).into())
    }
}
