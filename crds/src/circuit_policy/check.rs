//! What a CircuitPolicy's types cannot say.

use std::ops::RangeInclusive;

use http::{HeaderName, HeaderValue, Method};

use super::{Barrier, CircuitPolicySpec, Fallback, Match, Route};
use crate::{
    Allowed, ValidationErrors,
    sections::is_label,
    validation::{POSTGRES_NAME, is_table_name, read_spec},
};

const MAX_ROUTES: usize = 100;
const MAX_BODY: usize = 64 << 10;
const PLENTY: u32 = 1_000_000;

impl CircuitPolicySpec {
    pub fn read(spec: &serde_json::Value) -> Result<Self, ValidationErrors> {
        let spec: Self = read_spec(spec)?;
        let mut errors = ValidationErrors::default();
        errors.require(
            is_label(&spec.target_ref.name),
            "spec.targetRef.name",
            "must be the bare name of a Service in this namespace",
        );
        spec.own_sections().check("spec", &spec.target_ref.name, &mut errors);
        let routes = spec.routes.as_deref().unwrap_or_default();
        errors.require(routes.len() <= MAX_ROUTES, "spec.routes", "there may be 100 routes at most");
        for (index, route) in routes.iter().enumerate().take(MAX_ROUTES) {
            let path = format!("spec.routes[{index}]");
            errors.require(
                routes[..index].iter().all(|earlier| earlier.name != route.name),
                &path,
                "another route has this name",
            );
            route.matches.check(&format!("{path}.match"), &mut errors);
            route.check(&path, &spec.target_ref.name, &mut errors);
        }
        errors.or(spec)
    }

    /// Its own, and those of its routes.
    pub fn barriers(&self) -> impl Iterator<Item = &Barrier> {
        let of_routes = self.routes.iter().flatten().flat_map(|route| &route.idempotency);
        self.idempotency.iter().chain(of_routes).flat_map(|idempotency| &idempotency.barrier)
    }

    /// The policy's own sections, as the route that matches everything.
    pub fn own_sections(&self) -> Route {
        Route {
            name: String::new(),
            matches: Match::default(),
            idempotent: None,
            timeout: self.timeout,
            retry: self.retry.clone(),
            breaker: self.breaker,
            bulkhead: self.bulkhead,
            idempotency: self.idempotency.clone(),
            fallback: self.fallback.clone(),
            allow: self.allow.clone(),
        }
    }
}

impl Match {
    fn check(&self, path: &str, errors: &mut ValidationErrors) {
        let is_method = |name: &str| name.parse::<Method>().is_ok() && name == name.to_uppercase();
        errors.require(
            self.method.as_deref().is_none_or(is_method),
            format!("{path}.method"),
            "must be one method, in capitals",
        );
        let is_prefix =
            |path: &str| path.starts_with('/') && !path.contains(['*', '?', '{', '%', ';']) && !path.contains("//");
        let message = "must be a plain path such as /search, with no wildcard, escape or query";
        errors.require(self.path_prefix.as_deref().is_none_or(is_prefix), format!("{path}.pathPrefix"), message);
    }
}

impl Route {
    fn check(&self, path: &str, service: &str, errors: &mut ValidationErrors) {
        let mut within = |field: &str, value: u32, range: RangeInclusive<u32>| {
            if !range.contains(&value) {
                errors.add(
                    format!("{path}.{field}"),
                    format!("{value} is not from {} to {}", range.start(), range.end()),
                );
            }
        };
        if let Some(retry) = &self.retry {
            within("retry.attempts", retry.attempts, 1..=100);
            within("retry.budget.percent", retry.budget.percent, 0..=1000);
            retry.statuses.iter().for_each(|&status| within("retry.statuses", status.into(), 400..=599));
        }
        if let Some(breaker) = &self.breaker {
            within("breaker.consecutiveFailures", breaker.consecutive_failures, 1..=PLENTY);
            within("breaker.failureRate", breaker.failure_rate, 1..=100);
            within("breaker.minimumCalls", breaker.minimum_calls, 1..=PLENTY);
            within("breaker.probes", breaker.probes, 1..=1000);
            breaker
                .slow_call
                .and_then(|slow| slow.rate)
                .into_iter()
                .for_each(|rate| within("breaker.slowCall.rate", rate, 1..=100));
        }
        if let Some(bulkhead) = &self.bulkhead {
            within("bulkhead.maxConcurrent", bulkhead.max_concurrent, 1..=PLENTY);
            within("bulkhead.maxWaiting", bulkhead.max_waiting, 0..=PLENTY);
        }
        if let Some(status) = self.fallback.as_ref().and_then(|fallback| fallback.respond.as_ref()?.status) {
            within("fallback.respond.status", status.into(), 200..=599);
        }
        if let Some(idempotency) = &self.idempotency {
            idempotency
                .declined_statuses
                .iter()
                .for_each(|&code| within("idempotency.declinedStatuses", code.into(), 400..=599));
            for name in idempotency.credential_headers.iter().flatten().chain(&idempotency.scope_headers) {
                let valid = HeaderName::try_from(name).is_ok();
                errors.require(valid, format!("{path}.idempotency"), &format!("{name:?} is not a header's name"));
            }
            let has_table = idempotency.barrier.iter().all(|barrier| is_table_name(&barrier.postgres.table));
            errors.require(has_table, format!("{path}.idempotency.barrier.postgres.table"), POSTGRES_NAME);
        }
        if let Some(retry) = &self.retry {
            retry.backoff.check(&format!("{path}.retry"), errors);
        }
        if let Some(fallback) = &self.fallback {
            fallback.check(&format!("{path}.fallback"), service, errors);
        }
        Allowed::check(self.allow.as_deref().unwrap_or_default(), path, errors);
    }
}

