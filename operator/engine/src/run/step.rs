//! What is known of one step.

use std::sync::OnceLock;

use sagamesh_crds::{
    Json,
    saga::{Kind, News, Step},
};

use super::{
    call::Call,
    event::{AwaitEnd, Verdict},
};
use crate::Millis;

#[derive(Default)]
pub struct StepState {
    pub entry: Entry,
    pub items: Option<Json>,
    /// One for each item, or just one.
    pub units: Vec<Unit>,
    /// When its action last made progress, which is when its `await` begins.
    pub changed_at: Millis,
    pub await_end: Option<AwaitEnd>,
    pub waived: bool,
    /// Of a tracked step: each kind of news, and when it first came.
    pub heard: Vec<(News, Millis)>,
    /// The results of a `forEach`, kept until an action changes, since each item's expressions may read them all.
    pub shown: OnceLock<Json>,
}

#[derive(Default, PartialEq)]
pub enum Entry {
    #[default]
    NotReached,
    Skipped,
    Faulted(String),
    Begun,
}

#[derive(Default)]
pub struct Unit {
    pub action: Call,
    pub undo: Call,
    pub shown: OnceLock<Json>,
}

impl StepState {
    pub fn has_begun(&self) -> bool {
        self.entry == Entry::Begun
    }

    pub fn item(&self, index: usize) -> Option<Json> {
        self.items.as_ref()?.as_list()?.get(index).cloned()
    }

    fn has_acted(&self, step: &Step) -> bool {
        self.has_begun()
            && (step.action.is_none() || self.units.iter().all(|it| it.action.verdict == Some(Verdict::Succeeded)))
    }

    pub fn is_awaiting(&self, step: &Step) -> bool {
        step.awaits.is_some() && self.await_end.is_none() && !self.waived && self.has_acted(step)
    }

    pub fn has_succeeded(&self, step: &Step) -> bool {
        self.has_acted(step) && (step.awaits.is_none() || self.await_end == Some(AwaitEnd::Passed))
    }

    /// Completes a sentence that starts with the step.
    pub fn failure(&self) -> Option<String> {
        let of_unit = |(index, unit): (usize, &Unit)| {
            let failure = unit.action.verdict.as_ref()?.failure()?;
            Some(if self.items.is_some() { format!("(item {index}) {failure}") } else { failure })
        };
        match (&self.entry, &self.await_end) {
            (Entry::Faulted(why), _) => Some(format!("cannot be evaluated: {why}")),
            (_, Some(AwaitEnd::Rejected)) => Some("was rejected by what it awaited".into()),
            (_, Some(AwaitEnd::Failed(why))) => Some(why.clone()),
            _ => self.units.iter().enumerate().find_map(of_unit),
        }
    }

    /// Whether the steps after it may begin.
    pub fn is_passed(&self, step: &Step) -> bool {
        let has_ended = || step.action.is_none() || self.units.iter().all(|unit| unit.action.verdict.is_some());
        let is_written_off = || {
            let mut failed = self.units.iter().filter(|unit| unit.action.has_failed()).peekable();
            step.kind == Kind::Retriable && failed.peek().is_some() && failed.all(|unit| unit.action.written_off)
        };
        self.entry == Entry::Skipped
            || self.has_succeeded(step)
            || ((step.optional || self.waived || is_written_off()) && has_ended() && self.failure().is_some())
    }

    /// Whether this item has, or may have, left an effect.
    pub fn may_have_effect(&self, step: &Step, unit: &Unit) -> bool {
        let acted = matches!(unit.action.verdict, Some(Verdict::Succeeded | Verdict::Overdue | Verdict::Unknown(_)));
        (acted || step.action.is_none()) && self.await_end != Some(AwaitEnd::Rejected)
    }

    /// Whether this item's compensation has yet to succeed. One that has been sent is seen through, needed or not.
    pub fn owes_undo(&self, step: &Step, unit: &Unit) -> bool {
        let needed = self.may_have_effect(step, unit) && unit.undo.verdict != Some(Verdict::Succeeded);
        step.compensate.is_some() && (needed || unit.undo.is_open())
    }

    /// Something was made before the saga began, and the step cannot tell what.
    pub fn cannot_be_undone(&self, step: &Step) -> bool {
        step.is_compensate_only()
            && step.compensate.is_some()
            && matches!(self.entry, Entry::Faulted(_))
            && !self.waived
    }

    /// `steps.<name>`: absent unless the step took effect.
    pub fn result(&self, step: &Step, signal: Option<(&'static str, Json)>) -> Option<Json> {
        let of_unit = |unit: &Unit| {
            let fields = unit.action.response.as_ref().map(|response| response.fields());

            (fields.is_some() || step.action.is_none())
                .then(|| Json::object(fields.into_iter().flatten().chain(signal.clone())))
        };
        let of_item = |unit: &Unit| unit.shown.get_or_init(|| of_unit(unit).unwrap_or_else(Json::null)).clone();
        match self.items {
            Some(_) => Some(self.shown.get_or_init(|| Json::list(self.units.iter().map(of_item))).clone()),
            None => of_unit(self.units.first()?),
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
