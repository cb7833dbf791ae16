//! The state machine of one run. Pure: time comes in with each call, and effects go out as values.
//!
//! A run is the fold of its history. [`Run::handle`] and [`Run::obey`] add what happened outside, and [`Run::advance`]
//! adds what follows from that and says what to do next. Recovery is the same fold and the same `advance`.

mod advance;
mod advice;
mod apply;
mod call;
mod clock;
mod command;
mod conditions;
mod correct;
mod correlation;
mod delivery;
mod event;
mod fold;
mod input;
mod judge;
mod locking;
mod narrate;
mod probe;
mod resolve;
mod size;
mod step;
mod stuck;
mod trace;
mod tracking;
mod undo;
mod view;

use std::{collections::BTreeMap, sync::Arc};

pub use advance::{Effect, Next};
pub use advice::Remedies;
pub use command::{Command, Refusal};
pub use event::{
    CallId, EnqueuedRequest, Event, Outcome, Phase, Record, Response, SelectedEndpoint, Start, Starter, Stuck,
};
pub use fold::fold;
pub use input::{Input, Reply, Ticket};
pub use narrate::{PROBE_IS_UNCHECKED, PROBE_SAYS_NO, PROBE_SAYS_YES};
pub use probe::Trust;
pub use resolve::{Resolution, WhichCall};
use sagamesh_crds::{
    Json,
    saga::{self, Kind, Plan},
};
use sagamesh_wire::time::Millis;
use step::StepState;
pub use trace::Parent;
pub use view::{HistoryItem, LockHolder, RunView, StepView, Tone};

pub struct Run {
    pub plan: Arc<Plan>,
    pub start: Arc<Start>,
    started_at: Millis,
    /// Its start, as its timeouts count it.
    timed_since: Millis,
    unpaused_since: Millis,
    /// The revision of the latest pause that it has allowed for.
    last_pause: i64,
    /// The latest time in its history.
    recorded_at: Millis,
    bytes: usize,
    /// Whether a call has ever been in doubt, in any generation.
    has_had_doubt: bool,
    locks: LockState,
    locked_at: Option<Millis>,
    steps: Vec<StepState>,
    signals: BTreeMap<String, Json>,
    /// Why the run is to be undone. While its pivot is in doubt this is only a wish, and the pivot's success voids it.
    abort_reason: Option<AbortReason>,
    phase: Phase,
    ended_at: Option<Millis>,
    /// A repair may open such a run again, and must not make it one that can be undone.
    has_completed: bool,
    output: Option<Json>,
    /// Said of an ended run in place of its abort reason.
    remark: Option<String>,
    stuck: Option<Stuck>,
    progress_at: Millis,
    unsaved: Vec<Record>,
}

struct AbortReason {
    reason: String,
    step: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum LockState {
    /// It needs none, or has given them up.
    Free,
    Queued,
    Held,
}

#[derive(Debug, thiserror::Error)]
#[error("its history cannot be read: {0}")]
pub struct Unreadable(pub String);

pub fn to_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our own types are valid JSON")
}

impl Run {
    pub fn new(plan: Arc<Plan>, start: Start, now: Millis) -> Self {
        let start = Arc::new(start);
        let (queued, started) = (!start.locks.is_empty(), Event::Started(start.clone()));
        Self {
            steps: plan.steps.iter().map(|_| StepState::default()).collect(),
            plan,
            started_at: now,
            timed_since: now,
            unpaused_since: now,
            last_pause: 0,
            recorded_at: now,
            bytes: started.bytes(),
            has_had_doubt: false,
            locks: if queued { LockState::Queued } else { LockState::Free },
            locked_at: None,
            signals: BTreeMap::new(),
            abort_reason: None,
            phase: if queued { Phase::Pending } else { Phase::Running },
            ended_at: None,
            has_completed: false,
            output: None,
            remark: None,
            stuck: None,
            progress_at: now,
            unsaved: vec![Record { at: now, event: started }],
            start,
        }
    }

    pub fn restore(plan: Arc<Plan>, history: &[Record]) -> Result<Self, Unreadable> {
        let [Record { at, event: Event::Started(start) }, rest @ ..] = history else {
            return Err(Unreadable("it has no start".into()));
        };
        let mut run = Self::new(plan, Start::clone(start), *at);
        run.unsaved.clear();
        for record in rest {
            run.apply(record).ok_or_else(|| Unreadable("it names a step that the saga does not have".into()))?;
        }
        Ok(run)
    }

