//! All that happened to a run: what was sent and received, when, and at whose request.

use maud::{Markup, html};
use sagamesh_crds::Json;
use sagamesh_saga::{HistoryItem, RunView, Tone};

/// A longer timeline shows its two ends.
const MAX_ITEMS: usize = 400;
const MAX_BODY: usize = 8 << 10;
const INLINE_BODY: usize = 160;

pub fn shortened(json: &Json) -> String {
    let text = json.text();
    match text.floor_char_boundary(MAX_BODY) {
        end if end < text.len() => format!("{}… ({} bytes in all)", &text[..end], text.len()),
        _ => text.into(),
    }
}

pub fn draw(run: &RunView) -> Markup {
    let (first, rest) = run.history.split_at(run.history.len().min(MAX_ITEMS / 2));
    let (skipped, last) = rest.split_at(rest.len().saturating_sub(MAX_ITEMS / 2));
    let gap = html! { li.idle { time {} b {} div.quiet { (skipped.len()) " more, which sagamesh describe shows" } } };
    html! {
        ol.timeline {
            @if skipped.is_empty() { (days(run, &run.history)) } @else { (days(run, first)) (gap) (days(run, last)) }
        }
    }
}

fn days(run: &RunView, items: &[HistoryItem]) -> Markup {
    let day = |item: &HistoryItem| item.at.strftime("%a %-d %b %Y, UTC").to_string();
    html! {
        @for items in items.chunk_by(|one, other| day(one) == day(other)) {
            li.day { (day(&items[0])) }
            @for item in items { (moment(run, item)) }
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
    html! {
        li class=(colour) {
            time title=(format!("{:#} after the start", item.at.duration_since(run.started_at))) { (item.at.strftime("%T%.3f")) }
            b { (item.step.as_deref().unwrap_or_default()) }
            div {
                (item.message)
                @if let Some(by) = &item.by { " " span.author { "by " (by) } }
                @match item.body.as_ref().or(item.request.as_ref()) {
                    Some(body) if body.text().len() <= INLINE_BODY => { " " code { (body.text()) } }
                    Some(body) => details { summary { "Its body" } pre { (shortened(body)) } },
                    None => {}
                }
            }
        }
    }
}
