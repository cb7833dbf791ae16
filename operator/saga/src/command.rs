//! What people and services may ask of a run.

use std::sync::Arc;

use sagamesh_crds::{Json, saga::Plan};
use sagamesh_wire::time::Millis;

use super::{
    CallId, Event, Phase, Record, Resolution, Run,
    event::{AwaitEnd, Verdict},
    stuck::StuckCause,
};

pub(super) const CANCELLED: &str = "the run was cancelled";
pub(super) const ABANDONED: &str = "abandoned";
pub(super) const NOTHING_TO_SEND: &str =
    "the run was erased, so no request can be built; do the work by hand, and resolve the step";

#[derive(Clone, Debug)]
pub enum Command {
    Signal {
        name: String,
        body: Json,
    },
    Cancel {
        note: String,
    },
    /// `in_bulk` tells that nobody has looked at this very run.
    Retry {
        note: String,
        in_bulk: bool,
    },
    Resolve(Resolution),
    Abandon {
        note: String,
    },
}

/// A command, with who gave it and on what terms.
#[derive(Clone)]
pub struct Instruction {
    pub command: Command,
    pub by: Option<String>,
    /// It holds only while the run's [situation](super::RunView::situation) is this one.
    pub situation: Option<String>,
    /// For a retry: the definition that the run is to use from now on.
    pub definition: Option<Arc<Plan>>,
}

impl Instruction {
    pub const OUTDATED: &str = "the run has changed since it was shown; look at it again";
}

impl From<Command> for Instruction {
    fn from(command: Command) -> Self {
        Self { command, by: None, situation: None, definition: None }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
}

pub(super) fn conflict<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Conflict(why.into()))
}

impl Run {
    /// After a refusal, the run must be dropped unsaved.
    pub fn obey(&mut self, instruction: impl Into<Instruction>, now: Millis) -> Result<(), Refusal> {
        let Instruction { command, by, situation, definition } = instruction.into();
        if situation.is_some_and(|expected| expected != self.view("").situation()) {
            return conflict(Instruction::OUTDATED);
        }
        self.notice_clock(now);
        // A delivery takes up its definition by itself.
        let definition = definition.filter(|plan| plan.source != self.plan.source && !self.plan.is_delivery());
        let first = self.unsaved.len();
        self.carry_out(command, definition, now).map_err(|refusal| self.mask_refusal(refusal))?;
        if let Some(by) = by.filter(|_| self.unsaved.len() > first) {
            self.unsaved.insert(first, Record { at: now, event: Event::Author(by) });
        }
        Ok(())
    }

    fn carry_out(&mut self, command: Command, definition: Option<Arc<Plan>>, now: Millis) -> Result<(), Refusal> {
        let (how, note) = match &command {
            Command::Signal { name, body } => return self.signal(name, body, now),
            Command::Cancel { note } => return self.cancel(note, now),
            Command::Retry { note, .. } => ("retry".into(), note.clone()),
            Command::Resolve(resolution) => (resolution.to_string(), resolution.note.clone()),
            Command::Abandon { note } => ("abandon".into(), note.clone()),
        };
        let is_abandon = matches!(command, Command::Abandon { .. });
        let skips_notice = matches!(&command, Command::Resolve(resolution) if self.is_of_owed_notice(resolution));
        if self.phase.is_end() && self.stuck.is_none() && (is_abandon || !self.is_unconfirmed()) && !skips_notice {
            let need =
                if self.is_unconfirmed() { "only needs its unconfirmed step resolved" } else { "needs no repair" };
            return conflict(format!("the run is {}, and {need}", self.phase));
        }
        if !is_abandon && !skips_notice && self.is_flagged_only_for_children() {
            let child = self.flagged_child().map(|child| format!(", run {} of {}", child.id, child.saga));
            return conflict(format!(
                "the run is flagged for its child{}; repair that run, and this one follows",
                child.unwrap_or_default()
            ));
        }
        // A retry that moves the run to another definition repeats nothing.
        if definition.is_none() {
            self.refuse_repeat(&command, &how, &note)?;
        }
        let only_hurries = matches!(command, Command::Retry { .. }) && self.stuck_causes().is_empty();
        self.record(Event::Repaired { how, note }, now);
        match command {
            Command::Resolve(resolution) => self.resolve(&resolution, now)?,
            Command::Abandon { note } => self.abandon(&note, now)?,
            other => {
                let in_bulk = matches!(other, Command::Retry { in_bulk: true, .. });
                definition.iter().try_for_each(|plan| self.move_to(plan, in_bulk, now))?;
                self.retry(in_bulk, definition.is_some(), now)?
            }
        }
        if self.stuck.is_some() && self.stuck_causes().is_empty() && !only_hurries {
            self.record(Event::Stuck(None), now);
        }
        Ok(())
    }

