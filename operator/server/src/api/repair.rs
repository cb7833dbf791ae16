//! Cancelling and repairing runs: one, or all that match.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Query, State, rejection::QueryRejection},
    response::IntoResponse,
};
use http::StatusCode;
use sagamesh_engine::Error;
use sagamesh_saga::Command;
use sagamesh_store::RunName;
use sagamesh_wire::Code;
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    access::Permitted,
    runs::{ApiResult, Selection, filter, read_json, show},
};
use crate::Server;

pub const MAX_NOTE: usize = 2000;

/// What was done to one page of the runs that match.
#[derive(Default, Serialize, Deserialize)]
pub struct Repaired {
    pub done: Vec<String>,
    /// The reason, by id.
    pub refused: std::collections::BTreeMap<String, String>,
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

async fn command(permitted: &Permitted, body: Body, in_bulk: bool) -> Result<Command, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Noted {
        #[serde(default)]
        note: String,
    }
    let body = read_json(body).await?;
    if body.get("note").is_some_and(|note| note.text().len() > MAX_NOTE) {
        return Err(Problem::new(Code::TooLarge, format!("a note may be {MAX_NOTE} bytes at most")));
    }
    let note = || serde_json::from_str(body.text()).map(|Noted { note }| note);
    let command = match permitted.last.as_str() {
        "cancel" => note().map(|note| Command::Cancel { note }),
        "retry" | "resolve" | "abandon" if !permitted.is_admin => {
            return Err(Problem::new(Code::Forbidden, "repairs are made on the admin port, with the sagamesh command"));
        }
        "retry" => note().map(|note| Command::Retry { note, in_bulk }),
        "abandon" => note().map(|note| Command::Abandon { note }),
        "resolve" => serde_json::from_str(body.text()).map(Command::Resolve),
        _ => return Err(Problem::new(Code::NotFound, "the verbs are cancel, retry, resolve and abandon")),
    };
    command.map_err(|error| Problem::new(Code::BadRequest, error.to_string()))
}

pub async fn one(State(server): State<Arc<Server>>, permitted: Permitted, body: Body) -> ApiResult {
    let view = server.runs.command(&permitted.run, command(&permitted, body, false).await?).await?;
    Ok(show(if view.phase.is_end() { StatusCode::OK } else { StatusCode::ACCEPTED }, &view))
}

pub async fn all(
    State(server): State<Arc<Server>>,
    permitted: Permitted,
    query: Result<Query<Selection>, QueryRejection>,
    body: Body,
) -> ApiResult {
    let (command, filter) = (command(&permitted, body, true).await?, filter(&permitted, query)?);
    if !permitted.is_admin {
        return Err(Problem::new(Code::Forbidden, "a pod cancels runs one by one"));
    }
    if filter.phase.is_none() && filter.step.is_none() && filter.stuck.is_none() && filter.unconfirmed.is_none() {
        return Err(Problem::new(Code::BadRequest, "say which runs, with stuck, step or phase"));
    }
    if matches!(&command, Command::Resolve(resolution) if resolution.body.is_some()) {
        return Err(Problem::new(Code::BadRequest, "a body is one run's response; resolve such runs one by one"));
    }
    let page = server.listings.list(filter).await?;
    let names: Vec<_> = page.items.into_iter().map(|run| RunName { name: run.id, ..permitted.run.clone() }).collect();
    let results = futures::future::join_all(names.iter().map(|name| server.runs.command(name, command.clone()))).await;
    let mut repaired = Repaired { next: page.next, ..Repaired::default() };
    for (name, result) in names.into_iter().zip(results) {
        match result {
            Ok(_) => repaired.done.push(name.name),
            Err(Error::NotFound) => {}
            Err(refusal) => drop(repaired.refused.insert(name.name, refusal.to_string())),
        }
    }
    Ok(axum::Json(repaired).into_response())
}
