//! Which of a step's fields go together.

use super::{CallSpec, Kind, StepSpec};
use crate::ValidationErrors;

pub fn check(step: &StepSpec, kind: Kind, path: &str, errors: &mut ValidationErrors) {
    let mut refuse =
        |wrong: bool, field: &str, message: &str| errors.require(!wrong, format!("{path}{field}"), message);
    let waits = [("await", step.awaits.is_some()), ("poll", step.poll.is_some()), ("sleep", step.sleep.is_some())];
    let waits = Vec::from_iter(waits.into_iter().filter(|(_, is_stated)| *is_stated).map(|(field, _)| field));
    let has_calls = step.action.is_some() || step.compensate.is_some();
    refuse(
        !has_calls && waits.is_empty() && step.first_of.is_none(),
        "",
        "needs an action, an await or a compensate, or else a poll, a sleep or firstOf",
    );
    refuse(waits.len() > 1, "", &format!("has {}; give each a step of its own", waits.join(" and ")));
    refuse(step.sleep.is_some() && has_calls, ".sleep", "cannot go with a call; sleep in a step of its own");
    for field in waits.iter().filter(|_| step.for_each.is_some()) {
        refuse(
            true,
            &format!(".{field}"),
            &format!("cannot go with forEach; {field} in a step of its own, or in a child saga"),
        );
    }
    if let Some(alternatives) = &step.first_of {
        refuse(!(2..=10).contains(&alternatives.len()), ".firstOf", "needs from 2 to 10 alternatives");
        refuse(
            has_calls || step.probe.is_some(),
            ".firstOf",
            "takes the place of action, probe and compensate; move them into its alternatives",
        );
        refuse(
            !waits.is_empty() || step.for_each.is_some(),
            ".firstOf",
            "cannot go with a wait or forEach; put that in a step of its own, or in a child saga",
        );
    }
    let changes = step.action.as_ref().is_some_and(|action| action.method() != http::Method::GET);
    refuse(
        kind == Kind::Compensable && changes && step.compensate.is_none(),
        "",
        "changes something and has no compensate; add one, or write compensate: {none: \"the reason why\"}",
    );
    if let Some(undo) = &step.compensate {
        let has_recipient = undo.url.is_some() || undo.publish.is_some() || undo.saga.is_some();
        refuse(kind != Kind::Compensable, ".compensate", "is never run for a pivot or a retriable step; remove it");
        refuse(
            !has_recipient && undo.none.as_deref().is_none_or(str::is_empty),
            ".compensate",
            "needs a url, publish or saga, or none with the reason why",
        );
        refuse(
            undo.url.is_some() && !undo.method().is_idempotent() && undo.idempotent.is_none(),
            ".compensate",
            "a POST or PATCH compensation must say whether the service may get it twice; add idempotent: \
             true or idempotent: false",
        );
    }
    let is_request = |action: &CallSpec| action.publish.is_none() && action.saga.is_none();
    refuse(
        step.probe.is_some() && !step.action.as_ref().is_some_and(is_request),
        ".probe",
        "needs an action with a url to ask about",
    );
    refuse(
        step.action.as_ref().is_some_and(|action| action.saga.is_some()) && !waits.is_empty(),
        "",
        "already waits for its child; move the wait into the child, or into a step of its own",
    );
    refuse(step.events.is_some() || step.within.is_some(), "", "has events or within, which need spec.track");
    refuse(
        kind == Kind::Pivot && step.for_each.is_some(),
        ".forEach",
        "a pivot is one call: it cannot happen for some items only",
    );
    refuse(
        kind == Kind::Pivot && step.optional == Some(true),
        ".optional",
        "a pivot decides the run, so it cannot be optional",
    );
}
