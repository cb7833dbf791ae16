//! The runs that this replica has in memory.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::FutureExt;
use parking_lot::Mutex;
use sagamesh_store::RunId;
use tokio::sync::{Notify, watch};

use crate::run::RunView;

/// A run with a large input counts once more for each of these.
const BYTES_PER_RUN: usize = 64 << 10;

pub struct Seats {
    backlog: usize,
    load: Arc<AtomicUsize>,
    taken: Mutex<HashMap<RunId, Arc<Seat>>>,
}

#[derive(Default)]
pub struct Seat {
    /// The stored run has changed, and must be read again.
    pub nudge: Notify,
    /// What was last saved, if the run was then at rest.
    pub view: watch::Sender<Option<Arc<RunView>>>,
}

/// A run's share of the backlog.
pub struct Weight(Arc<AtomicUsize>, usize);

impl Drop for Weight {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Seats {
    pub fn new(backlog: usize) -> Self {
        Self { backlog, load: Arc::default(), taken: Mutex::default() }
    }

    pub fn weigh(&self, input_bytes: usize) -> Weight {
        let weight = 1 + input_bytes / BYTES_PER_RUN;
        self.load.fetch_add(weight, Relaxed);
        Weight(self.load.clone(), weight)
    }

    /// For a new run. `None` when the backlog is full.
    pub fn admit(&self, input_bytes: usize) -> Option<Weight> {
        let weight = self.weigh(input_bytes);
        (self.load.load(Relaxed) - weight.1 < self.backlog).then_some(weight)
    }

    /// How many runs that have started may be woken. They go before new ones, and have as much room again.
    pub fn room(&self) -> usize {
        (2 * self.backlog).saturating_sub(self.load.load(Relaxed))
    }

    pub fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    pub fn get(&self, id: RunId) -> Option<Arc<Seat>> {
        self.taken.lock().get(&id).cloned()
    }

    /// `None` if the run has a driver already.
    pub fn take(&self, id: RunId) -> Option<Arc<Seat>> {
        let mut taken = self.taken.lock();
        match taken.get(&id) {
            Some(seat) => {
                seat.nudge.notify_one();
                None
            }
            None => Some(taken.entry(id).or_default().clone()),
        }
    }

    /// Fails if the run was nudged in the meantime.
    pub fn leave(&self, id: RunId, seat: &Seat) -> bool {
        let mut taken = self.taken.lock();
        seat.nudge.notified().now_or_never().is_none() && taken.remove(&id).is_some()
    }
}
