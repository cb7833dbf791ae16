//! Taking a person's word for what became of a call.

use sagamesh_crds::{Json, saga::Kind};
use serde::{Deserialize, Serialize};

use super::{
    CallId, Event, Refusal, Response, Run,
    command::conflict,
    event::{AwaitEnd, Verdict},
    stuck::Impasse,
};
use crate::Millis;

/// A person's word on what became of the call that a step is stuck on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolution {
    pub step: String,
    /// One item of a `forEach`. By default, all that are stuck.
    pub item: Option<usize>,
    #[serde(rename = "as")]
    pub outcome: String,
    /// Stands in for the answer's body.
    pub body: Option<Json>,
    #[serde(default)]
    pub note: String,
}

impl Run {
    pub(super) fn resolve(&mut self, resolution: &Resolution, now: Millis) -> Result<(), Refusal> {
        let invalid = |why: String| Err(Refusal::Invalid(why));
        let Some(step) = self.plan.steps.iter().position(|step| step.name == resolution.step) else {
            return invalid(format!("there is no step {:?}", resolution.step));
        };
        let succeeded = match resolution.outcome.as_str() {
            "succeeded" => true,
            "rejected" => false,
            other => return invalid(format!("`as` is \"succeeded\" or \"rejected\", not {other:?}")),
        };
        if self.plan.is_tracked() {
            return self.resolve_tracked(step, succeeded, now);
        }
        let impasses = self.impasses_at(step, resolution.item);
        if impasses.is_empty() {
            let action = CallId { step, item: resolution.item.unwrap_or(0), undo: false };
            return match resolution.body.as_ref().filter(|_| succeeded) {
                Some(body) => self.correct(action, body, now),
                None => conflict(format!("step {} is not stuck", resolution.step)),
            };
        }
        if impasses.len() > 1 && resolution.body.is_some() {
            return invalid("several items are stuck, and a body is one item's; say which with `item`".into());
        }
        for impasse in impasses {
            match impasse {
                Impasse::Call(call) => self.vouch(call, succeeded, resolution.body.as_ref(), now)?,
                Impasse::LateEffect(call) => self.record(Event::Acknowledged { call }, now),
                Impasse::Step(step) if self.steps[step].has_begun() && (succeeded || !self.is_committed()) => {
                    let end = if succeeded { AwaitEnd::Passed } else { AwaitEnd::Rejected };
                    self.record(Event::AwaitEnded { step, end }, now);
                }
                Impasse::Step(step) => self.record(Event::Waived { step }, now),
            }
        }
        Ok(())
    }

    fn impasses_at(&self, step: usize, item: Option<usize>) -> Vec<Impasse> {
        let mut impasses = self.impasses();
        // A call that is retried without end can be stopped too, by doing its work by hand.
        let persistent = |id: &CallId| {
            self[*id].is_open()
                && self
                    .terms(&self.plan, *id)
                    .is_some_and(|terms| terms.persistent || self.plan.steps[id.step].kind == Kind::Retriable)
        };
        if self.stuck.is_some() && (item.is_some() || impasses.iter().all(|impasse| impasse.step() != step)) {
            impasses.extend(self.call_ids().filter(persistent).map(Impasse::Call));
        }
        impasses.retain(|impasse| match *impasse {
            Impasse::Call(id) | Impasse::LateEffect(id) => id.step == step && item.is_none_or(|item| item == id.item),
            Impasse::Step(index) => index == step,
        });
        impasses
    }

    fn is_unsendable(&self, id: CallId) -> bool {
        matches!(self[id].verdict, Some(Verdict::Unsendable(_)))
    }

    fn vouch(&mut self, stuck: CallId, succeeded: bool, body: Option<&Json>, now: Millis) -> Result<(), Refusal> {
        // A compensation that lacks its action's answer is mended by saying what became of the action.
        let action = CallId { undo: false, ..stuck };
        let is_unknown = matches!(self[action].verdict, Some(Verdict::Unknown(_)));
        let mends_undo = stuck.undo && self.is_unsendable(stuck) && (is_unknown || body.is_some());
        let call = if mends_undo { action } else { stuck };
        if !succeeded && (call.undo || mends_undo && !is_unknown) {
            return conflict(
                "a compensation cannot be written off; retry it, do it by hand and resolve it as succeeded, or abandon the run",
            );
        }
        if !succeeded && self[call].might_be_running() {
            self.record(Event::Overtaken { call }, now);
        }
        let response =
            succeeded.then(|| Response { body: body.cloned().unwrap_or_else(Json::null), ..Response::bare(200) });
        let verdict = if succeeded { Verdict::Succeeded } else { Verdict::Rejected("was resolved as rejected".into()) };
        self.record(Event::Vouched { call, response }, now);
        self.record(Event::Concluded { call, verdict }, now);
        if mends_undo
            && let Some(Err(why)) =
                stuck.spec(&self.plan).filter(|_| succeeded).map(|it| it.render(&self.scope(Some(stuck), None)))
        {
            return Err(Refusal::Invalid(format!(
                "its compensation still cannot be sent: {why}; give the action's answer as the body"
            )));
        }
        self.retry_unsendable_undo(action, now);
        Ok(())
    }

    /// Replaces the answer of a step that succeeded, when the run is stuck for want of something in it.
    fn correct(&mut self, action: CallId, body: &Json, now: Millis) -> Result<(), Refusal> {
        let mut wanting = self.impasses();
        wanting.retain(|impasse| match *impasse {
            Impasse::Call(id) => self.is_unsendable(id),
            Impasse::Step(step) => !self.steps[step].has_begun(),
            Impasse::LateEffect(_) => false,
        });
        let Some(answer) = self.call(action).and_then(|call| call.response.clone()).filter(|_| !wanting.is_empty())
        else {
            return conflict(format!("step {} is not stuck", self.plan.steps[action.step].name));
        };
        self.record(Event::Vouched { call: action, response: Some(Response { body: body.clone(), ..answer }) }, now);
        for impasse in wanting {
            match impasse {
                Impasse::Call(call) | Impasse::LateEffect(call) => self.record(Event::Renewed { call }, now),
                Impasse::Step(step) => self.record(Event::Reopened { step }, now),
            }
        }
        Ok(())
    }
}
