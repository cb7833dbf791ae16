//! Between a run and what the store keeps of it. Any replica reads and amends any run.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::saga::Plan;
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{backoff::BackoffExt, memory::Lease};
use sagamesh_saga::{Event, Phase, Record, Refusal, Relative, Run, RunView, Start, Stuck, Unreadable, to_text};
use sagamesh_store::{self as store, Found, History, Obstacle, Pauses, RunName, RunStore, RunSummary, Update, Version};
use sagamesh_wire::{Backoff, time::Millis};
use tokio::{
    sync::{Mutex, Notify, watch},
    time::timeout,
};

use crate::{
    Budget, Error, metrics,
    plans::Plans,
    spans::{Exporter, Span},
    suspects,
};

/// How long a request waits for the memory to read its run.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(5);
/// Between tries at changing a run that someone else keeps changing.
const CONFLICT: Backoff = Backoff::from_millis(2, 200);
pub const OTHER_KEY: &str =
    "it is encrypted with another key; restore the Secret sagamesh-operator, and restart the operator";
const AMENDMENTS_AT_ONCE: usize = 512;

pub struct Histories {
    pub store: Arc<dyn RunStore>,
    pub plans: Plans,
    pub key: OperatorKey,
    pub budget: Arc<Budget>,
    pub pauses: watch::Receiver<Arc<Pauses>>,
    pub exporter: Option<Exporter>,
    /// Hurries the search for runs that are due.
    pub made_due: Notify,
    /// By a run's row, so that this replica's changes to one run do not defeat each other.
    amending: Vec<Mutex<()>>,
}

/// A run as the store has it.
pub struct StoredRun {
    pub found: Found,
    pub decoded: Result<(Run, Vec<Record>), Unreadable>,
    _memory: Option<Lease>,
}

/// A run as it is to be, with its new records. Without an update nothing is written.
struct Amendment {
    run: Run,
    records: Vec<Record>,
    update: Option<Update>,
}

impl StoredRun {
    pub fn view(&self) -> RunView {
        match &self.decoded {
            Ok((run, _)) => run.view(&self.found.name.saga),
            Err(unreadable) => unreadable_view(&self.found, unreadable),
        }
    }
}

impl Histories {
    pub fn new(
        store: Arc<dyn RunStore>,
        plans: Plans,
        key: OperatorKey,
        budget: Arc<Budget>,
        exporter: Option<Exporter>,
    ) -> Self {
        let amending = (0..AMENDMENTS_AT_ONCE).map(|_| Mutex::default()).collect();
        Self { pauses: store.pauses(), store, plans, key, budget, exporter, made_due: Notify::new(), amending }
    }

    pub async fn find(&self, name: &RunName) -> Result<Option<Found>, Error> {
        let is_storable = [&name.namespace, &name.saga, &name.name].iter().all(|part| !part.contains('\0'));
        Ok(if is_storable { self.store.find(name.clone()).await? } else { None })
    }

    pub async fn read(&self, name: &RunName) -> Result<Option<StoredRun>, Error> {
        let Some(found) = self.find(name).await? else { return Ok(None) };
        if let Err(unreadable) = suspects::check_not_set_aside(&found) {
            return Ok(Some(StoredRun { found, decoded: Err(unreadable), _memory: None }));
        }
        let memory = timeout(MEMORY_TIMEOUT, self.budget.for_history(found.bytes as usize)).await;
        let memory = memory.ok().flatten().ok_or(Error::Memory)?;
        let Some(history) = self.store.history(found.id).await? else { return Ok(None) };
        let mut decoded = self.plans.load(&history.definition).await?.and_then(|plan| self.decode(plan, &history));
        decoded.iter_mut().for_each(|(run, _)| recall(run, &found));
        Ok(Some(StoredRun { found, decoded, _memory: Some(memory) }))
    }

