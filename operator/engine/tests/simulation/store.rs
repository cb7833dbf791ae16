//! A store in memory, for one run. It fails, is slow, and commits what it has reported as failed.

use std::collections::HashMap;

use async_trait::async_trait;
use sagamesh_store::{
    Blocker, DecideEntry, DecideUpdate, DefinitionStore, EntryKey, EntryStore, Error, Found, History, Lock, NewRun,
    ProbeCheck, ProbeName, ProbeStore, Result, RunId, RunName, RunStore, RunSummary, Started, StoredEntry, Update,
    Version,
};
use sagamesh_wire::time::{Clock, Millis};

use crate::{
    replica::{Process, run_name},
    services::earlier_check,
    world::{World, wait},
};

const RUN: RunId = RunId(1);

#[derive(Default)]
pub struct Database {
    run: Option<Row>,
    definitions: HashMap<String, String>,
    ledger: HashMap<String, StoredEntry>,
    /// By step.
    pub probe_checks: HashMap<String, ProbeCheck>,
    pub lapsed_leases: Vec<usize>,
    /// Whether runs that are ahead in the queue hold its locks, and whether it has let them go in turn.
    pub is_blocked: bool,
    pub has_unlocked: bool,
    /// What listings and expiry go by.
    pub summary: Option<RunSummary>,
}

struct Row {
    definition: String,
    history: Vec<String>,
    version: Version,
    owner: Option<usize>,
    wake_at: Option<Millis>,
}

impl Database {
    pub fn history(&self) -> &[String] {
        self.run.as_ref().map_or(&[], |row| &row.history)
    }

    pub fn end_the_runs_ahead(&mut self) {
        if std::mem::take(&mut self.is_blocked) {
            self.row().wake_at = Some(0);
        }
    }

    pub fn take_from_its_owner(&mut self) {
        let row = self.row();
        if row.owner.take().is_some() {
            (row.wake_at, row.version) = (Some(0), Version(row.version.0 + 1));
        }
    }

    fn row(&mut self) -> &mut Row {
        self.run.as_mut().expect("the run has started")
    }

    fn found(&mut self) -> Option<Found> {
        Some(Found {
            id: RUN,
            name: run_name(),
            definition: self.run.as_ref()?.definition.clone(),
            summary: String::new(),
        })
    }

    fn read(&self, replica: usize) -> Option<History> {
        let row = self.run.as_ref()?;
        Some(History { version: row.version, is_ours: row.owner == Some(replica), records: row.history.clone() })
    }

    fn blocker(&self) -> Option<Blocker> {
        self.is_blocked.then(|| Blocker { key: "k".into(), saga: "s".into(), run: "ahead".into() })
    }

    fn append(&mut self, version: Version, update: Update) -> Option<Version> {
        let row = self.run.as_mut().filter(|row| row.version == version)?;
        row.version.0 += 1;
        row.history.extend(update.records);
        if let Some(until) = update.run_summary.as_ref().and_then(|summary| summary.sleep) {
            (row.owner, row.wake_at) = (None, row.wake_at.or(until));
        }
        self.has_unlocked |= update.unlock;
        self.summary = update.run_summary.or(self.summary.take());
        Some(row.version)
    }

    /// From when this replica may take the run.
    fn due_at(&self, replica: usize) -> Option<Millis> {
        let row = self.run.as_ref()?;
        match row.owner {
            Some(owner) if self.lapsed_leases.contains(&owner) => Some(0),
            Some(owner) if owner != replica => None,
            _ => row.wake_at,
        }
    }
}

impl World {
    pub fn write<T>(&self, change: impl FnOnce(&mut Database) -> T) -> T {
        let value = change(&mut self.state().database);
        self.committed.notify_waiters();
        value
    }

    /// The engine polls ten times a second. Holding a poll until it would find something is what makes an hour quick.
    async fn until_due(&self, due_at: impl Fn(&Database) -> Option<Millis>) {
        loop {
            let due = due_at(&self.state().database);
            match due.map(|at| at - self.now()) {
                Some(..=0) => return,
                Some(pause) => tokio::select! {
                    biased;
                    () = self.committed.notified() => {}
                    () = wait(pause) => {}
                },
                None => self.committed.notified().await,
            }
        }
    }
}

impl Process {
    /// The way to the database, or back.
    async fn travel(&self) {
        if self.world.one_in(4) {
            wait(self.world.delay()).await;
        }
        self.may_crash().await;
    }

    async fn read<T: Send>(&self, query: impl FnOnce(&mut Database) -> T) -> Result<T> {
        self.travel().await;
        if self.world.fault(0.01) {
            return Err(Error::Failed("the read failed".into()));
        }
        let value = query(&mut self.world.state().database);
        self.travel().await;
        Ok(value)
    }

