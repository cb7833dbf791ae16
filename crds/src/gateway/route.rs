//! One route of an ApiGateway, compiled.

use std::time;

use super::{
    AggregateSpec, Match, Pattern, RateLimit, RouteSpec, Signal, StartSpec, pattern::is_plain, references::Sees,
};
use crate::{
    Duration, FreeForm, Json, ValidationErrors, defaults,
    expression::Expression,
    sections::is_label,
    template::{Document, Template, Url},
};

#[derive(Debug)]
pub struct Route {
    pub name: String,
    pub matches: Match,
    pub pattern: Pattern,
    pub needs_token: bool,
    pub limit: Option<Limit>,
    pub action: Action,
}

#[derive(Debug)]
pub struct Limit {
    pub requests: u32,
    pub per: time::Duration,
    pub key: Option<Template>,
    /// Stays the same while other parts of the gateway are edited.
    pub identity: String,
}

#[derive(Debug)]
pub enum Action {
    Forward { sticky_by: Option<Template> },
    Aggregate(Aggregate),
    Start(Start),
    Signal(Signal),
}

#[derive(Debug)]
pub struct Aggregate {
    pub calls: Vec<Fetch>,
    pub body: Document,
}

#[derive(Debug)]
pub struct Fetch {
    pub name: String,
    pub url: Url,
    /// The calls that its URL refers to.
    pub after: Vec<String>,
    pub timeout: time::Duration,
    pub default: Option<Json>,
}

#[derive(Debug)]
pub struct Start {
    pub saga: String,
    pub input: Document,
    pub wait: time::Duration,
    pub compensated_status: u16,
}

pub(super) fn limit(
    spec: &RateLimit,
    owner: &str,
    sees: &Sees<'_>,
    path: &str,
    errors: &mut ValidationErrors,
) -> Limit {
    errors.require(spec.requests > 0, format!("{path}.rateLimit.requests"), "must be at least 1");
    let key = spec.key.as_ref().and_then(|key| errors.note(format!("{path}.rateLimit.key"), sees.key(key)));
    Limit { requests: spec.requests, per: spec.per.0, key, identity: format!("{owner} {spec:?}") }
}

fn is_method(method: &str) -> bool {
    !method.is_empty() && method.bytes().all(|b| b.is_ascii_uppercase())
}

pub(super) fn route(spec: &RouteSpec, has_jwt: bool, path: &str, errors: &mut ValidationErrors) -> Option<Route> {
    let at = |field: &str| format!("{path}.{field}");
    let matches = spec.matches.clone().unwrap_or_default();
    errors.require(
        matches.path.is_none() || matches.path_prefix.is_none(),
        at("match"),
        "has both path and pathPrefix; keep one",
    );
    errors.require(matches.method.as_deref().is_none_or(is_method), at("match.method"), "is one method, in capitals");
    let is_host = |host: &str| host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label);
    errors.require(
        matches.host.as_deref().is_none_or(is_host),
        at("match.host"),
        "is a name in lower case with no port, and may start with *.",
    );
    let are_names = matches.headers.iter().flatten().all(|(name, _)| http::HeaderName::try_from(name).is_ok());
    errors.require(are_names, at("match.headers"), "takes headers' names, each with a value");
    let text = matches.path.as_deref().or(matches.path_prefix.as_deref()).unwrap_or("/");
    let pattern = errors.note(at("match"), Pattern::parse(text, matches.path.is_none()))?;

    let needs_token = has_jwt && spec.public != Some(true);
    errors.require(
        has_jwt || spec.public != Some(false),
        at("public"),
        "is false, but without spec.jwt no token is checked",
    );
    let sees =
        Sees { jwt: needs_token, params: pattern.parameters().map(|(_, name)| name).collect(), ..Sees::default() };
    let forwards_only = spec.sticky_by.is_some() || spec.mirror.is_some();
    errors.require(spec.backends.is_some() || !forwards_only, path, "has stickyBy or mirror, which need backends");
    errors.require(spec.verify.is_none() || spec.signal.is_some(), at("verify"), "goes only with signal");
    let takes_a_body =
        matches.path.is_some() && matches.method.as_deref().is_some_and(|method| !["GET", "HEAD"].contains(&method));
    let needs_a_body = spec.start.is_some() || spec.signal.is_some();
    errors.require(takes_a_body || !needs_a_body, at("match"), "needs a path, and a method such as POST");
    let action = match (&spec.backends, &spec.aggregate, &spec.start, &spec.signal) {
        (Some(_), None, None, None) => {
            check_backends(spec, &pattern, path, errors);
            Some(Action::Forward {
                sticky_by: spec.sticky_by.as_ref().and_then(|sticky| errors.note(at("stickyBy"), sees.key(sticky))),
            })
        }
        (None, Some(spec), None, None) => {
            errors.require(
                matches.method.as_deref() == Some("GET"),
                at("match"),
                "needs method: GET, since an aggregate only reads",
            );
            aggregate(spec, sees.clone(), &at("aggregate"), errors).map(Action::Aggregate)
        }
        (None, None, Some(spec), None) => {
            start(spec, &Sees { body: true, ..sees.clone() }, &at("start"), errors).map(Action::Start)
        }
        (None, None, None, Some(signal)) => {
            errors.require(
                needs_token || spec.verify.is_some(),
                at("signal"),
                "would let anyone signal any run; add verify, or have the route need a token",
            );
            let sees = Sees { body: true, is_signed: spec.verify.is_some(), ..sees.clone() };
            Signal::compile(signal, &sees, &at("signal"), errors).map(Action::Signal)
        }
        _ => errors.note(path, Err("needs just one of backends, aggregate, start and signal".into())),
    };
    let name =
        || Vec::from_iter(matches.method.as_deref().into_iter().chain(matches.host.as_deref()).chain([text])).join(" ");
    Some(Route {
        name: spec.name.clone().unwrap_or_else(name),
        limit: spec
            .rate_limit
            .as_ref()
            .map(|rate_limit| limit(rate_limit, &format!("{matches:?}"), &sees, path, errors)),
        action: action?,
        matches,
        pattern,
        needs_token,
    })
}

