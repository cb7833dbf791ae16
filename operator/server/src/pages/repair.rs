//! The forms that repair one run, and what submitting one does.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::State,
    response::{IntoResponse, Redirect},
};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use sagamesh_crds::events::subscription_of;
use sagamesh_engine::Error;
use sagamesh_saga::{Command, Instruction, Remedies, RunView};
use sagamesh_store::RunName;
use sagamesh_wire::Digest;

use super::{
    Page, PageQuery, Viewer,
    forms::{self, Submitted},
    run::{self, Named},
    words::{run_link, sentence},
};
use crate::{Server, people::Verb, repairs::Change};

/// A form that comes again within this time was sent twice.
const DOUBLE_CLICK: SignedDuration = SignedDuration::from_secs(10);

/// `may_erase` is about the viewer.
pub fn forms(run: &RunView, may_erase: bool, draft: &Submitted) -> Markup {
    let (remedies, situation) = (run.remedies.clone().unwrap_or_default(), run.situation());
    let is_at_rest = run.phase.is_end() && run.stuck.is_none() && !run.unconfirmed;
    let applies = |verb: &str| match verb {
        "signal" => !remedies.signals.is_empty(),
        "erase" => may_erase && is_at_rest && !run.erased,
        // A run whose history cannot be read has no remedies of its own.
        "abandon" if run.stuck.is_some() => true,
        _ => remedies.verbs.iter().any(|offered| offered == verb),
    };
    let (again, ending) = match subscription_of(&run.saga).is_some() {
        true => ("Replay", "Gives up the event, for good. It needs a note."),
        false => ("Retry", "Ends the run as it stands, for good. Nothing more is done or undone."),
    };
    let retrying = "Sends the call again. One whose outcome is unknown may take effect twice.";
    let resolving = "Takes your word for what became of a call, and goes on from there. Where that would skip a call, it \
                     needs a note.";
    let erasing = "Removes its input, requests, responses and labels, and those of its children, for good.";
    html! {
        div.repairs {
            @for (verb, title, meaning, fields) in [
                ("signal", "Signal", "Gives the run what it waits for. It cannot be taken back.", signal(&remedies, draft)),
                ("retry", again, retrying, forms::definition(run, run.outdated, draft)),
                ("resolve", "Resolve", resolving, resolution(run, &remedies, draft)),
                ("cancel", "Cancel the run", "Undoes the steps that were done.", html! {}),
                ("abandon", "Abandon", ending, html! {}),
                ("erase", "Erase", erasing, html! {}),
            ] {
                @if applies(verb) { (forms::form(verb, title, meaning, &situation, draft, fields)) }
            }
        }
    }
}

fn body(label: &str, text: &str) -> Markup {
    html! { label { (label) textarea name="body" rows="2" spellcheck="false" { (text) } } }
}

fn signal_digest(form: &Submitted) -> String {
    Digest::of([&form.signal, form.body.trim()]).0
}

fn signal(remedies: &Remedies, draft: &Submitted) -> Markup {
    html! {
        label { "Signal" select name="signal" { @for name in &remedies.signals { option selected[*name == draft.signal] { (name) } } } }
        @for (name, condition) in &remedies.reject_when {
            p { b { (name) } " rejects its step where " code { (condition) } "." }
        }
        (body("Its body, as JSON. Left empty, it is {}.", draft.kept("signal", &draft.body)))
        @if let Some(passes) = draft.passes {
            input type="hidden" name="previewed" value=(signal_digest(draft));
            p class={ "preview " (if passes { "good" } else { "bad" }) } role="status" {
                (if passes { "With this body, the step would succeed." } else { "With this body, the step would be rejected." })
            }
        }
    }
}

fn resolution(run: &RunView, remedies: &Remedies, draft: &Submitted) -> Markup {
    let chosen = Some(&draft.step).filter(|step| !step.is_empty()).or(remedies.step.as_ref());
    html! {
        label { "Step" select name="step" { @for step in &run.steps { option selected[Some(&step.name) == chosen] { (step.name) } } } }
        (forms::outcome(run, draft))
        (body("The response or signal that other calls should read, as JSON, if they need one", draft.kept("resolve", &draft.body)))
        @if run.steps.iter().any(|step| step.items.is_some()) {
            label {
                "One item of a forEach, from 0; by default, all that were refused"
                input name="item" type="number" min="0" value=(draft.item);
            }
        }
    }
}

/// Whether the run's latest change by anyone is this very one.
fn was_just_made(run: &RunView, form: &Submitted, by: &str) -> bool {
    let last = run.history.iter().rev().find(|item| item.by.is_some());
    last.is_some_and(|item| {
        item.by.as_deref() == Some(by)
            && Timestamp::now().duration_since(item.at) < DOUBLE_CLICK
            && [&form.verb, &form.step, &form.outcome, &form.signal].iter().all(|word| item.message.contains(*word))
    })
}

pub async fn submit(
    State(server): State<Arc<Server>>,
    Viewer(viewer): Viewer,
    PageQuery(named): PageQuery<Named>,
    Form(form): Form<Submitted>,
) -> Page {
    let name = RunName::from(named);
    viewer.require(if form.verb == "erase" { Verb::Delete } else { Verb::Update }, Some(&name.namespace)).await?;
    let show_run = || Ok(Redirect::to(&run_link(&name.namespace, &name.saga, &name.name)).into_response());
    let refusal = match form.change(false) {
        Err(why) => Error::Invalid(why),
        Ok(Change::Command(Command::Signal { name: signal, body })) if form.previewed != signal_digest(&form) => {
            match server.runs.try_signal(&name, &signal, body).await {
                Ok(passes) => {
                    return run::render(&server, &viewer, &name, &Submitted { passes: Some(passes), ..form }).await;
                }
                Err(refusal) => refusal,
            }
        }
        Ok(change) => match server.change(&name, change, &viewer.name, Some(form.situation.clone())).await {
            Ok(_) => return show_run(),
            Err(refusal) => refusal,
        },
    };
    match refusal {
        Error::Store(_) | Error::NotFound => return Err(refusal.into()),
        Error::Conflict(ref why)
            if why == Instruction::OUTDATED
                && was_just_made(&server.run(&name, Duration::ZERO).await?, &form, &viewer.name) =>
        {
            return show_run();
        }
        _ => {}
    }
    let draft = Submitted { refusal: Some(sentence(&refusal.to_string())), ..form };
    Ok((StatusCode::CONFLICT, run::render(&server, &viewer, &name, &draft).await?).into_response())
}