    async fn commit<T: Send>(&self, change: impl FnOnce(&mut Database) -> T + Send + 'static) -> Result<T> {
        self.travel().await;
        if self.world.fault(0.01) {
            return Err(Error::Failed("the transaction was rolled back".into()));
        }
        if self.world.fault(0.02) {
            self.world.after(self.world.delay(), async |world| drop(world.write(change)));
            return Err(Error::Disconnected("the commit is still on its way".into()));
        }
        let value = self.world.write(change);
        self.travel().await;
        if self.world.fault(0.02) {
            Err(Error::Disconnected("the reply to the commit was lost".into()))
        } else {
            Ok(value)
        }
    }
}

#[async_trait]
impl RunStore for Process {
    async fn start(&self, run: NewRun) -> Result<Started> {
        let (version, owner) = (Version(0), Some(self.id));
        self.commit(move |database| {
            if database.run.is_some() {
                return Started::Exists;
            }
            database.run =
                Some(Row { definition: run.definition, history: vec![run.records], version, owner, wake_at: None });
            database.summary = Some(run.run_summary);
            Started::New { id: RUN, version, blocker: database.blocker() }
        })
        .await
    }

    async fn find(&self, _: RunName) -> Result<Option<Found>> {
        self.read(Database::found).await
    }

    async fn find_by_id(&self, _: RunId) -> Result<Option<Found>> {
        self.read(Database::found).await
    }

    async fn history(&self, _: RunId) -> Result<Option<History>> {
        self.read(|database| database.read(self.id)).await
    }

    async fn append(&self, _: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        self.commit(move |database| database.append(version, update)).await
    }

    async fn amend(&self, _: RunId, mut decide: DecideUpdate) -> Result<bool> {
        let replica = self.id;
        if self.world.fault(0.05) {
            // Its batch was rolled back, and is run again.
            self.read(|database| database.read(replica).map(|history| decide(&history).is_some())).await?;
        }
        self.commit(move |database| {
            if let Some(history) = database.read(replica)
                && let Some(update) = decide(&history)
            {
                database.append(history.version, update);
                database.row().wake_at = Some(0);
            }
            database.run.is_some()
        })
        .await
    }

    async fn blocker(&self, _: RunId, _: String, _: Vec<Lock>) -> Result<Option<Blocker>> {
        self.read(|database| database.blocker()).await
    }

    async fn take_due(&self, _: Millis, _: usize) -> Result<Vec<RunId>> {
        let replica = self.id;
        self.world.until_due(|database| database.due_at(replica)).await;
        let now = self.world.now();
        self.commit(move |database| {
            if database.due_at(replica).is_none_or(|at| at > now) {
                return Vec::new();
            }
            let row = database.row();
            (row.owner, row.wake_at, row.version) = (Some(replica), None, Version(row.version.0 + 1));
            vec![RUN]
        })
        .await
    }

    async fn owned(&self) -> Result<Vec<RunId>> {
        let is_ours = |database: &Database| database.run.as_ref().is_some_and(|row| row.owner == Some(self.id));
        self.world.until_due(|database| is_ours(database).then_some(0)).await;
        self.read(|database| Vec::from_iter(is_ours(database).then_some(RUN))).await
    }
}

#[async_trait]
impl DefinitionStore for Process {
    async fn put_definition(&self, digest: String, spec: String) -> Result<()> {
        self.commit(|database| drop(database.definitions.insert(digest, spec))).await
    }

    async fn definition(&self, digest: String) -> Result<Option<String>> {
        self.read(|database| database.definitions.get(&digest).cloned()).await
    }

    async fn redefine(&self, _: RunId, _: Version, _: String) -> Result<()> {
        unreachable!("only a Subscription's delivery takes up another definition")
    }
}

#[async_trait]
impl ProbeStore for Process {
    /// A control that is kept stands for some other run's success, which nothing here undoes.
    async fn set_probe_check(&self, probe: ProbeName, check: ProbeCheck) -> Result<Option<ProbeCheck>> {
        self.commit(move |database| database.probe_checks.insert(probe.step, earlier_check(check.control.is_some())))
            .await
    }

    async fn probe_check(&self, probe: ProbeName) -> Result<Option<ProbeCheck>> {
        self.read(|database| database.probe_checks.get(&probe.step).cloned()).await
    }
}

#[async_trait]
impl EntryStore for Process {
    async fn update_entry(&self, EntryKey { key, .. }: EntryKey, mut decide: DecideEntry) -> Result<()> {
        if self.world.fault(0.05) {
            self.read(|database| decide(database.ledger.get(&key).cloned())).await?;
        }
        self.commit(move |database| {
            if let Some(entry) = decide(database.ledger.get(&key).cloned()) {
                database.ledger.insert(key, entry);
            }
        })
        .await
    }
}
