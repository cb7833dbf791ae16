//! Starting runs, and reading and adding to their histories.

use async_trait::async_trait;

use crate::{
    Result, Store,
    database::{Database, FromRow, Row, from_row, params},
    declared, kept,
    locks::{self, Blocker, Lock},
    ownership,
    worker::Lane,
};

const RECORD: &str = "INSERT INTO history VALUES ($1, $2, $3)";

/// Rises in the order of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(pub i64);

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
    pub summary: String,
    pub expires_at: Option<i64>,
    /// Gives the run up, until the time within if there is one.
    pub sleep: Option<Option<i64>>,
}

pub struct NewRun {
    pub name: RunName,
    pub uid: String,
    pub definition: String,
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
        blocker: Option<Blocker>,
    },
    Exists,
    Blocked(Blocker),
}

pub struct Found {
    pub id: RunId,
    pub name: RunName,
    pub definition: String,
    pub summary: String,
}

pub struct History {
    pub version: Version,
    pub is_ours: bool,
    /// One text for each write, oldest first.
    pub records: Vec<String>,
}

#[derive(Default)]
pub struct Update {
    pub records: Option<String>,
    /// `None` leaves it as it is, which is much cheaper.
    pub run_summary: Option<RunSummary>,
    pub unlock: bool,
}

from_row!(RunName { namespace, saga, name });
from_row!(Found { id, name, definition, summary });

impl FromRow for RunId {
    fn take(row: &mut Row) -> Option<Self> {
        i64::take(row).map(Self)
    }
}

/// Given the history as it is, returns what to add, if anything. It may be asked more than once.
pub type DecideUpdate = Box<dyn FnMut(&History) -> Option<Update> + Send>;

/// The runs, as one replica sees them. A write that fails with [`Error::Disconnected`](crate::Error) may have been committed.
#[async_trait]
pub trait RunStore: Send + Sync {
    async fn start(&self, run: NewRun) -> Result<Started>;

    async fn find(&self, name: RunName) -> Result<Option<Found>>;

    async fn find_by_id(&self, id: RunId) -> Result<Option<Found>>;

    async fn history(&self, id: RunId) -> Result<Option<History>>;

    /// For the run's owner. `None` means that nothing was written, and that the history must be read again.
    async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>>;

    /// For anyone else: decides on the history and adds to it in one transaction, and makes the run due.
    /// False if there is no such run.
    async fn amend(&self, id: RunId, decide: DecideUpdate) -> Result<bool>;

    /// `None` once the run holds all its locks.
    async fn blocker(&self, id: RunId, namespace: String, locks: Vec<Lock>) -> Result<Option<Blocker>>;

    /// Takes runs that are due and asleep. One of its own that is due is returned too, to be read again.
    async fn take_due(&self, now: i64, limit: usize) -> Result<Vec<RunId>>;

    /// A write whose commit was in doubt may have left this replica a run that it does not know of.
    async fn owned(&self) -> Result<Vec<RunId>>;
}

#[async_trait]
impl RunStore for Store {
    async fn start(&self, run: NewRun) -> Result<Started> {
        let lane = if run.locks.is_empty() { Lane::Name(run.name.name.clone()) } else { Lane::Alone };
        let replica = self.replica;
        self.writer.run(lane, async move |database| insert(database, &run, replica).await).await
    }

    async fn find(&self, name: RunName) -> Result<Option<Found>> {
        self.reader.run(Lane::Name(name.name.clone()), async move |database| find(database, &name).await).await
    }

    async fn find_by_id(&self, id: RunId) -> Result<Option<Found>> {
        let sql = "SELECT id, namespace, saga, name, definition, summary FROM runs WHERE id = $1";
        self.reader.run(Lane::Run(id.0), async move |database| database.first(sql, params![id.0]).await).await
    }

    async fn history(&self, id: RunId) -> Result<Option<History>> {
        let replica = self.replica;
        self.reader.run(Lane::Run(id.0), async move |database| history(database, id, replica).await).await
    }

    async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        let lane = if update.unlock { Lane::Alone } else { Lane::Run(id.0) };
        self.writer.run(lane, async move |database| append(database, id, version, &update).await).await
    }

    async fn amend(&self, id: RunId, mut decide: DecideUpdate) -> Result<bool> {
        let replica = self.replica;
        let work = async move |database: &Database| {
            database.query::<RunId>("SELECT id FROM runs WHERE id = $1 {for_update}", params![id.0]).await?;
            let Some(history) = history(database, id, replica).await? else { return Ok(false) };
            if let Some(update) = decide(&history) {
                append(database, id, history.version, &update).await?;
                database.execute("UPDATE runs SET wake_at = 0 WHERE id = $1", params![id.0]).await?;
            }
            Ok(true)
        };
        self.writer.alone(work).await
    }

    async fn blocker(&self, id: RunId, namespace: String, locks: Vec<Lock>) -> Result<Option<Blocker>> {
        self.reader
            .run(Lane::Run(id.0), async move |database| locks::first_blocker(database, &namespace, &locks, id).await)
            .await
    }

    async fn take_due(&self, now: i64, limit: usize) -> Result<Vec<RunId>> {
        let replica = self.replica;
        self.writer.alone(async move |database| ownership::take_due(database, replica, now, limit).await).await
    }

    async fn owned(&self) -> Result<Vec<RunId>> {
        let (sql, replica) = ("SELECT id FROM runs WHERE owner = $1", self.replica);
        self.reader.alone(async move |database| database.query(sql, params![replica]).await).await
    }
}

