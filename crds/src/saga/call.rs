//! A step's action, compensation or probe, compiled.

use std::time;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use super::{
    CallSpec, Method, ProbeSpec, PublishSpec, SecretRef,
    references::{Visible, condition},
};
use crate::{
    Backoff, Json, ValidationErrors, defaults,
    events::{CloudEvent, TopicRef},
    expression::{Expression, Scope},
    template::{Document, Origin, Template, Url},
};

const MAX_BODY: usize = 4 << 20;
const MAX_HEADERS: usize = 64 << 10;

#[derive(Debug)]
pub struct CallPlan {
    pub method: http::Method,
    pub recipient: Recipient,
    pub(super) headers: Vec<(String, Template)>,
    pub secret_headers: Vec<(String, SecretRef)>,
    pub(super) payload: Payload,
    pub succeed_when: Option<Expression>,
    pub reject_when: Option<Expression>,
    pub idempotent: bool,
    pub timeout: time::Duration,
    pub attempts: u32,
    /// The first wait and the longest.
    pub backoff: (time::Duration, time::Duration),
}

#[derive(Debug)]
pub enum Recipient {
    Url(Url),
    Topic { topic: TopicRef, kind: String, key: Template },
    Saga { name: String, id: Template },
}

#[derive(Debug)]
pub(super) enum Payload {
    None,
    /// The event that is being delivered.
    Event,
    /// An empty object for an event that has none.
    EventData,
    Json(Document),
    Form(Vec<(String, Template)>),
}

/// A request with its values filled in, and without its secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// Or an event's key, or the id of the run to start.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub fn check_header_name(name: &str) -> Result<(), String> {
    let parsed = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header's name"))?;
    let framing = ["connection", "content-length", "expect", "host", "te", "transfer-encoding", "upgrade"];
    if framing.contains(&parsed.as_str()) || parsed.as_str().starts_with("sagamesh-") {
        return Err(format!("Sagamesh sets {name} itself; remove it"));
    }
    Ok(())
}

impl From<&ProbeSpec> for CallSpec {
    fn from(probe: &ProbeSpec) -> Self {
        let ProbeSpec { url, headers, secret_headers, succeed_when, reject_when, timeout } = probe.clone();
        let method = Some(Method::Get);
        Self { method, url: Some(url), headers, secret_headers, succeed_when, reject_when, timeout, ..Self::default() }
    }
}

impl CallSpec {
    fn check_retry(&self, path: &str, errors: &mut ValidationErrors) {
        let (retry, path) = (self.retry.unwrap_or_default(), format!("{path}.retry"));
        let is_sensible = retry.attempts.is_none_or(|attempts| (1..=1000).contains(&attempts));
        errors.require(is_sensible, format!("{path}.attempts"), "must be from 1 to 1000");
        retry.backoff.unwrap_or_default().check(&path, errors);
    }

    pub(super) fn method(&self) -> http::Method {
        match self.method.unwrap_or(Method::Post) {
            Method::Get => http::Method::GET,
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
            Method::Delete => http::Method::DELETE,
        }
    }
}

impl CallPlan {
    pub(super) fn compile(
        spec: &CallSpec,
        sees: &Visible<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let at = |field: &str| format!("{path}.{field}");
        if let Some(publish) = &spec.publish {
            return Self::publishing(spec, publish, sees, path, errors);
        }
        let method = spec.method();
        errors.require(spec.none.is_none(), at("none"), "belongs in compensate, with nothing beside it");
        errors.require(spec.body.is_none() || spec.form.is_none(), path, "has both body and form; keep one");
        let has_payload = spec.body.is_some() || spec.form.is_some();
        errors.require(
            method != http::Method::GET || !has_payload,
            path,
            "a GET has no body; put the values in its URL",
        );

        let mut templates = |field: &str, texts: &Option<std::collections::BTreeMap<String, String>>| -> Vec<_> {
            let compile = |text: &str| {
                Template::compile(text).and_then(|template| sees.check(template.expressions()).map(|()| template))
            };
            let compiled = texts.iter().flatten().map(|(name, text)| (name.clone(), compile(text)));
            compiled
                .filter_map(|(name, template)| {
                    Some((name.clone(), errors.note(at(&format!("{field}.{name}")), template)?))
                })
                .collect()
        };
        let (headers, form) = (templates("headers", &spec.headers), templates("form", &spec.form));
        let secret_headers: Vec<_> = spec.secret_headers.clone().into_iter().flatten().collect();
        for name in headers.iter().map(|(name, _)| name).chain(secret_headers.iter().map(|(name, _)| name)) {
            errors.note(at("headers"), check_header_name(name));
        }
        let payload = match (&spec.body, &spec.form) {
            (Some(body), _) => errors.note(at("body"), sees.document(body)).map(Payload::Json),
            (None, Some(_)) => Some(Payload::Form(form)),
            (None, None) => Some(Payload::None),
        };
        let url = spec.url.as_deref().ok_or_else(|| "is missing".to_owned()).and_then(Url::compile);
        let url = errors.note(at("url"), url.and_then(|url| sees.check(url.expressions()).map(|()| url)));

        let sees = sees.with("response");
        let mut judge = |field, source: &Option<String>| errors.note(at(field), condition(source.as_ref()?, &sees));
        let (succeed_when, reject_when) =
            (judge("succeedWhen", &spec.succeed_when), judge("rejectWhen", &spec.reject_when));
        spec.check_retry(path, errors);
        Some(Self {
            idempotent: spec.idempotent.unwrap_or(method.is_idempotent()),
            method,
            headers,
            secret_headers,
            succeed_when,
            reject_when,
            ..Self::internal(Recipient::Url(url?), payload?).paced(spec)
        })
    }

