//! Time that must not count: a pause, and a clock that has been set back.
//!
//! Each timeout runs from some moment in the run's state. Both cases move those moments, and leave the history's own
//! times as they were.

use std::ops::Range;

use sagamesh_wire::time::Millis;

use super::{Event, Record, Run};

/// The replicas' clocks may differ by this much.
const SKEW: Millis = 3000;
/// If the store went back, a parent may have heard reports that its child has forgotten, and would ignore their numbers.
const LOST_REPORTS: u32 = 100;

impl Run {
    /// `pauses` are all that have ended, each with a revision that is above the last one's. Those that it knows change nothing.
    pub fn allow_for_pauses(&mut self, pauses: &[(i64, Range<Millis>)], now: Millis) {
        self.notice_clock(now);
        for &(revision, Range { start, end }) in pauses {
            let is_in_its_life = self.unpaused_since < end && end < now + SKEW;
            if revision > self.last_pause && is_in_its_life && self.is_active() {
                self.record(Event::Paused { revision, from: start.max(self.unpaused_since), to: end }, now);
            }
        }
    }

    /// Whether the pause after a store has gone back holds for it, even if it is new. One that awaits events would time
    /// out on an event that has come, and a child may be the repeat of one that the store has lost.
    pub fn waits_with_older_runs(&self) -> bool {
        self.plan.listens().next().is_some() || self.child_of().is_some()
    }

    pub(super) fn notice_clock(&mut self, now: Millis) {
        if now < self.recorded_at - SKEW && self.is_active() {
            self.keep(Record { at: now, event: Event::ClockSetBack { by: self.recorded_at - now } });
        }
    }

    /// What began during the pause begins at its end.
    pub(super) fn skip_pause(&mut self, revision: i64, from: Millis, to: Millis) {
        (self.last_pause, self.unpaused_since) = (revision, to);
        self.report.number += LOST_REPORTS;
        self.move_timers(|moment| if moment < to { moment + to - moment.max(from) } else { moment });
    }

    pub(super) fn set_clock_back(&mut self, by: Millis) {
        self.recorded_at -= by;
        self.unpaused_since -= by;
        self.move_timers(|moment| moment - by);
    }

    fn move_timers(&mut self, moved: impl Fn(Millis) -> Millis) {
        let shift = |moment: &mut Millis| *moment = moved(*moment);
        [&mut self.timed_since, &mut self.progress_at]
            .into_iter()
            .chain(&mut self.locked_at)
            .chain(&mut self.admitted_at)
            .for_each(shift);
        for step in &mut self.steps {
            step.reports
                .iter_mut()
                .map(|(_, at)| at)
                .chain([&mut step.changed_at])
                .chain(&mut step.reminded_at)
                .for_each(shift);
            for unit in &mut step.units {
                unit.action.timers().chain(unit.undo.timers()).for_each(shift);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Arc};

    use sagamesh_crds::{Json, saga::Plan};
    use serde_json::json;

    use super::*;
    use crate::Start;

    const MINUTE: Millis = 60_000;

    #[test]
    fn a_pause_counts_once_against_no_timeout_also_after_the_clock_was_set_back() {
        let plan = Plan::read(&json!({"steps": [{"name": "w", "await": {"signal": "go", "timeout": "20m"}}]})).unwrap();
        let mut run = Run::new(Arc::new(plan), Start::of(Json::null()), 100 * MINUTE);
        let mut due = |pauses: &[(i64, Range<Millis>)], minute: Millis| {
            run.allow_for_pauses(pauses, minute * MINUTE);
            run.advance(minute * MINUTE, &BTreeSet::new()).wake_at.map(|at| at / MINUTE)
        };
        let pause = [(1, 50 * MINUTE..90 * MINUTE)];
        assert_eq!([due(&[], 100), due(&[], 40), due(&pause, 90), due(&pause, 95)], [120, 60, 100, 100].map(Some));
    }
}
