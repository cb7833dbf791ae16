//! Repairs that are sent twice.
//!
//! A repair often raises the run's next question. Sent again, it would answer that too, before anyone has looked.

use super::{CallId, Command, Refusal, Resolution, Run, command::conflict};

impl Run {
    /// `how` and `note` are what the timeline would say of the command.
    pub(super) fn refuse_repeat(&self, command: &Command, how: &str, note: &str) -> Result<(), Refusal> {
        let answers_a_question = match command {
            Command::Resolve(resolution) => !self.brings_a_new_body(resolution),
            Command::Retry { in_bulk, .. } => {
                !in_bulk && self.stuck_causes().first().is_some_and(|&cause| self.could_act_twice(cause))
            }
            _ => false,
        };
        if answers_a_question && self.repairs.iter().any(|earlier| earlier.0 == how && earlier.1 == note) {
            return conflict(
                "the run has had this repair before, word for word; if you have looked at the run again since, say in \
                 the note what you found",
            );
        }
        Ok(())
    }

    fn brings_a_new_body(&self, resolution: &Resolution) -> bool {
        let is_meant = |id: &CallId| !id.undo && self.plan.steps[id.step].name == resolution.step;
        let responses = self.call_ids().filter(is_meant).filter_map(|id| self[id].response.as_ref());
        let mut known = responses.map(|response| &response.body).chain(self.signals.values());
        resolution.body.as_ref().is_some_and(|body| known.all(|known| known != body))
    }
}
