//! Which probes can be believed. A 404 may also mean "no such route", so now and then a probe is asked about an action
//! that has just succeeded. The request to which it last said yes is kept as its control, and is sent again beside each
//! "no": a probe that has lost its route denies the control too.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sagamesh_crds::saga::{Rendered, Step};
use sagamesh_ledger::OperatorKey;
use sagamesh_saga::{Trust, to_text};
use sagamesh_store::{ProbeCheck, ProbeName, ProbeStore};
use sagamesh_wire::Digest;
use tokio::time::Instant;

use crate::metrics;

/// For each probe, on each replica.
const CHECK_EVERY: Duration = Duration::from_secs(10);

pub struct Probes {
    store: Arc<dyn ProbeStore>,
    /// A control is built from a run's values, and outlives the run.
    key: OperatorKey,
    checked_at: Mutex<HashMap<ProbeName, Instant>>,
}

/// A probe that is edited, or whose action is, has to be checked anew.
pub fn name(namespace: &str, saga: &str, step: &Step) -> ProbeName {
    let digest = Digest::of([&step.probe_source]).0;
    ProbeName { namespace: namespace.into(), saga: saga.into(), step: step.name.clone(), digest }
}

impl Probes {
    pub fn new(store: Arc<dyn ProbeStore>, key: OperatorKey) -> Self {
        Self { store, key, checked_at: Mutex::default() }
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

    /// `control` is the request to which the probe has just said yes, or `None` if it said no. `run` is a uid.
    pub async fn note(&self, probe: ProbeName, run: String, control: Option<Rendered>) {
        let ProbeName { namespace, saga, step, .. } = &probe;
        let control = control.map(|request| self.key.seal(to_text(&request).into()));
        let (agrees, check) = (control.is_some(), ProbeCheck { control, run });
        match self.store.set_probe_check(probe.clone(), check).await {
            Ok(before) => match (before.is_none_or(|check| check.control.is_some()), agrees) {
                (true, false) => {
                    tracing::error!(namespace, saga, step, "a probe denies an action that succeeded; check its URL")
                }
                (false, true) => tracing::info!(namespace, saga, step, "a probe is believed again"),
                _ => {}
            },
            Err(error) => metrics::store_failed(&error),
        }
    }

    /// The probe's control, or else how far it is trusted without one.
    pub async fn control(&self, probe: ProbeName) -> Result<Rendered, Trust> {
        match self.store.probe_check(probe).await {
            Ok(Some(ProbeCheck { control: Some(text), .. })) => {
                self.key.open_json(&text).and_then(|text| serde_json::from_str(&text).ok()).ok_or(Trust::Unchecked)
            }
            Ok(None) => Err(Trust::Unchecked),
            Ok(Some(ProbeCheck { control: None, .. })) | Err(_) => Err(Trust::Denied),
        }
    }
}
