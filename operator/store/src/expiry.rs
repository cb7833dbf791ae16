//! Deleting the runs whose retention has ended.

use crate::{
    Result, RunId, Store,
    database::{Database, from_row, params},
    declared, labels, ledger,
};

/// A run that has ended, and has no flag.
pub struct Ended {
    pub id: RunId,
    pub definition: String,
    /// `None` while it holds locks.
    pub expires_at: Option<i64>,
}

from_row!(Ended { id, definition, expires_at });

impl Store {
    /// Deletes some of them, with their calls' ledger entries. Returns how many.
    pub async fn expire_runs(&self, now: i64) -> Result<usize> {
        let work = async move |database: &Database| {
            let due = "SELECT id, uid FROM runs WHERE expires_at <= $1 LIMIT 100 {skip_locked}";
            let runs: Vec<RunId> = database.query(due, params![now]).await?;
            for id in &runs {
                declared::note_end(database, id.row)?;
                ledger::delete_of_run(database, *id)?;
                delete(database, id.row)?;
            }
            Ok(runs.len())
        };
        self.writer.run(work).await
    }

    /// Some of a saga's runs that ended in this phase, in the order of starting.
    pub async fn ended_runs(
        &self,
        namespace: &str,
        saga: &str,
        phase: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<Ended>> {
        let sql = "SELECT id, uid, definition, expires_at FROM runs WHERE namespace = $1 AND saga = $2 AND phase = $3
                   AND stuck = 0 AND unconfirmed = 0 AND steps = ' ' AND id > $4 ORDER BY id LIMIT $5";
        let [namespace, saga, phase] = [namespace, saga, phase].map(String::from);
        let read = async move |database: &Database| {
            database.query(sql, params![&namespace, &saga, &phase, after, limit]).await
        };
        self.snapshot_reader.run(read).await
    }

    /// Ends the retention of those that have not changed since they were read.
    pub async fn expire_early(&self, runs: Vec<Ended>) -> Result<()> {
        let sql = "UPDATE runs SET expires_at = 0 WHERE id = $1 AND uid = $2 AND expires_at = $3";
        let work = async move |database: &Database| {
            runs.iter().try_for_each(|run| database.send_row(sql, params![run.id.row, &run.id.uid(), run.expires_at]))
        };
        self.writer.run(work).await
    }
}

pub fn delete(database: &Database, row: i64) -> Result<()> {
    labels::delete(database, row)?;
    database.send("DELETE FROM history WHERE run = $1", params![row])?;
    database.send("DELETE FROM runs WHERE id = $1", params![row])
}