    fn publishing(
        spec: &CallSpec,
        publish: &PublishSpec,
        sees: &Visible<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let at = |field: &str| format!("{path}.publish.{field}");
        let CallSpec { timeout, retry, .. } = *spec;
        let bare = CallSpec { publish: spec.publish.clone(), timeout, retry, ..CallSpec::default() };
        errors.require(*spec == bare, path, "takes only timeout and retry beside publish");
        spec.check_retry(path, errors);
        errors.require(!publish.kind.is_empty() && !publish.kind.contains("${"), at("type"), "must be fixed text");
        let topic = errors.note(at("topic"), TopicRef::parse(&publish.topic));
        let key = Template::compile(publish.key.as_deref().unwrap_or("${run.id}"));
        let key = errors.note(at("key"), key.and_then(|key| sees.check(key.expressions()).map(|()| key)));
        let data = errors.note(at("data"), publish.data.as_ref().map(|data| sees.document(data)).transpose());
        let recipient = Recipient::Topic { topic: topic?, kind: publish.kind.clone(), key: key? };
        Some(Self::internal(recipient, data?.map_or(Payload::None, Payload::Json)).paced(spec))
    }

    /// A call with the defaults, whose recipient knows a repeat when it sees one.
    pub(super) fn internal(recipient: Recipient, payload: Payload) -> Self {
        Self {
            method: http::Method::POST,
            recipient,
            headers: Vec::new(),
            secret_headers: Vec::new(),
            payload,
            succeed_when: None,
            reject_when: None,
            idempotent: true,
            timeout: defaults::CALL_TIMEOUT.0,
            attempts: defaults::CALL_ATTEMPTS,
            backoff: Backoff::default().bounds(defaults::CALL_LONGEST_BACKOFF),
        }
    }

    fn paced(self, spec: &CallSpec) -> Self {
        let retry = spec.retry.unwrap_or_default();
        Self {
            timeout: spec.timeout.map_or(self.timeout, |timeout| timeout.0),
            attempts: retry.attempts.unwrap_or(self.attempts),
            backoff: retry.backoff.unwrap_or_default().bounds(defaults::CALL_LONGEST_BACKOFF),
            ..self
        }
    }

    /// Of a request over HTTP.
    pub fn origin(&self) -> Option<&Origin> {
        if let Recipient::Url(url) = &self.recipient { Some(&url.origin) } else { None }
    }

    pub fn topic(&self) -> Option<&TopicRef> {
        if let Recipient::Topic { topic, .. } = &self.recipient { Some(topic) } else { None }
    }

    /// Whether it can have an effect that nothing but the service knows of. A repeat of an event or a start is caught.
    pub fn changes_a_service(&self) -> bool {
        self.origin().is_some() && self.method != http::Method::GET
    }

    /// Those that its request is built from.
    pub fn expressions(&self) -> Vec<&Expression> {
        let mut all = match &self.recipient {
            Recipient::Url(url) => Vec::from_iter(url.expressions()),
            Recipient::Topic { key: name, .. } | Recipient::Saga { id: name, .. } => Vec::from_iter(name.expressions()),
        };
        all.extend(self.headers.iter().flat_map(|(_, value)| value.expressions()));
        match &self.payload {
            Payload::None | Payload::Event | Payload::EventData => {}
            Payload::Json(document) => all.extend(document.expressions()),
            Payload::Form(fields) => all.extend(fields.iter().flat_map(|(_, value)| value.expressions())),
        }
        all
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Expression> {
        self.succeed_when.iter().chain(&self.reject_when)
    }

    pub fn render(&self, scope: &Scope) -> Result<Rendered, String> {
        let path = match &self.recipient {
            Recipient::Url(url) => url.render(scope)?,
            Recipient::Topic { key: name, .. } | Recipient::Saga { id: name, .. } => name.text(scope)?,
        };
        let header = |(name, template): &(String, Template)| Ok((name.clone(), template.header(scope)?));
        let mut headers = self.headers.iter().map(header).collect::<Result<Vec<_>, String>>()?;
        let (body, content_type) = match &self.payload {
            Payload::None => (String::new(), None),
            Payload::Event => {
                let (own, body) = CloudEvent::to_http(scope.get("event").ok_or("there is no event")?);
                let is_free =
                    |(name, _): &(String, String)| headers.iter().all(|(set, _)| !set.eq_ignore_ascii_case(name));
                headers.extend(Vec::from_iter(own.into_iter().filter(is_free)));
                (body, None)
            }
            Payload::EventData => (
                scope.get("event").and_then(|event| event.get("data")).map_or("{}", Json::text).into(),
                Some("application/json"),
            ),
            Payload::Json(document) => (document.render(scope)?.text().to_owned(), Some("application/json")),
            Payload::Form(fields) => {
                let fields = fields.iter().map(|(name, template)| template.form_field(name, scope));
                (fields.collect::<Result<Vec<_>, _>>()?.join("&"), Some("application/x-www-form-urlencoded"))
            }
        };
        if let Some(content_type) = content_type
            && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type"))
        {
            headers.push(("content-type".into(), content_type.into()));
        }
        if body.len() > MAX_BODY || headers.iter().map(|(_, value)| value.len()).sum::<usize>() > MAX_HEADERS {
            return Err("the request is over the limit of 4 MiB for its body, or 64 KiB for its headers".into());
        }
        Ok(Rendered { path, headers, body })
    }
}
