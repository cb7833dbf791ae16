//! Finding the run that kills the process, so that it cannot keep every other from going on.
//!
//! When a process dies, all its runs are equally to blame. One that has been through two deaths without making progress
//! is a suspect. Suspects compute one at a time, and the store is told beforehand whose turn it is. So each further
//! death names one run. That may be chance, as when a node is lost, so a run is set aside once it has been named twice.
//!
//! A suspect's count of crashes is raised by one during its turn. So an odd count that is read later was a death.

use std::sync::Arc;

use sagamesh_saga::Unreadable;
use sagamesh_store::{Found, RunId, RunStore};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::metrics;

pub struct Suspects {
    store: Arc<dyn RunStore>,
    turn: Arc<Mutex<()>>,
}

pub struct Suspect {
    store: Arc<dyn RunStore>,
    id: RunId,
    /// Between its turns.
    crashes: i64,
    turn: Arc<Mutex<()>>,
    trial: Option<OwnedMutexGuard<()>>,
}

/// Of a suspect that has no driver, with the turn that it has died in.
pub fn crashes(found: &Found) -> i64 {
    found.crashes + found.crashes % 2
}

/// Its history is not read again, not even to show it.
pub fn check_not_set_aside(found: &Found) -> Result<(), Unreadable> {
    if found.is_set_aside() { Err(set_aside()) } else { Ok(()) }
}

pub fn set_aside() -> Unreadable {
    Unreadable("the operator kept dying while it worked on this run; give it more memory, and retry the run".into())
}

impl Suspects {
    pub fn new(store: Arc<dyn RunStore>) -> Self {
        Self { store, turn: Arc::default() }
    }

    pub fn among(&self, found: &Found) -> Option<Suspect> {
        let suspect = || Suspect {
            store: self.store.clone(),
            id: found.id,
            crashes: crashes(found),
            turn: self.turn.clone(),
            trial: None,
        };
        (found.crashes >= Found::SUSPECT).then(suspect)
    }
}

impl Suspect {
    pub async fn begin_trial(&mut self) {
        if self.trial.is_none() {
            self.trial = Some(self.turn.clone().lock_owned().await);
            drop(self.store.set_crashes(self.id, self.crashes + 1).await.inspect_err(metrics::store_failed));
        }
    }

    pub async fn end_trial(&mut self, is_cleared: bool) {
        if self.trial.take().is_some() {
            let (crashes, mut failures) = (if is_cleared { 0 } else { self.crashes }, 0);
            while let Err(error) = self.store.set_crashes(self.id, crashes).await {
                failures += 1;
                metrics::wait_for_store(&error, failures).await;
            }
        }
    }
}
