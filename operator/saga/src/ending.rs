//! How a run ends, and what it then tells: its output, its error, and the call of `onEnd`, which is its notice.

use sagamesh_crds::{Json, saga::Step, template::Document};
use sagamesh_wire::time::Millis;

use super::{CallId, Event, Phase, Refusal, Resolution, Run, advance::Pass, command::conflict, event::AwaitEnd};

impl Run {
    pub(super) fn is_through(&self) -> bool {
        self.plan.flow().iter().zip(&self.steps).all(|(step, state)| state.is_passed(step))
    }

    pub(super) fn finish(&mut self, pass: &mut Pass<'_>) {
        let is_done =
            self.phase == Phase::Running && self.is_through() && !self.call_ids().any(|id| self.owes_for_dropped(id));
        if is_done && !self.look_for_parent(pass) {
            self.end_as(Phase::Completed, self.plan.clone().output.as_ref(), pass.now);
        }
    }

    pub(super) fn end_as(&mut self, phase: Phase, output: Option<&Document>, now: Millis) {
        let (output, remark) = match output.map(|output| output.render(&self.scope(None, None))).transpose() {
            Ok(output) => (output, None),
            Err(why) => {
                let undone = self.abort_reason().map(|abort| format!("{}; ", abort.reason)).unwrap_or_default();
                (None, Some(format!("{undone}the output cannot be evaluated: {why}")))
            }
        };
        self.record(Event::Finished { phase, output, remark }, now);
    }

    /// `run.error`. Only a rejection has a body, since a failure's may hold anything.
    pub(super) fn error(&self) -> Option<Json> {
        let step = self.abort_reason()?.step;
        let (status, body) =
            step.and_then(|step| self.failure_of(step)).unwrap_or_else(|| (Json::null(), Json::null()));
        let step = Json::of(&step.map(|step| &self.plan.steps[step].name));
        Some(Json::object([("step", step), ("status", status), ("body", body)]))
    }

    fn failure_of(&self, step: usize) -> Option<(Json, Json)> {
        let state = &self.steps[step];
        if let Some(awaits) = self.plan.steps[step].awaits().filter(|_| state.await_end.is_some()) {
            let awaited = self.signals.get(&awaits.signal)?;
            return match awaits.poll() {
                Some(_) => Some((awaited.get("status")?.clone(), awaited.get("body")?.clone())),
                None => (state.await_end == Some(AwaitEnd::Rejected)).then(|| (Json::null(), awaited.clone())),
            };
        }
        let (status, body) = state.units.get(self.abort_reason()?.item)?.action.failure.clone()?;
        Some((Json::of(&status), body))
    }

    fn notice(&self) -> Option<CallId> {
        Some(CallId { step: self.plan.on_end?, item: 0, undo: false })
    }

    pub(super) fn is_notice(&self, id: CallId) -> bool {
        self.plan.on_end == Some(id.step)
    }

    /// Whether it has ended, and has yet to make that known.
    pub(super) fn owes_notice(&self) -> bool {
        let is_unsent = |call| self.announced != Some(self.phase) || self[call].verdict.is_none();
        self.phase.is_end() && self.notice().is_some_and(is_unsent)
    }

    pub(super) fn failed_notice(&self) -> Option<CallId> {
        let call = self.notice().filter(|_| self.announced == Some(self.phase))?;
        (self[call].has_failed() && !self[call].written_off).then_some(call)
    }

    pub(super) fn is_stuck_on_notice(&self) -> bool {
        let name = self.plan.on_end.map(|step| &self.plan.steps[step].name);
        name.is_some() && self.stuck.as_ref().is_some_and(|stuck| stuck.step.as_ref() == name)
    }

    /// A run that a repair brings to another end makes that known too.
    pub(super) fn announce(&mut self, pass: &mut Pass<'_>) {
        let Some(call) = self.notice().filter(|_| self.owes_notice()) else { return };
        if self.announced == Some(self.phase) {
            return self.drive(call, pass);
        }
        if !pass.is_busy(call) {
            self.begin_notice(call, pass.now);
        }
    }

    fn begin_notice(&mut self, call: CallId, now: Millis) {
        if self.announced.is_some() {
            self.send_anew(call, now);
        }
        self.record(Event::Begun { step: call.step, items: None }, now);
    }

    /// A person may speak for it before it has failed, as when a store that went back has forgotten that it was sent.
    pub(super) fn is_of_owed_notice(&self, resolution: &Resolution) -> bool {
        resolution.step == Step::ON_END && self.owes_notice()
    }

    /// The call that is to tell of the run's present end. A paused run has not begun it.
    pub(super) fn owed_notice(&mut self, step: usize, now: Millis) -> Result<CallId, Refusal> {
        let call = CallId { step, item: 0, undo: false };
        if self.announced != Some(self.phase) {
            if self.call(call).is_some_and(|earlier| earlier.in_flight.is_some()) {
                return conflict("its onEnd is still out for an earlier end; try again when that call has ended");
            }
            self.begin_notice(call, now);
        }
        Ok(call)
    }

    /// The run has ended as it should, so only its notice is given up.
    pub(super) fn give_up_notice(&mut self, now: Millis) -> bool {
        let Some(call) = self.notice().filter(|_| self.phase.is_end() && self.is_stuck_on_notice()) else {
            return false;
        };
        self.record(Event::Forgone { step: call.step }, now);
        self.write_off(call, now);
        true
    }
}
