//! The dashboard's pages. They are rendered here, work without scripts, and load nothing from elsewhere.

mod diagram;
mod events;
mod forms;
mod frame;
mod group;
mod help;
mod list;
mod overview;
mod repair;
mod run;
mod search;
mod services;
mod table;
mod timeline;
mod words;

use std::sync::Arc;

use axum::{
    Router,
    extract::{FromRequestParts, Query},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header, request::Parts};
use maud::html;
use sagamesh_engine::Error;
use sagamesh_net::rejection::Rejection;
use sagamesh_wire::Code;
use serde::de::DeserializeOwned;
pub use words::{age, count};

use crate::{Server, api::Access, people::Person};

pub fn router() -> Router<Arc<Server>> {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::show))
        .route("/runs", get(list::show).post(group::submit))
        .route("/search", get(search::show))
        .route("/run", get(run::show).post(repair::submit))
        .route("/events", get(events::show))
        .route("/services", get(services::show))
        .route("/help", get(help::index))
        .route("/help/{name}", get(help::show))
        .route("/style.css", file("text/css", include_str!("pages/style.css")))
        .route("/live.js", file("text/javascript", include_str!("pages/live.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("pages/icon.svg")))
}

type Page = Result<Response, Failure>;

pub struct Failure(StatusCode, String);

impl From<Rejection> for Failure {
    fn from(Rejection { code, detail, .. }: Rejection) -> Self {
        Self(
            if code == Code::Forbidden { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE },
            detail + ".",
        )
    }
}

impl From<sagamesh_store::Error> for Failure {
    fn from(error: sagamesh_store::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => {
                Self(StatusCode::NOT_FOUND, "There is no such run. Its retention may have ended.".into())
            }
            Error::Store(error) => Self(StatusCode::SERVICE_UNAVAILABLE, format!("The store failed: {error}")),
            refusal => Self(StatusCode::CONFLICT, words::sentence(&refusal.to_string())),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let title = self.0.canonical_reason().unwrap_or_default();
        (self.0, frame::page(title, html! { h1 { (title) } p { (self.1) } })).into_response()
    }
}

/// Whoever is looking.
struct Viewer(Person);

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        match parts.extensions.get() {
            Some(Access::Person(person)) => Ok(Self(person.clone())),
            _ => Err(Failure(StatusCode::FORBIDDEN, "The pages are for people.".into())),
        }
    }
}

/// A page's query. Names go there and not in the path, where a browser would resolve an id such as `..`.
struct PageQuery<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for PageQuery<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let refuse = |why: String| Failure(StatusCode::BAD_REQUEST, why);
        if parts.uri.query().is_some_and(|query| query.contains("%00")) {
            return Err(refuse("The address has a NUL character.".into()));
        }
        Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(|error| refuse(error.body_text()))
    }
}