    /// What must be on disk before any effect is carried out.
    pub fn take_unsaved(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.unsaved)
    }

    fn record(&mut self, event: Event, now: Millis) {
        self.notice_clock(now);
        self.keep(Record { at: now, event });
    }

    fn keep(&mut self, record: Record) {
        self.apply(&record).expect("the run names only its own steps and items");
        self.unsaved.push(record);
    }

    pub fn has_ended(&self) -> bool {
        self.phase.is_end()
    }

    pub fn expires_at(&self) -> Option<Millis> {
        let at_rest = self.stuck.is_none() && !self.is_unconfirmed() && self.locks == LockState::Free;
        self.ended_at.filter(|_| at_rest).map(|end| end + sagamesh_wire::time::millis(self.plan.retention))
    }

    /// Whether the ledger has entries for it, and need only remember that they are all closed. A call that was ever in
    /// doubt keeps its entry, since a late record of it must find its way here.
    pub fn is_done_with_ledger(&self) -> bool {
        self.expires_at().is_some()
            && self.phase != Phase::Abandoned
            && !self.has_had_doubt
            && self.call_ids().any(|id| self[id].ledger.is_some())
    }

    fn is_unconfirmed(&self) -> bool {
        self.call_ids().any(|id| self[id].unconfirmed)
    }

    /// Past the point of no return.
    fn is_committed(&self) -> bool {
        self.has_completed
            || self.plan.steps.iter().zip(&self.steps).any(|(step, state)| match step.kind {
                Kind::Compensable => false,
                Kind::Pivot => state.has_succeeded(step),
                Kind::Retriable => state.has_begun(),
            })
    }

    fn must_be_undone(&self) -> bool {
        self.abort_reason.is_some() && !self.is_committed()
    }

    fn call(&self, id: CallId) -> Option<&call::CallState> {
        self.steps.get(id.step)?.units.get(id.item).map(|unit| if id.undo { &unit.undo } else { &unit.action })
    }

    fn call_ids(&self) -> impl Iterator<Item = CallId> {
        let units = self
            .steps
            .iter()
            .enumerate()
            .flat_map(|(step, state)| (0..state.units.len()).map(move |item| (step, item)));
        units.flat_map(|(step, item)| [false, true].map(|undo| CallId { step, item, undo }))
    }

    /// The run's uid, the step, the item, the direction and the generation.
    pub fn key(&self, ticket: Ticket) -> String {
        let CallId { step, item, undo } = ticket.call;
        let direction = if undo { "undo" } else { "do" };
        format!("{}.{}.{item}.{direction}.{}", self.start.uid, self.plan.steps[step].name, ticket.generation)
    }

    /// The call and the generation that a key was made for.
    pub fn unkey(&self, key: &str) -> Option<(CallId, u32)> {
        let [_uid, name, item, direction, generation] = key.split('.').collect::<Vec<_>>()[..] else { return None };
        let step = self.plan.steps.iter().position(|step| step.name == name)?;
        Some((CallId { step, item: item.parse().ok()?, undo: direction == "undo" }, generation.parse().ok()?))
    }

    /// What expressions see, within a step's item if one is given.
    fn scope(&self, unit: Option<CallId>, extra: Option<(&'static str, Json)>) -> Json {
        let abort_reason = self.abort_reason.as_ref().filter(|_| !self.is_committed());
        let failed_step =
            abort_reason.and_then(|abort_reason| abort_reason.step).map(|step| &self.plan.steps[step].name);
        let run = [
            ("id", Json::of(&self.start.id)),
            ("reason", abort_reason.map_or_else(Json::null, |reason| Json::of(&reason.reason))),
            ("failedStep", failed_step.map_or_else(Json::null, Json::of)),
        ];
        let steps = self.plan.steps.iter().zip(&self.steps).enumerate().filter_map(|(index, (step, state))| {
            let signal =
                step.awaits().and_then(|awaits| Some((awaits.noun(), self.signals.get(&awaits.signal)?.clone())));
            Some((step.name.as_str(), state.result(step, signal, unit.is_some_and(|id| id.step == index))?))
        });
        let item =
            unit.and_then(|id| Some([("item", self.steps[id.step].item(id.item)?), ("index", Json::of(&id.item))]));
        let always = [("input", self.start.input.clone()), ("run", Json::object(run)), ("steps", Json::object(steps))];
        Json::object(always.into_iter().chain(item.into_iter().flatten()).chain(self.event_variable()).chain(extra))
    }
}

impl CallId {
    fn action(self) -> Self {
        Self { undo: false, ..self }
    }

    fn compensation(self) -> Self {
        Self { undo: true, ..self }
    }

    pub fn direction(self) -> &'static str {
        if self.undo { "compensate" } else { "action" }
    }

    pub fn spec(self, plan: &Plan) -> Option<&saga::CallPlan> {
        let step = plan.steps.get(self.step)?;
        if self.undo { step.compensate.as_ref() } else { step.action() }
    }
}
