//! What a person can do about a run, and what they should find out first.

use std::collections::BTreeMap;

use sagamesh_crds::{Json, saga::Await};
use sagamesh_wire::time::Millis;
use serde::{Deserialize, Serialize};

use super::{
    CallId, Command, Phase, Refusal, Run,
    event::{AwaitEnd, Verdict},
    stuck::StuckCause,
};

const MAY_LAND: &str = "The service may still be working on a call of this step. Make sure that it has stopped before you \
                        trust its records, retry, or do the work by hand.";
const LOST_PIVOT: &str = "The pivot may have taken effect, but the steps before it are undone, so it must not stand. Look in \
                          the service's own records, put that right by hand, and then resolve the step as rejected.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remedies {
    pub advice: Option<String>,
    /// The verbs that apply, of retry, resolve, cancel and abandon.
    pub verbs: Vec<String>,
    /// The step to resolve. It is not the stuck one where that lacks something from another's response.
    #[serde(default)]
    pub step: Option<String>,
    /// Its first item that is flagged, if it has a `forEach`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
    /// Whether it is being undone, so that a resolution could be about either of its calls.
    #[serde(default, rename = "hasTwoCalls", skip_serializing_if = "std::ops::Not::not")]
    pub has_two_calls: bool,
    /// Whether another call lacks something from its response.
    #[serde(default, rename = "needsBody", skip_serializing_if = "std::ops::Not::not")]
    pub needs_body: bool,
    /// Those that the run is waiting for.
    pub signals: Vec<String>,
    /// By signal, the condition under which it rejects its step.
    #[serde(default, rename = "rejectWhen", skip_serializing_if = "BTreeMap::is_empty")]
    pub reject_when: BTreeMap<String, String>,
}

impl Run {
    pub fn remedies(&self) -> Remedies {
        let (cause, is_stuck) = (self.stuck_causes().first().copied(), self.stuck.is_some());
        let may_undo_again = |id: CallId| self.check_retry_of_undo(id).is_ok();
        let may_send_again = match cause {
            Some(StuckCause::Call(call)) => {
                let would_repeat = self.has_partial_child(call) || self.has_child_that_left_work(call);
                !(self.is_withdrawn(call) || self.has_unsettled_child(call) || would_repeat)
            }
            Some(StuckCause::LateEffect(call)) => may_undo_again(call),
            Some(StuckCause::Step(step)) => !self.is_rejected_for_good(step),
            _ => true,
        };
        let is_forward = matches!(self.phase, Phase::Pending | Phase::Running);
        let may_turn_back = self.can_turn_back() && is_forward && self.abort_reason.is_none() && !self.is_committed();
        let acts = !self.plan.is_tracked();
        let unconfirmed = self.call_ids().find(|&id| self[id].unconfirmed);
        let is_on_a_step = is_stuck && !self.awaits_locks() && !self.is_flagged_only_for_children();
        let may_reopen = !is_stuck && self.phase.is_end() && unconfirmed.is_some_and(may_undo_again);
        let source = cause.and_then(|cause| self.source_of(cause)).map(|source| source.step);
        let named = |step: usize| self.plan.steps[step].name.clone();
        let stuck_at = self.stuck.as_ref().and_then(|stuck| stuck.step.clone());
        let verbs = [
            ("retry", (acts && is_on_a_step && may_send_again) || may_reopen),
            ("resolve", is_on_a_step || unconfirmed.is_some_and(|id| id.undo || !self[id].is_open())),
            // A pivot that is stuck undoes the run, or keeps it, by how it is resolved.
            ("cancel", acts && may_turn_back && !(cause.is_some() && self.pivot_is_in_doubt())),
            ("abandon", is_stuck || !self.phase.is_end()),
        ];
        let is_wanted = |step: &usize| self.is_awaiting(*step) || cause == Some(StuckCause::Step(*step));
        let awaited = (0..self.steps.len()).filter(is_wanted).filter_map(|step| self.plan.steps[step].awaits());
        let awaited = awaited.filter(|awaits| awaits.is_for_signal() && !self.signals.contains_key(&awaits.signal));
        let awaited = Vec::from_iter(awaited);
        let step = source.map(named).or(stuck_at).or(unconfirmed.map(|id| named(id.step)));
        let may_land = self.call_ids().any(|id| self.is_out(id) && step == Some(named(id.step)));
        let flagged = cause.and_then(|cause| cause.call()).or(unconfirmed).filter(|id| step == Some(named(id.step)));
        Remedies {
            item: flagged.filter(|id| self.steps[id.step].items.is_some()).map(|id| id.item),
            has_two_calls: flagged.is_some_and(|id| self.is_to_be_undone(id) && self.plan.steps[id.step].acts()),
            needs_body: source.is_some(),
            advice: self
                .advice(cause)
                .map(|advice| if may_land { format!("{advice} {MAY_LAND}") } else { advice.into() }),
            step,
            verbs: verbs.into_iter().filter(|(_, applies)| *applies).map(|(verb, _)| verb.into()).collect(),
            signals: awaited.iter().map(|awaits| awaits.signal.clone()).collect(),
            reject_when: awaited
                .iter()
                .filter_map(|awaits| Some((awaits.signal.clone(), awaits.reject_when.as_ref()?.source().into())))
                .collect(),
        }
    }

