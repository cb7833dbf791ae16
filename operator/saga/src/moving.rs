//! Moving a run to another definition of its Saga.
//!
//! The history is read under the new definition from then on, so that must fit all that has happened. And whatever may
//! have been done must still be undone, or looked for, in the place where it was done.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::saga::{Await, CallPlan, Plan, Recipient, Step};
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Refusal, Response, Run,
    event::{AwaitEnd, Outcome, Uncertainty, Verdict},
    narrate::recipient,
    stuck::StuckCause,
};

fn differs(old: Option<&CallPlan>, new: Option<&CallPlan>) -> bool {
    old.map(|call| &call.source) != new.map(|call| &call.source)
}

/// Whether a changed call does no harm after its old form. A PUT to another URL is no repeat, but what is deleted stays so.
fn may_go_anew(id: CallId, old: &Plan, new: &Plan) -> bool {
    let only_deletes = |call: &CallPlan| call.method == http::Method::DELETE && call.is_idempotent_by_method();
    id.undo && [old, new].iter().all(|plan| id.spec(plan).is_some_and(only_deletes))
}

fn service(call: &CallPlan) -> String {
    call.origin().map_or_else(|| recipient(call), |origin| origin.authority())
}

/// The first field in which two steps differ, of those that give a begun step's records their meaning.
fn other_shape(old: &Step, new: &Step) -> Option<&'static str> {
    let kind = |call: Option<&CallPlan>| call.map(|call| std::mem::discriminant::<Recipient>(&call.recipient));
    let calls = |step: &Step, call: fn(&Step) -> Option<&CallPlan>| Vec::from_iter(step.variants().map(call).map(kind));
    let is_same = |call| calls(old, call) == calls(new, call);
    let fields = [
        ("kind", old.kind == new.kind),
        ("after", old.after.iter().eq(new.after.iter())),
        ("optional", old.optional == new.optional),
        ("forEach", old.for_each.is_some() == new.for_each.is_some()),
        ("firstOf", old.variants().map(|step| &step.name).eq(new.variants().map(|step| &step.name))),
        ("kind of action", is_same(Step::action)),
        ("kind of compensation", is_same(|step| step.compensate.as_ref())),
        ("wait", awaited(old) == awaited(new)),
    ];
    fields.into_iter().find(|(_, is_same)| !is_same).map(|(field, _)| field)
}

fn awaited(step: &Step) -> Option<(&String, Option<&String>)> {
    step.awaits().map(|awaits| (&awaits.signal, awaits.event().map(|listen| &listen.identity)))
}

impl Run {
    /// `in_bulk` tells that nobody has looked at this very run.
    pub(super) fn move_to(&mut self, plan: &Arc<Plan>, in_bulk: bool, now: Millis) -> Result<(), Refusal> {
        let forbid = |change| Refusal::Conflict(format!("the run cannot use the current definition: {change}"));
        self.check_shape(plan).and_then(|()| self.check_time_limits(plan, now)).map_err(forbid)?;
        let is_changed = |id: &CallId| self[*id].has_begun() && self.is_changed(*id, plan);
        let changed = Vec::from_iter(self.call_ids().filter(is_changed));
        self.call_ids().try_for_each(|id| self.check_call(id, plan, in_bulk)).map_err(forbid)?;

        let earlier = changed.iter().filter_map(|&id| Some((id, recipient(id.spec(&self.plan)?))));
        self.record(Event::Moved { earlier: earlier.collect() }, now);
        let concerns = self.concerns();
        let old = std::mem::replace(&mut self.plan, plan.clone());
        self.check_concerns_are_kept(&concerns).map_err(forbid)?;
        // A call that is still being tried would keep its old request.
        for id in Vec::from_iter(changed.into_iter().filter(|&id| self[id].is_open() && self[id].response.is_none())) {
            if self[id].may_have_arrived() {
                if !may_go_anew(id, &old, plan) {
                    self.record(Event::Unconfirmed { call: id, why: Uncertainty::MovedInDoubt }, now);
                }
                self.record(
                    Event::Concluded { call: id, verdict: Verdict::Unknown("its request was changed".into()) },
                    now,
                );
            }
            self.send_anew(id, now);
        }
        Ok(())
    }