    /// Changes a run behind its owner's back. The owner's next write fails, and it reads the run again.
    pub async fn amend(
        &self,
        found: &Found,
        change: impl Fn(&mut Run) -> Result<(), Refusal> + Send + Sync,
    ) -> Result<Result<RunView, Unreadable>, Error> {
        let decide = |mut run: Run, mut history: Vec<Record>| {
            let plan = run.plan.clone();
            change(&mut run)?;
            let records = run.take_unsaved();
            if Arc::ptr_eq(&plan, &run.plan) {
                let append = || Update { records: Some(self.encode(&run, &records)), ..Update::default() };
                let update = (!records.is_empty()).then(append);
                return Ok(Amendment { run, records, update });
            }
            // Its new definition may hold values to be sensitive that the run has had from its start.
            history.extend(records.iter().cloned());
            let run = Run::restore(run.plan, &history).map_err(|error| Refusal::Conflict(error.to_string()))?;
            let update = Update {
                records: Some(self.encode(&run, &history)),
                replaces: true,
                definition: Some(self.plans.define(&run.plan)),
                ..Update::default()
            };
            Ok(Amendment { run, records, update: Some(update) })
        };
        self.rewrite(found, decide).await
    }

    /// Takes an ended run's data out of the store.
    pub async fn erase(
        &self,
        found: &Found,
        by: &str,
        note: &str,
        now: Millis,
    ) -> Result<Result<RunView, Unreadable>, Error> {
        let decide = |run: Run, history: Vec<Record>| {
            let mut records = run.erase(&history, by, note, now)?;
            let run = Run::restore(run.plan, &records).map_err(|error| Refusal::Conflict(error.to_string()))?;
            let update = Update { records: Some(to_text(&records)), replaces: true, erases: true, ..Update::default() };
            Ok(Amendment { run, records: records.split_off(history.len()), update: Some(update) })
        };
        self.rewrite(found, decide).await
    }

    /// Reads the history, decides, and writes if the history is still the same. The store's writer decodes nothing.
    async fn rewrite(
        &self,
        found: &Found,
        decide: impl Fn(Run, Vec<Record>) -> Result<Amendment, Refusal>,
    ) -> Result<Result<RunView, Unreadable>, Error> {
        if let Err(unreadable) = suspects::check_not_set_aside(found) {
            return Ok(Err(unreadable));
        }
        let (_turn, mut conflicts) = (self.take_turn(found).await?, 0);
        loop {
            let history = self.store.history(found.id).await?.ok_or(Error::NotFound)?;
            let (mut run, records) =
                match self.plans.load(&history.definition).await?.and_then(|plan| self.decode(plan, &history)) {
                    Ok(decoded) => decoded,
                    Err(unreadable) => return Ok(Err(unreadable)),
                };
            recall(&mut run, found);
            let had_labels = !run.view("").labels.is_empty();
            let Amendment { run, records, update } = decide(run, records)?;
            let (start, mut view) = (run.start.clone(), run.view(&found.name.saga));
            drop(run);
            // It does not expire before its driver has seen what this changes.
            let labels = (had_labels || !view.labels.is_empty()).then(|| view.labels.clone());
            let run_summary = Some(RunSummary { labels, ..summarize(&view, None) });
            let is_written = match update {
                Some(update) => {
                    self.try_append(found, history.version, Update { run_summary, ..update }, &mut conflicts).await?
                }
                None => true,
            };
            if is_written {
                self.observe(&found.name, &start, &view, &records);
                show_pause(&mut view, &self.pauses.borrow(), &found.name.namespace, found.id.row);
                return Ok(Ok(view));
            }
        }
    }

    async fn take_turn(&self, found: &Found) -> Result<impl Sized, Error> {
        let turn = self.amending[found.id.row as usize % AMENDMENTS_AT_ONCE].lock().await;
        let memory = timeout(MEMORY_TIMEOUT, self.budget.for_change(found.bytes as usize)).await;
        Ok((turn, memory.map_err(|_| Error::Memory)?))
    }

    /// Returns false, after a pause, if the run has moved on from this version.
    async fn try_append(
        &self,
        found: &Found,
        version: Version,
        update: Update,
        conflicts: &mut u32,
    ) -> Result<bool, Error> {
        let _copies = self.budget.charge(update.records.as_ref().map_or(0, String::len));
        if self.store.append(found.id, version, Update { wakes: true, ..update }).await?.is_some() {
            self.made_due.notify_one();
            return Ok(true);
        }
        *conflicts += 1;
        CONFLICT.sleep(*conflicts).await;
        // An owner that writes without a break would win every time.
        self.store.interrupt(found.id).await?;
        Ok(false)
    }