    fn signal(&mut self, name: &String, body: &Json, now: Millis) -> Result<(), Refusal> {
        let awaits = |step: &usize| {
            self.plan.steps[*step].awaits().is_some_and(|awaits| awaits.is_for_signal() && awaits.signal == *name)
        };
        let steps: Vec<_> = (0..self.steps.len()).filter(awaits).collect();
        match self.signals.get(name) {
            _ if steps.is_empty() => return Err(Refusal::Invalid(format!("no step awaits the signal {name:?}"))),
            Some(first) if first == body => return Ok(()),
            Some(_) => return conflict(format!("the signal {name:?} was already given, with another body")),
            None if !matches!(self.phase, Phase::Pending | Phase::Running) => {
                return conflict(format!("the run is {}", self.phase));
            }
            None => self.record(Event::Signalled { name: name.clone(), body: body.clone(), was_kept: false }, now),
        }
        for step in steps {
            // A run that could not go back when the wait ran out still has use for the signal.
            if self.stuck_causes().contains(&StuckCause::Step(step)) {
                self.record(Event::Reopened { step }, now);
            }
            match self.await_end(step) {
                Some(AwaitEnd::Failed(why)) => {
                    return Err(Refusal::Invalid(format!("step {} {why}", self.plan.steps[step].name)));
                }
                Some(end) => self.record(Event::AwaitEnded { step, end }, now),
                None => {}
            }
        }
        Ok(())
    }

    fn cancel(&mut self, note: &str, now: Millis) -> Result<(), Refusal> {
        if matches!(self.phase, Phase::Completed | Phase::Abandoned) {
            return conflict(format!("the run is {}", self.phase));
        }
        if self.plan.is_tracked() {
            return conflict("the run only tracks what the services do, so it cannot undo anything");
        }
        if !self.can_turn_back() {
            return conflict("an event is not cancelled; replay it, or abandon it to give it up");
        }
        if self.is_committed() {
            return conflict("the run is past its point of no return");
        }
        if self.abort_reason.is_none() {
            self.record(Event::Aborted { reason: with_note(CANCELLED, note), step: None }, now);
            self.turn_back(now);
        }
        Ok(())
    }

