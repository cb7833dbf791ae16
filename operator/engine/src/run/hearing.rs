//! An event that names this run.

use sagamesh_crds::events::CloudEvent;

use super::{Event, Phase, Run, stuck::Impasse};
use crate::Millis;

impl Run {
    /// `listen` is the identity of what found the run. An event that it has no use for changes nothing.
    pub fn hear(&mut self, listen: &str, event: &CloudEvent, now: Millis) {
        if self.plan.is_tracked() {
            return self.hear_tracked(event, now);
        }
        let plan = self.plan.clone();
        let awaiting = plan.steps.iter().enumerate().filter_map(|(index, step)| {
            let awaits = step.awaits.as_ref().filter(|it| it.event.as_ref().is_some_and(|it| it.identity == listen))?;
            Some((index, step, &awaits.signal))
        });
        let is_repeat = self.signals.values().any(|earlier| {
            ["id", "source"].into_iter().all(|attribute| earlier.get(attribute) == event.json().get(attribute))
        });
        // What comes before a step has begun cannot be the answer to its action.
        let mut open = awaiting.filter(|&(index, step, name)| {
            let state = &self.steps[index];
            !self.signals.contains_key(name) && !state.is_passed(step) && (step.action.is_none() || state.has_begun())
        });
        let is_wanted = !is_repeat && matches!(self.phase, Phase::Pending | Phase::Running);
        if let Some((step, _, name)) = open.next().filter(|_| is_wanted) {
            self.record(Event::Signalled { name: name.clone(), body: event.json().clone() }, now);
            if self.impasses().contains(&Impasse::Step(step)) {
                self.record(Event::Reopened { step }, now);
            }
        }
    }
}
