//! Who may do what with runs.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use axum::extract::{FromRequestParts, Path};
use http::{header, request::Parts, uri::Authority};
use sagamesh_crds::saga::Plan;
use sagamesh_net::rejection::Rejection;
use sagamesh_store::RunName;
use sagamesh_wire::{Code, Identity};

use super::Problem;
use crate::Server;

#[derive(Clone)]
pub enum Access {
    Admin,
    Pod(Identity),
}

/// What a request's path names. A handler gets one only if the caller may use that saga.
pub(crate) struct Permitted {
    pub run: RunName,
    /// The Saga as it is now.
    pub plan: Option<Arc<Plan>>,
    /// A signal's name or a verb.
    pub last: String,
    pub is_admin: bool,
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
        let mut take = |name: &str| path.remove(name).unwrap_or_default();
        let run = RunName { namespace: take("namespace"), saga: take("saga"), name: take("id") };
        let last = take("signal") + &take("verb");
        let plan = server.topology().catalog.saga(&run.namespace, &run.saga);

        let access = parts.extensions.get::<Access>();
        let is_admin = matches!(access, Some(Access::Admin));
        let is_guest =
            matches!(access, Some(Access::Pod(Identity::Account { namespace, .. })) if *namespace != run.namespace);
        let permitted = match access {
            Some(Access::Pod(Identity::Account { namespace, name })) if is_guest => {
                // A run outlives its Saga, and so does the right to follow it.
                let governing = if plan.is_some() { plan.clone() } else { server.runs.plan_of(&run).await? };
                let mut allowed = governing.iter().flat_map(|plan| &plan.allow);
                allowed.any(|allowed| {
                    allowed.namespace == *namespace
                        && allowed.service_account.as_ref().is_none_or(|account| account == name)
                })
            }
            Some(Access::Pod(Identity::Account { .. })) => true,
            _ => is_admin,
        };
        if !permitted {
            let detail = "a pod may use the sagas of its own namespace, and those that list it in `allow`";
            return Err(Problem::new(Code::Forbidden, detail));
        }
        Ok(Self { run, plan, last, is_admin, is_guest })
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
