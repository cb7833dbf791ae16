//! Runs and their histories, as the engine sees them.

mod statements;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{
    Definition, Error, Pauses, Result, Store,
    database::{Database, FromRow, Row, from_row, params},
    locks::{self, Blocker, Lock, Obstacle},
    ownership,
    packing::Unpacked,
    worker::{Lane, Needs, Queues},
};

/// In a store that has gone back, row numbers come round again. So a run is known by its uid too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    /// Rises in the order of starting.
    pub row: i64,
    pub uid: u128,
}

impl RunId {
    pub fn new(row: i64, uid: &str) -> Option<Self> {
        Some(Self { row, uid: u128::from_str_radix(uid, 16).ok()? })
    }

    pub fn uid(self) -> String {
        format!("{:032x}", self.uid)
    }
}

impl FromRow for RunId {
    fn take(row: &mut Row) -> Option<Self> {
        Self::new(i64::take(row)?, &String::take(row)?)
    }
}

/// A write names the version that it follows, and fails if the run has moved on or changed hands since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunName {
    pub namespace: String,
    pub saga: String,
    pub name: String,
}

/// What is known of a run without reading its history.
#[derive(Clone, Debug)]
pub struct RunSummary {
    pub phase: String,
    /// The names of the steps in progress, each between spaces.
    pub steps: String,
    pub stuck: bool,
    pub unconfirmed: bool,
    /// Of a run that is stuck.
    pub cause: Option<String>,
    /// By name. `None` leaves them as they are.
    pub labels: Option<BTreeMap<String, String>>,
    pub summary: String,
    pub expires_at: Option<i64>,
    /// Gives the run up.
    pub sleep: Option<Sleep>,
}

/// A change from outside ends any sleep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sleep {
    Until(i64),
    Indefinitely,
    /// For as long as the pauses are at this revision.
    Paused(i64),
}

pub struct NewRun {
    pub name: RunName,
    pub uid: String,
    pub definition: Definition,
    pub records: String,
    pub run_summary: RunSummary,
    pub locks: Vec<Lock>,
    /// Whether to queue behind a conflicting lock, or not to start.
    pub waits: bool,
    /// Whether its name is to be remembered after it has expired.
    pub is_declared: bool,
    /// Whether events may have been kept for it.
    pub listens: bool,
}

pub enum Started {
    /// It is owned by this replica.
    New {
        id: RunId,
        version: Version,
        obstacle: Option<Obstacle>,
    },
    Exists,
    Blocked(Blocker),
}

pub struct Found {
    pub id: RunId,
    pub name: RunName,
    pub definition: String,
    pub summary: String,
    /// Of its history.
    pub bytes: i64,
    /// How often its owner has died with it, up to [`Found::SUSPECT`], and from there how its trials stand.
    pub crashes: i64,
}

impl Found {
    pub const SUSPECT: i64 = 2;
    /// The only one that a sleep does not reset.
    pub const SET_ASIDE: i64 = 6;

    /// Its history is not read until a person retries it.
    pub fn is_set_aside(&self) -> bool {
        self.crashes >= Self::SET_ASIDE
    }
}

pub struct History {
    pub version: Version,
    pub is_ours: bool,
    /// The digest of the one that it is to be read under.
    pub definition: String,
    /// One text for each write, oldest first.
    pub records: Vec<String>,
}

#[derive(Default)]
pub struct Update {
    pub records: Option<String>,
    /// Whether the records take the place of all before them.
    pub replaces: bool,
    /// `None` leaves it as it is, which is much cheaper.
    pub run_summary: Option<RunSummary>,
    /// The locks to release. An empty list stands for whichever it has.
    pub unlock: Option<Vec<Lock>>,
    /// Puts one closed entry in the place of all its entries in the ledger.
    pub seals: bool,
    /// The one that the run uses from now on.
    pub definition: Option<Definition>,
    /// Removes the run's data from everywhere but its history and its summary, which come without it.
    pub erases: bool,
    /// For anyone but the owner: makes the run due, so that it is read again.
    pub wakes: bool,
}

from_row!(RunName { namespace, saga, name });

impl FromRow for Found {
    fn take(row: &mut Row) -> Option<Self> {
        let ((id, name, definition), (Unpacked(summary), bytes, crashes)) = FromRow::take(row)?;
        Some(Self { id, name, definition, summary, bytes, crashes })
    }
}

/// The runs, as one replica sees them. A write that fails with [`Error::Disconnected`] may have been committed.
#[async_trait]
pub trait RunStore: Send + Sync {
    async fn start(&self, run: NewRun) -> Result<Started>;

    async fn find(&self, name: RunName) -> Result<Option<Found>>;

    async fn find_by_id(&self, id: RunId) -> Result<Option<Found>>;

    /// Reads every run's uid, so it is only for what is rare.
    async fn name_of(&self, uid: String) -> Result<Option<RunName>>;

    async fn history(&self, id: RunId) -> Result<Option<History>>;

    /// At least as new as any history that has been read.
    fn pauses(&self) -> watch::Receiver<Arc<Pauses>>;

    /// `None` means that nothing was written, and that the history must be read again.
    async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>>;

    /// Makes the owner's next write fail, which gives another writer a head start.
    async fn interrupt(&self, id: RunId) -> Result<()>;

