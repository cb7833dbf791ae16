//! A run's history. These types are the stored format: add to them, and keep every stored name.

mod outcome;
mod start;

use std::sync::Arc;

pub use outcome::{Doubt, Evidence, Finding, Outcome, Response, Verdict};
use sagamesh_crds::{
    Json,
    saga::{Rendered, TrackedOutcome},
};
use sagamesh_wire::{ServiceName, time::Millis};
use serde::{Deserialize, Serialize};
pub use start::{EnqueuedRequest, Start, Starter};

use crate::{ChildReport, ChildStatus, Stop, call::Counters};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub at: Millis,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Started(Arc<Start>),
    /// Its turn under `maxConcurrentRuns` has come, and it waits for its locks.
    Admitted,
    Locked,
    Unlocked,
    /// That time counts against no timeout.
    Paused {
        revision: i64,
        from: Millis,
        to: Millis,
    },
    ClockSetBack {
        by: Millis,
    },

    Skipped {
        step: usize,
    },
    Begun {
        step: usize,
        items: Option<Json>,
    },
    /// The step's `when` or `forEach` could not be evaluated.
    Faulted {
        step: usize,
        why: String,
    },
    Signalled {
        name: String,
        body: Json,
        /// It came before the run began, and was kept for it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_kept: bool,
    },
    AwaitEnded {
        step: usize,
        end: AwaitEnd,
    },
    /// The first poll with this result, which settled nothing.
    Polled {
        step: usize,
        result: String,
        body: Json,
    },
    Reminded {
        step: usize,
    },
    ReminderFailed {
        step: usize,
        result: String,
    },
    /// A `firstOf` goes on to its next alternative.
    FellThrough {
        step: usize,
    },

    ChildReported {
        call: CallId,
        report: ChildReport,
    },
    ChildStopped {
        call: CallId,
        stop: Stop,
    },
    /// Its parent is to be told this.
    Reporting(ChildStatus),
    /// Its parent has the latest report.
    Reported,

    /// No attempt can be made for now. `is_timed` tells that the wait counts against the call's timeout.
    Waiting {
        call: CallId,
        why: String,
        is_timed: bool,
    },
    /// Stands for this many attempts that ended as earlier ones had.
    Folded {
        call: CallId,
        attempts: u32,
        counters: Counters,
    },
    /// The request is recorded with the first attempt of each generation.
    Sent {
        call: CallId,
        request: Option<Rendered>,
        #[serde(rename = "placement")]
        endpoint: SelectedEndpoint,
    },
    Ended {
        call: CallId,
        outcome: Outcome,
    },
    /// The start of a response that settled nothing, for people to read. It belongs to the `Ended` before it.
    Excerpt(Json),
    Investigated {
        call: CallId,
        evidence: Evidence,
    },
    Probed {
        call: CallId,
        finding: Finding,
    },
    Concluded {
        call: CallId,
        verdict: Verdict,
    },
    /// The call starts over under a new key.
    Renewed {
        call: CallId,
    },
    /// The call may have an effect that the run's phase does not tell of.
    Unconfirmed {
        call: CallId,
        #[serde(default)]
        why: Uncertainty,
    },
    /// A person has looked into such a call.
    Confirmed {
        call: CallId,
    },
    /// The run went on while a delivery might still have been running, on the word of a person.
    Overtaken {
        call: CallId,
    },
    LateEffect {
        call: CallId,
    },
    /// An attempt succeeded after a child had ended. That does no harm unless its parent has undone or replaced it.
    Landed {
        call: CallId,
    },

    #[serde(rename = "Doomed")]
    Aborted {
        reason: String,
        step: Option<usize>,
    },
    Undoing,
    Stuck(Option<Stuck>),
    /// Who asked for the records that follow.
    Author(String),
    /// The run took up another definition. `earlier` tells where each call that this changed had been going.
    Moved {
        earlier: Vec<(CallId, String)>,
    },
    Erased {
        note: String,
    },
    /// Someone stepped in. The events that follow say what that changed.
    Repaired {
        how: String,
        note: String,
    },
    /// A call's next attempt is due at once.
    Hurried {
        call: CallId,
    },
    /// A person vouches for what became of a call.
    Vouched {
        call: CallId,
        response: Option<Response>,
    },
    /// A step's fault or the end of its `await` is taken back.
    Reopened {
        step: usize,
    },
    /// The run goes on past a step that failed.
    Waived {
        step: usize,
    },
    /// A repair does without one of the step's calls.
    Forgone {
        step: usize,
    },
    /// A late effect has been dealt with.
    Acknowledged {
        call: CallId,
    },
    /// The outcome of a tracked step: from an event, or else from a person.
    #[serde(rename = "Heard")]
    Correlated {
        step: usize,
        #[serde(rename = "news")]
        reported: TrackedOutcome,
        event: Option<Json>,
    },
    /// A tracked run goes on in this direction, even if it had ended.
    Turned {
        back: bool,
    },
    Finished {
        phase: Phase,
        output: Option<Json>,
        remark: Option<String>,
    },
}

