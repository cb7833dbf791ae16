//! What a parent makes of its children's reports.

use sagamesh_crds::saga::Kind;
use sagamesh_wire::time::Millis;

use super::{
    CallId, ChildReport, ChildStatus, Event, Phase, Run, RunView,
    event::{Uncertainty, Verdict},
};

impl Run {
    /// A report may come twice, late, or before the reply to the child's start.
    pub fn hear_from_child(&mut self, key: &str, report: &ChildReport, now: Millis) {
        let is_ours = |(call, _): &(CallId, u32)| key.starts_with(&self.start.uid) && self.call(*call).is_some();
        let Some((call, generation)) = CallId::of_key(&self.plan, key).filter(is_ours) else { return };
        let (state, end) = (&self[call], report.status.end);
        // A person has spoken for a start that was in doubt, and it had gone through after all.
        if generation != state.generation || (state.verdict.is_some() && state.child.is_none()) {
            let has_effect = end.is_some_and(|end| end != Phase::Compensated);
            let is_unforeseen = generation == state.generation || state.retried_in_doubt;
            // A retry waits until the old child has no flag, so a new flag means that its end no longer holds.
            let is_flagged_since = generation != state.generation && report.status.is_flagged();
            let has_landed = state.has_straggler && report.status.late_effects > 0;
            if (has_effect && is_unforeseen) || is_flagged_since || has_landed {
                self.note_late_effect(call, now);
            }
        } else if state.child.as_ref().is_none_or(|known| known.number < report.number) {
            self.take_report(call, report.clone(), now);
        }
    }

    /// A child whose history cannot be read makes no reports, so its summary speaks for it.
    pub fn hear_of_unreadable_child(&mut self, child: &RunView, now: Millis) {
        let is_it = |call: &CallId| self.child(*call).is_some_and(|own| own.saga == child.saga && own.id == child.id);
        let Some(call) = self.call_ids().find(is_it) else { return };
        let mut report = self[call].child.as_deref().cloned().unwrap_or_default();
        report.status.stuck = child.stuck.as_ref().map(|stuck| stuck.reason.clone());
        if child.phase == Phase::Abandoned {
            (report.number, report.status) =
                (u32::MAX, ChildStatus { end: Some(child.phase), ..ChildStatus::default() });
        }
        if self[call].child.as_ref().is_none_or(|known| known.status != report.status) {
            self.take_report(call, report, now);
        }
    }

    fn take_report(&mut self, call: CallId, mut report: ChildReport, now: Millis) {
        report.output.take_if(|_| self.is_erased);
        let step = call.step_in(&self.plan);
        // Otherwise its unknown outcome flags the run, by making it stuck or when its compensation is sent.
        let goes_unnoticed = match self[call].verdict {
            Some(_) => !self[call].is_unknown(),
            None => step.kind == Kind::Compensable && step.compensate.is_none(),
        };
        let is_abandoned = report.status.end == Some(Phase::Abandoned) && self.phase != Phase::Abandoned;
        let disagrees = self.disagrees_with_child(call, report.status.end);
        let is_half_done = report.status.is_partial && report.status.end == Some(Phase::Completed);
        let is_half_undone =
            is_half_done && call.undo && self[call].verdict.is_none() && self.phase != Phase::Abandoned;
        let is_late = self.is_late_effect_of_child(call, &report.status);
        self.record(Event::ChildReported { call, report }, now);
        if is_late {
            self.note_late_effect(call, now);
        }
        if is_half_undone {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ChildSkippedAStep }, now);
        }
        if disagrees {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ChildDisagrees }, now);
        }
        if is_abandoned && goes_unnoticed {
            self.record(Event::Unconfirmed { call, why: Uncertainty::ChildAbandoned }, now);
        }
    }

    /// Whether the child has had an effect that no repair of the child can put right for this run.
    fn is_late_effect_of_child(&self, call: CallId, status: &ChildStatus) -> bool {
        let (state, undo) = (&self[call], &self[call.compensation()]);
        let is_being_undone = !call.undo && (undo.has_begun() || undo.verdict.is_some());
        let has_just_completed = status.end == Some(Phase::Completed) && state.response.is_none();
        let is_written_off_or_done_by_hand = status.end == Some(Phase::Compensated) && state.vouched && state.overtaken;
        let is_past_repair = status.end == Some(Phase::Abandoned) || is_being_undone || is_written_off_or_done_by_hand;
        (state.new_late_effects(status) > 0 && is_past_repair) || (has_just_completed && self.phase == Phase::Abandoned)
    }

    /// A report or a start that is on its way while the store goes back outlives the history that it came from.
    fn disagrees_with_child(&self, call: CallId, end: Option<Phase>) -> bool {
        let state = &self[call];
        let is_news =
            self.phase != Phase::Abandoned && state.child.as_ref().is_none_or(|known| known.status.end != end);
        is_news
            && match (end, &state.verdict) {
                (Some(Phase::Completed), Some(Verdict::Rejected(_))) => true,
                (Some(Phase::Completed), None) => !state.has_begun(),
                (Some(Phase::Compensated), _) => state.response.is_some(),
                _ => false,
            }
    }
}