    /// Sends what is stuck again under a new key, and hurries what is waiting for its next attempt.
    fn retry(&mut self, in_bulk: bool, has_moved: bool, now: Millis) -> Result<(), Refusal> {
        let mut stuck_causes = self.stuck_causes();
        if stuck_causes.is_empty() && self.phase.is_end() && !self.is_stuck_on_notice() {
            if has_moved && in_bulk {
                return conflict("the run has ended, and a retry would undo a step again; move it by its id");
            }
            for call in Vec::from_iter(self.call_ids().filter(|&id| self[id].unconfirmed)) {
                self.refuse_to_undo_twice(call)?;
                self.check_retry_of_undo(call)?;
                // Work that may still be running can land after this compensation too.
                if call.undo || self.exposure(call).is_none() {
                    self.record(Event::Confirmed { call }, now);
                }
                self.undo_again(call, now)?;
                self.require_sendable(call.compensation())?;
            }
            return Ok(());
        }
        let waiting: Vec<_> = self.call_ids().filter(|&id| self[id].is_open()).collect();
        // Only the call that the run says it is stuck on may be sent at the risk of acting twice.
        let shown = stuck_causes.first().copied();
        stuck_causes.retain(|&cause| !self.could_act_twice(cause) || (Some(cause) == shown && !in_bulk));
        if stuck_causes.is_empty() && waiting.is_empty() {
            return match shown {
                Some(_) => conflict("a call could take effect twice; look at this run, and retry it by its id"),
                None if has_moved => Ok(()),
                None => conflict("the run has nothing to retry"),
            };
        }
        for cause in stuck_causes {
            match cause {
                StuckCause::Call(call) if self.is_withdrawn(call) => {
                    return conflict("the run is to be undone, so its pivot is not sent again; resolve the pivot");
                }
                StuckCause::Call(_) if self.is_erased => return conflict(NOTHING_TO_SEND),
                StuckCause::Call(call) if self.has_unsettled_child(call) => {
                    return conflict(format!("the child of {} is not done; repair that run first", self.subject(call)));
                }
                StuckCause::Call(call) => self.send_anew(call, now),
                StuckCause::Step(step) if self.is_rejected_for_good(step) && !has_moved => {
                    return conflict("what the step awaits has come, and would reject it again; resolve the step");
                }
                StuckCause::Step(step) => self.record(Event::Reopened { step }, now),
                StuckCause::LateEffect(action) => {
                    self.check_retry_of_undo(action)?;
                    self.undo_again(action, now)?;
                    self.record(Event::Acknowledged { call: action }, now);
                    self.record(Event::Concluded { call: action, verdict: self.verdict_of_effect(action) }, now);
                }
            }
        }
        waiting.into_iter().for_each(|call| self.record(Event::Hurried { call }, now));
        Ok(())
    }

    pub(super) fn could_act_twice(&self, cause: StuckCause) -> bool {
        match cause {
            StuckCause::Call(id) if self.has_partial_child(id) || self[id].has_child_with_call_out() => true,
            StuckCause::Call(id) if self[id].has_child_at_work() => true,
            StuckCause::Call(id) if self.keeps_its_key() => self[id].is_unknown() && !self.is_idempotent(id),
            StuckCause::Call(id) => self[id].is_unknown() && !(id.undo && self.is_idempotent_by_method(id)),
            StuckCause::LateEffect(id) => {
                id.compensation().spec(&self.plan).is_some_and(|spec| !spec.is_idempotent_by_method())
            }
            StuckCause::Step(_) => false,
        }
    }

    pub(super) fn send_anew(&mut self, call: CallId, now: Millis) {
        self.flag_if_repeated(call, now);
        self.record(Event::Renewed { call }, now);
        self.record(Event::Hurried { call }, now);
    }

    /// Of an action that turns out to have taken effect. The run does not come back to an optional one that failed.
    pub(super) fn verdict_of_effect(&self, action: CallId) -> Verdict {
        let is_dropped = self.plan.steps[action.step].optional && self[action].has_failed();
        if is_dropped { Verdict::Overdue } else { Verdict::Succeeded }
    }

    fn abandon(&mut self, note: &str, now: Millis) -> Result<(), Refusal> {
        if self.give_up_notice(now) {
            return Ok(());
        }
        if self.keeps_failed_calls() && !self.phase.is_end() {
            self.forgo(0, "its delivery", note, now)?;
        }
        for call in Vec::from_iter(self.call_ids()) {
            if self[call].late_effect {
                self.record(Event::Acknowledged { call }, now);
            }
            if self[call].unconfirmed {
                self.record(Event::Confirmed { call }, now);
            }
        }
        if self.child_of().is_some() {
            self.watch_calls_left_behind(now);
        }
        let remark = Some(with_note(ABANDONED, note));
        self.record(Event::Finished { phase: Phase::Abandoned, output: None, remark }, now);
        Ok(())
    }

    /// A repair that does without a call has to say why.
    pub(super) fn forgo(&mut self, step: usize, what: &str, note: &str, now: Millis) -> Result<(), Refusal> {
        if note.trim().is_empty() {
            let loss =
                if self.keeps_failed_calls() { "give up the event".into() } else { format!("skip the call of {what}") };
            return Err(Refusal::Invalid(format!("this would {loss}, so it needs a note that says why")));
        }
        self.record(Event::Forgone { step }, now);
        Ok(())
    }
}

fn with_note(text: &str, note: &str) -> String {
    if note.is_empty() { text.into() } else { format!("{text}: {note}") }
}
