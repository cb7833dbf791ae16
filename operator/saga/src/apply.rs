//! The fold. It decides nothing, so an old history means the same under new rules.

use super::{
    AbortReason, CallId, Event, LockState, Phase, Record, Run,
    call::{CallState, Waiting},
    event::{Outcome, Verdict},
    step::Progress,
};

impl Run {
    /// `None` for a record that names a step or an item that the run does not have.
    pub(super) fn apply(&mut self, Record { at, event }: &Record) -> Option<()> {
        let at = *at;
        self.bytes += event.bytes();
        match event {
            Event::Started(_) => return None,
            Event::Admitted => self.admitted_at = Some(at),
            Event::Locked => {
                (self.locks, self.locked_at, self.phase) = (LockState::Held, Some(at), self.phase.max(Phase::Running))
            }
            Event::Unlocked => self.locks = LockState::Free,
            Event::Paused { revision, from, to } => self.skip_pause(*revision, *from, *to),
            Event::ClockSetBack { by } => self.set_clock_back(*by),

            Event::Skipped { step } => self.steps.get_mut(*step)?.progress = Progress::Skipped,
            Event::Faulted { step, why } => self.steps.get_mut(*step)?.progress = Progress::Faulted(why.clone()),
            Event::Begun { step, items } => {
                let state = self.steps.get_mut(*step)?;
                let count = items.as_ref().map_or(Some(1), |items| Some(items.as_list()?.len()))?;
                state.units.reserve_exact(count);
                (state.units.len()..count).for_each(|_| state.add_unit());
                state.untried = self.plan.steps[*step].alternatives().len().saturating_sub(1);
                if self.plan.on_end == Some(*step) {
                    self.announced = Some(self.phase);
                }
                (state.progress, state.items, state.changed_at) = (Progress::Begun, items.clone(), at);
            }
            Event::Signalled { name, body, was_kept } => {
                self.signals.insert(name.clone(), body.clone());
                for (step, state) in self.plan.steps.iter().zip(&mut self.steps) {
                    let is_sent = state.units.first().is_some_and(|unit| unit.action.may_have_arrived());
                    state.has_reply |=
                        is_sent && !was_kept && step.awaits().is_some_and(|awaits| awaits.signal == *name);
                }
            }
            Event::AwaitEnded { step, end } => self.steps.get_mut(*step)?.await_end = Some(end.clone()),
            Event::Polled { step, result, .. } => self.steps.get_mut(*step)?.poll_results.push(result.clone()),
            Event::Reminded { step } => {
                let state = self.steps.get_mut(*step)?;
                (state.reminders, state.reminded_at) = (state.reminders + 1, Some(at));
            }
            Event::FellThrough { step } => {
                let state = self.steps.get_mut(*step)?;
                (state.alternative, state.untried) = (state.alternative + 1, state.untried.checked_sub(1)?);
                state.add_unit();
            }

            Event::ChildReported { call, report } => {
                self.late_effects += self.call(*call)?.new_late_effects(&report.status);
                self.call_mut(*call)?.child_reported(report);
            }
            Event::ChildStopped { call, stop } => self.call_mut(*call)?.stopped = Some(*stop),
            Event::Reporting(status) => {
                (self.report.number, self.report.status, self.is_report_heard) =
                    (self.report.number + 1, status.clone(), false)
            }
            Event::Reported => self.is_report_heard = true,

            Event::Waiting { call, is_timed, .. } => {
                self.call_mut(*call)?.waiting = Some(Waiting { since: at, is_timed: *is_timed, until: 0 })
            }
            Event::Folded { call, counters, .. } => self.call_mut(*call)?.counters = *counters,
            Event::Sent { call, request, endpoint } => self.call_mut(*call)?.sent(request.as_ref(), endpoint),
            Event::Ended { call, outcome } => {
                self.call_mut(*call)?.ended(outcome, at);
                // What came during an attempt that had no effect was not its reply.
                let had_no_effect = matches!(outcome, Outcome::Unsent { .. } | Outcome::Declined { .. });
                self.steps[call.step].has_reply &= call.undo || !had_no_effect || self[*call].is_in_doubt();
            }
            Event::Investigated { call, evidence } => self.call_mut(*call)?.investigated(evidence, at),
            Event::Probed { call, finding } => self.call_mut(*call)?.probed(finding),
            Event::Concluded { call: id, verdict } => {
                let call = self.call_mut(*id)?;
                call.unconfirmed &= call.retried_in_doubt || !matches!(verdict, Verdict::Rejected(_));
                (call.verdict, call.request) = (Some(verdict.clone()), None);
                let has_left_something = !id.undo && call.has_undone_child_that_left_something();
                let (may_have_effect, state) = (!id.undo && !call.came_to_nothing(), &mut self.steps[id.step]);
                state.changed_at = at;
                // The run goes on without the step, and later evidence must not bring it back.
                let is_dropped = may_have_effect && self.plan.steps[id.step].optional;
                if is_dropped || has_left_something {
                    state.untried = 0;
                }
            }
            Event::Renewed { call } => {
                self.call_mut(*call)?.renewed();
                let state = &mut self.steps[call.step];
                state.has_reply &= call.undo;
                state.units[call.item].action.confirmed = false;
            }
            Event::Unconfirmed { call, .. } => {
                let call = self.call_mut(*call)?;
                (call.unconfirmed, call.overtaken) = (true, true);
            }
            Event::Confirmed { call } => {
                let call = self.call_mut(*call)?;
                (call.unconfirmed, call.confirmed) = (false, true);
            }
            Event::Overtaken { call } => self.call_mut(*call)?.overtaken = true,
            Event::LateEffect { call } => {
                self.call_mut(*call)?.late_effect = self.phase != Phase::Abandoned;
                self.late_effects += u32::from(!self.is_notice(*call));
            }
            Event::Landed { call } => self.late_effects += u32::from(self.changes_something(*call)),

            Event::Aborted { reason, step } => {
                let units = step.map_or(Some(&[][..]), |step| Some(self.steps.get(step)?.current_units()))?;
                let item = units.iter().find(|unit| unit.action.has_failed()).map_or(0, |unit| unit.item);
                self.abort_reason = Some(AbortReason { reason: reason.clone(), step: *step, item });
            }
            Event::Undoing => (self.phase, self.ended_at) = (Phase::Compensating, None),
            Event::Stuck(stuck) => self.stuck = stuck.clone(),
            Event::Repaired { how, note } => self.repairs.push((how.clone(), note.clone())),
            Event::Excerpt(_) | Event::Author(_) | Event::Moved { .. } => {}
            Event::Erased { .. } => self.is_erased = true,
            Event::Hurried { call } => self.call_mut(*call)?.last_at = None,
            Event::Vouched { call, response } => {
                let call = self.call_mut(*call)?;
                (call.response, call.written_off, call.vouched) = (response.clone(), response.is_none(), true);
            }
            Event::Reopened { step } => {
                let state = self.steps.get_mut(*step)?;
                (state.await_end, state.changed_at, state.next_poll) = (None, at, None);
                if !state.has_begun() {
                    state.progress = Progress::NotReached;
                }
            }
            Event::Forgone { step } | Event::ReminderFailed { step, .. } => self.steps.get(*step).map(drop)?,
            Event::Waived { step } => self.steps.get_mut(*step)?.waived = true,
            Event::Acknowledged { call } => {
                let call = self.call_mut(*call)?;
                (call.late_effect, call.unconfirmed, call.overtaken) =
                    (false, call.unconfirmed && call.might_be_running(), call.overtaken && call.might_be_running());
            }
            Event::Correlated { step, reported, .. } => self.steps.get_mut(*step)?.reports.push((*reported, at)),
            Event::Turned { back } => {
                (self.phase, self.ended_at) = (if *back { Phase::Compensating } else { Phase::Running }, None);
                self.abort_reason.take_if(|_| !back);
            }
            Event::Finished { phase, output, remark } => {
                self.has_completed |= *phase == Phase::Completed && !self.plan.is_tracked();
                (self.phase, self.ended_at, self.output, self.remark) =
                    (*phase, Some(at), output.clone(), remark.clone());
            }
        }
        if matches!(
            event,
            Event::Locked
                | Event::Begun { .. }
                | Event::AwaitEnded { .. }
                | Event::Concluded { .. }
                | Event::Undoing
                | Event::Stuck(None)
        ) {
            self.progress_at = at;
        }
        if let Event::Ended { call, .. } | Event::Investigated { call, .. } = event {
            self.has_had_doubt |= self[*call].is_in_doubt();
        }
        self.note_secrets(event);
        self.recorded_at = self.recorded_at.max(at);
        Some(())
    }

    pub(super) fn call_mut(&mut self, id: CallId) -> Option<&mut CallState> {
        id.spec(&self.plan)?;
        let state = &mut self.steps[id.step];
        let unit = state.units.get_mut(id.item)?;
        if !id.undo {
            (state.shown, unit.shown) = Default::default();
        }
        Some(if id.undo { &mut unit.undo } else { &mut unit.action })
    }
}
