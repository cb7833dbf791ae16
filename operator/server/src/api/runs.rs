//! Starting, reading, listing and signalling runs.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{RawQuery, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use sagamesh_crds::Json;
use sagamesh_engine::{Error, StartOptions};
use sagamesh_net::{body, http::key, memory::Memory};
use sagamesh_saga::{Command, Parent, Phase, RunView, Starter};
use sagamesh_store::{Filter, Scope};
use sagamesh_wire::{Code, Digest, headers::CLIENT};

use super::{Problem, access::Permitted, location, selection};
use crate::{Server, repairs::Change};

const LONGEST_WAIT: u64 = 300;

pub type ApiResult = Result<Response, Problem>;

pub async fn read_json(body: Body) -> Result<Json, Problem> {
    body::read_json(body::Body::wrap(body), &mut Memory::default().lease(), Json::parse).await.map_err(Problem)
}

/// `Prefer: wait=10` (RFC 7240). A preference that cannot be read is ignored.
fn wait(headers: &HeaderMap) -> Duration {
    let preferences = headers
        .get_all("prefer")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|line| line.split([',', ';']));
    let mut waits = preferences
        .filter_map(|preference| preference.split_once('='))
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case("wait"));
    let seconds = waits.next().and_then(|(_, seconds)| seconds.trim().trim_matches('"').parse().ok());
    Duration::from_secs(seconds.unwrap_or(0).min(LONGEST_WAIT))
}

pub fn show(status: StatusCode, view: &RunView) -> Response {
    (status, [("sagamesh-phase", view.phase.to_string())], axum::Json(view)).into_response()
}

pub async fn start(
    State(server): State<Arc<Server>>,
    Permitted { run, plan, is_guest, .. }: Permitted,
    headers: HeaderMap,
    body: Body,
) -> ApiResult {
    let starter = headers.get(CLIENT).map(|credentials| Starter::Client(Digest::of([credentials])));
    let (input, options) =
        (read_json(body).await?, StartOptions { parent: Parent::read(&headers), starter, ..StartOptions::default() });
    let view = match server.runs.start(&run, plan.as_ref(), input, options, wait(&headers)).await {
        Err(Error::NotFound) => {
            return Err(Problem::new(Code::NotFound, format!("there is no Saga {}/{}", run.namespace, run.saga)));
        }
        Err(Error::Locked(_)) if is_guest => {
            return Err(Problem::new(Code::Locked, "another run holds one of its locks"));
        }
        started => started?,
    };
    let status = if view.phase.is_end() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok(([(header::LOCATION, location(&run))], show(status, &view)).into_response())
}

pub async fn start_with_key(
    server: State<Arc<Server>>,
    mut permitted: Permitted,
    headers: HeaderMap,
    body: Body,
) -> ApiResult {
    permitted.run.name = key::read(&headers).map_err(Problem)?.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
    start(server, permitted, headers, body).await
}

pub async fn get(State(server): State<Arc<Server>>, permitted: Permitted, headers: HeaderMap) -> ApiResult {
    let run = &permitted.run;
    let mut view = server.run(run, wait(&headers)).await.map_err(|error| Problem::of_run(run, error))?;
    // Requests and people's names are for the Saga's own namespace.
    view.history.iter_mut().filter(|_| permitted.is_guest).for_each(|item| (item.request, item.by) = (None, None));
    if permitted.is_guest && view.phase == Phase::Pending {
        (view.reason, view.waits_for) = (None, None);
    }
    Ok(show(StatusCode::OK, &view))
}

pub async fn signal(
    State(server): State<Arc<Server>>,
    Permitted { run, last, by, .. }: Permitted,
    body: Body,
) -> ApiResult {
    let command = Command::Signal { name: last, body: read_json(body).await? };
    let changed = server.change(&run, Change::Command(command), &by, None).await;
    Ok(show(StatusCode::ACCEPTED, &changed.map_err(|error| Problem::of_run(&run, error))?))
}

pub async fn filter(server: &Server, permitted: &Permitted, RawQuery(query): RawQuery) -> Result<Filter, Problem> {
    let Permitted { run, is_person, .. } = permitted;
    let saga = Some(run.saga.clone()).filter(|saga| !saga.is_empty());
    if *is_person && saga.is_some() {
        selection::require_known(server, &Scope { namespace: Some(run.namespace.clone()), saga: saga.clone() }).await?;
    }
    let all = Filter { namespace: run.namespace.clone(), saga, limit: 100, ..Filter::default() };
    selection::select(all, selection::parameters(query.as_deref()).iter())
        .map_err(|why| Problem::new(Code::BadRequest, why))
}

pub async fn list(State(server): State<Arc<Server>>, permitted: Permitted, query: RawQuery) -> ApiResult {
    Ok(axum::Json(server.listings.list(filter(&server, &permitted, query).await?).await?).into_response())
}