    /// For a run whose history cannot be read, and so has no say.
    async fn overwrite(&self, found: &Found, update: impl Fn() -> Update) -> Result<(), Error> {
        let (_turn, mut conflicts) = (self.take_turn(found).await?, 0);
        loop {
            let version = self.store.history(found.id).await?.ok_or(Error::NotFound)?.version;
            if self.try_append(found, version, update(), &mut conflicts).await? {
                return Ok(());
            }
        }
    }

    /// What cannot be read cannot be sifted, so all of it goes.
    pub async fn erase_unreadable(&self, found: &Found, view: RunView, by: &str) -> Result<RunView, Error> {
        let reason =
            Some(format!("its history could not be read, and was erased by {by}; any children it had were not"));
        let view = RunView { labels: Default::default(), retrying: None, erased: true, reason, ..view };
        let erase = || Update {
            run_summary: Some(RunSummary { labels: Some(Default::default()), ..summarize(&view, None) }),
            replaces: true,
            erases: true,
            ..Update::default()
        };
        self.overwrite(found, erase).await.map(|()| view)
    }

    /// Ends a run whose history cannot be read, and releases its locks.
    pub async fn abandon_unreadable(
        &self,
        found: &Found,
        unreadable: &Unreadable,
        by: Option<&str>,
    ) -> Result<RunView, Error> {
        let reason = Some(by.map_or_else(|| unreadable.to_string(), |by| format!("{unreadable}; abandoned by {by}")));
        let view = RunView { phase: Phase::Abandoned, stuck: None, reason, ..unreadable_view(found, unreadable) };
        let end =
            || Update { run_summary: Some(summarize(&view, None)), unlock: Some(Vec::new()), ..Update::default() };
        self.tell_parent_of_unreadable(found, &view).await?;
        self.overwrite(found, end).await?;
        Ok(view)
    }

    /// Gives a run that was set aside another chance. `records` tell who did.
    pub async fn take_up(&self, found: &Found, unreadable: &Unreadable, records: &[Record]) -> Result<RunView, Error> {
        let view = RunView { stuck: None, ..unreadable_view(found, unreadable) };
        self.tell_parent_of_unreadable(found, &view).await?;
        self.store.set_crashes(found.id, Found::SUSPECT).await?;
        let unflag = || Update {
            records: Some(to_text(&records)),
            run_summary: Some(summarize(&view, None)),
            ..Update::default()
        };
        self.overwrite(found, unflag).await?;
        Ok(view)
    }

    /// Before the child's own summary is written, so that a failure has it done again.
    pub async fn tell_parent_of_unreadable(&self, child: &Found, view: &RunView) -> Result<(), Error> {
        let Some(Relative { saga, id }) = view.parent.clone() else { return Ok(()) };
        let Some(parent) = self.find(&RunName { namespace: child.name.namespace.clone(), saga, name: id }).await?
        else {
            return Ok(());
        };
        let hear = |run: &mut Run| {
            run.hear_of_unreadable_child(view, sagamesh_wire::time::now());
            Ok(())
        };
        self.amend(&parent, hear).await.map(drop)
    }

    /// Tells the metrics, the log and the trace of records that have just been saved.
    pub fn observe(&self, name: &RunName, start: &Start, view: &RunView, records: &[Record]) {
        metrics::observe(name, view, records);
        if let Some(exporter) = &self.exporter
            && records.iter().any(|record| matches!(record.event, Event::Finished { .. }))
            && let Some(span) = Span::of_run(name, start, view)
        {
            exporter.export(span);
        }
    }

    pub fn encode(&self, run: &Run, records: &[impl serde::Serialize]) -> String {
        let text = to_text(&records);
        if run.is_sensitive() { self.key.seal(text.into()) } else { text }
    }

