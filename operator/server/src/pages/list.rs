//! The runs of one saga.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use http::{StatusCode, request::Parts};
use maud::html;
use sagamesh_saga::Phase;
use sagamesh_store::Filter;

use super::{
    Failure, Page, PageQuery, Viewer,
    forms::Submitted,
    frame, group, table,
    words::{count, list_link, named, sentence},
};
use crate::{
    Server,
    api::{escape, selection::select},
    people::{Person, Verb},
};

pub const PAGE: usize = 50;

pub struct Selection {
    pub filter: Filter,
    pub saga: String,
    /// What narrows the list, as names and values.
    terms: Vec<(String, String)>,
}

impl<S: Sync> FromRequestParts<S> for Selection {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let PageQuery::<Vec<(String, String)>>(mut terms) = PageQuery::from_request_parts(parts, state).await?;
        let mut take = |wanted: &str| terms.extract_if(.., |(name, _)| name == wanted).last().unwrap_or_default().1;
        let (namespace, saga) = (take("namespace"), take("saga"));
        let all = Filter { namespace, saga: Some(saga.clone()), limit: PAGE, ..Filter::default() };
        let filter = select(all, terms.iter()).map_err(|why| Failure(StatusCode::BAD_REQUEST, sentence(&why)))?;
        terms.retain(|(name, _)| name != "continue");
        Ok(Self { filter, saga, terms })
    }
}

pub async fn show(State(server): State<Arc<Server>>, Viewer(viewer): Viewer, selection: Selection) -> Page {
    render(&server, &viewer, &selection, &Submitted::default()).await
}

pub async fn render(server: &Server, viewer: &Person, selection: &Selection, draft: &Submitted) -> Page {
    let (Selection { filter, saga, terms }, namespace) = (selection, &selection.filter.namespace);
    viewer.require(Verb::List, Some(namespace)).await?;
    let query = Vec::from_iter(terms.iter().map(|(name, value)| format!("{name}={}", escape(value)))).join("&");
    let flags = [("All", ""), ("Stuck", "stuck=true"), ("Unconfirmed", "unconfirmed=true")];
    let mut tabs = Vec::from(flags.map(|(name, filter)| (name.to_owned(), filter.to_owned())));
    tabs.extend(Phase::ALL.map(|phase| (phase.to_string(), format!("phase={phase}"))));
    if tabs.iter().all(|(_, filter)| *filter != query) {
        tabs.push((Vec::from_iter(terms.iter().map(|(name, value)| term(name, value))).join(", "), query.clone()));
    }

    let (page, group) = (server.listings.list(filter.clone()).await?, group::find(server, selection).await?);
    let may_repair = group.is_some() && viewer.may(Verb::Update, Some(namespace)).await?;
    let mut causes = if query == "stuck=true" { server.store.stuck_groups().await? } else { Vec::new() };
    causes.retain(|group| group.namespace == *namespace && group.saga == *saga && group.count > 1);
    let runs = Vec::from_iter(page.items.into_iter().map(|run| (namespace.clone(), run)));
    let content = html! {
        h1 { (named(namespace, saga)) }
        nav.tabs aria-label="Filters" {
            @for (name, filter) in tabs {
                a href=(list_link(namespace, saga, &filter)) aria-current=[(filter == query).then_some("page")] { (name) }
            }
        }
        (draft.refusal())
        div #causes data-live {
            @if !causes.is_empty() { section.card.alarm { (group::table(&causes)) } }
            @if let Some(group) = &group {
                section.card.alarm { h2 { (sentence(&group.cause)) } p { (count(group.count, "run")) " stuck for this cause." } }
            }
        }
        div #repairs data-live[draft.is_blank()] {
            @if let (true, Some(group), Some((_, sample))) = (may_repair, &group, runs.first()) {
                (group::repairs(group, sample, runs.iter().any(|(_, run)| run.outdated), draft))
            }
        }
        div #runs data-live {
            @if runs.is_empty() { p.empty { "No such run." } } @else { section.card { (table::runs(&runs)) } }
            @if let Some(next) = page.next {
                p { a href=(list_link(namespace, saga, &format!("continue={next}&{query}"))) { "Older runs" } }
            }
        }
    };
    Ok(frame::page(saga, content))
}

fn term(name: &str, value: &str) -> String {
    match name {
        "step" => format!("At {value}"),
        "cause" => "One cause".into(),
        "label" => value.into(),
        "revision" => format!("Revision {value}"),
        _ => format!("{name}={value}"),
    }
}