    /// Of each call that has left: whether it changes something, and whether it may still be at work. The definition has a
    /// say in both.
    fn concerns(&self) -> Vec<(CallId, [bool; 2])> {
        let is_at_work = |id: CallId| if id.undo { self.may_still_be_undoing(id) } else { self.exposure(id).is_some() };
        let left = self.call_ids().filter(|&id| self[id].may_have_arrived() && !self[id].came_to_nothing());
        left.map(|id| (id, [self.changes_something(id), is_at_work(id)])).collect()
    }

    fn check_concerns_are_kept(&self, before: &[(CallId, [bool; 2])]) -> Result<(), String> {
        let is_lost = |was: &[bool; 2], is: [bool; 2]| was.iter().zip(is).any(|(&was, is)| was && !is);
        match before.iter().zip(self.concerns()).find(|((_, was), (_, is))| is_lost(was, *is)) {
            Some(((id, _), _)) => Err(format!(
                "{} has been sent, and would now count as ended or as changing nothing, which its response has not shown",
                self.subject(*id)
            )),
            None => Ok(()),
        }
    }

    fn check_shape(&self, plan: &Plan) -> Result<(), String> {
        let names = |plan: &Plan| Vec::from_iter(plan.steps.iter().map(|step| step.name.clone())).join(", ");
        let keys = |plan: &Plan| plan.spec().locks.map(|locks| (locks.keys, locks.shared));
        if self.plan.is_tracked() || plan.is_tracked() {
            return Err("a Saga with track sends nothing that could be mended".into());
        } else if names(&self.plan) != names(plan) {
            return Err(format!("its steps were {}, and are now {}", names(&self.plan), names(plan)));
        } else if keys(&self.plan) != keys(plan) {
            return Err("locks has other keys, and a run takes its locks only at its start".into());
        } else if let Some(path) = self.plan.sensitive.missing_from(&plan.sensitive) {
            return Err(format!("{path} is no longer sensitive, and would be shown"));
        }
        for ((old, new), state) in self.plan.steps.iter().zip(&plan.steps).zip(&self.steps) {
            let has_signal = old.awaits().is_some_and(|awaits| self.signals.contains_key(&awaits.signal));
            let is_reached = state.has_begun() || has_signal || old.is_compensate_only() || new.is_compensate_only();
            if let Some(field) = other_shape(old, new).filter(|_| is_reached) {
                return Err(format!("step {} has begun, and its {field} has changed", old.name));
            }
        }
        Ok(())
    }

    /// They count from when the run or its wait began, so a shorter one could undo a run that is in good order.
    fn check_time_limits(&self, plan: &Plan, now: Millis) -> Result<(), String> {
        let shorter = |what: &str| Err(format!("{what} is shorter now, and would count from when it began"));
        let whole = |plan: &Plan| plan.timeout.unwrap_or(Duration::MAX);
        let for_locks = |plan: &Plan| plan.locks.as_ref().map(|locks| locks.timeout);
        if self.is_active() && self.abort_reason.is_none() && !self.is_committed() && whole(plan) < whole(&self.plan) {
            return shorter("the run's timeout");
        } else if self.awaits_locks() && for_locks(plan) < for_locks(&self.plan) {
            return shorter("the wait for its locks");
        }
        let scope = self.scope(None, None);
        for step in (0..self.steps.len()).filter(|&step| self.is_awaiting(step)) {
            let end = |plan: &Plan| match plan.steps[step].awaits().and_then(Await::period) {
                Some(period) => period.end(now, &scope).unwrap_or(now),
                None => Millis::MAX,
            };
            if end(plan) < end(&self.plan) {
                return shorter(&format!("the wait of step {}", plan.steps[step].name));
            }
        }
        Ok(())
    }

