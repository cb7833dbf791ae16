//! What people and services may ask of a run.

use sagamesh_crds::Json;

use super::{
    CallId, Event, Phase, Resolution, Run,
    event::{AwaitEnd, Verdict},
    stuck::Impasse,
};
use crate::Millis;

#[derive(Clone, Debug)]
pub enum Command {
    Signal { name: String, body: Json },
    Cancel { note: String },
    Retry { note: String },
    Resolve(Resolution),
    Abandon { note: String },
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
    pub fn obey(&mut self, command: Command, now: Millis) -> Result<(), Refusal> {
        let repair = |how: &str, note: &String| Event::Repaired { how: how.into(), note: note.clone() };
        let repaired = match &command {
            Command::Signal { name, body } => return self.signal(name, body, now),
            Command::Cancel { note } => return self.cancel(note, now),
            Command::Retry { note } => repair("retry", note),
            Command::Resolve(it) => repair(&format!("resolve step {} as {}", it.step, it.outcome), &it.note),
            Command::Abandon { note } => repair("abandon", note),
        };
        if self.phase.is_end() && self.stuck.is_none() {
            return conflict(format!("the run is {}, and needs no repair", self.phase));
        }
        self.record(repaired, now);
        match command {
            Command::Resolve(resolution) => self.resolve(&resolution, now)?,
            Command::Abandon { note } => self.abandon(&note, now),
            _ => self.retry(now)?,
        }
        if self.stuck.is_some() && self.impasses().is_empty() {
            self.record(Event::Stuck(None), now);
        }
        Ok(())
    }

    fn signal(&mut self, name: &String, body: &Json, now: Millis) -> Result<(), Refusal> {
        let awaits = |step: &usize| {
            self.plan.steps[*step]
                .awaits
                .as_ref()
                .is_some_and(|awaits| awaits.event.is_none() && awaits.signal == *name)
        };
        let steps: Vec<_> = (0..self.steps.len()).filter(awaits).collect();
        match self.signals.get(name) {
            _ if steps.is_empty() => return Err(Refusal::Invalid(format!("no step awaits the signal {name:?}"))),
            Some(first) if first == body => return Ok(()),
            Some(_) => return conflict(format!("the signal {name:?} was already given, with another body")),
            None if !matches!(self.phase, Phase::Pending | Phase::Running) => {
                return conflict(format!("the run is {}", self.phase));
            }
            None => self.record(Event::Signalled { name: name.clone(), body: body.clone() }, now),
        }
        for step in steps {
            // A run that could not go back when the wait ran out still has use for the signal.
            if self.impasses().contains(&Impasse::Step(step)) {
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
        if self.is_committed() {
            return conflict("the run is past its point of no return");
        }
        if self.doom.is_none() {
            self.record(Event::Doomed { reason: with_note("the run was cancelled", note), step: None }, now);
            self.turn_back(now);
        }
        Ok(())
    }

    /// Sends what is stuck again under a new key, and hurries what is waiting for its next attempt.
    fn retry(&mut self, now: Millis) -> Result<(), Refusal> {
        let impasses = self.impasses();
        let waiting: Vec<_> = self.call_ids().filter(|&id| self[id].is_open()).collect();
        if impasses.is_empty() && waiting.is_empty() {
            return conflict("the run has nothing to retry");
        }
        for impasse in impasses {
            match impasse {
                Impasse::Call(call) if !call.undo && self.must_be_undone() => {
                    return conflict("the run is to be undone, so its pivot is not sent again; resolve the pivot");
                }
                Impasse::Call(call) => {
                    self.record(Event::Renewed { call }, now);
                    self.record(Event::Hurried { call }, now);
                }
                Impasse::Step(step) => self.record(Event::Reopened { step }, now),
                Impasse::LateEffect(action) => {
                    let undo = CallId { undo: true, ..action };
                    if action.undo || undo.spec(&self.plan).is_none() || !self.must_be_undone() {
                        return conflict(
                            "no compensation can take this late effect back; deal with it by hand, \
                             and resolve the step",
                        );
                    }
                    if self[undo].is_open() {
                        return conflict("the step's first compensation is still going on; retry when it has ended");
                    }
                    self.record(Event::Acknowledged { call: action }, now);
                    self.record(Event::Concluded { call: action, verdict: Verdict::Succeeded }, now);
                    self.record(Event::Renewed { call: undo }, now);
                    self.record(Event::Hurried { call: undo }, now);
                    self.record(Event::Undoing, now);
                }
            }
        }
        waiting.into_iter().for_each(|call| self.record(Event::Hurried { call }, now));
        Ok(())
    }

    fn abandon(&mut self, note: &str, now: Millis) {
        for call in self.call_ids().filter(|&id| self[id].late_effect).collect::<Vec<_>>() {
            self.record(Event::Acknowledged { call }, now);
        }
        self.record(
            Event::Finished { phase: Phase::Abandoned, output: None, remark: Some(with_note("abandoned", note)) },
            now,
        );
    }
}

fn with_note(text: &str, note: &str) -> String {
    if note.is_empty() { text.into() } else { format!("{text}: {note}") }
}
