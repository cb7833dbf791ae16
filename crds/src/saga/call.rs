//! A step's action, compensation or probe, compiled.

use std::{collections::BTreeMap, time};

use http::HeaderName;
use serde::{Deserialize, Serialize};

use super::{
    CallSpec, DescriptorsRef, OAuth2Spec, PublishSpec, SecretRef,
    payload::Payload,
    references::{Visible, condition},
};
use crate::{
    Backoff, FreeForm, ValidationErrors, defaults,
    events::{CloudEvent, TopicRef},
    expression::{Expression, Scope},
    sections::is_label,
    template::{Origin, Template, Url},
};

const MAX_BODY: usize = 4 << 20;
const MAX_HEADERS: usize = 64 << 10;

#[derive(Debug)]
pub struct CallPlan {
    pub method: http::Method,
    pub recipient: Recipient,
    pub(super) headers: Vec<(String, Template)>,
    pub secret_headers: Vec<(String, SecretRef)>,
    pub oauth2: Option<OAuth2>,
    pub descriptors: Option<DescriptorsRef>,
    pub(super) payload: Payload,
    pub succeed_when: Option<Expression>,
    pub reject_when: Option<Expression>,
    pub idempotent: bool,
    pub timeout: time::Duration,
    pub attempts: u32,
    /// The first wait and the longest.
    pub backoff: (time::Duration, time::Duration),
    /// Changes whenever its request does, or what its response means.
    pub source: String,
}

#[derive(Debug)]
pub enum Recipient {
    Url(Url),
    Topic {
        topic: TopicRef,
        kind: String,
        key: Template,
    },
    /// A run that a Subscription starts, and leaves to itself.
    Saga {
        name: String,
        id: Template,
    },
    /// A run of this Saga, whose end is the call's outcome.
    Child(String),
}

#[derive(Debug)]
pub struct OAuth2 {
    pub origin: Origin,
    /// With its query.
    pub path: String,
    pub spec: OAuth2Spec,
}

impl OAuth2 {
    fn compile(spec: &OAuth2Spec) -> Result<Self, String> {
        let url = Url::compile(&spec.token_url)?;
        if url.expressions().next().is_some() {
            return Err("must be fixed text".into());
        }
        Ok(Self { path: url.render(&Scope::null())?, origin: url.origin, spec: spec.clone() })
    }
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

impl CallSpec {
    fn check_retry(&self, path: &str, errors: &mut ValidationErrors) {
        let (retry, path) = (self.retry.unwrap_or_default(), format!("{path}.retry"));
        let is_sensible = retry.attempts.is_none_or(|attempts| (1..=1000).contains(&attempts));
        errors.require(is_sensible, format!("{path}.attempts"), "must be from 1 to 1000");
        retry.backoff.unwrap_or_default().check(&path, errors);
    }

    /// Which of a request's fields go together.
    fn check_request(&self, is_grpc: bool, path: &str, errors: &mut ValidationErrors) {
        let mut refuse =
            |wrong: bool, field: &str, message: &str| errors.require(!wrong, format!("{path}{field}"), message);
        let names =
            || self.headers.iter().flat_map(BTreeMap::keys).chain(self.secret_headers.iter().flat_map(BTreeMap::keys));
        let sets = |wanted: &str| names().any(|name| name.eq_ignore_ascii_case(wanted));
        refuse(self.none.is_some(), ".none", "belongs in compensate, with nothing beside it");
        refuse(self.input.is_some(), ".input", "goes with saga; a request has a body");
        refuse(
            self.method() == http::Method::GET && (self.body.is_some() || self.form.is_some()),
            "",
            "a GET has no body; put the values in its URL",
        );
        refuse(
            self.oauth2.is_some() && sets("authorization"),
            ".oauth2",
            "sets Authorization itself; remove that header",
        );
        refuse(self.descriptors.is_some() && !is_grpc, ".descriptors", "goes only with a grpc:// URL");
        refuse(
            is_grpc && (self.method.is_some() || self.form.is_some() || sets("content-type")),
            "",
            "a gRPC call has no method, form or Content-Type; write its message as body",
        );
        for name in names() {
            errors.note(format!("{path}.headers"), check_header_name(name));
        }
    }
}

fn reads_key(expression: &Expression) -> bool {
    expression.paths().any(|path| path.field(0) == Some("call") && path.field(1).is_none_or(|field| field == "key"))
}

impl CallPlan {
    pub(super) fn compile(
        spec: &CallSpec,
        sees: &Visible<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let call = match (&spec.publish, &spec.saga) {
            (Some(publish), _) => Self::publishing(spec, publish, sees, path, errors),
            (_, Some(saga)) => Self::for_child(spec, saga, sees, path, errors),
            _ => Self::for_request(spec, sees, path, errors),
        };
        let source = serde_json::json!(CallSpec { timeout: None, retry: None, ..spec.clone() }).to_string();
        Some(Self { source, ..call? })
    }

