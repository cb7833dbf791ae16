//! Effects of children that the first run's phase does not tell of. It must not end clean before a person has looked at them.

use sagamesh_wire::time::Millis;

use crate::{
    family::Call,
    promises::{chosen, is_for_good},
    world::World,
};

impl World {
    /// Which run has one, and how it came about.
    pub fn overlooked_effect(&self) -> Option<(usize, &'static str)> {
        self.calls_with_truths().into_iter().find_map(|call| Some((call.run, self.how_overlooked(call)?)))
    }

    fn how_overlooked(&self, call: Call) -> Option<&'static str> {
        if self.saga_of(call.run).plan.on_end == Some(call.id.step) || self.truth(call).has_landed_unseen() {
            return None;
        }
        let above = self.calls_above(call.run);
        let looked_at = above.iter().filter_map(|&call| self.truth(call).looked_at).max();
        let was_warned = above.iter().any(|&call| self.truth(call).was_warned());
        let (is_abandoned, undone_at) = (self.is_in_or_below_an_abandoned_run(call.run), self.undone_at(&above));
        let is_done_again = is_for_good(call.id.step_in(&self.saga_of(call.run).plan)) && self.was_replaced(call.run);
        let truth = self.truth(call);
        let was_repaired_since = looked_at.is_some() && truth.looked_at >= looked_at;
        if is_abandoned && !was_repaired_since && truth.has_news_since(looked_at, was_warned) {
            Some("was abandoned with an effect that nobody has seen")
        } else if undone_at.is_some() && truth.stands && truth.has_news_since(looked_at.max(undone_at), was_warned) {
            Some("took effect after a run above it had undone it")
        } else if is_done_again && truth.stands && looked_at.is_none() && truth.looked_at.is_none() {
            Some("has left an effect, and its work was done again")
        } else {
            None
        }
    }

    /// Whether its parent has gone on to another child, or to another alternative.
    fn was_replaced(&self, run: usize) -> bool {
        let member = self.member(run);
        let Some((call, parent)) = member.parent.and_then(|call| Some((call, self.stored_run(call.run)?))) else {
            return false;
        };
        let has_new_child = parent.children().iter().all(|child| child.id != member.name.name);
        has_new_child || chosen(&parent.plan, &parent.view("s"), call.id.step) > call.id.item
    }

    /// When the latest compensation landed, of the steps whose work this is part of.
    fn undone_at(&self, above: &[Call]) -> Option<Millis> {
        above.iter().take_while(|call| !call.id.undo).filter_map(|&call| self.truth(call).undone_at()).max()
    }
}