impl Store {
    /// Deletes some of the runs whose retention has ended, with their calls' ledger entries. Returns how many.
    pub async fn expire_runs(&self, now: i64) -> Result<usize> {
        let work = async move |database: &Database| {
            let due = "SELECT id, uid FROM runs WHERE expires_at <= $1 LIMIT 100 {skip_locked}";
            let runs: Vec<(i64, String)> = database.query(due, params![now]).await?;
            let deletions = runs.into_iter().map(async |(id, uid)| {
                declared::note_end(database, id).await?;
                database.execute("DELETE FROM history WHERE run = $1", params![id]).await?;
                database
                    .execute("DELETE FROM ledger WHERE key > $1 AND key < $2", params![&uid, &format!("{uid}~")])
                    .await?;
                database.execute("DELETE FROM runs WHERE id = $1", params![id]).await
            });
            futures::future::try_join_all(deletions).await.map(|deleted| deleted.len())
        };
        self.writer.alone(work).await
    }
}

async fn find(database: &Database, name: &RunName) -> Result<Option<Found>> {
    let sql = "SELECT id, namespace, saga, name, definition, summary FROM runs WHERE namespace = $1 AND saga = $2 AND name = $3";
    database.first(sql, params![&name.namespace, &name.saga, &name.name]).await
}

async fn insert(database: &Database, run: &NewRun, replica: i64) -> Result<Started> {
    let NewRun { name, run_summary, .. } = run;
    let mut blocker = None;
    if !run.locks.is_empty() {
        // The order of ids is the order of the queue, so no earlier id may commit after this one.
        database.exclude_other_replicas().await?;
        if find(database, name).await?.is_some() {
            return Ok(Started::Exists);
        }
        blocker = locks::first_blocker(database, &name.namespace, &run.locks, RunId(i64::MAX)).await?;
        if let Some(blocker) = blocker.take_if(|_| !run.waits) {
            return Ok(Started::Blocked(blocker));
        }
    }
    let sql = "INSERT INTO runs
               (uid, namespace, saga, name, definition, version, owner, phase, steps, stuck, unconfirmed, summary)
               VALUES ($1, $2, $3, $4, $5, 0, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING RETURNING uid, id";
    let values = params![
        &run.uid,
        &name.namespace,
        &name.saga,
        &name.name,
        &run.definition,
        replica,
        &run_summary.phase,
        &run_summary.steps,
        run_summary.stuck,
        run_summary.unconfirmed,
        &run_summary.summary,
    ];
    let Some(id) = database.keyed_first::<RunId>(sql, values).await? else {
        return Ok(Started::Exists);
    };
    database.keyed_write("run", RECORD, params![id.0, 0, &run.records]).await?;
    locks::enqueue(database, &name.namespace, &run.locks, id).await?;
    if run.is_declared {
        declared::add(database, name, None).await?;
    }
    if run.listens {
        kept::seek(database, name).await?;
    }
    Ok(Started::New { id, version: Version(0), blocker })
}

/// One statement, so that the records and the version are of the same moment.
async fn history(database: &Database, id: RunId, replica: i64) -> Result<Option<History>> {
    let sql = "SELECT history.records, runs.version, runs.owner FROM runs LEFT JOIN history ON history.run = runs.id
               WHERE runs.id = $1 ORDER BY history.version";
    let rows: Vec<(Option<String>, i64, Option<i64>)> = database.query(sql, params![id.0]).await?;
    let Some(&(_, version, owner)) = rows.last() else { return Ok(None) };
    let records = rows.into_iter().filter_map(|(records, ..)| records).collect();
    Ok(Some(History { records, version: Version(version), is_ours: owner == Some(replica) }))
}

async fn append(database: &Database, id: RunId, version: Version, update: &Update) -> Result<Option<Version>> {
    // A wake-up that came while the run was still owned stands.
    const RELIST: &str = "UPDATE runs SET version = version + 1, phase = $3, steps = $4, stuck = $5, unconfirmed = $6,
                          summary = $7, expires_at = $8, owner = CASE $9 WHEN 0 THEN owner END,
                          wake_at = coalesce(wake_at, $10) WHERE id = $1 AND version = $2";
    const ADVANCE: &str = "UPDATE runs SET version = version + 1 WHERE id = $1 AND version = $2";
    let advanced = match &update.run_summary {
        Some(RunSummary { phase, steps, stuck, unconfirmed, summary, expires_at, sleep }) => {
            let (sleeps, until) = (sleep.is_some(), sleep.flatten());
            let values =
                params![id.0, version.0, phase, steps, *stuck, *unconfirmed, summary, *expires_at, sleeps, until];
            database.keyed_write("id", RELIST, values).await?
        }
        None => database.keyed_write("id", ADVANCE, params![id.0, version.0]).await?,
    };
    if !advanced {
        return Ok(None);
    }
    let next = version.0 + 1;
    if let Some(records) = &update.records {
        database.keyed_write("run", RECORD, params![id.0, next, records]).await?;
    }
    if update.unlock {
        locks::release(database, id).await?;
    }
    Ok(Some(Version(next)))
}
