//! What may be asked of one run. Any replica serves any run.

mod changing;
mod children;
mod enqueueing;
mod reading;
mod starting;

use std::sync::Arc;

pub(crate) use children::reply_to_start;
use sagamesh_ledger::{Ledger, OperatorKey};
use sagamesh_net::drain::Drain;
use sagamesh_store::{DefinitionStore, ProbeStore, RunStore};
use sagamesh_wire::time::Clock;
pub use starting::{MAX_ID, MAX_PAYLOAD, StartOptions, check_id};
use tokio::sync::watch;

use crate::{
    Budget, Catalog, Transport, active::ActiveRuns, backlog::Backlog, drivers::Drivers, evidence::Investigator,
    histories::Histories, plans::Plans, probes::Probes, spans::Exporter, suspects::Suspects,
};

pub struct Dependencies<S> {
    pub store: Arc<S>,
    pub clock: Arc<dyn Clock>,
    pub transport: Arc<dyn Transport>,
    pub ledger: Arc<Ledger>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    pub key: OperatorKey,
    pub backlog: usize,
    pub budget: Arc<Budget>,
    pub exporter: Option<Exporter>,
    pub drain: Drain,
}

pub struct Runs {
    histories: Arc<Histories>,
    drivers: Arc<Drivers>,
    ledger: Arc<Ledger>,
    clock: Arc<dyn Clock>,
}

impl Runs {
    pub fn new(dependencies: Dependencies<impl RunStore + DefinitionStore + ProbeStore + 'static>) -> Self {
        let Dependencies { store, clock, transport, ledger, catalog, key, backlog, budget, exporter, drain } =
            dependencies;
        let (plans, probes) = (Plans::new(store.clone()), Probes::new(store.clone(), key.clone()));
        let histories = Arc::new(Histories::new(store.clone(), plans, key, budget, exporter));
        let drivers = Arc::new(Drivers {
            histories: histories.clone(),
            clock: clock.clone(),
            investigator: Investigator { ledger: ledger.clone(), probes, transport: transport.clone() }.into(),
            transport,
            catalog,
            active: ActiveRuns::default(),
            backlog: Backlog::new(backlog),
            suspects: Suspects::new(store),
            reports: Default::default(),
            large_runs: Arc::default(),
            drain,
        });
        Self { histories, drivers, ledger, clock }
    }

    /// For what is kept for a run outside its history.
    pub fn key(&self) -> &OperatorKey {
        &self.histories.key
    }

    /// From now on, drives the stored runs as they become due.
    pub fn resume(&self) {
        self.drivers.drain.supervise("waking runs", self.drivers.clone().wake_due_runs());
        self.drivers.drain.supervise("adopting stray runs", self.drivers.clone().adopt_strays());
    }
}
