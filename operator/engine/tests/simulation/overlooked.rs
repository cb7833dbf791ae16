//! Effects of children that a clean run at the top would have passed over.

use sagamesh_saga::Event;
use sagamesh_wire::time::Millis;

use crate::{family::Call, promises::is_for_good, world::World};

impl World {
    /// Which run has one, and how it came about.
    pub fn overlooked_effect(&self) -> Option<(usize, &'static str)> {
        let how = |call| self.how_overlooked(call).or_else(|| self.how_left_behind(call));
        let is_excused = |call: &Call| {
            self.saga_of(call.run).plan.on_end == Some(call.id.step) || self.truth(*call).has_landed_unseen()
        };
        self.calls_with_truths()
            .into_iter()
            .filter(|call| !is_excused(call))
            .find_map(|call| Some((call.run, how(call)?)))
    }

    fn how_overlooked(&self, call: Call) -> Option<&'static str> {
        let above = self.calls_above(call.run);
        let looked_at = above.iter().filter_map(|&call| self.truth(call).looked_at).max();
        let was_warned = above.iter().any(|&call| self.truth(call).was_warned());
        let (is_abandoned, undone_at) = (self.is_in_or_below_an_abandoned_run(call.run), self.undone_at(&above));
        let saga = self.saga_of(call.run);
        let (step, truth) = (call.id.step_in(&saga.plan), self.truth(call));
        let was_repaired_since = looked_at.is_some() && truth.looked_at >= looked_at;
        // Whoever repairs the child may not know that its parent was undone.
        let is_the_parents_to_undo = truth.stands || (step.compensate.is_none() && looked_at.is_none());
        if step.is_compensate_only() {
            None
        } else if is_abandoned && !was_repaired_since && truth.has_news_since(looked_at, was_warned) {
            Some("was abandoned with an effect that nobody has seen")
        } else if undone_at.is_some()
            && is_the_parents_to_undo
            && truth.has_news_since(looked_at.max(undone_at), was_warned)
        {
            Some("took effect after a run above it had undone it")
        } else {
            None
        }
    }

    /// For a run whose work, or that of a run above it, has been done again.
    fn how_left_behind(&self, call: Call) -> Option<&'static str> {
        let above = self.calls_above(call.run);
        let runs = above.iter().map(|call| call.run).chain([call.run]);
        let replaced_at = runs.filter_map(|run| self.replaced_at(run)).min()?;
        if above.iter().chain([&call]).any(|&call| self.truth(call).looked_at.is_some()) {
            return None;
        }
        let saga = self.saga_of(call.run);
        let (step, truth) = (call.id.step_in(&saga.plan), self.truth(call));
        if is_for_good(step) && truth.stands {
            Some("has left an effect, and its work was done again")
        } else if step.is_compensate_only() && truth.undone_at().is_some() {
            Some("has undone work from before its start, and was replaced")
        } else {
            truth.has_landed_since(replaced_at).then_some("had a call land after it was replaced")
        }
    }

    /// When its parent went on to another child, or to another alternative.
    fn replaced_at(&self, run: usize) -> Option<Millis> {
        let (call, began_at) = (self.member(run).parent?, self.records(run).first()?.at);
        let replaces = |event: &Event| match event {
            Event::Renewed { call: renewed } => *renewed == call.id,
            Event::FellThrough { step } => *step == call.id.step && !call.id.undo,
            _ => false,
        };
        self.records(call.run)
            .iter()
            .find(|record| record.at > began_at && replaces(&record.event))
            .map(|record| record.at)
    }

    /// When the latest compensation landed, of the steps whose work this is part of.
    fn undone_at(&self, above: &[Call]) -> Option<Millis> {
        above.iter().take_while(|call| !call.id.undo).filter_map(|&call| self.truth(call).undone_at()).max()
    }
}
