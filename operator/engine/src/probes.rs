//! Which probes can be believed. A 404 may also mean "no such route", so now and then a probe is asked about an action
//! that has just succeeded. Its "no" counts only while its latest such check has said yes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sagamesh_crds::saga::Step;
use sagamesh_saga::Trust;
use sagamesh_store::{ProbeName, ProbeStore};
use sagamesh_wire::Digest;
use tokio::time::Instant;

use crate::metrics;

/// For each probe, on each replica.
const CHECK_EVERY: Duration = Duration::from_secs(10);

pub struct Probes {
    store: Arc<dyn ProbeStore>,
    checked_at: Mutex<HashMap<ProbeName, Instant>>,
}

/// A probe that is edited has to be checked anew.
pub fn name(namespace: &str, saga: &str, step: &Step) -> ProbeName {
    let digest = Digest::of([&step.probe_source]).0;
    ProbeName { namespace: namespace.into(), saga: saga.into(), step: step.name.clone(), digest }
}

impl Probes {
    pub fn new(store: Arc<dyn ProbeStore>) -> Self {
        Self { store, checked_at: Mutex::default() }
    }

    /// True for one caller in each period.
    pub fn take_turn(&self, probe: &ProbeName) -> bool {
        let mut checked_at = self.checked_at.lock();
        if checked_at.get(probe).is_some_and(|at| at.elapsed() < CHECK_EVERY) {
            return false;
        }
        checked_at.retain(|_, at| at.elapsed() < CHECK_EVERY);
        checked_at.insert(probe.clone(), Instant::now());
        true
    }

    pub async fn note(&self, probe: ProbeName, agrees: bool) {
        let ProbeName { namespace, saga, step, .. } = &probe;
        match self.store.set_probe_check(probe.clone(), agrees).await {
            Ok(false) => {}
            Ok(true) if agrees => {
                tracing::info!(namespace, saga, step, "a probe agrees with a success, and is believed")
            }
            Ok(true) => {
                tracing::error!(namespace, saga, step, "a probe denies an action that succeeded; check its URL")
            }
            Err(error) => metrics::store_failed(&error),
        }
    }

    pub async fn trust(&self, probe: ProbeName) -> Trust {
        match self.store.probe_check(probe).await {
            Ok(Some(true)) => Trust::Agreed,
            Ok(None) => Trust::Unchecked,
            Ok(Some(false)) | Err(_) => Trust::Denied,
        }
    }
}
