//! Who is calling, and whether a policy allows them.

use std::fmt;

use http::HeaderMap;
use sagamesh_wire::{Allowed, Caller, Identity, Rules, headers};

pub struct Principal<'a> {
    connection: &'a Caller,
    role: Role,
}

enum Role {
    /// Whoever is at the other end of the connection.
    Themselves,
    Saga {
        namespace: String,
        name: String,
    },
    /// The engine, delivering what this caller enqueued.
    Enqueuer(Caller),
}

impl<'a> Principal<'a> {
    /// `ours` are the request's `Sagamesh-*` headers, which only the operator's word makes true.
    pub fn new(connection: &'a Caller, ours: &HeaderMap) -> Self {
        let text = |name| ours.get(name).filter(|_| *connection == Caller::Known(Identity::Operator))?.to_str().ok();
        let role = if let Some(identity) = text(headers::ON_BEHALF_OF).and_then(Identity::from_uri) {
            Role::Enqueuer(Caller::Known(identity))
        } else if let Some((namespace, name)) = text(headers::SAGA).and_then(|saga| saga.split_once('/')) {
            Role::Saga { namespace: namespace.into(), name: name.into() }
        } else {
            Role::Themselves
        };
        Self { connection, role }
    }

    pub fn is_engine(&self) -> bool {
        !matches!(self.role, Role::Themselves)
    }

    /// In whose name the call is made.
    pub fn caller(&self) -> &Caller {
        match &self.role {
            Role::Enqueuer(caller) => caller,
            Role::Themselves | Role::Saga { .. } => self.connection,
        }
    }

    pub fn may(&self, rules: &Rules) -> bool {
        rules.allow.as_ref().is_none_or(|list| list.iter().any(|allowed| self.is(allowed)))
    }

    fn is(&self, allowed: &Allowed) -> bool {
        let fits = |own: &Option<String>, other: &Option<String>, namespace: &str, name: &str| {
            allowed.namespace == namespace && other.is_none() && own.as_deref().is_none_or(|own| own == name)
        };
        match (&self.role, self.caller()) {
            (Role::Saga { namespace, name }, _) => fits(&allowed.saga, &allowed.service_account, namespace, name),
            (_, Caller::Known(Identity::Account { namespace, name })) => {
                fits(&allowed.service_account, &allowed.saga, namespace, name)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Principal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.role, self.caller()) {
            (Role::Saga { namespace, name }, _) => write!(f, "Saga {namespace}/{name}"),
            (_, Caller::Known(identity)) => identity.fmt(f),
            (_, Caller::At(_)) => f.write_str("a caller without a sidecar"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(service_account: Option<&str>, saga: Option<&str>) -> Rules {
        let allowed = Allowed {
            namespace: "shop".into(),
            service_account: service_account.map(String::from),
            saga: saga.map(String::from),
        };
        Rules { allow: Some(vec![allowed]), ..Rules::NONE }
    }

    #[test]
    fn only_the_operator_can_speak_for_a_saga() {
        let ours = HeaderMap::from_iter([(headers::SAGA, "shop/checkout".parse().unwrap())]);
        let rules = allowing(None, Some("checkout"));
        assert!(Principal::new(&Caller::Known(Identity::Operator), &ours).may(&rules));
        assert!(!Principal::new(&Caller::Known(Identity::account("shop", "checkout")), &ours).may(&rules));
        assert!(!Principal::new(&Caller::At([10, 0, 0, 1].into()), &ours).may(&rules));
    }

    #[test]
    fn an_entry_names_one_account_or_a_whole_namespace() {
        let may = |namespace, name, rules: &Rules| {
            Principal::new(&Caller::Known(Identity::account(namespace, name)), &HeaderMap::new()).may(rules)
        };
        let (orders, shop) = (allowing(Some("orders"), None), allowing(None, None));
        assert!(may("shop", "orders", &orders) && may("shop", "web", &shop) && may("web", "web", &Rules::NONE));
        assert!(!may("shop", "web", &orders) && !may("web", "orders", &orders) && !may("web", "web", &shop));
    }
}
