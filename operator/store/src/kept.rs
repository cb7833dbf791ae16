//! Events that wait for their run to start.
//!
//! An event and its run's start may be written at the same moment, each unseen by the other. So a new row is sought by
//! its listener for a while, and a start has the rows that it sees sought again.

use std::sync::LazyLock;

use crate::{
    Error, Result, RunName, Store,
    database::{Database, params},
    ledger::count,
    worker::{Lane, Needs},
};

/// Longer than any transaction.
const SEEK_FOR: i64 = 60_000;
/// What a row and its indexes take beside its event.
const OVERHEAD: i64 = 300;

pub struct KeptEvent {
    pub run: RunName,
    pub listener: String,
    pub identity: String,
    pub event: String,
    pub expires_at: i64,
}

/// Whose quota they count against. It is one of their own, so that they cannot crowd out idempotency keys.
pub fn kept_events_owner(namespace: &str) -> String {
    format!("{namespace}/events")
}

pub fn seek(database: &Database, run: &RunName) -> Result<()> {
    let sql = "UPDATE kept_events SET look_until = expires_at WHERE namespace = $1 AND saga = $2 AND name = $3";
    database.send(sql, params![&run.namespace, &run.saga, &run.name])
}

/// Takes deleted rows off their quota, and returns their runs.
fn release(database: &Database, deleted: Vec<(RunName, i64)>) -> Result<Vec<RunName>> {
    for (run, size) in &deleted {
        count(database, &kept_events_owner(&run.namespace), -size)?;
    }
    Ok(deleted.into_iter().map(|(run, _)| run).collect())
}

impl Store {
    /// A repeat changes nothing.
    pub async fn keep_event(&self, kept: KeptEvent, now: i64) -> Result<()> {
        let sql =
            "INSERT INTO kept_events (namespace, saga, name, listener, identity, size, expires_at, look_until, event)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING";
        let needs = Needs { bytes: kept.event.len(), ..Lane::Name(kept.run.name.clone()).into() };
        let work = async move |database: &Database| {
            let KeptEvent { run: RunName { namespace, saga, name }, listener, identity, event, expires_at } = &kept;
            let size = OVERHEAD + event.len() as i64;
            let values = params![namespace, saga, name, listener, identity, size, *expires_at, now + SEEK_FOR, event];
            if !database.has_room() {
                return Ok(Err(Error::Full));
            }
            let added = database.execute(sql, values).await?;
            count(database, &kept_events_owner(namespace), size * added as i64).map(Ok)
        };
        self.writer.run_with(needs, work).await?
    }

    /// Some of the runs that have started, and have events waiting.
    pub async fn runs_with_kept_events(
        &self,
        namespace: String,
        saga: String,
        listener: String,
        now: i64,
    ) -> Result<Vec<RunName>> {
        const HAS_RUN: &str = "EXISTS (SELECT 1 FROM (
                SELECT namespace, saga, name FROM runs WHERE (namespace, saga, name) >= ($1, $2, kept_events.name)
                ORDER BY namespace, saga, name LIMIT 1
            ) AS next WHERE next.namespace = $1 AND next.saga = $2 AND next.name = kept_events.name)";
        static STARTED: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT DISTINCT name FROM kept_events WHERE namespace = $1 AND saga = $2 AND listener = $3
                 AND look_until IS NOT NULL AND {HAS_RUN} LIMIT 1000"
            )
        });
        static REST: LazyLock<String> = LazyLock::new(|| {
            format!(
                "UPDATE kept_events SET look_until = NULL WHERE namespace = $1 AND saga = $2 AND look_until < $3 AND NOT {HAS_RUN}"
            )
        });
        let work = async move |database: &Database| {
            database.send(&REST, params![&namespace, &saga, now])?;
            let names = database.query(&STARTED, params![&namespace, &saga, &listener]).await?.into_iter();
            Ok(names.map(|name| RunName { namespace: namespace.clone(), saga: saga.clone(), name }).collect())
        };
        self.writer.run(work).await
    }

    /// Its identity, and its text.
    pub async fn first_kept_event(&self, run: RunName, listener: String) -> Result<Option<(String, String)>> {
        let sql =
            "SELECT identity, event FROM kept_events WHERE namespace = $1 AND saga = $2 AND name = $3 AND listener = $4
                   ORDER BY id LIMIT 1";
        let read = async move |database: &Database| {
            database.first(sql, params![&run.namespace, &run.saga, &run.name, &listener]).await
        };
        self.reader.run(read).await
    }

    pub async fn forget_kept_event(&self, run: RunName, listener: String, identity: String) -> Result<()> {
        let sql = "DELETE FROM kept_events WHERE namespace = $1 AND saga = $2 AND name = $3 AND listener = $4
                   AND identity = $5 RETURNING namespace, saga, name, size";
        let work = async move |database: &Database| {
            let values = params![&run.namespace, &run.saga, &run.name, &listener, &identity];
            release(database, database.query(sql, values).await?)
        };
        self.writer.run(work).await.map(drop)
    }

    /// Deletes some of the events that have waited too long, and returns the run that each was for.
    pub async fn expire_kept_events(&self, now: i64) -> Result<Vec<RunName>> {
        let sql = "DELETE FROM kept_events WHERE id IN (SELECT id FROM kept_events WHERE expires_at <= $1 LIMIT 100 {skip_locked})
                   RETURNING namespace, saga, name, size";
        self.writer.run(async move |database| release(database, database.query(sql, params![now]).await?)).await
    }
}
