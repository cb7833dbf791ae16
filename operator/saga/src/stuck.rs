//! When a run needs a person.

use sagamesh_crds::{Duration, saga::Kind};
use sagamesh_wire::{
    BarrierState,
    time::{Millis, millis},
};

use super::{
    CallId, Event, Phase, Run, Stuck,
    advance::Pass,
    event::{Outcome, Verdict},
    narrate::AWAITS_BARRIER,
    view::timestamp,
};

const NO_PROGRESS: &str = "no progress for ";

/// Something about which nothing safe is left to do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StuckCause {
    /// The call's verdict is not a success, and the run can go neither on nor back.
    Call(CallId),
    /// The same of a step's `when`, `forEach` or `await`.
    Step(usize),
    LateEffect(CallId),
}

impl StuckCause {
    pub fn call(&self) -> Option<CallId> {
        if let Self::Call(call) | Self::LateEffect(call) = *self { Some(call) } else { None }
    }

    pub fn step(self) -> usize {
        match self {
            Self::Call(call) | Self::LateEffect(call) => call.step,
            Self::Step(step) => step,
        }
    }
}

impl Run {
    pub(super) fn stuck_causes(&self) -> Vec<StuckCause> {
        let mut found: Vec<_> =
            self.call_ids().filter(|&id| self[id].late_effect).map(StuckCause::LateEffect).collect();
        for (index, (step, state)) in self.plan.flow().iter().zip(&self.steps).enumerate() {
            let calls = |undo| {
                (if undo { 0 } else { state.alternative }..state.units.len()).map(move |item| CallId {
                    step: index,
                    item,
                    undo,
                })
            };
            if self.phase == Phase::Compensating {
                let blocked =
                    calls(true).filter(|&id| self[id].has_failed() && state.owes_undo(step, &state.units[id.item]));
                found.extend(
                    blocked
                        .map(StuckCause::Call)
                        .chain(state.cannot_be_undone(step).then_some(StuckCause::Step(index))),
                );
            } else if self.phase == Phase::Running && step.optional {
                found.extend(
                    calls(true).filter(|&id| self.owes_for_dropped(id) && self[id].has_failed()).map(StuckCause::Call),
                );
            } else if self.phase == Phase::Running
                && (step.kind == Kind::Pivot || self.is_committed())
                && !(state.waived || self.failure_aborts(index))
                && state.failure().is_some()
            {
                let failed: Vec<_> = calls(false).filter(|&id| self[id].has_failed()).collect();
                found.extend(failed.is_empty().then_some(StuckCause::Step(index)));
                found.extend(
                    failed
                        .into_iter()
                        .filter(|&id| !self[id].written_off || self.keeps_failed_calls())
                        .map(StuckCause::Call),
                );
            }
        }
        found.extend(self.failed_notice().map(StuckCause::Call));
        found
    }

    pub(super) fn flag(&mut self, pass: &mut Pass<'_>) {
        let mut cause = self.stuck_causes().first().map(|&cause| (Some(cause.step()), self.explain(cause)));
        cause = cause.or_else(|| self.stuck_child().map(|(step, reason)| (Some(step), reason)));
        cause = cause.or_else(|| self.overdue_for_turn(pass).map(|reason| (None, reason)));
        if cause.is_none() && self.must_stay_in_queue() {
            cause = self.overdue_for_locks(pass).map(|reason| (None, reason));
        }
        if cause.is_none()
            && let Some(call) = pass.working
            && pass.reached(self.progress_at + millis(self.plan.stuck_after))
        {
            if self.stuck.as_ref().is_some_and(|stuck| stuck.reason.starts_with(NO_PROGRESS)) {
                return;
            }
            let last = match &self[call].last {
                _ if self[call].barrier() == BarrierState::Awaited => format!("; {AWAITS_BARRIER}"),
                Some(Outcome::Declined { why, .. } | Outcome::Unsent { why } | Outcome::Unknown { why, .. }) => {
                    format!("; last: {why}")
                }
                _ => String::new(),
            };
            cause = Some((
                Some(call.step),
                format!("{NO_PROGRESS}{} in {}{last}", Duration(self.plan.stuck_after), self.subject(call)),
            ));
        }
        self.set_stuck(cause, pass.now);
    }

    /// `cause` is a step and a reason.
    pub(super) fn set_stuck(&mut self, cause: Option<(Option<usize>, String)>, now: Millis) {
        if cause.as_ref().map(|(_, reason)| reason) != self.stuck.as_ref().map(|stuck| &stuck.reason) {
            let since = self.stuck.as_ref().map_or_else(|| timestamp(now), |stuck| stuck.since);
            let stuck = cause.map(|(step, reason)| Stuck {
                since,
                step: step.map(|step| self.plan.steps[step].name.clone()),
                reason,
            });
            self.record(Event::Stuck(stuck), now);
        }
    }

    pub(super) fn explain(&self, cause: StuckCause) -> String {
        match cause {
            StuckCause::LateEffect(_) => "late-effect".into(),
            StuckCause::Step(step) => {
                format!("step {} {}", self.plan.steps[step].name, self.steps[step].failure().unwrap_or_default())
            }
            StuckCause::Call(id) => {
                format!(
                    "{} {}",
                    self.subject(id),
                    self[id].verdict.as_ref().and_then(Verdict::failure).unwrap_or_default()
                )
            }
        }
    }

    pub(super) fn subject(&self, id: CallId) -> String {
        let item = self.steps[id.step].items.as_ref().map(|_| format!(" (item {})", id.item)).unwrap_or_default();
        format!("{}step {}{item}", if id.undo { "the compensation of " } else { "" }, id.step_in(&self.plan).name)
    }
}
