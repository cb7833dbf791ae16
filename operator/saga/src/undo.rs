//! Compensation.

use sagamesh_crds::saga::Step;
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Phase, Run,
    advance::{Pass, width},
    event::Uncertainty,
    step::{Progress, Unit},
};

impl Run {
    /// A run is never compensated while its pivot's outcome is unknown, whatever asks for it.
    pub(super) fn turn_back(&mut self, now: Millis) {
        if matches!(self.phase, Phase::Pending | Phase::Running) && self.must_be_undone() && !self.pivot_is_in_doubt() {
            self.record(Event::Undoing, now);
        }
    }

    /// Compensations wait for the steps in flight to settle, and for the locks.
    fn is_going_back(&self) -> bool {
        self.phase == Phase::Compensating
            && !self.awaits_locks()
            && !self.steps[..self.plan.flow().len()]
                .iter()
                .flat_map(|state| &state.units)
                .any(|unit| unit.action.is_open())
    }

    /// The decision that asked for this compensation may have lost to a signal before it was saved.
    pub(super) fn may_undo(&self, id: CallId) -> bool {
        let state = &self.steps[id.step];
        (self.is_going_back() && state.owes_undo(&self.plan.steps[id.step], &state.units[id.item]))
            || (self.phase == Phase::Running && self.owes_for_dropped(id))
    }

    /// Whether this is the compensation of an optional step that failed, and the run cannot complete without it.
    pub(super) fn owes_for_dropped(&self, id: CallId) -> bool {
        let (step, state) = (&self.plan.steps[id.step], &self.steps[id.step]);
        let unit = &state.units[id.item];
        id.undo && state.is_dropped(step, unit) && state.owes_undo(step, unit) && !unit.undo.is_unsendable()
    }

    /// Undoes what an optional step may have done before it failed. With nothing to send, the run is unconfirmed.
    pub(super) fn give_back(&mut self, pass: &mut Pass<'_>) {
        let plan = self.plan.clone();
        for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.optional) {
            if self.phase != Phase::Running {
                return;
            }
            let state = &self.steps[index];
            let is_left_standing = |unit: &Unit| {
                let changes = step.of(unit.item).action().is_some_and(|action| action.method != http::Method::GET);
                let has_nothing_to_send = step.of(unit.item).compensate.is_none() || unit.undo.is_unsendable();
                let is_known = unit.action.unconfirmed || unit.action.confirmed;
                changes
                    && state.is_dropped(step, unit)
                    && state.may_have_effect(step, unit)
                    && has_nothing_to_send
                    && !is_known
            };
            for item in Vec::from_iter((0..state.units.len()).filter(|&item| is_left_standing(&state.units[item]))) {
                let call = CallId { step: index, item, undo: false };
                self.record(Event::Unconfirmed { call, why: Uncertainty::CannotBeUndone }, pass.now);
            }
            self.undo(index, step, pass);
        }
    }

    pub(super) fn go_back(&mut self, pass: &mut Pass<'_>) {
        self.turn_back(pass.now);
        if !self.is_going_back() {
            return;
        }
        let plan = self.plan.clone();
        // What was made before the saga began is undone even if the run never came to its step.
        let is_unseen = |&index: &usize| {
            let step = &plan.steps[index];
            step.is_compensate_only() && step.compensate.is_some() && self.steps[index].progress == Progress::NotReached
        };
        if let Some(index) = (0..plan.steps.len()).find(is_unseen) {
            return self.record(self.entrance(index, &plan.steps[index]), pass.now);
        }
        let owing: Vec<_> = (plan.steps.iter().zip(&self.steps).enumerate())
            .filter(|(_, (step, state))| {
                state.cannot_be_undone(step) || state.units.iter().any(|unit| state.owes_undo(step, unit))
            })
            .map(|(index, _)| index)
            .collect();
        if owing.is_empty() {
            if !self.look_for_parent(pass) {
                self.end_as(Phase::Compensated, plan.output_on_failure.as_ref(), pass.now);
            }
            return;
        }
        for &index in owing.iter().filter(|&&index| owing.iter().all(|&later| !plan.steps[later].after.contains(index)))
        {
            self.undo(index, &plan.steps[index], pass);
        }
    }

    fn undo(&mut self, index: usize, step: &Step, pass: &mut Pass<'_>) {
        let state = &self.steps[index];
        let due = state
            .units
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, unit)| state.owes_undo(step, unit) && unit.undo.verdict.is_none())
            .filter(|(_, unit)| self.phase == Phase::Compensating || state.is_dropped(step, unit));
        let items: Vec<_> = due.map(|(item, _)| item).take(width(step)).collect();
        for item in items {
            let (action, undo) = (CallId { step: index, item, undo: false }, CallId { step: index, item, undo: true });
            match self[action].look_before_undoing(step.settle_timeout).filter(|_| !self[undo].has_begun()) {
                Some(at) => {
                    pass.working.get_or_insert(action);
                    self.investigate(action, at, pass);
                }
                None => self.drive(undo, pass),
            }
        }
    }
}
