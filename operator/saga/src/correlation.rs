//! An event that names this run.

use sagamesh_crds::{events::CloudEvent, saga::Listen};
use sagamesh_wire::time::Millis;

use super::{Event, Phase, Refusal, Run, stuck::StuckCause};

impl Run {
    /// `listen` is the identity of what found the run. An event that it awaits and cannot use is refused with the reason,
    /// and a repeat changes nothing.
    pub fn correlate(&mut self, listen: &str, event: &CloudEvent, was_kept: bool, now: Millis) -> Result<(), Refusal> {
        if self.plan.is_tracked() {
            self.correlate_tracked(event, now);
            return Ok(());
        }
        let plan = self.plan.clone();
        let awaiting = Vec::from_iter(plan.steps.iter().enumerate().filter_map(|(index, step)| {
            let awaits =
                step.awaits().filter(|awaits| awaits.event().is_some_and(|awaited| awaited.identity == listen))?;
            Some((index, &awaits.signal))
        }));
        let is_repeat = self.signals.values().any(|earlier| {
            ["id", "source"].into_iter().all(|attribute| earlier.get(attribute) == event.json().get(attribute))
        });
        if is_repeat || awaiting.is_empty() {
            return Ok(());
        }
        if !matches!(self.phase, Phase::Pending | Phase::Running) {
            return Err(Refusal::Invalid(format!("run {} is {}", self.start.id, self.phase)));
        }
        let is_open = |&&(index, name): &&(usize, &String)| {
            let (step, state) = (&plan.steps[index], &self.steps[index]);
            let is_in_time = (state.has_begun() && !was_kept) || self.may_correlate_early(index);
            let is_over = state.is_passed(step) || (step.optional && state.failure().is_some());
            !self.signals.contains_key(name) && !is_over && is_in_time
        };
        let Some(&(step, name)) = awaiting.iter().find(is_open) else {
            return Err(Refusal::Invalid(format!("no step of run {} is waiting for it", self.start.id)));
        };
        self.record(Event::Signalled { name: name.clone(), body: event.json().clone(), was_kept }, now);
        if self.stuck_causes().contains(&StuckCause::Step(step)) {
            self.record(Event::Reopened { step }, now);
        }
        Ok(())
    }

    /// An event from before a step's action cannot be the reply to a publish, and may be one to an earlier step.
    fn may_correlate_early(&self, index: usize) -> bool {
        let listen = |index: usize| -> Option<&Listen> { Some(self.plan.steps[index].awaits()?.event()?) };
        let step = &self.plan.steps[index];
        let shares_topic = |earlier| listen(earlier).zip(listen(index)).is_some_and(|(a, b)| a.topic == b.topic);
        step.action().is_none_or(|action| action.topic().is_none() && !step.after.iter().any(shares_topic))
    }
}
