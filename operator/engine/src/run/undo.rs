//! Compensation.

use sagamesh_crds::saga::Step;

use super::{
    CallId, Event, Phase, Run,
    advance::{Pass, width},
};
use crate::Millis;

impl Run {
    /// A run is never compensated while its pivot's outcome is unknown, whatever asks for it.
    pub(super) fn turn_back(&mut self, now: Millis) {
        if matches!(self.phase, Phase::Pending | Phase::Running) && self.must_be_undone() && !self.pivot_is_in_doubt() {
            self.record(Event::Undoing, now);
        }
    }

    /// Compensations wait for the steps in flight to settle.
    fn is_going_back(&self) -> bool {
        self.phase == Phase::Compensating
            && !self.steps.iter().flat_map(|it| &it.units).any(|unit| unit.action.is_open())
    }

    /// The decision that asked for this compensation may have lost to a signal before it was saved.
    pub(super) fn may_undo(&self, id: CallId) -> bool {
        let state = &self.steps[id.step];
        self.is_going_back() && state.owes_undo(&self.plan.steps[id.step], &state.units[id.item])
    }

    pub(super) fn go_back(&mut self, pass: &mut Pass<'_>) {
        self.turn_back(pass.now);
        if !self.is_going_back() {
            return;
        }
        let plan = self.plan.clone();
        let owing: Vec<_> = (plan.steps.iter().zip(&self.steps).enumerate())
            .filter(|(_, (step, state))| {
                state.cannot_be_undone(step) || state.units.iter().any(|unit| state.owes_undo(step, unit))
            })
            .map(|(index, _)| index)
            .collect();
        if owing.is_empty() {
            return self.record(Event::Finished { phase: Phase::Compensated, output: None, remark: None }, pass.now);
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
            .filter(|(_, unit)| state.owes_undo(step, unit) && unit.undo.verdict.is_none());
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
