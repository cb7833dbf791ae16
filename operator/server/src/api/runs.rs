//! Starting, reading, listing and signalling runs.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Query, State, rejection::QueryRejection},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use sagamesh_crds::Json;
use sagamesh_engine::{Error, StartOptions};
use sagamesh_net::{body, http::key, memory::Memory};
use sagamesh_saga::{Command, Parent, Phase, RunView, Starter};
use sagamesh_store::Filter;
use sagamesh_wire::{Code, Digest, headers::CLIENT};
use serde::Deserialize;

use super::{Problem, access::Permitted, location};
use crate::Server;

const LONGEST_WAIT: u64 = 300;
const MAX_PAGE: usize = 1000;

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
    let mut view = server.runs.get(&permitted.run, wait(&headers)).await?;
    if permitted.is_guest && view.phase == Phase::Pending {
        (view.reason, view.waits_for) = (None, None);
    }
    Ok(show(StatusCode::OK, &view))
}

pub async fn signal(
    State(server): State<Arc<Server>>,
    Permitted { run, last, .. }: Permitted,
    body: Body,
) -> ApiResult {
    let command = Command::Signal { name: last, body: read_json(body).await? };
    Ok(show(StatusCode::ACCEPTED, &server.runs.command(&run, command).await?))
}

/// An empty value is the same as none.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub struct Selection {
    phase: String,
    step: String,
    stuck: String,
    unconfirmed: String,
    limit: String,
    #[serde(rename = "continue")]
    after: String,
}

pub fn filter(permitted: &Permitted, query: Result<Query<Selection>, QueryRejection>) -> Result<Filter, Problem> {
    fn value<T>(text: &str, expected: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Problem> {
        let refusal = || Problem::new(Code::BadRequest, format!("{text:?} is not {expected}"));
        (!text.is_empty()).then(|| read(text).ok_or_else(refusal)).transpose()
    }
    let Query(query) = query.map_err(|error| Problem::new(Code::BadRequest, error.body_text()))?;
    let phases = Phase::ALL.map(|phase| phase.to_string());
    Ok(Filter {
        namespace: permitted.run.namespace.clone(),
        saga: Some(permitted.run.saga.clone()).filter(|saga| !saga.is_empty()),
        phase: value(&query.phase, &format!("one of {}", phases.join(", ")), |text| {
            phases.iter().find(|phase| phase.eq_ignore_ascii_case(text)).cloned()
        })?,
        step: value(&query.step, "a step's name", |text| (!text.contains(['\0', ' '])).then(|| text.to_owned()))?,
        stuck: value(&query.stuck, "true or false", |text| text.parse().ok())?,
        unconfirmed: value(&query.unconfirmed, "true or false", |text| text.parse().ok())?,
        before: value(&query.after, "a `continue` of an earlier page", |text| text.parse().ok())?,
        limit: value(&query.limit, "a limit from 1 to 1000", |text| {
            text.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit))
        })?
        .unwrap_or(100),
    })
}

pub async fn list(
    State(server): State<Arc<Server>>,
    permitted: Permitted,
    query: Result<Query<Selection>, QueryRejection>,
) -> ApiResult {
    Ok(axum::Json(server.listings.list(filter(&permitted, query)?).await?).into_response())
}
