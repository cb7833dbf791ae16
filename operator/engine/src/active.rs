//! The runs that this replica has in memory.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use sagamesh_saga::RunView;
use sagamesh_store::RunId;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub struct ActiveRuns {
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

impl ActiveRuns {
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
