//! A store in memory, for one run and its children. It fails, is slow, commits what it has reported as failed, and goes back in time.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use async_trait::async_trait;
use sagamesh_ledger::OperatorKey;
use sagamesh_saga::Command;
use sagamesh_store::{
    Cause, DecideEntry, Definition, DefinitionStore, EntryKey, EntryStore, Error, Found, History, NewRun, Obstacle,
    Pauses, ProbeCheck, ProbeName, ProbeStore, Result, RunId, RunName, RunStore, RunSummary, Scope, Sleep, Started,
    StoredEntry, Switch, Update, Version,
};
use sagamesh_wire::time::{Clock, Millis};
use tokio::sync::watch;

use crate::{
    family::ROOT,
    replica::Process,
    services::earlier_check,
    world::{World, wait},
};

#[derive(Clone, Default)]
pub struct Database {
    /// The first is the first run's.
    rows: Vec<Row>,
    definitions: HashMap<String, String>,
    ledger: HashMap<String, StoredEntry>,
    pauses: Vec<Switch>,
    /// By saga and step.
    pub probe_checks: HashMap<(String, String), ProbeCheck>,
    pub lapsed_leases: Vec<usize>,
    /// What runs that are ahead in the queue keep from the first run, and whether it has let all that go in turn.
    pub obstacles: Vec<Obstacle>,
    pub has_unlocked: bool,
}

#[derive(Clone)]
pub struct Row {
    id: RunId,
    name: RunName,
    definition: String,
    pub history: Vec<String>,
    /// What listings and expiry go by.
    pub summary: RunSummary,
    version: Version,
    owner: Option<usize>,
    wake_at: Option<Millis>,
    /// The revision of the pauses that it sleeps under.
    paused_at: Option<i64>,
    is_sealed: bool,
}

impl Row {
    fn found(&self) -> Found {
        let (name, definition, summary) = (self.name.clone(), self.definition.clone(), self.summary.summary.clone());
        Found { id: self.id, name, definition, summary, bytes: 0, crashes: 0 }
    }
}

impl Database {
    pub fn row_of(&self, name: &RunName) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == *name)
    }

    fn row(&mut self, id: RunId) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.id == id)
    }

    pub fn end_a_run_ahead(&mut self) {
        if !self.obstacles.is_empty() {
            self.obstacles.remove(0);
            self.rows[0].wake_at = Some(0);
        }
    }

    pub fn take_from_their_owners(&mut self) {
        for row in &mut self.rows {
            if row.owner.take().is_some() {
                (row.wake_at, row.version) = (Some(0), Version(row.version.0 + 1));
            }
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
        let Self { lapsed_leases, obstacles, .. } = std::mem::take(self);
        *self = Self { lapsed_leases, obstacles, ..backup };
        self.switch(true, Cause::WentBack, backed_up_at);
        for row in &mut self.rows {
            (row.version.0, row.wake_at) = (row.version.0 + stride, Some(0));
        }
    }

    fn entry(&self, key: &str) -> Option<StoredEntry> {
        let is_sealed = || self.rows.iter().any(|row| row.is_sealed && key.contains(&row.id.uid()));
        let seal = || is_sealed().then(|| StoredEntry { state: String::new(), response: None, expires_at: None });
        self.ledger.get(key).cloned().or_else(seal)
    }

    fn read(&mut self, id: RunId, replica: usize) -> Option<History> {
        let row = self.row(id)?;
        let (records, definition) = (row.history.clone(), row.definition.clone());
        Some(History { version: row.version, is_ours: row.owner == Some(replica), records, definition })
    }

    fn obstacle(&self, id: RunId) -> Option<Obstacle> {
        self.obstacles.first().filter(|_| id.row == 1).cloned()
    }

    fn append(&mut self, id: RunId, version: Version, update: Update) -> Option<Version> {
        let row = self.row(id).filter(|row| row.version == version)?;
        row.version.0 += 1;
        if update.replaces {
            row.history.clear();
        }
        row.history.extend(update.records);
        if let Some(Definition { digest, .. }) = &update.definition {
            row.definition = digest.clone();
        }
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
        if let Some(summary) = update.run_summary {
            row.summary = summary;
        }
        row.is_sealed |= update.seals;
        if update.seals {
            self.ledger.retain(|key, _| !key.contains(&id.uid()));
        }
        self.definitions.extend(update.definition.map(|new| (new.digest, new.plan.source.clone())));
        self.has_unlocked |= update.unlock.is_some();
        Some(Version(version.0 + 1))
    }

    /// From when this replica may take the run.
    fn due_at(&self, row: &Row, replica: usize) -> Option<Millis> {
        match row.owner {
            Some(owner) if self.lapsed_leases.contains(&owner) => Some(0),
            Some(owner) if owner != replica => None,
            _ if row.paused_at.is_some_and(|revision| revision < self.pauses.len() as i64) => Some(0),
            _ => row.wake_at,
        }
    }

    fn owned_by(&self, replica: usize) -> Vec<RunId> {
        self.rows.iter().filter(|row| row.owner == Some(replica)).map(|row| row.id).collect()
    }
}