impl Event {
    /// Of a record that the timeline shows under a step.
    pub(crate) fn step_and_item(&self) -> Option<(usize, Option<usize>)> {
        use Event::*;
        Some(match self {
            Skipped { step }
            | Begun { step, .. }
            | Faulted { step, .. }
            | AwaitEnded { step, .. }
            | Correlated { step, .. }
            | Polled { step, .. }
            | Reminded { step }
            | ReminderFailed { step, .. }
            | FellThrough { step }
            | Forgone { step }
            | Waived { step } => (*step, None),
            Sent { call, .. }
            | Waiting { call, .. }
            | Folded { call, .. }
            | Ended { call, .. }
            | Investigated { call, .. }
            | Probed { call, .. }
            | Concluded { call, .. }
            | ChildReported { call, .. }
            | ChildStopped { call, .. }
            | Renewed { call }
            | Unconfirmed { call, .. }
            | Confirmed { call }
            | Landed { call }
            | LateEffect { call } => (call.step, Some(call.item)),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Uncertainty {
    /// It was undone while a delivery might still have been running.
    #[default]
    UndoneWhileRunning,
    /// It was undone after a 202.
    OnlyAccepted,
    /// Its compensation got a 404 or 410 that may be a router's.
    UndoNotFound,
    /// It is optional and failed, and there is no compensation to send.
    CannotBeUndone,
    /// The run gave up its locks while a delivery might still have been running.
    OutlivedLocks,
    /// It was built from a response that has since been corrected.
    BuiltFromOldResponse,
    /// Its child was abandoned, and may have left any part of its work.
    ChildAbandoned,
    /// It was undone after its child had completed with a call whose work might go on.
    ChildMayBeAtWork,
    /// It has a new child, and the old one had left an effect, or a compensation that may still land.
    ChildRepeated,
    /// A person's word ended it, while a delivery might still have been running.
    ResolvedWhileRunning,
    /// It was sent under a new key, while a delivery might still have been running.
    RetriedWhileRunning,
    /// A move sent it under a new key, while it was being tried and might have taken effect.
    MovedInDoubt,
    /// It succeeded, and a person said that what it awaited has failed.
    WrittenOffAfterSuccess,
    /// The store went back, and its child's history no longer fits this one.
    ChildDisagrees,
    /// Its compensation is a child, which a person had go on without a step.
    ChildSkippedAStep,
    /// A person said that it succeeded, and the ledger has since heard that it was refused.
    RefusedAfterAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    pub step: usize,
    pub item: usize,
    pub undo: bool,
}

/// Where an attempt goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SelectedEndpoint {
    /// The Service under which a sidecar will ledger it.
    pub ledger: Option<ServiceName>,
    pub pod: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AwaitEnd {
    Passed,
    /// The signal says that the action came to nothing.
    Rejected,
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    #[default]
    Running,
    Compensating,
    Completed,
    Compensated,
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    pub since: jiff::Timestamp,
    pub step: Option<String>,
    pub reason: String,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::Pending, Self::Running, Self::Compensating, Self::Completed, Self::Compensated, Self::Abandoned];

    /// As it is stored and shown.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Running => "Running",
            Self::Compensating => "Compensating",
            Self::Completed => "Completed",
            Self::Compensated => "Compensated",
            Self::Abandoned => "Abandoned",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|phase| phase.name() == name)
    }

    pub fn is_end(self) -> bool {
        matches!(self, Self::Completed | Self::Compensated | Self::Abandoned)
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
