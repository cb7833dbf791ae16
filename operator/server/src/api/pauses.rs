//! Pausing and resuming.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Query, State, rejection::QueryRejection},
    response::IntoResponse,
};
use sagamesh_engine::Error;
use sagamesh_store::{Pause, Scope};
use sagamesh_wire::Code;
use serde::{Deserialize, Serialize};

use super::{Problem, access::Access, runs::ApiResult, selection::require_known};
use crate::{
    Server,
    people::{Person, Verb},
};

/// What a pause or a resume ended, and what is in force after it.
#[derive(Serialize, Deserialize)]
pub struct Switched {
    pub ended: Vec<Pause>,
    pub pauses: Vec<Pause>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    namespace: Option<String>,
    saga: Option<String>,
}

type Request = (State<Arc<Server>>, Extension<Access>, Result<Query<Selection>, QueryRejection>);

fn person((_, Extension(access), _): &Request) -> Result<&Person, Problem> {
    match access {
        Access::Person(person) => Ok(person),
        Access::Pod(_) => Err(Problem::new(Code::Forbidden, "pauses are made with the sagamesh command")),
    }
}

/// What is to be paused or resumed, if the person may do that.
async fn scope(request @ (.., query): &Request) -> Result<Scope, Problem> {
    let person = person(request)?;
    let Query(Selection { namespace, saga }) =
        query.as_ref().map_err(|error| Problem::new(Code::BadRequest, error.body_text()))?;
    let is_name = |name: &String| !name.is_empty() && !name.contains(char::is_control);
    if (saga.is_some() && namespace.is_none()) || !namespace.iter().chain(saga).all(is_name) {
        return Err(Problem::new(Code::BadRequest, "name a namespace, a namespace and a saga, or nothing"));
    }
    person.require(Verb::Update, namespace.as_deref()).await?;
    Ok(Scope { namespace: namespace.clone(), saga: saga.clone() })
}

pub async fn list(request: Request) -> ApiResult {
    let pauses = request.0.store.read_pauses().await.map_err(Error::from)?.in_force();
    Ok(axum::Json(person(&request)?.pauses_among(pauses).await?).into_response())
}

pub async fn pause(request: Request) -> ApiResult {
    let (scope, server) = (scope(&request).await?, &request.0);
    require_known(server, &scope).await?;
    switch(server, person(&request)?, scope, true).await
}

pub async fn resume(request: Request) -> ApiResult {
    switch(&request.0, person(&request)?, scope(&request).await?, false).await
}

async fn switch(server: &Server, person: &Person, scope: Scope, paused: bool) -> ApiResult {
    let mut ended = server.store.read_pauses().await.map_err(Error::from)?.in_force();
    let overlaps = |pause: &Pause| {
        let is_resumed = pause.except.iter().any(|part| part.covers(&scope));
        (pause.scope.covers(&scope) || scope.covers(&pause.scope)) && !is_resumed
    };
    ended.retain(|pause| !paused && overlaps(pause));
    // Such as the one that followed the store's going back, which is not one namespace's to end.
    if ended.iter().any(|pause| pause.scope.namespace.is_none()) {
        person.require(Verb::Update, None).await?;
    }
    if paused || !ended.is_empty() {
        server.store.set_paused(scope.clone(), paused).await.map_err(Error::from)?;
        tracing::warn!(%scope, by = person.name, "{}", if paused { "paused" } else { "resumed" });
    }
    let pauses = server.store.watch_pauses().borrow().in_force();
    Ok(axum::Json(Switched { ended, pauses: person.pauses_among(pauses).await? }).into_response())
}