impl World {
    pub fn write<T>(&self, change: impl FnOnce(&mut Database) -> T) -> T {
        let value = change(&mut self.state().database);
        self.note_completed_children();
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

pub fn key() -> OperatorKey {
    static KEY: LazyLock<OperatorKey> = LazyLock::new(|| OperatorKey::new(b"simulation"));
    KEY.clone()
}

pub fn read_records(text: &str) -> Vec<sagamesh_saga::Record> {
    serde_json::from_str(&key().open_json(text).unwrap()).unwrap()
}

/// A folded history repeats the old ones.
fn has_new_intent(records: &str, is_folded: bool) -> bool {
    !is_folded && read_records(records).iter().any(|record| matches!(record.event, sagamesh_saga::Event::Sent { .. }))
}

fn has_end(records: &str) -> bool {
    read_records(records).iter().any(|record| matches!(record.event, sagamesh_saga::Event::Finished { .. }))
}

#[async_trait]
impl RunStore for Process {
    async fn start(&self, run: NewRun) -> Result<Started> {
        let (version, owner) = (Version(0), Some(self.id));
        let started = self
            .commit(move |database| {
                if database.row_of(&run.name).is_some() {
                    return Started::Exists;
                }
                let (Definition { digest, plan }, id) =
                    (run.definition, RunId::new(database.rows.len() as i64 + 1, &run.uid).unwrap());
                database.definitions.insert(digest.clone(), plan.source.clone());
                database.rows.push(Row {
                    id,
                    name: run.name,
                    definition: digest,
                    history: vec![run.records],
                    summary: run.run_summary,
                    version,
                    owner,
                    wake_at: None,
                    paused_at: None,
                    is_sealed: false,
                });
                Started::New { id, version, obstacle: database.obstacle(id) }
            })
            .await;
        // A real replica looks at a store that it has had to connect to again, before it writes to it.
        let pauses = self.world.state().database.pauses();
        self.learn(pauses);
        started
    }

    async fn find(&self, name: RunName) -> Result<Option<Found>> {
        self.read(|database| Some(database.row_of(&name)?.found())).await
    }

    async fn name_of(&self, _: String) -> Result<Option<RunName>> {
        unreachable!("every service here keeps its barrier")
    }

    async fn find_by_id(&self, id: RunId) -> Result<Option<Found>> {
        self.read(|database| Some(database.row(id)?.found())).await
    }

    async fn history(&self, id: RunId) -> Result<Option<History>> {
        let (history, pauses) = self.read(|database| (database.read(id, self.id), database.pauses())).await?;
        self.learn(pauses);
        Ok(history)
    }

    fn pauses(&self) -> watch::Receiver<Arc<Pauses>> {
        self.pauses.subscribe()
    }

    async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        let (world, sends) =
            (self.world.clone(), update.records.as_ref().is_some_and(|text| has_new_intent(text, update.replaces)));
        // A cancel at the last moment, which the run's end then loses to.
        if update.records.as_deref().is_some_and(has_end) && world.fault(0.1) {
            world.after(0, async |world| _ = world.command(ROOT, Command::Cancel { note: String::new() }).await);
            wait(world.delay()).await;
        }
        self.commit(move |database| {
            let appended = database.append(id, version, update);
            let has_gone_back = database.pauses().of_run("shop", "s", id.row).now == Some(Cause::WentBack);
            assert!(
                !(sends && has_gone_back && appended.is_some()),
                "a call was begun at {} on a store that had gone back",
                world.now()
            );
            appended
        })
        .await
    }

    async fn interrupt(&self, id: RunId) -> Result<()> {
        self.commit(move |database| database.row(id).into_iter().for_each(|row| row.version.0 += 1)).await
    }

    async fn set_crashes(&self, _: RunId, _: i64) -> Result<()> {
        unreachable!("no crash here is the run's fault")
    }

    async fn postpone(&self, _: RunId, _: Millis) -> Result<()> {
        unreachable!("the run is never large")
    }

    async fn obstacle(&self, id: RunId) -> Result<Option<Obstacle>> {
        self.read(|database| database.obstacle(id)).await
    }

    async fn take_due(&self, _: Millis, _: usize) -> Result<Vec<RunId>> {
        let replica = self.id;
        self.world
            .until_due(|database| database.rows.iter().filter_map(|row| database.due_at(row, replica)).min())
            .await;
        let now = self.world.now();
        self.commit(move |database| {
            let is_due = |row: &&Row| database.due_at(row, replica).is_some_and(|at| at <= now);
            let due = Vec::from_iter(database.rows.iter().filter(is_due).map(|row| row.id));
            for row in database.rows.iter_mut().filter(|row| due.contains(&row.id)) {
                (row.owner, row.wake_at, row.paused_at, row.version) =
                    (Some(replica), None, None, Version(row.version.0 + 1));
            }
            due
        })
        .await
    }

    async fn owned(&self) -> Result<Vec<RunId>> {
        self.world.until_due(|database| database.owned_by(self.id).first().map(|_| 0)).await;
        self.read(|database| database.owned_by(self.id)).await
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
        self.commit(move |database| {
            database.probe_checks.insert((probe.saga, probe.step), earlier_check(check.control.is_some()))
        })
        .await
    }

    async fn probe_check(&self, probe: ProbeName) -> Result<Option<ProbeCheck>> {
        self.read(|database| database.probe_checks.get(&(probe.saga, probe.step)).cloned()).await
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
