//! A store in memory, for one run. It fails, is slow, commits what it has reported as failed, and goes back in time.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use sagamesh_store::{
    Blocker, Cause, DecideEntry, Definition, DefinitionStore, EntryKey, EntryStore, Error, Found, History, NewRun,
    Pauses, ProbeCheck, ProbeName, ProbeStore, Result, RunId, RunName, RunStore, RunSummary, Scope, Sleep, Started,
    StoredEntry, Switch, Update, Version,
};
use sagamesh_wire::time::{Clock, Millis};
use tokio::sync::watch;

use crate::{
    replica::{Process, run_name},
    services::earlier_check,
    world::{World, wait},
};

const RUN: RunId = RunId { row: 1, uid: 1 };

#[derive(Clone, Default)]
pub struct Database {
    run: Option<Row>,
    definitions: HashMap<String, String>,
    ledger: HashMap<String, StoredEntry>,
    is_sealed: bool,
    pauses: Vec<Switch>,
    /// By step.
    pub probe_checks: HashMap<String, ProbeCheck>,
    pub lapsed_leases: Vec<usize>,
    /// Whether runs that are ahead in the queue hold its locks, and whether it has let them go in turn.
    pub is_blocked: bool,
    pub has_unlocked: bool,
    /// What listings and expiry go by.
    pub summary: Option<RunSummary>,
}

#[derive(Clone)]
struct Row {
    definition: String,
    history: Vec<String>,
    version: Version,
    owner: Option<usize>,
    wake_at: Option<Millis>,
    /// The revision of the pauses that it sleeps under.
    paused_at: Option<i64>,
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

    pub fn pauses(&self) -> Pauses {
        Pauses(self.pauses.clone())
    }

    pub fn switch(&mut self, pauses: bool, cause: Cause, at: Millis) {
        let revision = self.pauses.len() as i64 + 1;
        self.pauses.push(Switch { revision, pauses, cause, scope: Scope::default(), last_run: None, at });
    }

    /// And does what the real store does when it notices that. Leases, and the runs ahead, are not of this store's past.
    pub fn go_back_to(&mut self, backup: Self, backed_up_at: Millis, stride: i64) {
        let Self { lapsed_leases, is_blocked, .. } = std::mem::take(self);
        *self = Self { lapsed_leases, is_blocked, ..backup };
        self.switch(true, Cause::WentBack, backed_up_at);
        let row = self.row();
        (row.version.0, row.wake_at) = (row.version.0 + stride, Some(0));
    }

    fn entry(&self, key: &str) -> Option<StoredEntry> {
        let seal = || self.is_sealed.then(|| StoredEntry { state: String::new(), response: None, expires_at: None });
        self.ledger.get(key).cloned().or_else(seal)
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
            bytes: 0,
            crashes: 0,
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
        if update.replaces {
            row.history.clear();
        }
        row.history.extend(update.records);
        if let Some(sleep) = update.run_summary.as_ref().and_then(|summary| summary.sleep) {
            row.owner = None;
            match sleep {
                Sleep::Until(time) => row.wake_at = row.wake_at.or(Some(time)),
                Sleep::Paused(revision) => row.paused_at = Some(revision),
                Sleep::Indefinitely => {}
            }
        }
        if update.wakes {
            row.wake_at = Some(0);
        }
        if update.seals {
            (self.ledger, self.is_sealed) = (HashMap::new(), true);
        }
        self.has_unlocked |= update.unlock.is_some();
        self.summary = update.run_summary.or(self.summary.take());
        Some(row.version)
    }

    /// From when this replica may take the run.
    fn due_at(&self, replica: usize) -> Option<Millis> {
        let row = self.run.as_ref()?;
        match row.owner {
            Some(owner) if self.lapsed_leases.contains(&owner) => Some(0),
            Some(owner) if owner != replica => None,
            _ if row.paused_at.is_some_and(|revision| revision < self.pauses.len() as i64) => Some(0),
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

/// A folded history repeats the old ones.
fn has_new_intent(records: &str, is_folded: bool) -> bool {
    let records: Vec<sagamesh_saga::Record> = serde_json::from_str(records).unwrap();
    !is_folded && records.iter().any(|record| matches!(record.event, sagamesh_saga::Event::Sent { .. }))
}

#[async_trait]
impl RunStore for Process {
    async fn start(&self, run: NewRun) -> Result<Started> {
        let (version, owner) = (Version(0), Some(self.id));
        self.commit(move |database| {
            if database.run.is_some() {
                return Started::Exists;
            }
            let Definition { digest, plan } = run.definition;
            database.definitions.insert(digest.clone(), plan.source.clone());
            let history = vec![run.records];
            database.run = Some(Row { definition: digest, history, version, owner, wake_at: None, paused_at: None });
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
        let (history, pauses) = self.read(|database| (database.read(self.id), database.pauses())).await?;
        self.learn(pauses);
        Ok(history)
    }

    fn pauses(&self) -> watch::Receiver<Arc<Pauses>> {
        self.pauses.subscribe()
    }

    async fn append(&self, _: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        let (world, sends) =
            (self.world.clone(), update.records.as_ref().is_some_and(|text| has_new_intent(text, update.replaces)));
        self.commit(move |database| {
            let appended = database.append(version, update);
            let has_gone_back = database.pauses().of_run("shop", "s", RUN.row).now == Some(Cause::WentBack);
            assert!(
                !(sends && has_gone_back && appended.is_some()),
                "a call was begun at {} on a store that had gone back",
                world.now()
            );
            appended
        })
        .await
    }

    async fn interrupt(&self, _: RunId) -> Result<()> {
        self.commit(|database| database.row().version.0 += 1).await
    }

    async fn set_crashes(&self, _: RunId, _: i64) -> Result<()> {
        unreachable!("no crash here is the run's fault")
    }

    async fn postpone(&self, _: RunId, _: Millis) -> Result<()> {
        unreachable!("the run is never large")
    }

    async fn blocker(&self, _: RunId) -> Result<Option<Blocker>> {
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
            (row.owner, row.wake_at, row.paused_at, row.version) =
                (Some(replica), None, None, Version(row.version.0 + 1));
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
    async fn definition(&self, digest: String) -> Result<Option<String>> {
        self.read(|database| database.definitions.get(&digest).cloned()).await
    }

    async fn redefine(&self, _: RunId, _: Version, _: Definition) -> Result<()> {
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
            self.read(|database| decide(database.entry(&key))).await?;
        }
        self.commit(move |database| {
            if let Some(entry) = decide(database.entry(&key)) {
                database.ledger.insert(key, entry);
            }
        })
        .await
    }
}
