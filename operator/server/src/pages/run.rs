//! One run: where it stands and why, what can be done, and all that happened.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
use maud::{Markup, html};
use sagamesh_crds::Json;
use sagamesh_saga::{HistoryItem, Relative, RunView, Tone};
use sagamesh_store::RunName;
use serde::Deserialize;

use super::{
    Page, PageQuery, diagram, frame, repair,
    words::{ago, badges, list_link, run_link, sentence},
};
use crate::Server;

/// A longer timeline shows its two ends.
const MAX_ITEMS: usize = 400;
const MAX_BODY: usize = 8 << 10;
const INLINE_BODY: usize = 160;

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

pub async fn show(State(server): State<Arc<Server>>, PageQuery(named): PageQuery<Named>) -> Page {
    render(&server, &named.into(), None).await
}

/// `refusal` is why a repair was not made.
pub async fn render(server: &Server, name: &RunName, refusal: Option<String>) -> Page {
    let (run, plan) = (server.runs.get(name, Duration::ZERO).await?, server.runs.plan_of(name).await?);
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
                @if let Some(trace) = &run.trace_id { span { "Trace " code { (trace) } } }
            }
        }
        @if let Some(refusal) = refusal { p.card.alarm role="alert" { b { "Nothing was changed. " } (refusal) } }
        div #reason data-live { (reason(name, &run)) }
        div #repairs data-live { (repair::forms(&run)) }
        div.columns {
            section.card {
                h2 { "Steps" }
                div #steps.scrolls data-live { @if let Some(plan) = &plan { (diagram::draw(plan, &run)) } }
            }
            div {
                section.card { h2 { "Timeline" } div #timeline data-live { (timeline(&run)) } }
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

fn reason(name: &RunName, run: &RunView) -> Markup {
    let advice = run.remedies.as_ref().and_then(|remedies| remedies.advice.as_ref());
    html! {
        @if let Some(holder) = &run.waits_for {
            section.card.notice {
                h2 { "Waiting for a lock" }
                p {
                    code { (holder.key) } " is held by run "
                    a href=(run_link(&name.namespace, &holder.saga, &holder.id)) { (holder.id) } " of " (holder.saga) "."
                }
            }
            @if let Some(advice) = advice { section.card.alarm { p { (advice) } } }
        } @else if let Some(why) = run.why().or(run.unconfirmed.then_some("a step is unconfirmed")) {
            section class=(if advice.is_some() { "card alarm" } else { "card notice" }) {
                h2 { (sentence(why)) }
                @if let Some(stuck) = &run.stuck {
                    p.quiet {
                        "It got stuck " (ago(stuck.since)) "."
                        @if let Some(undone) = &run.reason { " It is to be undone, since " (undone) "." }
                    }
                }
                @if let Some(advice) = advice { p { (advice) } }
            }
        }
    }
}

fn shortened(json: &Json) -> String {
    let text = json.text();
    match text.floor_char_boundary(MAX_BODY) {
        end if end < text.len() => format!("{}… ({} bytes in all)", &text[..end], text.len()),
        _ => text.into(),
    }
}

fn timeline(run: &RunView) -> Markup {
    let (first, rest) = run.history.split_at(run.history.len().min(MAX_ITEMS / 2));
    let (skipped, last) = rest.split_at(rest.len().saturating_sub(MAX_ITEMS / 2));
    html! {
        ol.timeline {
            @for item in first { (moment(run, item)) }
            @if !skipped.is_empty() { li.idle { time {} b {} div.quiet { (skipped.len()) " more, which sagamesh describe shows" } } }
            @for item in last { (moment(run, item)) }
        }
    }
}

fn moment(run: &RunView, item: &HistoryItem) -> Markup {
    let colour = match item.tone {
        Tone::Plain => "idle",
        Tone::Good => "good",
        Tone::Doubt => "doubt",
        Tone::Bad => "bad",
    };
    let after = match item.at.duration_since(run.started_at).as_secs_f64() {
        seconds @ ..100.0 => format!("+{seconds:.3}s"),
        seconds @ ..6000.0 => format!("+{:.1}m", seconds / 60.0),
        seconds => format!("+{:.1}h", seconds / 3600.0),
    };
    html! {
        li class=(colour) {
            time title=(item.at) { (after) }
            b { (item.step.as_deref().unwrap_or_default()) }
            div {
                (item.message)
                @match &item.body {
                    Some(body) if body.text().len() <= INLINE_BODY => { " " code { (body.text()) } }
                    Some(body) => details { summary { "Its body" } pre { (shortened(body)) } },
                    None => {}
                }
            }
        }
    }
}
