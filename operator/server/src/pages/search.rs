//! The runs that a word finds.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::html;
use sagamesh_store::Matches;
use serde::Deserialize;

use super::{
    Page, PageQuery, Viewer, frame,
    list::PAGE,
    table,
    words::{count, run_link},
};
use crate::Server;

#[derive(Deserialize)]
pub struct Search {
    id: String,
}

pub async fn show(
    State(server): State<Arc<Server>>,
    Viewer(viewer): Viewer,
    PageQuery(Search { id }): PageQuery<Search>,
) -> Page {
    let (text, mut sagas) = (id.trim(), server.store.sagas().await?);
    let seen = viewer.sees(sagas.iter().map(|(namespace, _)| namespace).collect()).await?;
    sagas.retain(|(namespace, _)| seen.contains(namespace));
    let (found, total) = server.listings.search(text, sagas, PAGE).await?;
    // Anything less could be another customer's order.
    if let [(namespace, run)] = &found[..]
        && run.id == text
    {
        return Ok(Redirect::to(&run_link(namespace, &run.saga, &run.id)).into_response());
    }
    let content = html! {
        h1 { span.quiet { "Search / " } (text) }
        @if found.is_empty() {
            p.empty { "No run has this in its id, or as the whole value of a label." }
        } @else {
            p #total.facts {
                (count(total, "run")) @if total == Matches::MOST { " or more" } "."
                @if total > found.len() { " These are " (found.len()) " of them." }
            }
            section #runs.card { (table::runs(&found)) }
        }
    };
    Ok(frame::page("Search", content))
}
