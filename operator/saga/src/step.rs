//! What is known of one step.

use std::sync::OnceLock;

use sagamesh_crds::{
    Json,
    saga::{self, Kind, Step, TrackedOutcome},
};
use sagamesh_wire::time::Millis;

use super::{
    call::CallState,
    event::{AwaitEnd, Verdict},
};

#[derive(Default)]
pub struct StepState {
    pub progress: Progress,
    pub items: Option<Json>,
    /// One for each item, or for each alternative that has been tried, or just one.
    pub units: Vec<Unit>,
    /// In a `firstOf`, the one whose turn it is. Those before it came to nothing.
    pub alternative: usize,
    /// How many may still get their turn.
    pub untried: usize,
    /// When its action last made progress, which is when its `await` begins.
    pub changed_at: Millis,
    pub await_end: Option<AwaitEnd>,
    /// What it awaits came after its action was sent, and so may be the reply to that.
    pub has_reply: bool,
    pub next_poll: Option<Millis>,
    /// Those that its history tells of.
    pub poll_results: Vec<String>,
    pub reminders: u32,
    pub reminded_at: Option<Millis>,
    pub waived: bool,
    /// Of a tracked step: each outcome that an event has reported, and when it first came.
    pub reports: Vec<(TrackedOutcome, Millis)>,
    /// The results of a `forEach`, kept until an action changes, since each item's expressions may read them all.
    /// As later steps see them, and as its own calls do.
    pub shown: [OnceLock<Json>; 2],
}

#[derive(Default, PartialEq)]
pub enum Progress {
    #[default]
    NotReached,
    Skipped,
    Faulted(String),
    Begun,
}

#[derive(Default)]
pub struct Unit {
    /// Its place among its step's.
    pub item: usize,
    pub action: CallState,
    pub undo: CallState,
    pub shown: OnceLock<Json>,
}

impl StepState {
    pub fn has_begun(&self) -> bool {
        self.progress == Progress::Begun
    }

    pub fn item(&self, index: usize) -> Option<Json> {
        self.items.as_ref()?.as_list()?.get(index).cloned()
    }

    /// Without the alternatives that have had their turn.
    pub fn current_units(&self) -> &[Unit] {
        &self.units[self.alternative..]
    }

    pub fn add_unit(&mut self) {
        self.units.push(Unit { item: self.units.len(), ..Unit::default() });
    }

    /// Whether the next alternative's turn has come.
    pub fn falls_through(&self) -> bool {
        self.untried > 0 && self.units[self.alternative].action.came_to_nothing()
    }

    fn has_acted(&self, step: &Step) -> bool {
        self.has_begun()
            && (!step.acts() || self.current_units().iter().all(|unit| unit.action.verdict == Some(Verdict::Succeeded)))
    }

    pub fn is_awaiting(&self, step: &Step) -> bool {
        step.awaits().is_some() && self.await_end.is_none() && !self.waived && self.has_acted(step)
    }

    pub fn has_succeeded(&self, step: &Step) -> bool {
        self.has_acted(step) && (step.awaits().is_none() || self.await_end == Some(AwaitEnd::Passed))
    }

    /// Completes a sentence that starts with the step.
    pub fn failure(&self) -> Option<String> {
        let of_unit = |unit: &Unit| {
            let failure = unit.action.verdict.as_ref()?.failure()?;
            Some(if self.items.is_some() { format!("(item {}) {failure}", unit.item) } else { failure })
        };
        match (&self.progress, &self.await_end) {
            (Progress::Faulted(why), _) => Some(format!("cannot be evaluated: {why}")),
            (_, Some(AwaitEnd::Rejected)) => Some("was rejected by what it awaited".into()),
            (_, Some(AwaitEnd::Failed(why))) => Some(why.clone()),
            _ if self.falls_through() => None,
            _ => self.current_units().iter().find_map(of_unit),
        }
    }

