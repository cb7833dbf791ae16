//! One run: where it stands and why, what can be done, and all that happened.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::events::subscription_of;
use sagamesh_engine::Error;
use sagamesh_saga::{Phase, Relative, RunView};
use sagamesh_store::{Filter, RunName};
use serde::Deserialize;

use super::{
    Page, PageQuery, Viewer, diagram,
    forms::Submitted,
    frame, repair, table,
    timeline::{self, shortened},
    words::{ago, badges, labels, list_link, run_link, sentence},
};
use crate::{
    Server,
    api::escape,
    people::{Person, Verb},
};

#[derive(Deserialize)]
pub struct Named {
    namespace: String,
    saga: String,
    id: String,
}

impl From<Named> for RunName {
    fn from(Named { namespace, saga, id }: Named) -> Self {
        Self { namespace, saga, name: id }
    }
}

pub async fn show(
    State(server): State<Arc<Server>>,
    Viewer(viewer): Viewer,
    PageQuery(named): PageQuery<Named>,
) -> Page {
    render(&server, &viewer, &named.into(), &Submitted::default()).await
}

/// The failed deliveries of the events that a tracked run has heard, and of others with the same keys.
async fn failed_deliveries(server: &Server, name: &RunName, run: &RunView) -> Result<Vec<(String, RunView)>, Error> {
    let mut failed = Vec::new();
    for label in run.event_labels.iter().filter(|_| !run.phase.is_end()).cloned() {
        let namespace = name.namespace.clone();
        let filter = Filter { namespace, labels: vec![label], stuck: Some(true), limit: 10, ..Filter::default() };
        let runs = server.listings.list(filter).await?.items.into_iter();
        failed.extend(runs.filter(|run| subscription_of(&run.saga).is_some()).map(|run| (name.namespace.clone(), run)));
    }
    Ok(failed)
}

pub async fn render(server: &Server, viewer: &Person, name: &RunName, draft: &Submitted) -> Page {
    let namespace = &name.namespace;
    viewer.require(Verb::Get, Some(namespace)).await?;
    let (may_repair, may_erase) =
        (viewer.may(Verb::Update, Some(namespace)).await?, viewer.may(Verb::Delete, Some(namespace)).await?);
    let (run, plan) = (server.run(name, Duration::ZERO).await?, server.runs.plan_of(name).await?);
    let failed = failed_deliveries(server, name, &run).await?;
    let content = html! {
        div #summary data-live {
            p.crumbs { a href=(list_link(&name.namespace, &name.saga, "")) { (name.namespace) " / " (name.saga) } }
            div.heading { h1.id { (run.id) } (badges(&run)) }
            p.facts {
                span { "Started " (ago(run.started_at)) }
                @if let Some(end) = run.ended_at { span { "Took " (format!("{:#}", end.duration_since(run.started_at))) } }
                @for step in run.steps.iter().filter(|step| step.state == "Sleeping") {
                    @if let Some(end) = step.next_at { span { "Sleeps until " (format!("{end:.0}")) } }
                }
                @if let Some(parent) = &run.parent { span { "Child of " (relative(name, parent)) } }
                @if let Some(revision) = run.revision {
                    span {
                        a href=(list_link(namespace, &name.saga, &format!("revision={revision}"))) { "Revision " (revision) }
                        @if run.outdated { ", not the current one" }
                    }
                }
                @if let Some(trace) = &run.trace_id { span { "Trace " code { (trace) } } }
            }
            (labels(namespace, &run))
        }
        (draft.refusal())
        div #reason data-live {
            @if !failed.is_empty() {
                section.card.alarm {
                    h2 { "A service has not taken one of this run's events" }
                    p { "Repair that delivery first. This run goes on when the service does." }
                    (table::runs(&failed))
                }
            }
            (reason(name, &run, failed.is_empty()))
        }
        div #repairs data-live[draft.is_blank()] {
            @if may_repair {
                (repair::forms(&run, may_erase, draft))
            } @else if run.stuck.is_some() || run.unconfirmed {
                p.facts { "To repair it, you need the ClusterRole sagamesh-operate-runs in this namespace." }
            }
        }
        div.columns {
            section.card {
                h2 { "Steps" }
                div #steps.scrolls data-live { @if let Some(plan) = &plan { (diagram::draw(plan, &run)) } }
            }
            div {
                section.card { h2 { "Timeline" } div #timeline data-live { (timeline::draw(&run)) } }
                div #data data-live {
                    @if !run.children.is_empty() {
                        section.card { h2 { "Children" } @for child in &run.children { p { (relative(name, child)) } } }
                    }
                    @for (title, value) in [("Input", &run.input), ("Output", &run.output)] {
                        @if let Some(value) = value { section.card { h2 { (title) } pre { (shortened(value)) } } }
                    }
                }
            }
        }
    };
    Ok(frame::page(&run.id, content))
}

fn relative(name: &RunName, Relative { saga, id }: &Relative) -> Markup {
    html! { (saga) " " a.id href=(run_link(&name.namespace, saga, id)) { (id) } }
}

fn reason(name: &RunName, run: &RunView, advises: bool) -> Markup {
    let advice = run.remedies.as_ref().and_then(|remedies| remedies.advice.as_ref()).filter(|_| advises);
    let needs_person = run.stuck.is_some() || run.unconfirmed;
    html! {
        @if let Some(holder) = &run.waits_for {
            section.card.notice {
                h2 { "Waiting for a lock" }
                p {
                    code { (holder.key) } (if holder.is_waiting { " goes first to run " } else { " is held by run " })
                    a href=(run_link(&name.namespace, &holder.saga, &holder.id)) { (holder.id) } " of " (holder.saga)
                    (if holder.is_waiting { ", which is itself waiting." } else { "." })
                }
            }
            @if let Some(advice) = advice { section.card.alarm { p { (advice) } } }
        } @else if let Some(why) = run.why().or(run.unconfirmed.then_some("a step is unconfirmed")) {
            section class=(if advice.is_some() && needs_person { "card alarm" } else { "card notice" }) {
                h2 { (sentence(why)) }
                @if let Some(stuck) = &run.stuck {
                    p.quiet {
                        "It got stuck " (ago(stuck.since)) "."
                        @match (&run.reason, run.phase) {
                            (Some(why), Phase::Compensating) => { " It is to be undone, since " (why) "." }
                            (Some(why), _) => { " " (sentence(why)) }
                            (None, _) => {}
                        }
                        " " a href=(list_link(&name.namespace, &name.saga, &format!("cause={}", escape(&stuck.cause())))) {
                            "All that are stuck like it"
                        }
                    }
                }
                @if let Some(advice) = advice { p { (advice) } }
            }
        }
    }
}