    /// Whether this signal would let its step pass. It uses up this copy of the run, so that nothing of it is saved.
    pub fn try_signal(mut self, name: &str, body: Json, now: Millis) -> Result<bool, Refusal> {
        self.obey(Command::Signal { name: name.into(), body }, now)?;
        let mut steps = self.plan.steps.iter().zip(&self.steps);
        Ok(!steps.any(|(step, state)| {
            step.awaits().is_some_and(|awaits| awaits.signal == name) && state.await_end == Some(AwaitEnd::Rejected)
        }))
    }

    /// A signal or an event is taken once, so waiting again would change nothing.
    pub(super) fn is_rejected_for_good(&self, step: usize) -> bool {
        let has_come = |awaits: &Await| awaits.poll().is_none() && self.signals.contains_key(&awaits.signal);
        self.steps[step].await_end == Some(AwaitEnd::Rejected) && self.plan.steps[step].awaits().is_some_and(has_come)
    }

    fn advice(&self, cause: Option<StuckCause>) -> Option<&'static str> {
        let can_send_nothing = |id| self.is_erased || self.has_given_up_its_data() || self.would_undo_in_vain(id);
        let unconfirmed = self.call_ids().find(|&id| self[id].unconfirmed);
        Some(match cause {
            None if self.stuck.is_some() && self.plan.is_tracked() => {
                "The run only follows events, and goes on when this one comes. See whether the service that owes it got the \
                 event before, and then look at its Outbox. If it never comes, do the work by hand and resolve the step."
            }
            None if self.is_flagged_only_for_children() => {
                "One of the run's children needs a person. Repair that run, and this one follows by itself."
            }
            Some(StuckCause::Call(call)) if self.is_notice(call) && !self[call].is_unknown() => {
                "The run has ended, and its onEnd call has failed. Mend the cause and retry. To do without that call, \
                 abandon the run, which then keeps its phase."
            }
            Some(StuckCause::Step(step)) if self.plan.steps[step].poll().is_some() => {
                "The poll has not shown a success, and the run cannot go back. Retry polls again. Or look in the \
                 service's own records, and resolve the step."
            }
            Some(StuckCause::Call(call)) => self.advise_on_delivery(call).unwrap_or_else(|| self.advise_on(call)),
            None if self.stuck.is_some()
                && self.awaits_locks()
                && self.child_of().is_some()
                && self.admitted_at.is_none() =>
            {
                "The run stays in the queue, and goes on when its turn and its locks come. Look at the runs that have them. \
                 If one of those waits for this run's parent, cancel either."
            }
            None if self.stuck.is_some() && self.awaits_locks() => {
                "The run stays in the queue, and goes on when it gets its locks. Look at the run that holds them. If \
                 this one is that run's twin, abandon it: a cancel would undo what the two have in common."
            }
            Some(StuckCause::LateEffect(call)) if self.is_held_back(call) => {
                "A call succeeded after it had been given a new key, so its retry is held back. Look in the service's own \
                 records. If its work now stands once, resolve that call as succeeded, which skips the retry and needs a \
                 note. If the work is still to do, resolve it as rejected, and the retry goes on."
            }
            Some(StuckCause::LateEffect(call)) if call.undo => {
                "The step's compensation succeeded after the run had gone on without it, so the step may have been undone \
                 once too often. Look in the service's own records, put that right by hand, and resolve the compensation as \
                 succeeded."
            }
            Some(StuckCause::LateEffect(call)) if self.is_lost_pivot(call) => LOST_PIVOT,
            Some(StuckCause::LateEffect(call)) if !self.is_to_be_undone(call) => {
                "A call succeeded after the run had gone on without it, and no compensation will take that back. See in the \
                 service's own records whether it was done twice, or should not stand. Put that right by hand, and resolve \
                 the step: as succeeded if it now stands once, and as rejected if it does not."
            }
            Some(StuckCause::LateEffect(call)) if can_send_nothing(call) => {
                "A call succeeded after the run had gone on without it. A compensation may have caught its effect, so see \
                 whether that still stands. The run can send no compensation any more. So if it does, undo it by hand, \
                 minding what later runs have done, and resolve the compensation as succeeded. If not, resolve the step as \
                 rejected."
            }
            Some(StuckCause::LateEffect(_)) => {
                "A call succeeded after the run had gone on without it. A compensation may have caught its effect, so see \
                 whether that still stands. If so, resolve the action as succeeded, which sends its compensation again; \
                 or undo it by hand, and resolve the compensation as succeeded. If not, resolve the step as rejected."
            }
            Some(StuckCause::Step(step)) if self.is_rejected_for_good(step) => {
                "What the step awaited has rejected it, and the run cannot go back by itself. If the step should pass after \
                 all, resolve it as succeeded. If not, undo by hand whatever its call did, and resolve it as rejected."
            }
            Some(StuckCause::Step(_)) => {
                "The step cannot go on as it is, and the run cannot go back. Send the signal or the event that it \
                 lacks, or resolve the step."
            }
            None if self.stuck.is_some() => {
                "The run is still trying. Mend whatever makes the call fail, and it goes on by itself; retry only \
                 hurries it."
            }
            None if unconfirmed.is_some_and(|id| self[id].was_refused_after_all()) => {
                "A call that was resolved as succeeded has been refused since. Look in the service's own records, do its \
                 work by hand unless somebody has, and resolve that call as succeeded again, with a note."
            }
            None if unconfirmed.is_some_and(|id| self.is_lost_pivot(id)) => LOST_PIVOT,
            None if unconfirmed.is_some_and(|id| !id.undo && !self.is_to_be_undone(id)) => {
                "A step may have been done twice, have left an effect that the phase does not tell of, or have lost its work \
                 to a late compensation; the timeline says why. No compensation of this run will take that back. Look in \
                 that service's own records, put right by hand whatever is too much or missing, and resolve the step as \
                 rejected, which only clears the flag."
            }
            None if unconfirmed.is_some_and(|id| can_send_nothing(id) || self.would_undo_twice(id)) => {
                "A step may have left an effect that the phase does not tell of; the timeline says why. Look in that \
                 service's own records. If there is none, resolve the step as rejected. The run can send no compensation any \
                 more. So if there is one, undo it by hand, minding what later runs have done, and resolve the compensation \
                 as succeeded."
            }
            None if self.is_unconfirmed() => {
                "A step may have left an effect that the phase does not tell of; the timeline says why. Look in that \
                 service's own records. If there is none, resolve the step as rejected. If there is, resolve the action \
                 as succeeded, which sends its compensation again where it should be undone. If it has been undone already, \
                 resolve the compensation as succeeded."
            }
            None if self.call_ids().any(|call| self[call].is_settling()) => {
                "A call's outcome is unknown, and the run is looking for evidence. That usually ends by the step's \
                 settleTimeout, and needs nothing of you."
            }
            None => return None,
        })
    }

    fn advise_on(&self, call: CallId) -> &'static str {
        match (&self[call].verdict, call.undo) {
            _ if self.has_partial_child(call) => {
                "The child was undone, but one of its steps has no compensation, or has only a compensation. The new child of \
                 a retry would repeat the first kind, and count on work that the second has undone. See in its timeline \
                 what is left to do, do that by hand, and resolve this step as succeeded."
            }
            _ if self[call].has_abandoned_child() => {
                "The child was abandoned, and the new child of a retry would repeat whatever it has done. See what that is, \
                 in its timeline and in the services' own records. Finish or undo it by hand, and resolve this step."
            }
            _ if self[call].child.is_some() && self[call].retried_in_doubt => {
                "This child was undone, but an earlier child of the step may have left something that a retry would repeat. \
                 The timeline has their ids. See what they have done, do by hand what is left to do, and resolve this step \
                 as succeeded."
            }
            (Some(Verdict::Unknown(_)), false) if self.steps[call.step].has_reply => {
                "No response told whether this call took effect, but what the step awaits has come since, so a retry is \
                 likely to act twice. Look in the service's own records, and resolve the step as succeeded or as rejected."
            }
            (Some(Verdict::Unknown(_)), false) => {
                "Nobody knows whether this call took effect, so it is neither repeated nor undone. Look in the \
                 service's own records, and resolve the step as succeeded or as rejected. A retry may act twice."
            }
            (Some(Verdict::Unknown(_)), true) => {
                "Nobody knows whether this compensation took effect. Look in the service's own records. If it did, \
                 resolve the compensation as succeeded; if not, retry."
            }
            (Some(Verdict::Unsendable(_)), _) => {
                "The request needs something from a response that the run does not have. Resolve the step that should \
                 have given it as succeeded, with that response as the body; or as rejected, if its action never happened."
            }
            _ => {
                "The service refused a call that has to succeed, and its response is in the timeline. Mend the cause and \
                 retry. Or do the work by hand and resolve the step as succeeded, which skips the call and needs a note."
            }
        }
    }
}
