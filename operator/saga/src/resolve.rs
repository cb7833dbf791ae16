//! Taking a person's word for what became of a call.

use std::{collections::BTreeSet, fmt};

use sagamesh_crds::{
    Json,
    saga::{Await, Kind},
};
use sagamesh_wire::time::Millis;
use serde::{Deserialize, Serialize};

use super::{
    CallId, Event, Refusal, Response, Run,
    command::conflict,
    event::{AwaitEnd, Uncertainty, Verdict},
    stuck::StuckCause,
};

/// A person's word on what became of one call of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub step: String,
    /// One item of a `forEach`. By default, all that were refused.
    pub item: Option<usize>,
    /// May be left out where only one of the two can be meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<WhichCall>,
    #[serde(rename = "as")]
    pub outcome: String,
    /// Stands in for the body of the action's response, or for what the step awaits.
    pub body: Option<Json>,
    #[serde(default)]
    pub note: String,
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = self.call.map(|call| format!("the {call} of ")).unwrap_or_default();
        let item = self.item.map(|item| format!(" (item {item})")).unwrap_or_default();
        write!(f, "resolve {call}step {}{item} as {}", self.step, self.outcome)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhichCall {
    Action,
    Compensation,
}

impl fmt::Display for WhichCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Action { "action" } else { "compensation" })
    }
}

impl std::str::FromStr for WhichCall {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = [Self::Action, Self::Compensation].into_iter().find(|call| call.to_string() == text);
        named.ok_or("the call is action or compensation")
    }
}

/// A resolution, once it has been checked.
pub(super) struct Word<'a> {
    pub call: Option<WhichCall>,
    pub succeeded: bool,
    pub body: Option<&'a Json>,
    pub note: &'a str,
    pub now: Millis,
}

/// What expressions see of a body that a person gives for what a step waits for.
pub(super) fn as_awaited(awaits: &Await, body: &Json) -> Json {
    match awaits.poll() {
        Some(_) => Json::object(Response { body: body.clone(), ..Response::bare(200) }.fields()),
        None => body.clone(),
    }
}

pub(super) fn invalid<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Invalid(why.into()))
}

impl Run {
    pub(super) fn resolve(&mut self, resolution: &Resolution, now: Millis) -> Result<(), Refusal> {
        let Resolution { step: name, item, call, body, note, .. } = resolution;
        let Some(step) = self.plan.steps.iter().position(|step| step.name == *name) else {
            let names = Vec::from_iter(self.plan.steps.iter().map(|step| step.name.as_str()));
            return invalid(format!("there is no step {name:?}; the run has {}", names.join(", ")));
        };
        let succeeded = match resolution.outcome.as_str() {
            "succeeded" => true,
            "rejected" => false,
            other => return invalid(format!("`as` is \"succeeded\" or \"rejected\", not {other:?}")),
        };
        if self.plan.is_tracked() {
            return self.resolve_tracked(step, succeeded, *call, now);
        }
        if body.is_some() && (!succeeded || *call == Some(WhichCall::Compensation)) {
            return invalid("a body is the response of an action that succeeded, and nothing else would read it");
        }
        let word = Word { call: *call, succeeded, body: body.as_ref(), note, now };
        let mut stuck_causes = self.stuck_causes_at(step, *item);
        if stuck_causes.is_empty() && self.is_of_owed_notice(resolution) {
            stuck_causes.push(StuckCause::Call(self.owed_notice(step, now)?));
        }
        if succeeded && *call == Some(WhichCall::Action) {
            // The word on a late effect sends its compensation again, which mends an earlier failure of that too.
            stuck_causes
                .retain(|cause| !matches!(*cause, StuckCause::Call(id) if id.undo && self[id.action()].late_effect));
        }
        if succeeded {
            self.add_calls_that_would_repeat(&mut stuck_causes)?;
        }
        let is_meant =
            |id: &CallId| id.step == step && item.is_none_or(|item| item == id.item) && self[*id].unconfirmed;
        let mut unconfirmed = Vec::from_iter(self.call_ids().filter(is_meant).filter(|_| stuck_causes.is_empty()));
        unconfirmed.dedup_by_key(|id| id.item);
        let is_in_doubt = |cause: &StuckCause| match *cause {
            StuckCause::Call(id) => self[id].is_unknown() || self[id.action()].is_unknown(),
            _ => true,
        };
        let items = BTreeSet::from_iter(
            stuck_causes.iter().filter_map(StuckCause::call).chain(unconfirmed.clone()).map(|id| id.item),
        );
        if items.len() > 1 && (body.is_some() || stuck_causes.is_empty() || stuck_causes.iter().any(is_in_doubt)) {
            return invalid(format!(
                "the items {items:?} are flagged, and each has its own outcome; say which with --item"
            ));
        }
        match body {
            Some(body) if stuck_causes.is_empty() && (unconfirmed.is_empty() || self.stuck.is_some()) => {
                return self.correct(step, *item, body, now);
            }
            None if stuck_causes.is_empty() && unconfirmed.is_empty() => {
                let item = item.map(|item| format!("item {item} of ")).unwrap_or_default();
                return conflict(format!("{item}step {name} is not stuck"));
            }
            _ => {}
        }
        for cause in stuck_causes {
            match cause {
                StuckCause::Call(undo) if undo.undo => self.resolve_undoing(undo, &word)?,
                StuckCause::Step(_) if self.steps[step].cannot_be_undone(&self.plan.steps[step]) => {
                    self.pass_over(step, &word)?
                }
                StuckCause::LateEffect(call) => self.resolve_late_effect(call, &word)?,
                _ if *call == Some(WhichCall::Compensation) => {
                    return conflict(format!("step {name} is not being undone"));
                }
                StuckCause::Call(action) => self.resolve_action(action, &word)?,
                StuckCause::Step(_) if self.steps[step].has_begun() => self.resolve_await(step, &word),
                StuckCause::Step(_) => self.pass_over(step, &word)?,
            }
        }
        unconfirmed.into_iter().try_for_each(|id| self.confirm(id.action(), &word))
    }

