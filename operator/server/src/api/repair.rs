//! Cancelling, repairing and erasing runs: one, or all that match.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{RawQuery, State},
    response::IntoResponse,
};
use http::StatusCode;
use sagamesh_saga::Command;
use sagamesh_wire::Code;
use serde::Deserialize;

use super::{
    Problem,
    access::Permitted,
    runs::{ApiResult, filter, read_json, show},
};
use crate::{
    Server,
    repairs::{Change, MAX_NOTE, Repaired},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Noted {
    #[serde(default)]
    note: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Retry {
    note: String,
    use_current_definition: bool,
}

async fn change(permitted: &Permitted, body: Body, in_bulk: bool) -> Result<Change, Problem> {
    let body = read_json(body).await?;
    if body.get("note").is_some_and(|note| note.text().len() > MAX_NOTE) {
        return Err(Problem::new(Code::TooLarge, format!("a note may be {MAX_NOTE} bytes at most")));
    }
    let note = || serde_json::from_str(body.text()).map(|Noted { note }| note);
    // Only a DELETE has no verb in its path.
    let change = match permitted.last.as_str() {
        "cancel" => note().map(|note| Change::Command(Command::Cancel { note })),
        "retry" | "resolve" | "abandon" | "erase" | "" if !permitted.is_person => {
            return Err(Problem::new(Code::Forbidden, "runs are repaired and erased with the sagamesh command"));
        }
        "retry" => serde_json::from_str(body.text())
            .map(|retry: Retry| Change::retry(retry.note, in_bulk, retry.use_current_definition)),
        "abandon" => note().map(|note| Change::Command(Command::Abandon { note })),
        "resolve" => serde_json::from_str(body.text()).map(Command::Resolve).map(Change::Command),
        "erase" | "" => note().map(|note| Change::Erase { note }),
        _ => return Err(Problem::new(Code::NotFound, "the verbs are cancel, retry, resolve, abandon and erase")),
    };
    change.map_err(|error| Problem::new(Code::BadRequest, error.to_string()))
}

pub async fn one(State(server): State<Arc<Server>>, permitted: Permitted, body: Body) -> ApiResult {
    let changed = server.change(&permitted.run, change(&permitted, body, false).await?, &permitted.by, None).await;
    let view = changed.map_err(|error| Problem::of_run(&permitted.run, error))?;
    Ok(show(if view.phase.is_end() { StatusCode::OK } else { StatusCode::ACCEPTED }, &view))
}

pub async fn all(State(server): State<Arc<Server>>, permitted: Permitted, query: RawQuery, body: Body) -> ApiResult {
    let (change, filter) = (change(&permitted, body, true).await?, filter(&server, &permitted, query).await?);
    if !permitted.is_person {
        return Err(Problem::new(Code::Forbidden, "a pod cancels runs one by one"));
    }
    if !filter.is_narrowed() {
        return Err(Problem::new(
            Code::BadRequest,
            "say which runs, with stuck, cause, label, revision, step or phase",
        ));
    }
    if matches!(&change, Change::Command(Command::Resolve(resolution)) if resolution.body.is_some()) {
        return Err(Problem::new(Code::BadRequest, "a body is one run's response; resolve such runs one by one"));
    }
    let (runs, next) = server.select(filter).await?;
    Ok(axum::Json(Repaired { next, ..server.change_all(&runs, &change, &permitted.by).await }).into_response())
}
