//! Taking a person's word on a step that is flagged for its effect: a late one, or one that is unconfirmed.

use sagamesh_crds::saga::Kind;

use super::{
    CallId, Event, Refusal, Relative, Run, WhichCall,
    command::conflict,
    resolve::{Word, invalid},
    stuck::StuckCause,
};

const STANDS_OR_UNDONE: &str = "say with --call whether the action's effect stands, so that it is undone again, or you have \
                                done its compensation by hand";

impl Run {
    /// Whether this is a pivot that the run has given up, and whose earlier steps it undoes.
    pub(super) fn is_lost_pivot(&self, call: CallId) -> bool {
        self.plan.steps[call.step].kind == Kind::Pivot && self[call].written_off && self.must_be_undone()
    }

    fn refuse_to_keep_lost_pivot(&self, call: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        if word.succeeded && word.call != Some(WhichCall::Compensation) && self.is_lost_pivot(call) {
            return conflict(
                "the steps before this pivot are undone, so it must not stand; put that right by hand, and then resolve \
                 the step as rejected",
            );
        }
        Ok(())
    }

    /// The word that a late effect stands also ends the call that is being tried in its place.
    pub(super) fn add_calls_that_would_repeat(&self, causes: &mut Vec<StuckCause>) -> Result<(), Refusal> {
        let calls = causes.iter().filter_map(StuckCause::call).filter(|&call| self.would_repeat_late_effect(call));
        for call in Vec::from_iter(calls) {
            if let Some(Relative { saga, id }) = self.child(call) {
                return conflict(format!(
                    "{} has a new child, run {id} of {saga}, which may do the work again; cancel that run, or wait for its \
                     end, and then look again",
                    self.subject(call)
                ));
            }
            if !causes.contains(&StuckCause::Call(call)) {
                causes.push(StuckCause::Call(call));
            }
        }
        Ok(())
    }

    pub(super) fn resolve_late_effect(&mut self, call: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        self.refuse_to_keep_lost_pivot(call, word)?;
        if word.succeeded && !call.undo && self.is_to_be_undone(call) {
            match word.call {
                Some(WhichCall::Action) => {
                    self.undo_on_word(call, word)?;
                    self.vouch(call, word)?;
                }
                Some(WhichCall::Compensation) => self.stop_compensation(call.compensation(), word)?,
                None => return invalid(STANDS_OR_UNDONE),
            }
        }
        self.record(Event::Acknowledged { call }, word.now);
        self.record(Event::Confirmed { call }, word.now);
        Ok(())
    }

    /// A person has looked into an unconfirmed step. If its action took effect and should not stand, it is undone again.
    pub(super) fn confirm(&mut self, action: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        self.refuse_to_keep_lost_pivot(action, word)?;
        let is_of_compensation = word.call == Some(WhichCall::Compensation);
        if is_of_compensation && !word.succeeded {
            return conflict(
                "a compensation cannot be written off; retry it, or do it by hand and resolve it as succeeded",
            );
        }
        let flagged =
            Vec::from_iter([action, action.compensation()].into_iter().filter(|&call| self[call].unconfirmed));
        // Whether it acted twice cannot be seen before its last delivery has ended.
        if let Some(&open) = flagged.iter().find(|&&call| self[call].is_open() && !(call.undo && is_of_compensation)) {
            return conflict(format!("{} is still being tried; look again when it has ended", self.subject(open)));
        }
        if word.succeeded && !is_of_compensation && self.is_to_be_undone(action) {
            self.refuse_to_undo_twice(action)?;
            self.check_undo_again(action)?;
            if word.call.is_none() && self.could_undo_twice(action) {
                return invalid(STANDS_OR_UNDONE);
            }
            self.undo_on_word(action, word)?;
            if action.spec(&self.plan).is_some() {
                self.vouch(action, word)?;
            }
            self.require_sendable(action.compensation())?;
        }
        flagged.into_iter().for_each(|call| self.record(Event::Confirmed { call }, word.now));
        if is_of_compensation { self.stop_compensation(action.compensation(), word) } else { Ok(()) }
    }

    fn undo_on_word(&mut self, action: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        self.undo_again(action, word.now)?;
        match word.body {
            Some(body) if self[action].late_effect && self[action].contradicts(body) => {
                invalid("the service's own response, which is in the timeline, says otherwise; give that with --body")
            }
            Some(_) => Ok(()),
            None => self.refuse_to_undo_another_effect(action),
        }
    }

    /// A flagged step has been undone by hand, so a compensation that the run still owes must not go as well.
    fn stop_compensation(&mut self, undo: CallId, word: &Word<'_>) -> Result<(), Refusal> {
        let state = &self.steps[undo.step];
        let is_owed =
            self.is_to_be_undone(undo) && state.owes_undo(&self.plan.steps[undo.step], &state.units[undo.item]);
        if !is_owed || self.stuck_causes().contains(&StuckCause::Call(undo)) {
            return Ok(());
        }
        if self[undo].verdict.is_none() {
            if self.child(undo).is_some() {
                return conflict(format!("{} is a run that is still going on; repair that run", self.subject(undo)));
            }
            self.forgo(undo.step, &self.subject(undo), word.note, word.now)?;
        }
        self.vouch(undo, word)
    }
}