impl Fallback {
    fn check(&self, path: &str, service: &str, errors: &mut ValidationErrors) {
        let kinds = [self.respond.is_some(), self.service.is_some(), self.last_good.is_some(), self.enqueue.is_some()];
        let one = kinds.into_iter().filter(|&chosen| chosen).count() == 1;
        errors.require(one, path, "needs exactly one of respond, service, lastGood and enqueue");
        if let Some(backup) = &self.service {
            let other = is_label(&backup.name) && backup.name != service;
            errors.require(other, format!("{path}.service.name"), "must name another Service in this namespace");
        }
        let Some(respond) = &self.respond else { return };
        let fits = respond.body.as_ref().is_none_or(|body| body.0.to_string().len() <= MAX_BODY);
        errors.require(fits, format!("{path}.respond.body"), "may be 64 KiB at most");
        for (name, value) in respond.headers.iter().flatten() {
            let at = format!("{path}.respond.headers.{name}");
            errors.note(&at, crate::saga::check_header_name(name));
            errors.require(HeaderValue::from_bytes(value.as_bytes()).is_ok(), at, "has a control character");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(mut sections: serde_json::Value) -> Result<CircuitPolicySpec, ValidationErrors> {
        sections["targetRef"] = json!({"kind": "Service", "name": "payments"});
        CircuitPolicySpec::read(&sections)
    }

    #[test]
    fn an_empty_section_is_on_with_its_defaults_and_an_absent_one_is_off() {
        let spec = read(json!({"retry": {}})).unwrap();
        assert_eq!((spec.retry.unwrap().attempts, spec.breaker), (3, None));
    }

    #[test]
    fn refusals_name_the_field_and_the_cause() {
        for (sections, expected) in [
            (json!({"retry": null}), "spec.retry: is empty"),
            (json!({"retry": {"attemps": 3}}), "spec.retry.attemps: unknown field"),
            (json!({"retry": {"attempts": 0}}), "spec.retry.attempts: 0 is not from 1"),
            (json!({"timeout": 10}), "spec.timeout: 10 is not a duration"),
            (json!({"fallback": {"enqueue": {}, "respond": {}}}), "spec.fallback: needs exactly one"),
            (json!({"fallback": {"service": {"name": "payments"}}}), "spec.fallback.service.name: must name another"),
            (json!({"idempotency": {"declinedStatuses": [200]}}), "spec.idempotency.declinedStatuses: 200"),
            (json!({"idempotency": {"barrier": {}}}), "spec.idempotency.barrier: missing field `postgres`"),
            (
                json!({"idempotency": {"barrier": {"postgres": {"urlFrom": {"name": "a", "key": "b"}, "table": "a."}}}}),
                "spec.idempotency.barrier.postgres.table: a name in PostgreSQL",
            ),
            (json!({"allow": [{"namespace": "*"}]}), "spec.allow[0]: namespace must be"),
            (json!({"routes": [{"name": "a", "match": {"method": "post"}}]}), "spec.routes[0].match.method"),
            (json!({"routes": [{"name": "a", "match": {"pathPrefix": "/a/*"}}]}), "spec.routes[0].match.pathPrefix"),
        ] {
            let refusal = read(sections).unwrap_err().to_string();
            assert!(refusal.starts_with(expected), "{refusal}");
        }
    }
}
