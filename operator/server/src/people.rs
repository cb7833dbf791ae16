//! The people who use the command and the dashboard, and what they may do.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use sagamesh_net::rejection::Rejection;
use sagamesh_store::{Pause, Scope};
use sagamesh_wire::{Code, StoredRequest};
use serde::{Deserialize, Serialize};

/// As Kubernetes' RBAC has them, on the resource `runs` of the group `sagamesh.io`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    /// To start a run.
    Create,
    /// To signal, cancel, repair or pause.
    Update,
    /// To erase.
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }

    fn role(self) -> &'static str {
        if matches!(self, Self::Get | Self::List) { "sagamesh-view-runs" } else { "sagamesh-operate-runs" }
    }
}

#[async_trait]
pub trait Rights: Send + Sync {
    /// Without a namespace, in all of them.
    async fn allow(&self, verb: Verb, namespace: Option<&str>) -> Result<bool, Rejection>;
}

#[derive(Clone)]
pub struct Person {
    /// As a run's timeline shows it.
    pub name: String,
    /// `None` for someone who may do anything.
    pub rights: Option<Arc<dyn Rights>>,
}

impl Person {
    pub(crate) fn at_the_admin_port() -> Self {
        Self { name: "someone at the admin port".into(), rights: None }
    }

    pub(crate) async fn may(&self, verb: Verb, namespace: Option<&str>) -> Result<bool, Rejection> {
        let Some(rights) = &self.rights else { return Ok(true) };
        rights.allow(verb, namespace).await
    }

    pub(crate) async fn require(&self, verb: Verb, namespace: Option<&str>) -> Result<(), Rejection> {
        if self.may(verb, namespace).await? {
            return Ok(());
        }
        let place = namespace.map_or_else(|| "all namespaces".into(), |namespace| format!("the namespace {namespace}"));
        let (name, role, verb) = (&self.name, verb.role(), verb.name());
        let detail = format!(
            "{name} lacks the permission to {verb} runs.sagamesh.io in {place}; the ClusterRole {role} grants it"
        );
        Err(Rejection::new(Code::Forbidden, detail))
    }

    /// Those of these namespaces whose runs they may list.
    pub(crate) async fn sees(&self, namespaces: Vec<&String>) -> Result<BTreeSet<String>, Rejection> {
        let all = BTreeSet::from_iter(namespaces.into_iter().cloned());
        if self.may(Verb::List, None).await? {
            return Ok(all);
        }
        let (all, mut seen) = (Vec::from_iter(all), BTreeSet::new());
        for some in all.chunks(16) {
            let asked = Vec::from_iter(some.iter().map(|namespace| self.may(Verb::List, Some(namespace))));
            let allowed = futures::future::try_join_all(asked).await?;
            seen.extend(some.iter().zip(allowed).filter(|(_, is_allowed)| *is_allowed).map(|(name, _)| name.clone()));
        }
        Ok(seen)
    }

    /// Those of their namespaces, and those of all.
    pub(crate) async fn pauses_among(&self, mut pauses: Vec<Pause>) -> Result<Vec<Pause>, Rejection> {
        let scopes = pauses.iter().flat_map(|pause| pause.except.iter().chain([&pause.scope]));
        let seen = self.sees(Vec::from_iter(scopes.filter_map(|scope| scope.namespace.as_ref()))).await?;
        let is_seen = |scope: &Scope| scope.namespace.as_ref().is_none_or(|namespace| seen.contains(namespace));
        pauses.retain(|pause| is_seen(&pause.scope));
        pauses.iter_mut().for_each(|pause| pause.except.retain(is_seen));
        Ok(pauses)
    }
}

/// Shows that a `SignIn` is the sender's, and is exchanged for a ticket.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    pub namespace: String,
    pub name: String,
    pub secret: String,
}

/// A request on its way through the API server's proxy, which would rewrite a page's links if it saw them.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub ticket: String,
    pub request: StoredRequest,
}
