//! Starting runs, and reading and adding to their histories.

use crate::{
    Result, Store,
    database::{Database, params},
    declared, kept,
    locks::{self, Blocker, Lock},
    worker::Lane,
};

const RECORD: &str = "INSERT INTO history VALUES ($1, $2, $3)";

/// Rises in the order of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(pub i64);

/// A write names the version that it follows, and fails if the run has moved on or changed hands since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunName {
    pub namespace: String,
    pub saga: String,
    pub name: String,
}

/// What is known of a run without reading its history.
#[derive(Clone, Debug)]
pub struct Standing {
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
    pub standing: Standing,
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
    pub standing: Option<Standing>,
    pub unlock: bool,
}

impl Store {
    pub async fn put_definition(&self, digest: String, spec: String) -> Result<()> {
        let sql = "INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.writer.alone(async move |database| database.execute(sql, params![&digest, &spec]).await.map(drop)).await
    }

    pub async fn definition(&self, digest: String) -> Result<Option<String>> {
        let sql = "SELECT spec FROM definitions WHERE digest = $1";
        Ok(self
            .reader
            .alone(async move |database| database.first(sql, params![&digest]).await)
            .await?
            .map(|mut row| row.text()))
    }

    /// For the run's owner, who has seen that its history fits the other definition.
    pub async fn redefine(&self, id: RunId, version: Version, digest: String) -> Result<()> {
        let sql = "UPDATE runs SET definition = $3 WHERE id = $1 AND version = $2";
        let work =
            async move |database: &Database| database.execute(sql, params![id.0, version.0, &digest]).await.map(drop);
        self.writer.run(Lane::Run(id.0), work).await
    }

    pub async fn start(&self, run: NewRun) -> Result<Started> {
        let lane = if run.locks.is_empty() { Lane::Name(run.name.name.clone()) } else { Lane::Alone };
        let replica = self.replica;
        self.writer.run(lane, async move |database| insert(database, &run, replica).await).await
    }

    pub async fn find(&self, name: RunName) -> Result<Option<Found>> {
        self.reader.run(Lane::Name(name.name.clone()), async move |database| find(database, &name).await).await
    }

    pub async fn find_by_id(&self, id: RunId) -> Result<Option<Found>> {
        let sql = "SELECT namespace, saga, name, definition, summary FROM runs WHERE id = $1";
        let row =
            self.reader.run(Lane::Run(id.0), async move |database| database.first(sql, params![id.0]).await).await?;
        Ok(row.map(|mut row| {
            let name = RunName { namespace: row.text(), saga: row.text(), name: row.text() };
            Found { id, name, definition: row.text(), summary: row.text() }
        }))
    }

    pub async fn history(&self, id: RunId) -> Result<Option<History>> {
        let replica = self.replica;
        self.reader.run(Lane::Run(id.0), async move |database| history(database, id, replica).await).await
    }

    /// For the run's owner. `None` means that nothing was written, and that the history must be read again.
    pub async fn append(&self, id: RunId, version: Version, update: Update) -> Result<Option<Version>> {
        let lane = if update.unlock { Lane::Alone } else { Lane::Run(id.0) };
        self.writer.run(lane, async move |database| append(database, id, version, &update).await).await
    }

    /// For anyone else: decides on the history and adds to it in one transaction, and has the run looked at.
    pub async fn amend<T: Send + 'static>(
        &self,
        id: RunId,
        mut decide: impl FnMut(&History) -> (Option<Update>, T) + Send + 'static,
    ) -> Result<Option<T>> {
        let replica = self.replica;
        let work = async move |database: &Database| {
            database.query("SELECT id FROM runs WHERE id = $1 {for_update}", params![id.0]).await?;
            let Some(history) = history(database, id, replica).await? else { return Ok(None) };
            let (update, value) = decide(&history);
            if let Some(update) = update {
                append(database, id, history.version, &update).await?;
                database.execute("UPDATE runs SET wake_at = 0 WHERE id = $1", params![id.0]).await?;
            }
            Ok(Some(value))
        };
        self.writer.alone(work).await
    }

    /// Deletes some of the runs whose retention has ended, with their calls' ledger entries. Returns how many.
    pub async fn expire_runs(&self, now: i64) -> Result<usize> {
        let work = async move |database: &Database| {
            let due = "SELECT id, uid FROM runs WHERE expires_at <= $1 LIMIT 100 {skip_locked}";
            let mut runs = database.query(due, params![now]).await?;
            let deletions = runs.iter_mut().map(async |run| {
                let (id, uid) = (run.int(), run.text());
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
    let sql = "SELECT id, definition, summary FROM runs WHERE namespace = $1 AND saga = $2 AND name = $3";
    let row = database.first(sql, params![&name.namespace, &name.saga, &name.name]).await?;
    Ok(row.map(|mut row| Found {
        id: RunId(row.int()),
        name: name.clone(),
        definition: row.text(),
        summary: row.text(),
    }))
}

async fn insert(database: &Database, run: &NewRun, replica: i64) -> Result<Started> {
    let NewRun { name, standing, .. } = run;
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
        &standing.phase,
        &standing.steps,
        standing.stuck,
        standing.unconfirmed,
        &standing.summary,
    ];
    let Some(id) = database.keyed_first(sql, values).await?.map(|mut row| RunId(row.int())) else {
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
    let mut rows = database.query(sql, params![id.0]).await?;
    let records = rows.iter_mut().map(|row| row.text()).collect();
    Ok(rows.pop().map(|mut row| History { records, version: Version(row.int()), is_ours: row.int() == replica }))
}

async fn append(database: &Database, id: RunId, version: Version, update: &Update) -> Result<Option<Version>> {
    // A wake-up that came while the run was still owned stands.
    const RELIST: &str = "UPDATE runs SET version = version + 1, phase = $3, steps = $4, stuck = $5, unconfirmed = $6,
                          summary = $7, expires_at = $8, owner = CASE $9 WHEN 0 THEN owner END,
                          wake_at = coalesce(wake_at, $10) WHERE id = $1 AND version = $2";
    const ADVANCE: &str = "UPDATE runs SET version = version + 1 WHERE id = $1 AND version = $2";
    let advanced = match &update.standing {
        Some(Standing { phase, steps, stuck, unconfirmed, summary, expires_at, sleep }) => {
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
