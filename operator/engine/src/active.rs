//! The runs that this replica has in memory, and the bound on them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::FutureExt;
use parking_lot::Mutex;
use sagamesh_saga::RunView;
use sagamesh_store::RunId;
use tokio::sync::{Notify, watch};

use crate::metrics::METRICS;

/// A run with a large input counts once more for each of these.
const BYTES_PER_RUN: usize = 64 << 10;

pub struct ActiveRuns {
    backlog: usize,
    load: Arc<AtomicUsize>,
    by_id: Mutex<HashMap<RunId, Arc<ActiveRun>>>,
}

/// How others reach a run's driver.
#[derive(Default)]
pub struct ActiveRun {
    /// The stored run has changed, and must be read again.
    pub changed: Notify,
    /// What was last saved, if the run was then at rest.
    pub view: watch::Sender<Option<Arc<RunView>>>,
}

/// A run's share of the backlog, given back on drop.
pub struct AdmissionPermit {
    load: Arc<AtomicUsize>,
    share: usize,
}

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        self.load.fetch_sub(self.share, Relaxed);
        METRICS.in_memory.sub(self.share as i64);
    }
}

impl ActiveRuns {
    pub fn new(backlog: usize) -> Self {
        Self { backlog, load: Arc::default(), by_id: Mutex::default() }
    }

    /// For a run that has started, which is never refused.
    pub fn permit(&self, input_bytes: usize) -> AdmissionPermit {
        let share = 1 + input_bytes / BYTES_PER_RUN;
        self.load.fetch_add(share, Relaxed);
        METRICS.in_memory.add(share as i64);
        AdmissionPermit { load: self.load.clone(), share }
    }

    /// For a new run. `None` when the backlog is full.
    pub fn admit(&self, input_bytes: usize) -> Option<AdmissionPermit> {
        let permit = self.permit(input_bytes);
        (self.load.load(Relaxed) - permit.share < self.backlog).then_some(permit)
    }

    /// How many runs that have started may be woken. They go before new ones, and have as much room again.
    pub fn room(&self) -> usize {
        (2 * self.backlog).saturating_sub(self.load.load(Relaxed))
    }

    pub fn get(&self, id: RunId) -> Option<Arc<ActiveRun>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// `None` if the run has a driver already, which is then told to read it again.
    pub fn insert(&self, id: RunId) -> Option<Arc<ActiveRun>> {
        let mut by_id = self.by_id.lock();
        if let Some(active) = by_id.get(&id) {
            active.changed.notify_one();
            return None;
        }
        Some(by_id.entry(id).or_default().clone())
    }

    /// Fails if the run has changed in the meantime.
    pub fn remove(&self, id: RunId, active: &ActiveRun) -> bool {
        let mut by_id = self.by_id.lock();
        active.changed.notified().now_or_never().is_none() && by_id.remove(&id).is_some()
    }
}