fn check_backends(spec: &RouteSpec, pattern: &Pattern, path: &str, errors: &mut ValidationErrors) {
    let backends = spec.backends.as_deref().unwrap_or_default();
    let at = format!("{path}.backends");
    errors.require(
        backends.len() < 2 || backends.iter().all(|backend| backend.weight.is_some()),
        &at,
        "needs a weight on each",
    );
    errors.require(backends.iter().any(|backend| backend.weight != Some(0)), &at, "needs one whose weight is above 0");
    let places = backends.iter().map(|backend| (at.clone(), &backend.name, &backend.replace_prefix));
    for (at, name, prefix) in
        places.chain(spec.mirror.iter().map(|mirror| (format!("{path}.mirror"), &mirror.name, &mirror.replace_prefix)))
    {
        errors.require(is_label(name), &at, "name is that of a Service in this namespace");
        let is_fit = |prefix: &str| pattern.is_prefix && prefix.starts_with('/') && prefix.split('/').all(is_plain);
        errors.require(
            prefix.as_deref().is_none_or(is_fit),
            &at,
            "replacePrefix is a plain path such as /, and needs a pathPrefix",
        );
    }
    let Some(mirror) = &spec.mirror else { return };
    let mut methods = mirror.methods.iter().flatten();
    errors.require(
        mirror.percent.is_none_or(|percent| percent <= 100),
        format!("{path}.mirror.percent"),
        "must be from 0 to 100",
    );
    errors.require(
        methods.clone().all(|method| is_method(method)),
        format!("{path}.mirror.methods"),
        "takes methods, in capitals",
    );
    let writes_twice = methods.any(|method| !["GET", "HEAD"].contains(&method.as_str()))
        && backends.iter().any(|backend| backend.name == mirror.name && backend.weight != Some(0));
    errors.require(
        !writes_twice,
        format!("{path}.mirror"),
        "copies writes to a Service that also serves clients; mirror GET only",
    );
}

fn aggregate<'a>(
    spec: &'a AggregateSpec,
    mut sees: Sees<'a>,
    path: &str,
    errors: &mut ValidationErrors,
) -> Option<Aggregate> {
    errors.require((1..=32).contains(&spec.calls.len()), format!("{path}.calls"), "there must be from 1 to 32 calls");
    let mut calls = Vec::new();
    for (index, call) in spec.calls.iter().enumerate() {
        let path = format!("{path}.calls[{index}]");
        errors.require(!sees.calls.contains(&call.name.as_str()), &path, "another call has this name");
        let url = Url::compile(&call.url).and_then(|url| sees.check(url.expressions()).map(|()| url));
        if let Some(url) = errors.note(format!("{path}.url"), url) {
            errors.require(
                url.origin.service().is_some(),
                format!("{path}.url"),
                "must be http, with a Service as its host",
            );
            let paths = url.expressions().flat_map(Expression::paths).filter(|read| read.field(0) == Some("calls"));
            let after = paths.filter_map(|read| read.field(1).map(String::from)).collect();
            let (timeout, default) =
                (call.timeout.unwrap_or(defaults::AGGREGATE_TIMEOUT).0, call.default.as_ref().map(Json::of));
            calls.push(Fetch { name: call.name.clone(), url, after, timeout, default });
        }
        sees.calls.push(&call.name);
    }
    Some(Aggregate { calls, body: errors.note(format!("{path}.body"), sees.document(&spec.body))? })
}

fn start(spec: &StartSpec, sees: &Sees<'_>, path: &str, errors: &mut ValidationErrors) -> Option<Start> {
    let (wait, compensated_status) =
        (spec.wait.unwrap_or(defaults::START_WAIT), spec.compensated_status.unwrap_or(defaults::COMPENSATED_STATUS));
    errors.require(
        spec.saga.split('.').all(is_label),
        format!("{path}.saga"),
        "is the name of a Saga in this namespace",
    );
    errors.require(wait <= Duration::seconds(300), format!("{path}.wait"), "may be 5m at most");
    errors.require(
        (200..600).contains(&compensated_status),
        format!("{path}.compensatedStatus"),
        "must be from 200 to 599",
    );
    let input = sees.document(spec.input.as_ref().unwrap_or(&FreeForm("${request.body}".into())));
    Some(Start {
        saga: spec.saga.clone(),
        input: errors.note(format!("{path}.input"), input)?,
        wait: wait.0,
        compensated_status,
    })
}
