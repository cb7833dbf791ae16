//! What the forms for one run and for a group have in common, and what they send.

use maud::{Markup, html};
use sagamesh_crds::{Json, events::subscription_of};
use sagamesh_engine::MAX_PAYLOAD;
use sagamesh_saga::{Command, Resolution, RunView};
use serde::Deserialize;

use crate::repairs::{Change, MAX_NOTE};

/// A form that comes back unapplied is shown again as it was filled in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Submitted {
    pub verb: String,
    pub situation: String,
    pub note: String,
    pub signal: String,
    pub step: String,
    pub call: String,
    pub outcome: String,
    pub item: String,
    pub body: String,
    /// Not empty if the run is to use the current definition.
    pub current: String,
    /// Of the signal whose effect has been shown.
    pub previewed: String,
    /// Why it was not applied.
    #[serde(skip)]
    pub refusal: Option<String>,
    /// Whether its signal would let the step pass.
    #[serde(skip)]
    pub passes: Option<bool>,
}

impl Submitted {
    /// The forms of any other page are not replaced while it is open, or the text in them would be lost.
    pub fn is_blank(&self) -> bool {
        self.verb.is_empty()
    }

    pub fn refusal(&self) -> Markup {
        html! { @if let Some(why) = &self.refusal { p.card.alarm role="alert" { b { "Nothing was changed. " } (why) } } }
    }

    /// What was typed into a field, if it was in this form.
    pub fn kept<'a>(&self, verb: &str, text: &'a str) -> &'a str {
        if self.verb == verb { text } else { "" }
    }

    pub fn change(&self, in_bulk: bool) -> Result<Change, String> {
        let (note, step, outcome) = (self.note.clone(), self.step.clone(), self.outcome.clone());
        if note.len() > MAX_NOTE || self.body.len() > MAX_PAYLOAD {
            return Err(format!("a note may be {MAX_NOTE} bytes, and a body 1 MiB"));
        }
        let body = Some(self.body.trim()).filter(|text| !text.is_empty()).map(|text| Json::parse(text.as_bytes()));
        let body = body.transpose().map_err(|why| format!("the body is not JSON: {why}"))?;
        let item = Some(&self.item).filter(|text| !text.is_empty()).map(|text| text.parse());
        let item = item.transpose().map_err(|_| "the item is a number, from 0")?;
        let call = Some(&self.call).filter(|text| !text.is_empty()).map(|text| text.parse()).transpose()?;
        Ok(Change::Command(match self.verb.as_str() {
            "signal" => {
                Command::Signal { name: self.signal.clone(), body: body.unwrap_or_else(|| Json::object::<&str>([])) }
            }
            "retry" => return Ok(Change::retry(note, in_bulk, !self.current.is_empty())),
            "resolve" => Command::Resolve(Resolution { step, item, call, outcome, body, note }),
            "cancel" => Command::Cancel { note },
            "abandon" => Command::Abandon { note },
            "erase" => return Ok(Change::Erase { note }),
            other => return Err(format!("there is no repair {other:?}")),
        }))
    }
}

pub fn form(verb: &str, title: &str, meaning: &str, situation: &str, draft: &Submitted, fields: Markup) -> Markup {
    let button = match (verb, draft.passes) {
        ("signal", None) => "See what it would do",
        ("signal", Some(_)) => "Send it",
        _ => title,
    };
    html! {
        details.card name="repair" id=(verb) open[draft.verb == verb] {
            summary { (title) }
            form method="post" {
                p.quiet { (meaning) }
                input type="hidden" name="verb" value=(verb);
                input type="hidden" name="situation" value=(situation);
                (fields)
                @if verb != "signal" {
                    label { "A note for the history" input name="note" maxlength="500" value=(draft.kept(verb, &draft.note)); }
                }
                button.danger[matches!(verb, "abandon" | "erase")] { (button) }
            }
        }
    }
}

pub fn definition(run: &RunView, is_outdated: bool, draft: &Submitted) -> Markup {
    html! {
        @if is_outdated && subscription_of(&run.saga).is_none() {
            fieldset { label {
                input type="checkbox" name="current" checked[!draft.current.is_empty()];
                "Use the Saga as it is now. It has changed since the run began."
            } }
        }
    }
}

pub fn outcome(run: &RunView, draft: &Submitted) -> Markup {
    let choice = |value: &str, words: &str| {
        html! { label { input type="radio" name="outcome" value=(value) required checked[draft.outcome == value]; (words) } }
    };
    html! {
        @if run.steps.iter().any(|step| step.state.starts_with("Compensat")) {
            label { "Which of its calls" select name="call" {
                option value="" { "the only one that can be meant" }
                @for call in ["action", "compensation"] { option selected[draft.call == call] { (call) } }
            } }
        }
        fieldset {
            legend { "Its call" }
            (choice("succeeded", "succeeded: it took effect"))
            (choice("rejected", "was rejected: it had no effect"))
        }
    }
}
