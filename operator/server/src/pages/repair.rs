//! The forms that repair a run, and what submitting one does.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::State,
    response::{IntoResponse, Redirect},
};
use http::StatusCode;
use maud::{Markup, html};
use sagamesh_crds::{Json, events::subscription_of};
use sagamesh_engine::{Error, MAX_PAYLOAD};
use sagamesh_saga::{Command, Resolution, RunView};
use sagamesh_wire::Digest;
use serde::Deserialize;

use super::{
    Page, PageQuery,
    run::{self, Named},
    words::{run_link, sentence},
};
use crate::{Server, api::MAX_NOTE};

/// A repair is a response to what its page showed. Sent twice, or from a page left open, it could meet another cause,
/// for which it is the wrong one.
fn situation(run: &RunView) -> String {
    Digest::of([serde_json::json!([run.phase, run.stuck, run.unconfirmed]).to_string()]).0
}

pub fn forms(run: &RunView) -> Markup {
    let remedies = run.remedies.clone().unwrap_or_default();
    // A run whose history cannot be read has no remedies of its own.
    let applies =
        |verb: &str| remedies.verbs.iter().any(|offered| offered == verb) || (verb == "abandon" && run.stuck.is_some());
    let form = |verb: &str, title: &str, meaning: &str, fields: Markup| {
        html! {
            details.card name="repair" id=(verb) {
                summary { (title) }
                form method="post" {
                    p.quiet { (meaning) }
                    input type="hidden" name="verb" value=(verb);
                    input type="hidden" name="situation" value=(situation(run));
                    (fields)
                    @if verb != "signal" { label { "A note for the history" input name="note" maxlength="500"; } }
                    button.danger[verb == "abandon"] { (title) }
                }
            }
        }
    };
    let body = |label: &str| html! { label { (label) textarea name="body" rows="2" spellcheck="false" {} } };
    let (again, ending) = match subscription_of(&run.saga).is_some() {
        true => ("Replay", "Gives up the event, for good. It needs a note."),
        false => ("Retry", "Ends the run as it stands, for good. Nothing more is done or undone."),
    };
    let is_undone = run.steps.iter().any(|step| step.state.starts_with("Compensat"));
    let resolving = "Takes your word for what became of a call, and goes on from there. Where that would skip a call, it \
                     needs a note.";
    let signal = html! {
        label { "Signal" select name="signal" { @for name in &remedies.signals { option { (name) } } } }
        (body("Its body, as JSON"))
    };
    let resolution = html! {
        label { "Step" select name="step" { @for step in &run.steps {
            option selected[Some(&step.name) == remedies.step.as_ref()] { (step.name) }
        } } }
        @if is_undone {
            label { "Which of its calls" select name="call" {
                option value="" { "the only one that can be meant" }
                option { "action" }
                option { "compensation" }
            } }
        }
        fieldset {
            legend { "Its call" }
            label { input type="radio" name="outcome" value="succeeded" required; "succeeded: it took effect" }
            label { input type="radio" name="outcome" value="rejected"; "was rejected: it had no effect" }
        }
        (body("The response or signal that other calls should read, as JSON, if they need one"))
        @if run.history.iter().any(|item| item.step.as_ref().is_some_and(|step| step.ends_with(']'))) {
            label { "One item of a forEach, from 0; by default, all that were refused" input name="item" type="number" min="0"; }
        }
    };
    html! {
        div.repairs {
            @if !remedies.signals.is_empty() { (form("signal", "Signal", "Gives the run what it waits for.", signal)) }
            @for (verb, title, meaning, fields) in [
                ("retry", again, "Sends the call again. One whose outcome is unknown may take effect twice.", html! {}),
                ("resolve", "Resolve", resolving, resolution),
                ("cancel", "Cancel the run", "Undoes the steps that were done.", html! {}),
                ("abandon", "Abandon", ending, html! {}),
            ] {
                @if applies(verb) { (form(verb, title, meaning, fields)) }
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Submitted {
    verb: String,
    situation: String,
    note: String,
    signal: String,
    step: String,
    call: String,
    outcome: String,
    item: String,
    body: String,
}

impl Submitted {
    fn command(self) -> Result<Command, String> {
        let Self { note, step, outcome, .. } = self;
        if note.len() > MAX_NOTE || self.body.len() > MAX_PAYLOAD {
            return Err(format!("a note may be {MAX_NOTE} bytes, and a body 1 MiB"));
        }
        let body = Some(self.body.trim()).filter(|text| !text.is_empty()).map(|text| Json::parse(text.as_bytes()));
        let body = body.transpose().map_err(|why| format!("the body is not JSON: {why}"))?;
        let item = Some(self.item).filter(|text| !text.is_empty()).map(|text| text.parse());
        let item = item.transpose().map_err(|_| "the item is a number, from 0")?;
        let call = Some(self.call).filter(|text| !text.is_empty()).map(|text| text.parse()).transpose()?;
        Ok(match self.verb.as_str() {
            "signal" => Command::Signal { name: self.signal, body: body.unwrap_or_else(|| Json::object::<&str>([])) },
            "retry" => Command::Retry { note, in_bulk: false },
            "resolve" => Command::Resolve(Resolution { step, item, call, outcome, body, note }),
            "cancel" => Command::Cancel { note },
            "abandon" => Command::Abandon { note },
            other => return Err(format!("there is no repair {other:?}")),
        })
    }
}

pub async fn submit(
    State(server): State<Arc<Server>>,
    PageQuery(named): PageQuery<Named>,
    Form(form): Form<Submitted>,
) -> Page {
    let name = named.into();
    let refusal = if situation(&server.runs.get(&name, Duration::ZERO).await?) != form.situation {
        "the run has changed since that page was shown. Look at it again".into()
    } else {
        match form.command().map(|command| server.runs.command(&name, command)) {
            Err(why) => why,
            Ok(command) => match command.await {
                Ok(_) => return Ok(Redirect::to(&run_link(&name.namespace, &name.saga, &name.name)).into_response()),
                Err(failure @ (Error::Store(_) | Error::NotFound)) => return Err(failure.into()),
                Err(refusal) => refusal.to_string(),
            },
        }
    };
    Ok((StatusCode::CONFLICT, run::render(&server, &name, Some(sentence(&refusal))).await?).into_response())
}
