//! A CircuitPolicy as sidecars apply it: defaults filled in, and each route complete in itself.

use std::{sync::Arc, time::Duration};

use crate::path;
use http::Method;
use serde::{Deserialize, Serialize};

use super::{Digest, ServicePort, StoredResponse};
use crate::{Backoff, VERSION};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub routes: Vec<Route>,
    pub otherwise: Rules,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub method: Option<String>,
    pub path_prefix: String,
    pub rules: Rules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// Overrides what the method says.
    pub idempotent: Option<bool>,
    pub timeout: Option<Duration>,
    pub retry: Option<RetryRule>,
    pub breaker: Option<BreakerRule>,
    pub bulkhead: Option<BulkheadRule>,
    pub idempotency: Option<Idempotency>,
    pub fallback: Option<Fallback>,
    pub allow: Option<Vec<Allowed>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryRule {
    /// Routes that inherit a section share its state: 0 is the policy's own, and `n` belongs to the nth route.
    pub scope: usize,
    pub attempts: u32,
    pub per_try_timeout: Option<Duration>,
    pub statuses: Vec<u16>,
    pub backoff: Backoff,
    pub budget: BudgetRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetRule {
    pub percent: u32,
    pub min_per_second: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BreakerRule {
    pub scope: usize,
    pub consecutive_failures: u32,
    pub failure_rate: u32,
    pub slow_call: Option<SlowCall>,
    pub window: Duration,
    pub minimum_calls: u32,
    pub open_for: Duration,
    pub probes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    pub longer_than: Duration,
    pub rate: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BulkheadRule {
    pub scope: usize,
    pub max_concurrent: u32,
    pub max_waiting: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    pub keys: Keys,
    pub ttl: Duration,
    pub wait: Duration,
    pub max_run: Duration,
    pub declined_statuses: Vec<u16>,
    pub credential_headers: Vec<String>,
    /// Whether every header whose name suggests a credential counts too.
    #[serde(default)]
    pub guesses_credentials: bool,
    pub scope_headers: Vec<String>,
    /// The id of the barrier that the service keeps. Only the operator knows where that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barrier: Option<Digest>,
}

impl Default for Idempotency {
    /// What holds for a saga's call to a Service whose policy has no `idempotency` section.
    fn default() -> Self {
        Self {
            keys: Keys::Optional,
            ttl: Duration::from_hours(24),
            wait: Duration::from_secs(10),
            max_run: Duration::from_mins(5),
            declined_statuses: Vec::new(),
            credential_headers: ["authorization", "cookie", "x-api-key"].map(String::from).into(),
            guesses_credentials: true,
            scope_headers: Vec::new(),
            barrier: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keys {
    Optional,
    Required,
    Generate,
    /// Of a newer version. It counts as `Optional`, so a key that is sent still holds.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fallback {
    Respond(StoredResponse),
    Service(ServicePort),
    LastGood {
        max_age: Duration,
    },
    Enqueue,
    /// Of a newer version. The caller gets the failure.
    #[serde(untagged)]
    Unknown(serde_json::Value),
}

impl Keys {
    /// The first version that knows it.
    fn since(self) -> u32 {
        match self {
            Self::Optional | Self::Required | Self::Generate => 1,
            Self::Unknown => VERSION + 1,
        }
    }
}

impl Fallback {
    /// The first version that knows it.
    fn since(&self) -> u32 {
        match self {
            Self::Respond(_) | Self::Service(_) | Self::LastGood { .. } | Self::Enqueue => 1,
            Self::Unknown(_) => VERSION + 1,
        }
    }
}

/// A namespace, or one ServiceAccount or Saga in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub namespace: String,
    pub service_account: Option<String>,
    pub saga: Option<String>,
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.method.iter().try_for_each(|method| write!(f, "{method} "))?;
        f.write_str(&self.path_prefix)
    }
}

impl Rules {
    pub const NONE: Self = Self {
        idempotent: None,
        timeout: None,
        retry: None,
        breaker: None,
        bulkhead: None,
        idempotency: None,
        fallback: None,
        allow: None,
    };

    pub fn is_idempotent(&self, method: &Method) -> bool {
        self.idempotent.unwrap_or_else(|| method.is_idempotent())
    }

    pub fn declined_statuses(&self) -> &[u16] {
        self.idempotency.as_ref().map_or(&[], |idempotency| &idempotency.declined_statuses)
    }
}

impl Policy {
    /// Without the variants that a sidecar of this version does not know. One of version 1 would drop the whole message
    /// for them, and with it the Service's endpoints.
    pub fn for_version(self: Arc<Self>, version: u32) -> Arc<Self> {
        let lacks_fallback = |rules: &Rules| rules.fallback.as_ref().is_some_and(|fallback| fallback.since() > version);
        let lacks_keys = |rule: &Idempotency| rule.keys.since() > version;
        if !self.all_rules().any(|rules| lacks_fallback(rules) || rules.idempotency.as_ref().is_some_and(lacks_keys)) {
            return self;
        }
        let mut policy = Arc::unwrap_or_clone(self);
        for rules in policy.routes.iter_mut().map(|route| &mut route.rules).chain([&mut policy.otherwise]) {
            if lacks_fallback(rules) {
                rules.fallback = None;
            }
            if let Some(rule) = rules.idempotency.as_mut().filter(|rule| lacks_keys(rule)) {
                rule.keys = Keys::Optional;
            }
        }
        policy.into()
    }

    pub fn rules(&self, method: &Method, path: &str) -> &Rules {
        if self.routes.is_empty() {
            return &self.otherwise;
        }
        let path = path::meaning(path);
        self.first(method, |prefix| is_under(&path, prefix))
    }

    /// The rules under each way in which a server might read the path. A caller must be allowed by all of them, or
    /// `/public/../admin` and `/ADMIN` would get round a protected route.
    pub fn readings(&self, method: &Method, spelled: &str) -> [&Rules; 5] {
        if self.routes.is_empty() {
            return [&self.otherwise; 5];
        }
        let folded = |path: &str| self.first(method, |prefix| is_under(path, &prefix.to_lowercase()));
        let literal = self.first(method, |prefix| is_under(spelled, prefix));
        if path::is_plain(spelled) {
            let folded = folded(spelled);
            return [literal, literal, folded, folded, folded];
        }
        let [resolved, unresolved] = path::Lenient::new(spelled, true).paths().map(|path| folded(&path));
        [literal, self.rules(method, spelled), folded(&path::meaning(spelled).to_lowercase()), resolved, unresolved]
    }

    /// The one that these rules belong to.
    pub fn route_of(&self, rules: &Rules) -> Option<&Route> {
        self.routes.iter().find(|route| std::ptr::eq(&route.rules, rules))
    }

    pub fn all_rules(&self) -> impl Iterator<Item = &Rules> {
        std::iter::once(&self.otherwise).chain(self.routes.iter().map(|route| &route.rules))
    }

    fn first(&self, method: &Method, covers: impl Fn(&str) -> bool) -> &Rules {
        // Servers answer HEAD with their GET handler.
        let takes = |wanted: &str| wanted == method || (wanted == "GET" && method == Method::HEAD);
        let found = self.routes.iter().find(|r| r.method.as_deref().is_none_or(takes) && covers(&r.path_prefix));
        found.map_or(&self.otherwise, |route| &route.rules)
    }
}

/// Whole segments only: `/search` covers `/search/all`, and not `/searchlight`.
fn is_under(path: &str, prefix: &str) -> bool {
    let prefix = prefix.trim_end_matches('/');
    prefix.is_empty() || path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn protecting(prefix: &str) -> Policy {
        let rules = Rules { allow: Some(Vec::new()), ..Rules::NONE };
        Policy { routes: vec![Route { method: None, path_prefix: prefix.into(), rules }], otherwise: Rules::NONE }
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        let policy = protecting("/admin");
        let covered = |path| policy.rules(&Method::GET, path).allow.is_some();
        assert!(covered("/admin") && covered("/admin/") && covered("/admin/users"));
        assert!(!covered("/administrator") && !covered("/") && !covered("/x/admin"));
    }

    #[test]
    fn no_spelling_of_a_path_gets_round_a_route() {
        let policy = protecting("/admin");
        for path in [
            "//admin",
            "/./admin",
            "/x/../admin",
            "/x/%2e%2e/admin",
            "/%61dmin",
            "/admin;v=1/users",
            "/x/..;/admin",
            "/x\\..\\admin",
            "/admin%2fusers",
            "/ADMIN",
            "/admin.",
            "/%2561dmin",
            "/x/../ADMIN/%252e%252e",
            "/admin/../x",
            "/ADMIN/files/..%2f..%2fx",
            "/%61dmin/files/..%2f..%2fx",
        ] {
            assert!(policy.readings(&Method::GET, path).iter().any(|rules| rules.allow.is_some()), "{path}");
        }
    }
}
