//! Gives each run that this replica owns one [`Driver`], for as long as it has something to do.

use std::{collections::BTreeSet, ops::Range, sync::Arc, time::Duration};

use sagamesh_net::{drain::Drain, memory::Lease};
use sagamesh_saga::{Record, Run, RunView, Unreadable};
use sagamesh_store::{
    self as store, Blocker, Definition, Found, RunId, RunName, RunSummary, Sleep, Started, Update, Version,
};
use sagamesh_wire::time::Clock;
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tracing::{Instrument, Span};

use crate::{
    Catalog, Transport,
    active::{ActiveRun, ActiveRuns},
    backlog::{AdmissionPermit, Backlog},
    driver::Driver,
    evidence::Investigator,
    histories::{Histories, OTHER_KEY, note_obstacle, recall, summarize, unreadable_view},
    metrics,
    relatives::Reports,
    suspects::{self, Suspect, Suspects},
};

/// A history is folded when that takes away this many records.
const WORTH_FOLDING: usize = 50;
/// How late a sleeping run may wake, and how long another replica's signal may take to be seen.
const SWEEP: Duration = Duration::from_millis(100);
/// In milliseconds, for a large run that finds too many before it.
const POSTPONEMENT: Range<i64> = 2000..20_000;
/// In milliseconds, for a run that was encrypted with a key that this operator lacks.
const BETWEEN_TRIES_OF_A_KEY: i64 = 60_000;
const MOST_AT_ONCE: usize = 500;
const BETWEEN_STRAY_CHECKS: Duration = Duration::from_secs(2);

pub struct Drivers {
    pub histories: Arc<Histories>,
    pub clock: Arc<dyn Clock>,
    pub transport: Arc<dyn Transport>,
    pub investigator: Arc<Investigator>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    pub active: ActiveRuns,
    pub backlog: Backlog,
    pub suspects: Suspects,
    pub reports: Reports,
    /// Each large run in memory holds a clone.
    pub large_runs: Arc<()>,
    pub drain: Drain,
}

/// What a start tells its caller.
pub enum Begun {
    New(Arc<RunView>, Option<Arc<ActiveRun>>),
    Exists,
    Blocked(Blocker),
}

pub struct Loaded {
    pub run: Run,
    pub version: Version,
    /// A shorter history, to be saved in the place of the stored one.
    pub folded: Option<Vec<Record>>,
}

fn span(name: &RunName) -> Span {
    tracing::info_span!(parent: None, "run", namespace = name.namespace, saga = name.saga, id = name.name)
}

impl Drivers {
    /// Stores a new run and drives it. That goes on whether or not the caller waits.
    pub fn begin(
        self: &Arc<Self>,
        name: Arc<RunName>,
        definition: Definition,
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
            let loading = self.backlog.permit(None);
            if let Some((name, mut suspect, memory)) = self.prepare_to_load(id).await {
                let loaded = self.load(id).await;
                drop((loading, memory));
                if let Some(Loaded { run, version, folded }) = loaded {
                    let (permit, span) = (self.backlog.permit(Some(name.clone())), span(&name));
                    let mut driver = Driver::new(self.clone(), name, run, permit);
                    (driver.folded, driver.suspect) = (folded, suspect);
                    driver.drive(id, version, &active).instrument(span).await;
                    suspect = driver.suspect;
                }
                if let Some(suspect) = &mut suspect {
                    suspect.end_trial(true).await;
                }
            }
            if self.active.remove(id, &active) {
                return;
            }
        }
    }

    pub async fn wake_due_runs(self: Arc<Self>) {
        loop {
            let taken = self.histories.store.take_due(self.clock.now(), self.backlog.room().min(MOST_AT_ONCE)).await;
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

    /// Waits for the memory to read a run, and for a suspect's turn. `None` if it is not to be read.
    async fn prepare_to_load(&self, id: RunId) -> Option<(Arc<RunName>, Option<Suspect>, Lease)> {
        let store = &self.histories.store;
        let found = until_stored(|| store.find_by_id(id)).await?;
        if suspects::crashes(&found) >= Found::SET_ASIDE {
            until_stored(|| async {
                store.set_crashes(id, Found::SET_ASIDE).await?;
                let Some(history) = store.history(id).await?.filter(|history| history.is_ours) else { return Ok(()) };
                self.set_aside(&found, history.version, &suspects::set_aside()).await
            })
            .await;
            return None;
        }
        let Some(memory) = self.histories.budget.for_history(found.bytes as usize).await else {
            until_stored(|| store.postpone(id, self.clock.now() + fastrand::i64(POSTPONEMENT))).await;
            return None;
        };
        let mut suspect = self.suspects.among(&found);
        if let Some(suspect) = &mut suspect {
            suspect.begin_trial().await;
        }
        Some((found.name.into(), suspect, memory))
    }

    /// `None` if the run is not this replica's to drive, or cannot be driven.
    pub async fn load(&self, id: RunId) -> Option<Loaded> {
        until_stored(|| self.try_load(id)).await
    }

    async fn try_load(&self, id: RunId) -> store::Result<Option<Loaded>> {
        let Histories { store, plans, .. } = &*self.histories;
        let (found, history) = futures::try_join!(store.find_by_id(id), store.history(id))?;
        let Some((found, history)) = found.zip(history).filter(|(_, history)| history.is_ours) else { return Ok(None) };
        let version = history.version;
        let (mut run, records) =
            match plans.load(&history.definition).await?.and_then(|plan| self.histories.decode(plan, &history)) {
                Ok(decoded) => decoded,
                Err(unreadable) => return self.set_aside(&found, version, &unreadable).await.map(|()| None),
            };
        let folded = (records.len() > WORTH_FOLDING).then(|| sagamesh_saga::fold(run.plan.clone(), &records)).flatten();
        let folded = folded.filter(|folded| folded.len() + WORTH_FOLDING <= records.len());
        let current = self.catalog.borrow().plan(&found.name.namespace, &found.name.saga);
        if let Some(current) = current.filter(|current| run.follows_edits() && current.source != run.plan.source) {
            plans.redefine(id, version, &current).await?;
            run.plan = current;
        }
        if run.awaits_locks() {
            note_obstacle(&mut run, store.obstacle(id).await?.as_ref(), self.clock.now());
        }
        recall(&mut run, &found);
        Ok(Some(Loaded { run, version, folded }))
    }

    /// The run is stuck, and hinders no other.
    async fn set_aside(&self, found: &Found, version: Version, unreadable: &Unreadable) -> store::Result<()> {
        tracing::error!(saga = found.name.saga, run = found.name.name, "{unreadable}");
        let view = unreadable_view(found, unreadable);
        let told = Box::pin(self.histories.tell_parent_of_unreadable(found, &view)).await;
        told.map_err(|error| store::Error::Failed(error.to_string()))?;
        let summary = summarize(&view, None);
        let may_mend = unreadable.0 == OTHER_KEY && !view.phase.is_end();
        let sleep =
            if may_mend { Sleep::Until(self.clock.now() + BETWEEN_TRIES_OF_A_KEY) } else { Sleep::Indefinitely };
        let run_summary = Some(RunSummary { sleep: Some(sleep), ..summary });
        self.histories.store.append(found.id, version, Update { run_summary, ..Update::default() }).await.map(drop)
    }
}

async fn until_stored<T, F: Future<Output = store::Result<T>>>(operation: impl Fn() -> F) -> T {
    let mut failures = 0;
    loop {
        failures += 1;
        match operation().await {
            Ok(value) => return value,
            Err(error) => metrics::wait_for_store(&error, failures).await,
        }
    }
}
