//! Small pieces that several pages show.

use jiff::Timestamp;
use maud::{Markup, html};
use sagamesh_saga::RunView;

use crate::api::escape;

pub fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A moment that the page's script keeps telling the age of, so that time alone changes no page.
pub fn ago(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(format!("{at:.0}")) { (format!("{at:.0}")) } }
}

pub fn ago_millis(at: i64) -> Markup {
    ago(Timestamp::from_millisecond(at).unwrap_or_default())
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub fn run_link(namespace: &str, saga: &str, id: &str) -> String {
    format!("/run?namespace={}&saga={}&id={}", escape(namespace), escape(saga), escape(id))
}

/// `filter` is the rest of the query.
pub fn list_link(namespace: &str, saga: &str, filter: &str) -> String {
    format!("/runs?namespace={}&saga={}&{filter}", escape(namespace), escape(saga))
}

pub fn label_filter(name: &str, value: &str) -> String {
    format!("label={}", escape(&format!("{name}={value}")))
}

pub fn named(namespace: &str, name: &str) -> Markup {
    html! { span.quiet { (namespace) " / " } (name) }
}

pub fn count(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Each leads to the other runs that have it.
pub fn labels(namespace: &str, run: &RunView) -> Markup {
    html! {
        @if !run.labels.is_empty() {
            div.labels { @for (name, value) in &run.labels {
                a href=(list_link(namespace, &run.saga, &label_filter(name, value))) { span.quiet { (name) " " } (value) }
            } }
        }
    }
}

/// The class that colours a run's phase or a step's state.
pub fn colour(state: &str) -> &'static str {
    match state {
        "Completed" | "Succeeded" => "good",
        "Running" | "Awaiting" | "Polling" | "Sleeping" => "busy",
        "Compensating" | "Compensated" | "Settling" | "Unknown" => "doubt",
        "Rejected" | "Failed" | "Abandoned" => "bad",
        _ => "idle",
    }
}

pub fn badges(run: &RunView) -> Markup {
    let phase = run.phase.to_string();
    html! {
        span class={ "badge " (colour(&phase)) } { (phase) }
        @if run.stuck.is_some() { " " span.badge.bad { "Stuck" } }
        @if run.unconfirmed { " " span.badge.bad { "Unconfirmed" } }
        @if let Some(why) = &run.paused { " " span.badge.idle title=(why) { "Paused" } }
        @if run.erased { " " span.badge.idle { "Erased" } }
    }
}
