//! Time that must not count: a pause, and a clock that has been set back.
//!
//! Each timeout runs from some moment in the run's state. Both cases move those moments, and leave the history's own
//! times as they were.

use sagamesh_wire::time::Millis;

use super::{Event, Record, Run};

/// The replicas' clocks may differ by this much.
const SKEW: Millis = 3000;

impl Run {
    /// `pauses` are all that have ended, oldest first, each from when until when. Those that it knows change nothing.
    pub fn allow_for_pauses(&mut self, pauses: &[(Millis, Millis)], now: Millis) {
        for &(from, to) in pauses {
            if to > self.unpaused_since && !self.phase.is_end() {
                self.record(Event::Paused { from: from.max(self.unpaused_since), to }, now);
            }
        }
    }

    pub(super) fn notice_clock(&mut self, now: Millis) {
        if now < self.recorded_at - SKEW && !self.phase.is_end() {
            self.keep(Record { at: now, event: Event::ClockSetBack { by: self.recorded_at - now } });
        }
    }

    /// What began during the pause begins at its end.
    pub(super) fn skip_pause(&mut self, from: Millis, to: Millis) {
        self.unpaused_since = to;
        self.move_timers(|moment| if moment < to { moment + to - moment.max(from) } else { moment });
    }

    pub(super) fn set_clock_back(&mut self, by: Millis) {
        self.recorded_at -= by;
        self.move_timers(|moment| moment - by);
    }

    fn move_timers(&mut self, moved: impl Fn(Millis) -> Millis) {
        let shift = |moment: &mut Millis| *moment = moved(*moment);
        [&mut self.timed_since, &mut self.progress_at].into_iter().chain(&mut self.locked_at).for_each(shift);
        for step in &mut self.steps {
            step.reports.iter_mut().map(|(_, at)| at).chain([&mut step.changed_at]).for_each(shift);
            for unit in &mut step.units {
                unit.action.timers().chain(unit.undo.timers()).for_each(shift);
            }
        }
    }
}