    fn check_call(&self, id: CallId, plan: &Plan, in_bulk: bool) -> Result<(), String> {
        let call = &self[id];
        self.check_rejection(id, plan)?;
        let has_left = call.may_have_arrived() || call.child.is_some() || call.retried_in_doubt;
        if !has_left || call.came_to_nothing() {
            return Ok(());
        }
        if call.response.is_none() {
            self.check_call_in_doubt(id, plan, in_bulk)?;
        }
        if id.undo { Ok(()) } else { self.check_what_follows(id, plan) }
    }

    /// The mistake may have been in the condition, and not in the request.
    fn check_rejection(&self, id: CallId, plan: &Plan) -> Result<(), String> {
        let got_2xx = matches!(self[id].last, Some(Outcome::Rejected(Response { status: ..300, .. })));
        let may_repeat = may_go_anew(id, &self.plan, plan);
        if got_2xx && !may_repeat && self.is_changed(id, plan) && self.stuck_causes().contains(&StuckCause::Call(id)) {
            return Err(format!(
                "{} has changed, and got a 2xx that only a condition took for a rejection; see what it did, and resolve it",
                self.subject(id)
            ));
        }
        Ok(())
    }

    fn check_call_in_doubt(&self, id: CallId, plan: &Plan, in_bulk: bool) -> Result<(), String> {
        let (call, old, new) = (&self[id], id.step_in(&self.plan), id.step_in(plan));
        let has_other_probe = !id.undo && old.probe().is_some() && differs(old.probe(), new.probe());
        let is_idempotent = [&*self.plan, plan].iter().all(|plan| id.spec(plan).is_some_and(|spec| spec.idempotent));
        // To retry a run by its id is to accept that the call which it is stuck on may act twice. A compensation that is
        // idempotent is tried without end, so its outcome might never be given up as unknown.
        let is_accepted = !in_bulk && (call.is_unknown() || (id.undo && is_idempotent));
        let may_repeat = may_go_anew(id, &self.plan, plan) || (is_accepted && (id.undo || self.is_notice(id)));
        let is_out = call.in_flight.is_some() || call.is_running();
        if (self.is_changed(id, plan) || has_other_probe) && (is_out || !may_repeat) {
            let subject = self.subject(id);
            return Err(format!(
                "{subject} has changed, and may have taken effect as it was; let it end, or resolve it"
            ));
        }
        Ok(())
    }

    /// The compensation and the poll of an action that may have taken effect.
    fn check_what_follows(&self, action: CallId, plan: &Plan) -> Result<(), String> {
        let (undo, old, new) = (&self[action.compensation()], action.step_in(&self.plan), action.step_in(plan));
        let may_be_undone = undo.response.is_none() && (old.optional || !self.is_committed());
        // Until a compensation has failed, nothing shows that the effect is not where it would look for it.
        if may_be_undone
            && !undo.has_begun()
            && old.compensate.as_ref().map(service) != new.compensate.as_ref().map(service)
        {
            return Err(format!(
                "the compensation of step {} now goes to another service, which may know nothing of what its action did; \
                 leave the run as it is, and move it only if that compensation fails",
                old.name
            ));
        }
        let may_be_polled = self.steps[action.step].await_end != Some(AwaitEnd::Passed);
        let follows = [
            ("compensation", may_be_undone && differs(old.compensate.as_ref(), new.compensate.as_ref())),
            ("poll", may_be_polled && differs(old.poll(), new.poll())),
        ];
        match follows.into_iter().find(|(_, has_changed)| *has_changed).filter(|_| self.is_changed(action, plan)) {
            Some((field, _)) => Err(format!(
                "both the action and the {field} of step {} have changed, so the new {field} may miss what the old action \
                 did; if the new {field} does know of that, apply a definition that changes only it, and move the run to that",
                old.name
            )),
            None => Ok(()),
        }
    }

    fn is_changed(&self, id: CallId, plan: &Plan) -> bool {
        differs(id.spec(&self.plan), id.spec(plan))
    }
}
