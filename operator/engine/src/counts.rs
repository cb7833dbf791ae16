//! How many runs stand where.

use std::collections::BTreeMap;

use sagamesh_saga::Phase;
use sagamesh_store::{Group, Result};

use crate::{Listings, probes};

/// By namespace and saga, for every saga that has a run in the store.
pub type RunCounts = BTreeMap<(String, String), SagaCounts>;

/// Ended runs are not counted, unless they are flagged.
#[derive(Clone, Default)]
pub struct SagaCounts {
    pub by_phase: BTreeMap<Phase, i64>,
    /// The runs at each step, and those of them that are stuck.
    pub by_step: BTreeMap<String, (i64, i64)>,
    pub stuck: i64,
    pub unconfirmed: i64,
    /// The steps whose probes, as they are defined now, are not believed.
    pub distrusted_probes: Vec<String>,
}

impl SagaCounts {
    /// The runs that have not ended.
    pub fn running(&self) -> i64 {
        self.by_phase.values().sum()
    }
}

fn open_phase(group: &Group) -> Option<Phase> {
    Phase::named(&group.phase).filter(|phase| !phase.is_end())
}

impl Listings {
    pub async fn run_counts(&self) -> Result<RunCounts> {
        let mut run_counts = RunCounts::new();
        for (group, runs) in
            self.store.run_counts(|group| group.stuck || group.unconfirmed || open_phase(group).is_some()).await?
        {
            let (counts, runs) =
                (run_counts.entry((group.namespace.clone(), group.saga.clone())).or_default(), runs.unwrap_or(0));
            let stuck = if group.stuck { runs } else { 0 };
            counts.stuck += stuck;
            counts.unconfirmed += if group.unconfirmed { runs } else { 0 };
            if let Some(phase) = open_phase(&group) {
                *counts.by_phase.entry(phase).or_default() += runs;
            }
            for step in group.steps() {
                let at_step = counts.by_step.entry(step.into()).or_default();
                *at_step = (at_step.0 + runs, at_step.1 + stuck);
            }
        }
        let catalog = self.catalog.borrow().clone();
        for probe in self.store.distrusted_probes().await? {
            let plan = catalog.plan(&probe.namespace, &probe.saga);
            if plan
                .iter()
                .flat_map(|plan| &plan.steps)
                .flat_map(|step| step.variants())
                .any(|step| probes::name(&probe.namespace, &probe.saga, step) == probe)
            {
                run_counts.entry((probe.namespace, probe.saga)).or_default().distrusted_probes.push(probe.step);
            }
        }
        Ok(run_counts)
    }
}
