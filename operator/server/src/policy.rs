//! From a CircuitPolicy to what sidecars apply.

use sagamesh_crds::{
    circuit_policy::{self as spec, CircuitPolicySpec},
    defaults,
};
use sagamesh_wire::{
    Allowed, Backoff, BreakerRule, BudgetRule, BulkheadRule, Fallback, Headers, Idempotency, Keys, Policy, RetryRule,
    Route, Rules, ServiceName, ServicePort, SlowCall, StoredResponse,
};

/// The policy as it holds for one port of its Service.
pub fn compile(spec: &CircuitPolicySpec, port: &ServicePort) -> Policy {
    let otherwise = rules(&spec.own_sections(), 0, &Rules::NONE, port);
    let route = |(scope, route): (usize, &spec::Route)| Route {
        method: route.matches.method.clone(),
        path_prefix: route.matches.path_prefix.clone().unwrap_or_default(),
        rules: rules(route, scope, &otherwise, port),
    };
    Policy { routes: (1..).zip(spec.routes.iter().flatten()).map(route).collect(), otherwise }
}

fn rules(route: &spec::Route, scope: usize, inherited: &Rules, port: &ServicePort) -> Rules {
    let inherited = inherited.clone();
    let bulkhead = |section: spec::Bulkhead| BulkheadRule {
        scope,
        max_concurrent: section.max_concurrent,
        max_waiting: section.max_waiting,
    };
    let allowed = |allow: sagamesh_crds::Allowed| Allowed {
        namespace: allow.namespace,
        service_account: allow.service_account,
        saga: allow.saga,
    };
    Rules {
        idempotent: route.idempotent,
        timeout: route.timeout.map(|timeout| timeout.0).or(inherited.timeout),
        retry: route.retry.as_ref().map(|section| retry(section, scope)).or(inherited.retry),
        breaker: route.breaker.map(|section| breaker(section, scope)).or(inherited.breaker),
        bulkhead: route.bulkhead.map(bulkhead).or(inherited.bulkhead),
        idempotency: route.idempotency.clone().map(idempotency).or(inherited.idempotency),
        fallback: route.fallback.as_ref().map(|section| fallback(section, port)).or(inherited.fallback),
        allow: route.allow.clone().map(|list| list.into_iter().map(allowed).collect()).or(inherited.allow),
    }
}

fn retry(retry: &spec::Retry, scope: usize) -> RetryRule {
    let (initial, max) = retry.backoff.bounds(defaults::RETRY_LONGEST_BACKOFF);
    RetryRule {
        scope,
        attempts: retry.attempts,
        per_try_timeout: retry.per_try_timeout.map(|timeout| timeout.0),
        statuses: retry.statuses.clone(),
        backoff: Backoff { initial, max },
        budget: BudgetRule { percent: retry.budget.percent, min_per_second: retry.budget.min_per_second },
    }
}

fn breaker(breaker: spec::Breaker, scope: usize) -> BreakerRule {
    BreakerRule {
        scope,
        consecutive_failures: breaker.consecutive_failures,
        failure_rate: breaker.failure_rate,
        slow_call: breaker.slow_call.map(|slow| SlowCall {
            longer_than: slow.longer_than.0,
            rate: slow.rate.unwrap_or(defaults::SLOW_CALL_RATE),
        }),
        window: breaker.window.0,
        minimum_calls: breaker.minimum_calls,
        open_for: breaker.open_for.0,
        probes: breaker.probes,
    }
}

fn idempotency(idempotency: spec::Idempotency) -> Idempotency {
    // The order and the case of the names go into digests, and an edit of either must not turn a repeat into a new key.
    let canonical = |names: Vec<String>| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase())))
    };
    Idempotency {
        keys: match idempotency.keys {
            spec::Keys::Optional => Keys::Optional,
            spec::Keys::Required => Keys::Required,
            spec::Keys::Generate => Keys::Generate,
        },
        ttl: idempotency.ttl.0,
        wait: idempotency.wait.0,
        max_run: idempotency.max_run.0,
        declined_statuses: idempotency.declined_statuses,
        guesses_credentials: idempotency.credential_headers.is_none(),
        credential_headers: idempotency.credential_headers.map_or(Idempotency::default().credential_headers, canonical),
        scope_headers: canonical(idempotency.scope_headers),
        barrier: idempotency.barrier.map(|barrier| barrier.id()),
    }
}

fn fallback(fallback: &spec::Fallback, port: &ServicePort) -> Fallback {
    match fallback {
        spec::Fallback { respond: Some(respond), .. } => Fallback::Respond(fixed_response(respond)),
        spec::Fallback { service: Some(backup), .. } => Fallback::Service(ServicePort {
            service: ServiceName::new(&port.service.namespace, &backup.name),
            port: backup.port.unwrap_or(port.port),
        }),
        spec::Fallback { last_good: Some(last_good), .. } => Fallback::LastGood { max_age: last_good.max_age.0 },
        spec::Fallback { .. } => Fallback::Enqueue,
    }
}

fn fixed_response(respond: &spec::Respond) -> StoredResponse {
    let field = |(name, value): (&String, &String)| Some((name.parse().ok()?, value.as_bytes().try_into().ok()?));
    let mut headers: http::HeaderMap = respond.headers.iter().flatten().filter_map(field).collect();
    let (body, content_type) = match respond.body.as_ref().map(|body| &body.0) {
        None => (String::new(), None),
        Some(serde_json::Value::String(text)) => (text.clone(), Some("text/plain; charset=utf-8")),
        Some(json) => (json.to_string(), Some("application/json")),
    };
    if let Some(content_type) = content_type {
        headers.entry(http::header::CONTENT_TYPE).or_insert(http::HeaderValue::from_static(content_type));
    }
    StoredResponse {
        status: respond.status.unwrap_or(defaults::FALLBACK_STATUS),
        headers: Headers::from(&headers),
        body: body.into(),
        trailers: None,
    }
}