    fn stuck_causes_at(&self, step: usize, item: Option<usize>) -> Vec<StuckCause> {
        let mut stuck_causes = self.stuck_causes();
        // A call that is retried without end can be stopped too, by doing its work by hand.
        let persistent = |id: &CallId| {
            self[*id].is_open()
                && self.child(*id).is_none()
                && !self.is_held_back(*id)
                && self
                    .terms(&self.plan, *id)
                    .is_some_and(|terms| terms.persistent || self.plan.steps[id.step].kind == Kind::Retriable)
        };
        if self.stuck.is_some() && (item.is_some() || stuck_causes.iter().all(|cause| cause.step() != step)) {
            stuck_causes.extend(self.call_ids().filter(persistent).map(StuckCause::Call));
        }
        stuck_causes.retain(|cause| match *cause {
            StuckCause::Call(id) | StuckCause::LateEffect(id) => {
                id.step == step && item.is_none_or(|item| item == id.item)
            }
            StuckCause::Step(index) => index == step,
        });
        stuck_causes
    }

    /// A body that is given for a step which lacks a value is almost always meant for the step that should have given it.
    fn refuse_misplaced_body(&self, cause: StuckCause, word: &Word<'_>) -> Result<(), Refusal> {
        match self.source_of(cause).filter(|_| word.body.is_some() && word.call.is_none()) {
            Some(source) if source.step != cause.step() => invalid(format!(
                "{}; give the body to step {}, or name the call with --call to skip it",
                self.explain(cause),
                self.plan.steps[source.step].name
            )),
            _ => Ok(()),
        }
    }

    /// The action of a pivot, a retriable step or a delivery.
    fn resolve_action(&mut self, action: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        self.refuse_misplaced_body(StuckCause::Call(action), word)?;
        let is_unknown = self[action].is_unknown();
        if self.keeps_failed_calls() && !word.succeeded && !is_unknown {
            return conflict("the event was not delivered, and is kept; replay it, or abandon it to give it up");
        }
        let goes_on_without = !word.succeeded && self.plan.steps[action.step].kind == Kind::Retriable;
        if !is_unknown || goes_on_without {
            self.forgo(action.step, &self.subject(action), word.note, word.now)?;
        }
        if word.succeeded {
            self.watch_for_repeat(action, word.now);
        }
        self.vouch(action, word)
    }