    /// Whether the steps after it may begin.
    pub fn is_passed(&self, step: &Step) -> bool {
        let has_ended = || !step.acts() || self.units.iter().all(|unit| unit.action.verdict.is_some());
        let is_written_off = || {
            let mut failed = self.current_units().iter().filter(|unit| unit.action.has_failed()).peekable();
            step.kind == Kind::Retriable && failed.peek().is_some() && failed.all(|unit| unit.action.written_off)
        };
        // An optional step's compensation goes first, but a service that is down must not hold the run up.
        let has_tried_to_undo =
            || self.units.iter().all(|unit| !self.gives_back(step, unit) || unit.undo.counters.tries > 0);
        let may_be_left = || (step.optional && has_tried_to_undo()) || self.waived || is_written_off();
        self.progress == Progress::Skipped
            || self.has_succeeded(step)
            || (may_be_left() && has_ended() && self.failure().is_some())
    }

    /// Whether this item of an optional step has failed, so that the run goes on without it.
    pub fn is_dropped(&self, step: &Step, unit: &Unit) -> bool {
        step.optional
            && (unit.action.has_failed() || self.await_end.as_ref().is_some_and(|end| *end != AwaitEnd::Passed))
    }

    /// Whether such an item has a compensation that can be sent, and that has yet to end.
    pub fn gives_back(&self, step: &Step, unit: &Unit) -> bool {
        self.is_dropped(step, unit) && self.owes_undo(step, unit) && unit.undo.verdict.is_none()
    }

    /// A rejection undoes the action, unless it is the reply by which the action itself is refused.
    fn came_to_nothing(&self, step: &Step, unit: &Unit) -> bool {
        let is_refused = |action: &saga::CallPlan| {
            let is_pending = unit.action.was_accepted() || step.poll().is_some();
            let is_only_asked = action.topic().is_some() || (is_pending && !unit.action.may_have_come_twice(action));
            (is_only_asked && self.has_reply) || (action.method == http::Method::GET && step.compensate.is_none())
        };
        self.await_end == Some(AwaitEnd::Rejected) && step.action().is_none_or(is_refused)
    }

    /// Whether this item has, or may have, left an effect.
    pub fn may_have_effect(&self, step: &Step, unit: &Unit) -> bool {
        let acted = matches!(unit.action.verdict, Some(Verdict::Succeeded | Verdict::Overdue | Verdict::Unknown(_)));
        (acted || !step.acts()) && !self.came_to_nothing(step, unit)
    }

    /// Whether this item's compensation has yet to succeed. One that has been sent is seen through, needed or not.
    pub fn owes_undo(&self, step: &Step, unit: &Unit) -> bool {
        let needed = self.may_have_effect(step, unit) && unit.undo.verdict != Some(Verdict::Succeeded);
        step.of(unit.item).compensate.is_some() && (needed || unit.undo.is_open())
    }

    /// Something was made before the saga began, and the step cannot tell what.
    pub fn cannot_be_undone(&self, step: &Step) -> bool {
        step.is_compensate_only()
            && step.compensate.is_some()
            && matches!(self.progress, Progress::Faulted(_))
            && !self.waived
    }

    /// `steps.<name>`: absent unless the step took effect. What an optional step failed at is seen only by its own calls.
    pub fn result(&self, step: &Step, extra: Option<(&'static str, Json)>, is_own: bool) -> Option<Json> {
        let is_seen = |unit: &Unit| is_own || !(self.is_dropped(step, unit) || self.waived);
        let of_unit = |unit: &Unit| {
            let fields = unit.action.response.as_ref().map(|response| response.fields());
            (fields.is_some() || !step.acts()).then(|| Json::object(fields.into_iter().flatten().chain(extra.clone())))
        };
        let of_item = |unit: &Unit| match is_seen(unit) {
            true => unit.shown.get_or_init(|| of_unit(unit).unwrap_or_else(Json::null)).clone(),
            false => Json::null(),
        };
        if !self.units.is_empty() && !self.current_units().iter().any(is_seen) {
            return None;
        }
        match self.items {
            Some(_) => {
                Some(self.shown[usize::from(is_own)].get_or_init(|| Json::list(self.units.iter().map(of_item))).clone())
            }
            None => of_unit(self.current_units().first()?),
        }
    }
}

impl Verdict {
    pub fn failure(&self) -> Option<String> {
        match self {
            Self::Succeeded => None,
            Self::Overdue => Some("timed out".into()),
            Self::Rejected(why) => Some(why.clone()),
            Self::Unsendable(why) => Some(format!("cannot be sent: {why}")),
            Self::Unknown(why) => Some(format!("has an unknown outcome: {why}")),
        }
    }
}
