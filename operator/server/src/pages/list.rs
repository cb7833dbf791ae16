//! Runs in a table: those of a saga, and those that a search found.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};
use sagamesh_saga::{Phase, RunView};
use sagamesh_store::Filter;
use serde::Deserialize;

use super::{
    Page, PageQuery, frame,
    words::{ago, badges, list_link, run_link},
};
use crate::{Server, api::escape};

const PAGE: usize = 50;

#[derive(Deserialize)]
pub struct Selection {
    namespace: String,
    saga: String,
    phase: Option<String>,
    step: Option<String>,
    stuck: Option<bool>,
    unconfirmed: Option<bool>,
    before: Option<i64>,
}

pub async fn show(State(server): State<Arc<Server>>, PageQuery(selection): PageQuery<Selection>) -> Page {
    let Selection { namespace, saga, phase, step, stuck, unconfirmed, before } = selection;
    let asked = [
        phase.as_ref().map(|phase| format!("phase={}", escape(phase))),
        step.as_ref().map(|step| format!("step={}", escape(step))),
        stuck.map(|stuck| format!("stuck={stuck}")),
        unconfirmed.map(|unconfirmed| format!("unconfirmed={unconfirmed}")),
    ];
    let asked = Vec::from_iter(asked.into_iter().flatten()).join("&");
    let mut tabs = Vec::from(
        [("All", ""), ("Stuck", "stuck=true"), ("Unconfirmed", "unconfirmed=true")]
            .map(|(name, filter)| (name.to_owned(), filter.to_owned())),
    );
    tabs.extend(Phase::ALL.map(|phase| (phase.to_string(), format!("phase={phase}"))));
    tabs.extend(step.as_ref().map(|step| (format!("At {step}"), asked.clone())));

    let limit = PAGE;
    let filter = Filter {
        namespace: namespace.clone(),
        saga: Some(saga.clone()),
        phase,
        step,
        stuck,
        unconfirmed,
        before,
        limit,
    };
    let page = server.listings.list(filter).await?;
    let runs: Vec<_> = page.items.into_iter().map(|run| (namespace.clone(), run)).collect();
    let content = html! {
        h1 { span.quiet { (namespace) " / " } (saga) }
        nav.tabs aria-label="Filters" {
            @for (name, filter) in tabs {
                a href=(list_link(&namespace, &saga, &filter)) aria-current=[(filter == asked).then_some("page")] { (name) }
            }
        }
        div #runs data-live {
            @if runs.is_empty() { p.empty { "No such run." } } @else { section.card { (table(&runs)) } }
            @if let Some(next) = page.next {
                p { a href=(list_link(&namespace, &saga, &format!("before={next}&{asked}"))) { "Older runs" } }
            }
        }
    };
    Ok(frame::page(&saga, content))
}

#[derive(Deserialize)]
pub struct Search {
    id: String,
}

/// Goes straight to the run where there can be no doubt which is meant.
pub async fn search(State(server): State<Arc<Server>>, PageQuery(Search { id }): PageQuery<Search>) -> Page {
    let id = id.trim();
    let mut found = server.listings.search(id).await?;
    // Whoever is told of order 8812 may not know that its run is order-8812.
    let with_stuck_runs = server.listings.run_counts().await?.into_iter().filter(|(_, counts)| counts.stuck > 0);
    for ((namespace, saga), _) in with_stuck_runs {
        let filter = Filter {
            namespace: namespace.clone(),
            saga: Some(saga),
            stuck: Some(true),
            limit: 1000,
            ..Filter::default()
        };
        let stuck = server.listings.list(filter).await?.items.into_iter();
        let matching = stuck.filter(|run| run.id.contains(id) && !run.id.starts_with(id));
        found.extend(matching.take(PAGE).map(|run| (namespace.clone(), run)));
    }
    if let [(namespace, run)] = &found[..] {
        return Ok(Redirect::to(&run_link(namespace, &run.saga, &run.id)).into_response());
    }
    found.sort_by_key(|(_, run)| (run.id != id, run.stuck.is_none()));
    let content = html! {
        h1 { span.quiet { "Search / " } (id) }
        @if found.is_empty() {
            p.empty { "No run's id starts with this, and no stuck run's id has it." }
        } @else {
            section.card { (table(&found)) }
        }
    };
    Ok(frame::page("Search", content))
}

/// Each run comes with its namespace.
pub fn table(runs: &[(String, RunView)]) -> Markup {
    html! {
        div.scrolls { table {
            thead { tr { @for name in ["Run", "Saga", "Phase", "Step", "Started", "Reason"] { th scope="col" { (name) } } } }
            tbody {
                @for (namespace, run) in runs {
                    tr {
                        td.id { a href=(run_link(namespace, &run.saga, &run.id)) { (run.id) } }
                        td.tight { (namespace) " / " (run.saga) }
                        td.tight { (badges(run)) }
                        td { (Vec::from_iter(run.current_steps()).join(", ")) }
                        td.tight { (ago(run.started_at)) }
                        td { (run.why().unwrap_or_default()) }
                    }
                }
            }
        } }
    }
}
