//! The state machine of one run. Pure: time comes in with each call, and effects go out as values.
//!
//! A run is the fold of its history. [`Run::handle`] and [`Run::obey`] add what happened outside, and [`Run::advance`]
//! adds what follows from that and says what to do next. Recovery is the same fold and the same `advance`.

mod advance;
mod advice;
mod apply;
mod call;
mod child_reports;
mod children;
mod clock;
mod command;
mod conditions;
mod confirm;
mod correct;
mod correlation;
mod delivery;
mod ending;
mod erasing;
mod event;
mod fold;
mod input;
mod judge;
mod labels;
mod locking;
mod masking;
mod moving;
mod narrate;
mod overtaking;
mod probe;
mod repeats;
mod reporting;
mod resolve;
mod scope;
mod size;
mod step;
mod stuck;
#[cfg(test)]
mod testing;
mod trace;
mod tracking;
mod undo;
mod undo_again;
mod view;
mod waiting;

use std::{collections::BTreeMap, sync::Arc};

pub use advance::{Effect, Next};
pub use advice::Remedies;
pub use children::{ChildOf, ChildReport, ChildStatus, Relative, Stop};
pub use command::{Command, Instruction, Refusal};
pub use event::{
    CallId, EnqueuedRequest, Event, Outcome, Phase, Record, Response, SelectedEndpoint, Start, Starter, Stuck,
};
pub use fold::fold;
pub use input::{Input, LateRecord, Reply, Ticket};
pub use labels::{MAX_LABEL, without_values};
pub use narrate::{PROBE_IS_UNCHECKED, PROBE_SAYS_NO, PROBE_SAYS_YES, REMINDER_FAILED, REMINDS};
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

/// A short `retention` must not delete a run before it hears what became of its call.
const LEAST_RETENTION_WITH_A_CALL_OUT: Millis = 24 * 3_600_000;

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
    /// When its turn under `maxConcurrentRuns` came, if it then still had to wait for locks.
    admitted_at: Option<Millis>,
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
    /// The end that its `onEnd` is telling of, or has told of.
    announced: Option<Phase>,
    /// Its latest report to its parent, without the output.
    report: ChildReport,
    is_report_heard: bool,
    /// When to try a parent or a child again. It is not in the history, so a run that has been read anew tries at once.
    relatives_due_at: Millis,
    stuck: Option<Stuck>,
    /// How many it and the runs below it have had, mended or not.
    late_effects: u32,
    /// What each repair said, and its note.
    repairs: Vec<(String, String)>,
    progress_at: Millis,
    secrets: masking::Secrets,
    is_erased: bool,
    unsaved: Vec<Record>,
}

struct AbortReason {
    reason: String,
    step: Option<usize>,
    /// The first of its items to fail.
    item: usize,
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
        let locks = match start.all_locks().next() {
            None => LockState::Free,
            Some(_) if queued => LockState::Queued,
            Some(_) => LockState::Held,
        };
        Self {
            steps: plan.steps.iter().map(|_| StepState::default()).collect(),
            secrets: masking::Secrets::new(&plan, &start),
            is_erased: false,
            plan,
            started_at: now,
            timed_since: now,
            unpaused_since: now,
            last_pause: 0,
            recorded_at: now,
            bytes: started.bytes(),
            has_had_doubt: false,
            locks,
            admitted_at: None,
            announced: None,
            report: ChildReport::default(),
            is_report_heard: true,
            relatives_due_at: 0,
            locked_at: None,
            signals: BTreeMap::new(),
            abort_reason: None,
            phase: if queued { Phase::Pending } else { Phase::Running },
            ended_at: None,
            has_completed: false,
            output: None,
            remark: None,
            stuck: None,
            late_effects: 0,
            repairs: Vec::new(),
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

    fn record(&mut self, mut event: Event, now: Millis) {
        self.erase_if_late(&mut event);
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

    /// Whether it may still send a call.
    pub fn is_active(&self) -> bool {
        !self.phase.is_end() || self.owes_notice()
    }

    pub fn expires_at(&self) -> Option<Millis> {
        let at_rest = self.stuck.is_none() && !self.is_unconfirmed() && self.locks == LockState::Free;
        let end = self.ended_at.filter(|_| at_rest && !self.owes_notice() && !self.owes_relatives())?;
        let least =
            if self.call_ids().any(|id| self[id].is_still_expected()) { LEAST_RETENTION_WITH_A_CALL_OUT } else { 0 };
        Some(end + sagamesh_wire::time::millis(self.plan.retention).max(least))
    }

    /// Whether the ledger has entries for it, and need only remember that they are all closed. A call that was ever in
    /// doubt keeps its entry, since a late record of it must find its way here. And a child may yet report something for
    /// which this run has to send a call again.
    pub fn is_done_with_ledger(&self) -> bool {
        self.expires_at().is_some()
            && self.phase != Phase::Abandoned
            && !self.has_had_doubt
            && self.call_ids().any(|id| self[id].ledger.is_some())
            && self.call_ids().all(|id| self[id].child.is_none())
    }

    fn is_unconfirmed(&self) -> bool {
        self.call_ids().any(|id| self[id].unconfirmed) || self.has_unconfirmed_child()
    }

    /// Past the point of no return.
    fn is_committed(&self) -> bool {
        self.has_completed
            || self.plan.flow().iter().zip(&self.steps).any(|(step, state)| match step.kind {
                Kind::Compensable => false,
                Kind::Pivot => state.has_succeeded(step),
                Kind::Retriable => state.has_begun(),
            })
    }

    fn abort_reason(&self) -> Option<&AbortReason> {
        self.abort_reason.as_ref().filter(|_| !self.is_committed())
    }

    fn must_be_undone(&self) -> bool {
        self.abort_reason().is_some()
    }

    /// Whether this is an action that the run no longer wants.
    fn is_withdrawn(&self, id: CallId) -> bool {
        !id.undo && !self.is_notice(id) && self.must_be_undone()
    }

    fn reason(&self) -> Option<String> {
        self.remark.clone().or_else(|| Some(self.abort_reason()?.reason.clone()))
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

    /// In a `firstOf`, its alternative.
    pub fn step_in(self, plan: &Plan) -> &saga::Step {
        plan.steps[self.step].of(self.item)
    }

    pub fn spec(self, plan: &Plan) -> Option<&saga::CallPlan> {
        let step = plan.steps.get(self.step)?.of(self.item);
        if self.undo { step.compensate.as_ref() } else { step.action() }
    }
}
