//! Where events are on their way, and the ones that could not be delivered.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::events::{deliveries_of, subscription_of};
use sagamesh_events::{Kind, Status};
use sagamesh_store::Skipped;

use super::{
    Page, Viewer, frame, group,
    table::{self, table},
    words::{ago_millis, list_link, named, sentence},
};
use crate::{Server, flows::FlowView};

pub async fn show(State(server): State<Arc<Server>>, Viewer(viewer): Viewer) -> Page {
    let (mut flows, mut skipped) = (server.flows().await?, server.store.skipped().await?);
    let namespaces = flows.iter().map(|flow| &flow.status.namespace).chain(skipped.iter().map(|line| &line.namespace));
    let seen = viewer.sees(namespaces.collect()).await?;
    flows.retain(|flow| seen.contains(&flow.status.namespace));
    flows.sort_by_key(|flow| (flow.status.error.is_none(), flow.failed.unwrap_or(0) == 0, flow.failing.is_none()));
    skipped.retain(|line| seen.contains(&line.namespace));
    let mut groups = server.store.stuck_groups().await?;
    groups.retain(|group| seen.contains(&group.namespace) && subscription_of(&group.saga).is_some());
    let failed = group::newest_runs(&server, &groups).await?;

    let content = html! {
        h1 { "Events" }
        div #flows data-live {
            @if flows.is_empty() {
                p.empty { "There is no Outbox, no Subscription, and no Saga that listens for events." }
            } @else {
                @let columns = [("Name", "id"), ("Kind", "tight"), ("Topic", "tight"), ("Backlog", "tight"), ("State", "")];
                section.card { (table(columns, flows.iter().map(row))) }
            }
        }
        div #failed data-live {
            @if !groups.is_empty() {
                section.card.alarm { h2 { "Events that need a person" } (group::table(&groups)) (table::runs(&failed)) }
            }
        }
        div #skipped data-live {
            @if !skipped.is_empty() {
                @let columns = [("Name", "id"), ("Kind", "tight"), ("When", "tight"), ("Events", "tight"), ("Why", "")];
                section.card { h2 { "Passed over" } (table(columns, skipped.iter().map(skipped_row))) }
            }
        }
    };
    Ok(frame::page("Events", content))
}

/// To the runs that a flow's events go to.
fn runs_link(kind: &str, namespace: &str, name: &str, filter: &str) -> Option<String> {
    let saga = if kind == Kind::Subscription.name() { deliveries_of(name) } else { name.into() };
    (kind != Kind::Outbox.name()).then(|| list_link(namespace, &saga, filter))
}

fn skipped_row(Skipped { namespace, kind, name, at, count, why }: &Skipped) -> [Markup; 5] {
    [
        html! { a href=[runs_link(kind, namespace, name, "")] { (named(namespace, name)) } },
        html! { (kind) },
        ago_millis(*at),
        html! { (count) },
        html! { (why) },
    ]
}

fn row(FlowView { status, failed, failing }: &FlowView) -> [Markup; 5] {
    let Status { kind, namespace, name, topic, error, backlog, .. } = status;
    let (runs, failed) = (|filter| runs_link(kind.name(), namespace, name, filter), failed.unwrap_or(0));
    let backlog_cell = html! {
        @match backlog {
            None => span.quiet { "Unknown" },
            Some(0) => "0",
            // The events behind a key that is held have waited for longer than the flow knows.
            Some(events) => { (events) @if failed == 0 { span.quiet { ", from " (ago_millis(status.behind_since() / 1000 * 1000)) } } },
        }
    };
    let state = html! {
        @if failed > 0 { a.badge.bad href=[runs("stuck=true")] { (failed) " failed" } " " }
        @if let Some(error) = error {
            span.badge.bad { (error.reason) } div.quiet { (sentence(&error.message)) }
        } @else if let Some(why) = failing {
            a.badge.doubt href=[runs("phase=Running")] { "Retrying" } div.quiet { (sentence(why)) }
        } @else if backlog.is_some() && failed == 0 {
            span.badge.good { "Ready" }
        }
    };
    let name = html! { a href=[runs("")] { (named(namespace, name)) } };
    [name, html! { (kind.name()) }, html! { code { (topic) } }, backlog_cell, state]
}
