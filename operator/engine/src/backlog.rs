//! The bound on the runs that are in memory, and each namespace's and saga's share of it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sagamesh_store::RunName;

use crate::metrics::METRICS;

pub struct Backlog {
    limit: usize,
    load: Arc<Mutex<Load>>,
}

#[derive(Default)]
struct Load {
    total: usize,
    /// By namespace and saga. None is zero.
    runs: HashMap<String, HashMap<String, usize>>,
}

/// A run's place in the backlog, given back on drop.
pub struct AdmissionPermit {
    load: Arc<Mutex<Load>>,
    /// Not known of a run that is still being read.
    name: Option<Arc<RunName>>,
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self { limit, load: Arc::default() }
    }

    /// For a run that has started, which is never refused.
    pub fn permit(&self, name: Option<Arc<RunName>>) -> AdmissionPermit {
        self.add(&mut self.load.lock(), name)
    }

    /// For a new run. Once the backlog is full, only a saga that has less than its share is admitted: the backlog is
    /// shared equally by the namespaces that have runs in it, and each of those shares by the namespace's sagas.
    pub fn admit(&self, name: &Arc<RunName>) -> Option<AdmissionPermit> {
        let mut load = self.load.lock();
        let is_within_share = || {
            let sagas = load.runs.get(&name.namespace);
            let own = sagas.and_then(|sagas| sagas.get(&name.saga));
            let namespaces = load.runs.len() + usize::from(sagas.is_none());
            let siblings = sagas.map_or(0, HashMap::len) + usize::from(own.is_none());
            own.unwrap_or(&0) * namespaces * siblings < self.limit
        };
        let is_admitted = load.total < self.limit || (load.total < 3 * self.limit && is_within_share());
        is_admitted.then(|| self.add(&mut load, Some(name.clone())))
    }

    /// How many runs that have started may be woken. They go before new ones, and have as much room again.
    pub fn room(&self) -> usize {
        (2 * self.limit).saturating_sub(self.load.lock().total)
    }

    fn add(&self, load: &mut Load, name: Option<Arc<RunName>>) -> AdmissionPermit {
        load.total += 1;
        METRICS.in_memory.inc();
        if let Some(name) = &name {
            *load.runs.entry(name.namespace.clone()).or_default().entry(name.saga.clone()).or_default() += 1;
        }
        AdmissionPermit { load: self.load.clone(), name }
    }
}

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        let mut load = self.load.lock();
        load.total -= 1;
        METRICS.in_memory.dec();
        let Some(name) = &self.name else { return };
        let Some(sagas) = load.runs.get_mut(&name.namespace) else { return };
        match sagas.get_mut(&name.saga) {
            Some(runs @ 2..) => *runs -= 1,
            _ => drop(sagas.remove(&name.saga)),
        }
        if sagas.is_empty() {
            load.runs.remove(&name.namespace);
        }
    }
}
