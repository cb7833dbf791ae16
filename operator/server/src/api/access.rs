//! Who may do what with runs.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use axum::extract::{FromRequestParts, Path};
use http::{Method, header, request::Parts, uri::Authority};
use sagamesh_crds::{Allowed, saga::Plan};
use sagamesh_net::rejection::Rejection;
use sagamesh_store::RunName;
use sagamesh_wire::{Code, Identity};

use super::Problem;
use crate::{
    Server,
    people::{Person, Verb},
};

#[derive(Clone)]
pub enum Access {
    Person(Person),
    Pod(Identity),
}

/// What a request's path names. A handler gets one only if the caller may use that saga.
pub(crate) struct Permitted {
    pub run: RunName,
    /// The Saga as it is now.
    pub plan: Option<Arc<Plan>>,
    /// A signal's name or a verb.
    pub last: String,
    pub is_person: bool,
    /// Who is asking, as a timeline shows it.
    pub by: String,
    /// A pod of another namespace. It may use this saga, and is not told of the runs of others.
    pub is_guest: bool,
}

impl FromRequestParts<Arc<Server>> for Permitted {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, server).await;
        let Path(mut path) = path.map_err(|error| Problem::new(Code::BadRequest, error.body_text()))?;
        if path.values().any(|part| part.contains('\0')) {
            return Err(Problem::new(Code::BadRequest, "the path has a NUL character"));
        }
        let is_signal = path.contains_key("signal");
        let mut take = |name: &str| path.remove(name).unwrap_or_default();
        let run = RunName { namespace: take("namespace"), saga: take("saga"), name: take("id") };
        let last = take("signal") + &take("verb");
        let plan = server.topology().catalog.saga(&run.namespace, &run.saga);

        let (namespace, account) = match parts.extensions.get::<Access>() {
            Some(Access::Person(person)) => {
                person.require(verb(&parts.method, &run, &last, is_signal), Some(&run.namespace)).await?;
                return Ok(Self { run, plan, last, is_person: true, by: person.name.clone(), is_guest: false });
            }
            Some(Access::Pod(Identity::Account { namespace, name })) => (namespace, name),
            _ => return Err(not_allowed()),
        };
        let is_guest = *namespace != run.namespace;
        if is_guest {
            // A run outlives its Saga, and so does the right to follow it.
            let governing = if plan.is_some() { plan.clone() } else { server.runs.plan_of(&run).await? };
            let admits = |allowed: &Allowed| {
                allowed.namespace == *namespace && allowed.service_account.as_ref().is_none_or(|own| own == account)
            };
            if !governing.iter().flat_map(|plan| &plan.allow).any(admits) {
                return Err(not_allowed());
            }
        }
        Ok(Self { run, plan, last, is_person: false, by: Identity::account(namespace, account).to_string(), is_guest })
    }
}

fn not_allowed() -> Problem {
    Problem::new(Code::Forbidden, "a pod may use the sagas of its own namespace, and those that list it in `allow`")
}

fn verb(method: &Method, run: &RunName, last: &str, is_signal: bool) -> Verb {
    match last {
        _ if method.is_safe() && run.name.is_empty() => Verb::List,
        _ if method.is_safe() => Verb::Get,
        _ if method == Method::DELETE => Verb::Delete,
        "erase" if !is_signal => Verb::Delete,
        "" => Verb::Create,
        _ => Verb::Update,
    }
}

impl Access {
    /// A web page can make its visitor's browser call a local port, directly or by rebinding its own name to it.
    pub fn screen(&self, request: &Parts) -> Result<(), Rejection> {
        let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).or(request.uri.authority().map(Authority::as_str)).unwrap_or_default();
        if matches!(self, Self::Pod(_)) || is_own_site(host, text(header::ORIGIN)) {
            return Ok(());
        }
        Err(Rejection::new(
            Code::Forbidden,
            "call the admin port as localhost or by its address, and not from another site",
        ))
    }
}

fn is_own_site(host: &str, origin: Option<&str>) -> bool {
    let is_local =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    host.parse::<Authority>().is_ok_and(|authority| is_local(authority.host()))
        && origin.is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_name_and_its_own_origin_pass() {
        assert!(is_own_site("localhost:7400", None) && is_own_site("[::1]:7400", Some("http://[::1]:7400")));
        assert!(!is_own_site("rebound.example:7400", None) && !is_own_site("", None));
        for origin in ["http://other.example", "http://localhost:8080", "null"] {
            assert!(!is_own_site("localhost:7400", Some(origin)), "{origin}");
        }
    }
}
