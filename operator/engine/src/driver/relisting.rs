//! When to write a run's summary.

use std::collections::BTreeMap;

use sagamesh_saga::{Phase, RunView};
use sagamesh_wire::time::Millis;

/// What listings show of a run that is being driven.
///
/// Rewriting that costs more than adding to the history, so a run that goes quickly from step to step is listed anew
/// only every so often. A change of phase or of a flag is listed at once.
#[derive(Default)]
pub struct Relisting {
    shown: Option<(Phase, bool, bool)>,
    fresh_until: Millis,
    is_behind: bool,
    /// As the index has them, once that is known.
    labels: Option<BTreeMap<String, String>>,
}

impl Relisting {
    const LAG: Millis = 250;

    pub fn due_at(&self) -> Option<Millis> {
        self.is_behind.then_some(self.fresh_until)
    }

    /// Whether this view is to be written now. If not, it becomes due.
    pub fn takes(&mut self, view: &RunView, now: Millis) -> bool {
        let shown = Some((view.phase, view.stuck.is_some(), view.unconfirmed));
        self.is_behind = shown == self.shown && (1..=Self::LAG).contains(&(self.fresh_until - now));
        if !self.is_behind {
            (self.shown, self.fresh_until) = (shown, now + Self::LAG);
        }
        !self.is_behind
    }

    /// Those of a view that is being written, unless the index has them. `may_have_any` spares most runs the write.
    pub fn new_labels(&mut self, view: &RunView, may_have_any: bool) -> Option<BTreeMap<String, String>> {
        let is_new =
            self.labels.as_ref().map_or(may_have_any || !view.labels.is_empty(), |known| *known != view.labels);
        self.labels = Some(view.labels.clone());
        self.labels.clone().filter(|_| is_new)
    }
}
