//! Who has called whom in the last minute: this replica's runs, and the sidecars that report to it.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use sagamesh_wire::{Calls, time::now};
use serde::{Deserialize, Serialize};

/// In milliseconds.
const SLOT: i64 = 5000;
const SLOTS: i64 = 12;
/// Past this, further pairs are not counted.
const MAX_PAIRS: usize = 5000;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Party {
    /// Of the Saga that calls it, for an outside host.
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pair {
    pub callee: Party,
    pub caller: Party,
}

/// With the calls of each slot of time, oldest first.
#[derive(Default)]
pub struct Traffic(Mutex<HashMap<Pair, VecDeque<(i64, Calls)>>>);

impl Traffic {
    pub fn count(&self, pair: Pair, add: impl FnOnce(&mut Calls)) {
        let (mut pairs, slot) = (self.0.lock(), now() / SLOT);
        if pairs.len() >= MAX_PAIRS && !pairs.contains_key(&pair) {
            return;
        }
        let slots = pairs.entry(pair).or_default();
        if slots.back().is_none_or(|(last, _)| *last != slot) {
            slots.push_back((slot, Calls::default()));
        }
        if let Some((_, calls)) = slots.back_mut() {
            add(calls);
        }
    }

    pub fn forget_old(&self) {
        let slot = now() / SLOT;
        self.0.lock().retain(|_, slots| {
            slots.retain(|(own, _)| (slot - SLOTS..=slot).contains(own));
            !slots.is_empty()
        });
    }

    pub fn last_minute(&self) -> Vec<(Pair, Calls)> {
        let sum = |(pair, slots): (&Pair, &VecDeque<(i64, Calls)>)| {
            let mut all = Calls::default();
            slots.iter().for_each(|(_, calls)| all.add(calls));
            (pair.clone(), all)
        };
        self.0.lock().iter().map(sum).collect()
    }
}
