//! Gives each run that this replica owns one [`Driver`], for as long as it has something to do.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use sagamesh_net::{backoff::BackoffExt, drain::Drain};
use sagamesh_saga::{Run, RunView, Unreadable};
use sagamesh_store::{self as store, Blocker, Found, RunId, RunName, RunSummary, Started, Update, Version};
use sagamesh_wire::{Backoff, time::Clock};
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tracing::{Instrument, Span};

use crate::{
    Catalog, Transport,
    active::{ActiveRun, ActiveRuns, AdmissionPermit},
    driver::Driver,
    evidence::Investigator,
    histories::{Histories, decode, locks, summarize, unreadable_view},
    metrics,
};

pub const STORE_RETRY: Backoff = Backoff::from_millis(50, 1000);
/// How late a sleeping run may wake, and how long another replica's signal may take to be seen.
const SWEEP: Duration = Duration::from_millis(100);
const MOST_AT_ONCE: usize = 500;
const BETWEEN_STRAY_CHECKS: Duration = Duration::from_secs(2);

pub struct Drivers {
    pub histories: Arc<Histories>,
    pub clock: Arc<dyn Clock>,
    pub transport: Arc<dyn Transport>,
    pub investigator: Arc<Investigator>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    pub active: ActiveRuns,
    pub drain: Drain,
}

/// What a start tells its caller.
pub enum Begun {
    New(Arc<RunView>, Option<Arc<ActiveRun>>),
    Exists,
    Blocked(Blocker),
}

pub struct Loaded {
    pub name: RunName,
    pub run: Run,
    pub version: Version,
}

fn span(name: &RunName) -> Span {
    tracing::info_span!(parent: None, "run", namespace = name.namespace, saga = name.saga, id = name.name)
}

impl Drivers {
    /// Stores a new run and drives it. That goes on whether or not the caller waits.
    pub fn begin(
        self: &Arc<Self>,
        name: RunName,
        definition: String,
        run: Run,
        permit: AdmissionPermit,
    ) -> oneshot::Receiver<store::Result<Begun>> {
        let ((caller, begun), span) = (oneshot::channel(), span(&name));
        let (drivers, mut driver) = (self.clone(), Driver::new(self.clone(), name, run, permit));
        let task = async move {
            let (id, version, view) = match driver.insert(definition).await {
                Ok((Started::New { id, version, .. }, view)) => (id, version, view),
                Ok((Started::Exists, _)) => return drop(caller.send(Ok(Begun::Exists))),
                Ok((Started::Blocked(blocker), _)) => return drop(caller.send(Ok(Begun::Blocked(blocker)))),
                Err(error) => return drop(caller.send(Err(error))),
            };
            let active = drivers.active.insert(id);
            drop(caller.send(Ok(Begun::New(view, active.clone()))));
            let Some(active) = active else { return };
            driver.act();
            driver.drive(id, version, &active).await;
            drop(driver);
            if !drivers.active.remove(id, &active) {
                Box::pin(drivers.load_and_drive(id, active)).await;
            }
        };
        self.drain.spawn(task.instrument(span));
        begun
    }

    /// Drives a run that this replica has come to own, or has its driver read it again.
    fn resume(self: &Arc<Self>, id: RunId) {
        if let Some(active) = self.active.insert(id) {
            self.drain.spawn(self.clone().load_and_drive(id, active));
        }
    }

    async fn load_and_drive(self: Arc<Self>, id: RunId, active: Arc<ActiveRun>) {
        loop {
            let loading = self.active.permit(0);
            if let Some(Loaded { name, run, version }) = self.load(id).await {
                let (permit, span) = (self.active.permit(run.start.input.text().len()), span(&name));
                drop(loading);
                Driver::new(self.clone(), name, run, permit).drive(id, version, &active).instrument(span).await;
            }
            if self.active.remove(id, &active) {
                return;
            }
        }
    }

    pub async fn wake_due_runs(self: Arc<Self>) {
        loop {
            let taken = self.histories.store.take_due(self.clock.now(), self.active.room().min(MOST_AT_ONCE)).await;
            let due = taken.inspect_err(metrics::store_failed).unwrap_or_default();
            due.iter().for_each(|&id| self.resume(id));
            if due.len() < MOST_AT_ONCE {
                drop(timeout(SWEEP, self.histories.made_due.notified()).await);
            }
        }
    }

    /// A stray is a run that this replica owns and does not drive. One that was committed a moment ago has no driver yet
    /// either, so it must be seen twice.
    pub async fn adopt_strays(self: Arc<Self>) {
        let mut seen = BTreeSet::new();
        loop {
            sleep(BETWEEN_STRAY_CHECKS).await;
            let owned = self.histories.store.owned().await.unwrap_or_default();
            let undriven: BTreeSet<_> = owned.into_iter().filter(|&id| self.active.get(id).is_none()).collect();
            undriven.intersection(&seen).for_each(|&id| self.resume(id));
            seen = undriven;
        }
    }

    /// Waits for the store. `None` if the run is not this replica's to drive, or cannot be driven.
    pub async fn load(&self, id: RunId) -> Option<Loaded> {
        let mut failures = 0;
        loop {
            match self.try_load(id).await {
                Ok(loaded) => return loaded,
                Err(error) => metrics::store_failed(&error),
            }
            failures += 1;
            STORE_RETRY.sleep(failures).await;
        }
    }

    async fn try_load(&self, id: RunId) -> store::Result<Option<Loaded>> {
        let Histories { store, plans, .. } = &*self.histories;
        let (found, history) = futures::try_join!(store.find_by_id(id), store.history(id))?;
        let Some((found, history)) = found.zip(history).filter(|(_, history)| history.is_ours) else { return Ok(None) };
        let version = history.version;
        let mut run = match plans.load(&found.definition).await?.and_then(|plan| decode(plan, &history)) {
            Ok((run, _)) => run,
            Err(unreadable) => return self.set_aside(&found, version, &unreadable).await.map(|()| None),
        };
        let current = self.catalog.borrow().plan(&found.name.namespace, &found.name.saga);
        if let Some(current) = current.filter(|current| run.follows_edits() && current.source != run.plan.source) {
            plans.redefine(id, version, &current).await?;
            run.plan = current;
        }
        if run.awaits_locks() && store.blocker(id, found.name.namespace.clone(), locks(&run)).await?.is_none() {
            run.locked(self.clock.now());
        }
        Ok(Some(Loaded { name: found.name, run, version }))
    }

    /// The run is stuck, and hinders no other.
    async fn set_aside(&self, found: &Found, version: Version, unreadable: &Unreadable) -> store::Result<()> {
        tracing::error!(saga = found.name.saga, run = found.name.name, "{unreadable}");
        let run_summary =
            Some(RunSummary { sleep: Some(None), ..summarize(&unreadable_view(found, unreadable), None) });
        self.histories.store.append(found.id, version, Update { run_summary, ..Update::default() }).await.map(drop)
    }
}