    /// The run is stuck on a compensation, and the word may be about that or about its action.
    fn resolve_undoing(&mut self, undo: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        let action = undo.action();
        self.refuse_misplaced_body(StuckCause::Call(undo), word)?;
        let has_action = action.spec(&self.plan).is_some();
        let is_action_unsure = self[action].is_unknown() || self[action].vouched;
        let call = match word.call {
            Some(call) => call,
            None if has_action && (word.body.is_some() || self[undo].is_unsendable()) => WhichCall::Action,
            None if self[action].is_unknown() || (self[action].vouched && !self[undo].is_unknown()) => {
                return invalid(
                    "this could be said of the step's action or of its compensation; say which with --call",
                );
            }
            None => WhichCall::Compensation,
        };
        match (call, word.succeeded) {
            (WhichCall::Action, _) if !has_action => conflict("the step has no action"),
            (WhichCall::Action, true) if word.body.is_some() || self[undo].is_unsendable() => self.vouch(action, word),
            (WhichCall::Action, true) => conflict("that would change nothing, since the step is undone either way"),
            (WhichCall::Action, false) if is_action_unsure => {
                if self[undo].is_open() {
                    self.record(
                        Event::Concluded { call: undo, verdict: Verdict::Rejected("was withdrawn".into()) },
                        word.now,
                    );
                }
                if self[undo].may_still_land() && !self.is_idempotent(undo) {
                    self.record(Event::Unconfirmed { call: undo, why: Uncertainty::ResolvedWhileRunning }, word.now);
                }
                self.vouch(action, word)
            }
            (WhichCall::Compensation, true) => {
                if !self[undo].is_unknown() {
                    self.forgo(undo.step, &self.subject(undo), word.note, word.now)?;
                }
                self.flag_if_exposed(action, word.now);
                self.vouch(undo, word)
            }
            (_, false) => conflict(
                "a compensation cannot be written off; retry it, do it by hand and resolve it as succeeded, or abandon the run",
            ),
        }
    }

    pub(super) fn vouch(&mut self, call: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        let now = word.now;
        if !word.succeeded {
            self.write_off(call, now);
            return Ok(());
        }
        let mut response = self[call].response.clone().unwrap_or_else(|| Response::bare(200));
        response.body = word.body.cloned().unwrap_or(response.body);
        let verdict = if call.undo { Verdict::Succeeded } else { self.verdict_of_effect(call) };
        let events = [Event::Vouched { call, response: Some(response) }, Event::Concluded { call, verdict }];
        if call.undo {
            self.watch_for_repeat(call, now);
            events.into_iter().for_each(|event| self.record(event, now));
            return Ok(());
        }
        self.change_result(call.step, call.item, events, now).map(drop)
    }

    pub(super) fn write_off(&mut self, call: CallId, now: Millis) {
        if self[call].may_still_land() {
            self.record(Event::Overtaken { call }, now);
        }
        self.record(Event::Vouched { call, response: None }, now);
        self.record(Event::Concluded { call, verdict: Verdict::Rejected("was resolved as rejected".into()) }, now);
        self.flag_if_child_left_work(call, now);
    }

    /// The step's wait has failed, and the run cannot go back.
    fn resolve_await(&mut self, step: usize, word: &Word<'_>) {
        let (now, action) = (word.now, CallId { step, item: 0, undo: false });
        if word.succeeded {
            if let Some((awaits, body)) = self.plan.steps[step].awaits().zip(word.body) {
                self.record(
                    Event::Signalled { name: awaits.signal.clone(), body: as_awaited(awaits, body), was_kept: false },
                    now,
                );
            }
            return self.record(Event::AwaitEnded { step, end: AwaitEnd::Passed }, now);
        }
        let state = &self.steps[step];
        let has_taken_effect = action.spec(&self.plan).is_some_and(|spec| !spec.method.is_safe())
            && state.may_have_effect(&self.plan.steps[step], &state.units[0]);
        if self.is_committed() {
            self.record(Event::Waived { step }, now);
        } else {
            self.write_off(action, now);
        }
        if has_taken_effect {
            self.record(Event::Unconfirmed { call: action, why: Uncertainty::WrittenOffAfterSuccess }, now);
        }
    }

    /// The step's `when` or `forEach` cannot be evaluated, so none of its calls was made.
    fn pass_over(&mut self, step: usize, word: &Word<'_>) -> Result<(), Refusal> {
        self.refuse_misplaced_body(StuckCause::Step(step), word)?;
        if word.body.is_some() {
            return invalid("the step never began, so nothing would read the body");
        }
        self.forgo(step, &format!("step {}", self.plan.steps[step].name), word.note, word.now)?;
        self.record(Event::Waived { step }, word.now);
        Ok(())
    }
}