    async fn set_crashes(&self, id: RunId, crashes: i64) -> Result<()>;

    /// Gives a run up unread, until then.
    async fn postpone(&self, id: RunId, until: i64) -> Result<()>;

    /// `None` once the run has its turn and all its locks.
    async fn obstacle(&self, id: RunId) -> Result<Option<Obstacle>>;

    /// Takes runs that are due and asleep. One of its own that is due is returned too, to be read again.
    async fn take_due(&self, now: i64, limit: usize) -> Result<Vec<RunId>>;

    /// A write whose commit was in doubt may have left this replica a run that it does not know of.
    async fn owned(&self) -> Result<Vec<RunId>>;
}

#[async_trait]
impl RunStore for Store {
    async fn start(&self, run: NewRun) -> Result<Started> {
        let (run, replica) = (Arc::new(run), self.replica);
        loop {
            let queues = (!run.locks.is_empty()).then(|| locks::queues(&run.locks));
            let needs = Needs { queues, bytes: run.records.len(), ..Lane::Name(run.name.name.clone()).into() };
            let new = run.clone();
            let insert = async move |database: &Database| statements::insert(database, &new, replica).await;
            let started = self.writer.run_with(needs, insert).await?.ok_or(Error::Full)?;
            let Started::Blocked(Blocker { saga, run: name, .. }) = &started else { return Ok(started) };
            // It may have met a start of the same batch that was itself turned away.
            let blocker = RunName { namespace: run.name.namespace.clone(), saga: saga.clone(), name: name.clone() };
            if self.find(blocker).await?.is_some() {
                return Ok(started);
            }
        }
    }

    async fn find(&self, name: RunName) -> Result<Option<Found>> {
        self.reader.run(async move |database| statements::find(database, &name).await).await
    }

    async fn name_of(&self, uid: String) -> Result<Option<RunName>> {
        let sql = "SELECT namespace, saga, name FROM runs WHERE uid = $1";
        self.snapshot_reader.run(async move |database| database.first(sql, params![&uid]).await).await
    }

    async fn find_by_id(&self, id: RunId) -> Result<Option<Found>> {
        let sql = "SELECT id, uid, namespace, saga, name, definition, summary, bytes, crashes FROM runs
                   WHERE id = $1 AND uid = $2";
        self.reader.run(async move |database| database.first(sql, params![id.row, &id.uid()]).await).await
    }

    async fn history(&self, id: RunId) -> Result<Option<History>> {
        let replica = self.replica;
        let read = async move |database: &Database| statements::history(database, id, replica).await;
        let Some((history, revision)) = self.reader.run(read).await? else { return Ok(None) };
        if revision > self.continuity.pauses.borrow().revision() {
            self.read_pauses().await?;
        }
        Ok(Some(history))
    }

    fn pauses(&self) -> watch::Receiver<Arc<Pauses>> {
        self.watch_pauses()
    }

    async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        let queues = update.unlock.as_ref().map(|held| if held.is_empty() { Queues::All } else { locks::queues(held) });
        let needs = Needs { queues, bytes: update.records.as_ref().map_or(0, String::len), ..Lane::Run(id.row).into() };
        self.writer
            .run_with(needs, async move |database| statements::append(database, id, version, &update).await)
            .await
    }

    async fn interrupt(&self, id: RunId) -> Result<()> {
        let sql = "UPDATE runs SET version = version + 1 WHERE id = $1 AND uid = $2";
        self.writer
            .run_with(Lane::Run(id.row), async move |database| database.send(sql, params![id.row, &id.uid()]))
            .await
    }

    async fn set_crashes(&self, id: RunId, crashes: i64) -> Result<()> {
        let sql = "UPDATE runs SET crashes = $3 WHERE id = $1 AND uid = $2";
        let work = async move |database: &Database| database.send(sql, params![id.row, &id.uid(), crashes]);
        self.writer.run_with(Lane::Run(id.row), work).await
    }

    async fn postpone(&self, id: RunId, until: i64) -> Result<()> {
        let sql = "UPDATE runs SET owner = NULL, wake_at = $3, version = version + 1 WHERE id = $1 AND uid = $2 AND owner = $4";
        let replica = self.replica;
        let work = async move |database: &Database| database.send_row(sql, params![id.row, &id.uid(), until, replica]);
        self.writer.run_with(Lane::Run(id.row), work).await
    }

    async fn obstacle(&self, id: RunId) -> Result<Option<Obstacle>> {
        let read = async move |database: &Database| {
            let (awaits_turn, blocker) =
                futures::try_join!(locks::awaits_turn(database, id.row), locks::first_blocker(database, id.row))?;
            Ok(Obstacle::of(awaits_turn, blocker))
        };
        self.reader.run(read).await
    }

    async fn take_due(&self, now: i64, limit: usize) -> Result<Vec<RunId>> {
        let (replica, continuity) = (self.replica, self.continuity.clone());
        self.writer
            .run(async move |database| ownership::take_due(database, &continuity, replica, now, limit).await)
            .await
    }

    async fn owned(&self) -> Result<Vec<RunId>> {
        let (sql, replica) = ("SELECT id, uid FROM runs WHERE owner = $1", self.replica);
        self.reader.run(async move |database| database.query(sql, params![replica]).await).await
    }
}
