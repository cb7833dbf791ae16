//! Changing what a step gave, and with it every request that was built from that.

use sagamesh_crds::{
    Json,
    expression::{Expression, Path},
    saga::Rendered,
};
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Refusal, Response, Run,
    command::conflict,
    event::{Uncertainty, Verdict},
    resolve::as_awaited,
    step::Progress,
    stuck::StuckCause,
};

/// The step whose result lacks something that another needs.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub step: usize,
    /// What is lacking belongs to its signal or event, and not to its response.
    is_awaited: bool,
}

impl Run {
    fn step_read_by(&self, path: &Path) -> Option<usize> {
        let name = path.field(1).filter(|_| path.field(0) == Some("steps"))?;
        self.plan.steps.iter().position(|step| step.name == name)
    }

    pub(super) fn reads(&self, expressions: &[&Expression], step: usize) -> bool {
        expressions.iter().flat_map(|expression| expression.paths()).any(|path| self.step_read_by(path) == Some(step))
    }

    /// The step that an expression's error names.
    fn blamed(&self, expressions: &[&Expression], why: &str) -> Option<Source> {
        let mut paths = expressions.iter().flat_map(|expression| expression.paths());
        paths.find_map(|path| {
            let step = self.step_read_by(path).filter(|_| why.contains(&path.to_string()))?;
            Some(Source { step, is_awaited: matches!(path.field(2), Some("signal" | "event" | "poll")) })
        })
    }

    pub(super) fn source_of(&self, cause: StuckCause) -> Option<Source> {
        match cause {
            StuckCause::Call(id) => self.blamed(
                &id.spec(&self.plan)?.expressions(),
                &self.render(id)?.err().filter(|_| self[id].is_unsendable())?,
            ),
            StuckCause::Step(step) if let Progress::Faulted(why) = &self.steps[step].progress => {
                self.blamed(&self.plan.steps[step].entry_expressions(), why)
            }
            _ => None,
        }
    }

    fn render(&self, id: CallId) -> Option<Result<Rendered, String>> {
        Some(id.spec(&self.plan)?.render(&self.scope(Some(id), None)))
    }

    pub(super) fn require_sendable(&self, id: CallId) -> Result<(), Refusal> {
        let Some(Err(why)) = self.render(id) else { return Ok(()) };
        let remedy = "give the whole response, with that in it, as the body";
        Err(Refusal::Invalid(format!("{} still cannot be sent: {why}; {remedy}", self.subject(id))))
    }

    /// Replaces the response or the signal of a step that succeeded, when the run is stuck on something built from it.
    pub(super) fn correct(
        &mut self,
        step: usize,
        item: Option<usize>,
        body: &Json,
        now: Millis,
    ) -> Result<(), Refusal> {
        let plan = self.plan.clone();
        let not_stuck = || {
            conflict(format!(
                "step {} is not stuck, and the run is stuck on nothing that this would change",
                plan.steps[step].name
            ))
        };
        if item.is_none() && self.steps[step].current_units().len() > 1 {
            return Err(Refusal::Invalid("a body is one item's; say which with `item`".into()));
        }
        let action = CallId { step, item: item.unwrap_or(self.steps[step].alternative), undo: false };
        let mut sources = self.stuck_causes().into_iter().filter_map(|cause| self.source_of(cause));
        let means_signal = !plan.steps[step].acts() || sources.any(|source| source.step == step && source.is_awaited);
        let event = match (plan.steps[step].awaits(), self.call(action).and_then(|call| call.response.clone())) {
            (Some(awaits), _) if means_signal && self.steps[step].await_end.is_some() => {
                Event::Signalled { name: awaits.signal.clone(), body: as_awaited(awaits, body), was_kept: true }
            }
            (_, Some(response)) => {
                Event::Vouched { call: action, response: Some(Response { body: body.clone(), ..response }) }
            }
            _ => return not_stuck(),
        };
        if self.stuck.is_some() && self.change_result(step, action.item, [event], now)? { Ok(()) } else { not_stuck() }
    }

    /// Records events that change `steps.<name>`. Returns whether that set anything going again.
    pub(super) fn change_result(
        &mut self,
        step: usize,
        item: usize,
        events: impl IntoIterator<Item = Event>,
        now: Millis,
    ) -> Result<bool, Refusal> {
        let is_built_from_it = |id: &CallId| {
            let was_built = self[*id].verdict.is_some() || self[*id].request.is_some();
            was_built && id.spec(&self.plan).is_some_and(|spec| self.reads(&spec.expressions(), step))
        };
        let before = Vec::from_iter(self.call_ids().filter(is_built_from_it).map(|id| (id, self.render(id))));
        let plan = self.plan.clone();
        let was_decided_by_it = |&later: &usize| {
            matches!(self.steps[later].progress, Progress::Begun | Progress::Skipped)
                && self.reads(&plan.steps[later].entry_expressions(), step)
        };
        let entrance = |run: &Self, later: usize| Json::of(&run.entrance(later, &plan.steps[later]));
        let entrances =
            Vec::from_iter((0..plan.steps.len()).filter(was_decided_by_it).map(|later| (later, entrance(self, later))));
        events.into_iter().for_each(|event| self.record(event, now));
        if let Some((later, _)) = entrances.iter().find(|(later, old)| entrance(self, *later) != *old) {
            return conflict(format!(
                "step {} has already gone by this response, in its when or forEach; keep what it read in the body, and \
                 put the rest right by hand",
                plan.steps[*later].name
            ));
        }
        let (stuck_causes, recorded) = (self.stuck_causes(), self.unsaved.len());
        for (id, old) in before {
            let is_stuck = stuck_causes.contains(&StuckCause::Call(id));
            match self.render(id) {
                Some(Ok(new)) if old != Some(Ok(new.clone())) => self.rebuild(id, is_stuck, now),
                // With several items, the others' calls may lack what only their own responses can give.
                Some(Err(_)) if is_stuck && (self.steps[step].current_units().len() == 1 || id.item == item) => {
                    if self[id].is_unsendable()
                        && self.source_of(StuckCause::Call(id)).is_some_and(|source| source.step != step)
                    {
                        self.send_anew(id, now);
                    } else {
                        self.require_sendable(id)?;
                    }
                }
                _ => {}
            }
        }
        for cause in stuck_causes {
            if let StuckCause::Step(later) = cause
                && !self.steps[later].has_begun()
                && self.reads(&self.plan.steps[later].entry_expressions(), step)
            {
                self.record(Event::Reopened { step: later }, now);
            }
        }
        Ok(self.unsaved.len() > recorded)
    }

    /// The call's request is no longer the one that it would be today.
    fn rebuild(&mut self, id: CallId, is_stuck: bool, now: Millis) {
        let call = &self[id];
        let is_idempotent = self.is_idempotent(id);
        let is_out = call.is_in_doubt() || call.in_flight.is_some() || call.child.is_some();
        match &call.verdict {
            Some(Verdict::Rejected(_) | Verdict::Unsendable(_)) if is_stuck => return self.send_anew(id, now),
            Some(Verdict::Rejected(_) | Verdict::Unsendable(_)) => return,
            None if call.response.is_none() && !is_out => return self.send_anew(id, now),
            None if call.response.is_none() && is_idempotent => {
                let verdict = Verdict::Unknown("its request was corrected".into());
                self.record(Event::Concluded { call: id, verdict }, now);
                self.send_anew(id, now);
            }
            _ => {}
        }
        self.record(Event::Unconfirmed { call: id, why: Uncertainty::BuiltFromOldResponse }, now);
    }
}