    pub fn decode(&self, plan: Arc<Plan>, history: &History) -> Result<(Run, Vec<Record>), Unreadable> {
        // The parser's own message may quote the run's data.
        let garbled = |error: serde_json::Error| Unreadable(format!("a record is damaged at byte {}", error.column()));
        let mut records = Vec::new();
        for text in &history.records {
            let text = self.key.open_json(text).ok_or_else(|| Unreadable(OTHER_KEY.into()))?;
            records.extend(serde_json::from_str::<Vec<Record>>(&text).map_err(garbled)?);
        }
        Ok((Run::restore(plan, &records)?, records))
    }
}

/// What a run keeps only in its summary.
pub fn recall(run: &mut Run, found: &Found) {
    if run.plan.steps.iter().any(|step| step.poll().is_some())
        && let Ok(listed) = serde_json::from_str(&found.summary)
    {
        run.recall(&listed);
    }
}

pub fn summarize(view: &RunView, expires_at: Option<Millis>) -> RunSummary {
    RunSummary {
        phase: view.phase.to_string(),
        steps: view.current_steps().fold(String::from(" "), |steps, name| steps + name + " "),
        stuck: view.stuck.is_some(),
        unconfirmed: view.unconfirmed,
        cause: view.stuck.as_ref().map(Stuck::cause),
        labels: None,
        summary: match view.output.is_some() || view.error.is_some() {
            true => to_text(&RunView { output: None, error: None, ..view.clone() }),
            false => to_text(view),
        },
        expires_at,
        sleep: None,
    }
}

/// Tells a run how far its wait for its turn and its locks has come.
pub fn note_obstacle(run: &mut Run, obstacle: Option<&Obstacle>, now: Millis) {
    match obstacle {
        None => run.locked(now),
        Some(Obstacle::Lock(_)) => run.admitted(now),
        Some(Obstacle::Turn { .. }) if !run.is_being_undone() => {}
        // Undoing needs no turn.
        Some(Obstacle::Turn { has_its_locks: true }) => run.locked(now),
        Some(Obstacle::Turn { has_its_locks: false }) => run.admitted(now),
    }
}

pub fn locks(run: &Run) -> Vec<store::Lock> {
    run.start
        .locks
        .iter()
        .map(|lock| store::Lock { key: lock.key.clone(), shared: lock.shared, capacity: lock.capacity })
        .collect()
}

/// A run with nothing left to send is let go on, so that it can give up its locks. A child waits with the older runs.
pub fn show_pause(view: &mut RunView, pauses: &Pauses, namespace: &str, row: i64) {
    let row = if view.parent.is_some() { Pauses::READER } else { row };
    let cause = pauses.of_run(namespace, &view.saga, row).now.filter(|_| view.is_active());
    view.paused = cause.map(|cause| cause.explain().into());
}

/// What was last listed of the run, flagged.
pub fn unreadable_view(found: &Found, unreadable: &Unreadable) -> RunView {
    let listed = serde_json::from_str(&found.summary).unwrap_or_else(|_| RunView {
        id: found.name.name.clone(),
        saga: found.name.saga.clone(),
        ..RunView::default()
    });
    let since = listed.stuck.as_ref().map_or_else(jiff::Timestamp::now, |stuck| stuck.since);
    let stuck = (listed.phase != Phase::Abandoned).then(|| Stuck { since, step: None, reason: unreadable.to_string() });
    RunView { stuck, ..listed }
}

#[cfg(test)]
mod tests {
    use sagamesh_store::{Cause, Scope, Switch};

    use super::*;

    #[test]
    fn a_child_that_started_after_the_store_went_back_is_listed_as_paused() {
        let (cause, scope) = (Cause::WentBack, Scope::default());
        let pauses = Pauses(vec![Switch { revision: 1, pauses: true, cause, scope, last_run: Some(7), at: 0 }]);
        for parent in [None, Some(Relative { saga: "s".into(), id: "1".into() })] {
            let mut view = RunView { parent, ..RunView::default() };
            show_pause(&mut view, &pauses, "shop", 8);
            assert_eq!(view.paused.is_some(), view.parent.is_some());
        }
    }
}
