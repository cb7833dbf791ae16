//! Where events are on their way, and the ones that could not be delivered.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::events::deliveries_of;
use sagamesh_events::{Kind, Status};
use sagamesh_store::Skipped;

use super::{
    Page, frame,
    words::{ago, list_link, sentence},
};
use crate::{Server, flows::FlowView};

pub async fn show(State(server): State<Arc<Server>>) -> Page {
    let mut flows = server.flows().await?;
    flows.sort_by_key(|flow| (flow.status.error.is_none(), flow.failed.unwrap_or(0) == 0));
    let skipped = server.store.skipped().await?;
    let content = html! {
        h1 { "Events" }
        div #flows data-live {
            @if flows.is_empty() {
                p.empty { "There is no Outbox, no Subscription, and no Saga that listens for events." }
            } @else {
                section.card { div.scrolls { table {
                    thead { tr { @for name in ["Name", "Kind", "Topic", "Backlog", "State"] { th scope="col" { (name) } } } }
                    tbody { @for flow in &flows { (row(flow)) } }
                } } }
            }
            @if !skipped.is_empty() {
                section.card { h2 { "Passed over" } div.scrolls { table {
                    thead { tr { @for name in ["Name", "Kind", "When", "Events", "Why"] { th scope="col" { (name) } } } }
                    tbody { @for line in &skipped { (skipped_row(line)) } }
                } } }
            }
        }
    };
    Ok(frame::page("Events", content))
}

fn skipped_row(Skipped { namespace, kind, name, at, count, why }: &Skipped) -> Markup {
    html! {
        tr {
            td.tight { span.quiet { (namespace) " / " } b { (name) } }
            td.tight { (kind) }
            td.tight { (ago(jiff::Timestamp::from_millisecond(*at).unwrap_or_default())) }
            td.tight { (count) }
            td { (why) }
        }
    }
}

fn row(FlowView { status, failed }: &FlowView) -> Markup {
    let Status { kind, namespace, name, topic, error, backlog, .. } = status;
    let runs = |filter| match kind {
        Kind::Outbox => None,
        Kind::Subscription => Some(list_link(namespace, &deliveries_of(name), filter)),
        Kind::Saga => Some(list_link(namespace, name, filter)),
    };
    html! {
        tr {
            td.tight { a href=[runs("")] { span.quiet { (namespace) " / " } b { (name) } } }
            td.tight { (kind.name()) }
            td.tight { code { (topic) } }
            td.tight { @if let Some(backlog) = backlog { (backlog) } }
            td {
                @if let Some(failed @ 1..) = failed { a.badge.bad href=[runs("stuck=true")] { (failed) " failed" } " " }
                @if let Some(error) = error {
                    span.badge.bad { (error.reason) } div.quiet { (sentence(&error.message)) }
                } @else if backlog.is_some() {
                    span.badge.good { "Ready" }
                }
            }
        }
    }
}
