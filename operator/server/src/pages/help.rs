//! What an error code or an alert means.

use axum::{extract::Path, response::Response};
use http::StatusCode;
use maud::{Markup, PreEscaped, html};

use super::{Failure, Page, frame};
use crate::help::{self, Topic};

fn links(topics: impl Iterator<Item = Topic>) -> Markup {
    html! { ul { @for topic in topics { li { a href={ "/help/" (topic.name) } { (topic.name) } } } } }
}

pub async fn index() -> Response {
    let content = html! {
        h1 { "Help" }
        h2 { "Alerts" }
        (links(help::alerts()))
        h2 { "Error codes" }
        (links(help::errors()))
    };
    frame::page("Help", content)
}

pub async fn show(Path(name): Path<String>) -> Page {
    let unknown =
        || Failure(StatusCode::NOT_FOUND, "There is no error code or alert of that name. Help lists them all.".into());
    let topic = help::find(&name).ok_or_else(unknown)?;
    Ok(frame::page(topic.name, html! { h1 { (topic.name) } article { (PreEscaped(topic.html())) } }))
}
