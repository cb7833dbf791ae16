//! A Saga's locks, compiled.

use std::time;

use serde::{Deserialize, Serialize};

use super::{LocksSpec, MAX_ITEMS, OnConflict, StepSet, StepSpec, references::Visible};
use crate::{
    ValidationErrors, defaults,
    expression::{Expression, Scope},
    template::{Template, without_controls},
};

const MAX_LOCK_KEY: usize = 512;

#[derive(Debug)]
pub struct Locks {
    /// Each with whether it is shared.
    keys: Vec<(Template, bool)>,
    pub waits: bool,
    pub timeout: time::Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    pub key: String,
    pub shared: bool,
    /// Makes it a turn under `maxConcurrentRuns`, which this many runs may have at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<u32>,
}

impl Lock {
    /// Begins the key of a turn. A Saga's own keys have no control characters.
    pub const TURN: char = '\u{1}';
    /// Ends a key that only the children of that key's holder can ask for.
    pub const WITHIN: char = '\u{2}';

    /// A key as its Saga wrote it.
    pub fn shown(key: &str) -> &str {
        key.trim_end_matches(Self::WITHIN)
    }

    pub fn turn(saga: &str, capacity: u32) -> Self {
        Self { key: format!("{}{saga}", Self::TURN), shared: true, capacity: Some(capacity) }
    }
}

impl Locks {
    pub(super) fn compile(spec: &LocksSpec, steps: &[StepSpec], errors: &mut ValidationErrors) -> Self {
        let sees = Visible::new(steps, StepSet::default());
        let mut keys = Vec::new();
        errors.require(
            spec.keys.iter().chain(&spec.shared).any(|list| !list.is_empty()),
            "spec.locks",
            "needs keys or shared",
        );
        for (field, texts, shared) in [("keys", &spec.keys, false), ("shared", &spec.shared, true)] {
            for (index, text) in texts.iter().flatten().enumerate() {
                let template = sees.template(text).map(|template| (template, shared));
                keys.extend(errors.note(format!("spec.locks.{field}[{index}]"), template));
            }
        }
        let timeout = spec.timeout.unwrap_or(defaults::LOCKS_TIMEOUT).0;
        Self { keys, waits: spec.on_conflict != Some(OnConflict::Reject), timeout }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.keys.iter().flat_map(|(key, _)| key.expressions())
    }

    /// Each key once. One that is wanted both ways is exclusive.
    pub fn render(&self, scope: &Scope) -> Result<Vec<Lock>, String> {
        let mut locks = Vec::new();
        for (template, shared) in &self.keys {
            let keys = template.each(scope, MAX_ITEMS)?;
            locks.extend(keys.iter().map(|key| Lock { key: without_controls(key), shared: *shared, capacity: None }));
        }
        locks.sort();
        locks.dedup_by(|later, earlier| later.key == earlier.key);
        if locks.len() > MAX_ITEMS || locks.iter().any(|lock| lock.key.len() > MAX_LOCK_KEY) {
            return Err(format!("a run may take {MAX_ITEMS} locks, with keys of up to {MAX_LOCK_KEY} bytes"));
        }
        Ok(locks)
    }
}