    fn for_request(spec: &CallSpec, sees: &Visible<'_>, path: &str, errors: &mut ValidationErrors) -> Option<Self> {
        let at = |field: &str| format!("{path}.{field}");
        let url = spec.url.as_deref().ok_or_else(|| "is missing".to_owned()).and_then(Url::of_call);
        let url = errors.note(at("url"), url.and_then(|url| sees.check(url.expressions()).map(|()| url)));
        spec.check_request(url.as_ref().is_some_and(|url| url.origin.is_grpc), path, errors);
        let header = |(name, text): (&String, &String)| {
            Some((name.clone(), errors.note(at(&format!("headers.{name}")), sees.template(text))?))
        };
        let headers = spec.headers.iter().flatten().filter_map(header).collect();
        let oauth2 =
            spec.oauth2.as_ref().and_then(|oauth2| errors.note(at("oauth2.tokenUrl"), OAuth2::compile(oauth2)));
        let (method, payload) = (spec.method(), Payload::compile(spec, sees, path, errors));

        let sees = sees.with("response");
        let mut judge = |field, source: &Option<String>| errors.note(at(field), condition(source.as_ref()?, &sees));
        let (succeed_when, reject_when) =
            (judge("succeedWhen", &spec.succeed_when), judge("rejectWhen", &spec.reject_when));
        spec.check_retry(path, errors);
        Some(Self {
            idempotent: spec.idempotent.unwrap_or(method.is_idempotent()),
            method,
            headers,
            secret_headers: spec.secret_headers.clone().into_iter().flatten().collect(),
            oauth2,
            descriptors: spec.descriptors.clone(),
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
        let key = errors.note(at("key"), sees.template(publish.key.as_deref().unwrap_or("${run.id}")));
        let data = errors.note(at("data"), publish.data.as_ref().map(|data| sees.document(data)).transpose());
        let recipient = Recipient::Topic { topic: topic?, kind: publish.kind.clone(), key: key? };
        Some(Self::internal(recipient, data?.map_or(Payload::None, Payload::Json)).paced(spec))
    }

    fn for_child(
        spec: &CallSpec,
        saga: &str,
        sees: &Visible<'_>,
        path: &str,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let bare = CallSpec { saga: spec.saga.clone(), input: spec.input.clone(), ..CallSpec::default() };
        errors.require(*spec == bare, path, "takes only input beside saga; the child has its own timeout and retries");
        errors.require(
            saga.split('.').all(is_label),
            format!("{path}.saga"),
            "is the name of a Saga in this namespace",
        );
        let input = sees.document(spec.input.as_ref().unwrap_or(&FreeForm(serde_json::json!({}))));
        let input = Payload::Json(errors.note(format!("{path}.input"), input)?);
        // Its start is known for a repeat, but under a new key it would be another run.
        Some(Self { idempotent: false, ..Self::internal(Recipient::Child(saga.into()), input) })
    }

    /// A path in its body that leads nowhere gives null.
    pub(super) fn with_nulls(self) -> Self {
        match self.payload {
            Payload::Json(document) => Self { payload: Payload::Json(document.with_nulls()), ..self },
            _ => self,
        }
    }

    /// Whether a repeat does nothing even under another key. A POST may be idempotent only by its key.
    pub fn is_idempotent_by_method(&self) -> bool {
        self.idempotent && self.method.is_idempotent() && !self.expressions().into_iter().any(reads_key)
    }

    /// Whether the service gets an `Idempotency-Key` that no repair changes.
    pub fn has_fixed_key(&self) -> bool {
        let mut own = self.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("idempotency-key"));
        own.any(|(_, value)| !value.expressions().any(reads_key))
    }

    /// A call with the defaults, whose recipient knows a repeat when it sees one.
    pub(super) fn internal(recipient: Recipient, payload: Payload) -> Self {
        Self {
            method: http::Method::POST,
            recipient,
            headers: Vec::new(),
            secret_headers: Vec::new(),
            oauth2: None,
            descriptors: None,
            payload,
            succeed_when: None,
            reject_when: None,
            idempotent: true,
            timeout: defaults::CALL_TIMEOUT.0,
            attempts: defaults::CALL_ATTEMPTS,
            backoff: Backoff::default().bounds(defaults::CALL_LONGEST_BACKOFF),
            source: String::new(),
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

    /// The Saga that it runs as a child.
    pub fn child(&self) -> Option<&str> {
        if let Recipient::Child(saga) = &self.recipient { Some(saga) } else { None }
    }

    pub fn is_grpc(&self) -> bool {
        self.origin().is_some_and(|origin| origin.is_grpc)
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
            Recipient::Child(_) => Vec::new(),
        };
        all.extend(self.headers.iter().flat_map(|(_, value)| value.expressions()));
        all.extend(self.payload.expressions());
        all
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Expression> {
        self.succeed_when.iter().chain(&self.reject_when)
    }

    pub fn render(&self, scope: &Scope) -> Result<Rendered, String> {
        let path = match &self.recipient {
            Recipient::Url(url) => url.render(scope)?,
            Recipient::Topic { key: name, .. } | Recipient::Saga { id: name, .. } => name.text(scope)?,
            Recipient::Child(_) => String::new(),
        };
        let header = |(name, template): &(String, Template)| Ok((name.clone(), template.header(scope)?));
        let mut headers = self.headers.iter().map(header).collect::<Result<Vec<_>, String>>()?;
        let (body, content_type) = match &self.payload {
            Payload::Event => {
                let (own, body) = CloudEvent::to_http(scope.get("event").ok_or("there is no event")?);
                let is_free =
                    |(name, _): &(String, String)| headers.iter().all(|(set, _)| !set.eq_ignore_ascii_case(name));
                headers.extend(Vec::from_iter(own.into_iter().filter(is_free)));
                (body, None)
            }
            payload => payload.render(scope, MAX_BODY)?,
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
