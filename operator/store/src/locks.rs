//! Semantic locks. A run queues for all of its keys at once and in the order of its row, so there can be no deadlock.
//!
//! Other replicas are excluded from a key while its queue changes, so no earlier row can be committed after a later one.
//! Within a batch, every start joins its queues before any looks for a blocker, and every release leaves its queues
//! before any wakes a run.

use crate::{
    Result,
    database::{Database, from_row, params},
    worker::Queues,
};

#[derive(Clone, Debug)]
pub struct Lock {
    pub key: String,
    pub shared: bool,
}

/// The earliest run in the way of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub key: String,
    pub saga: String,
    pub run: String,
}

from_row!(Blocker { key, saga, run });

pub fn queues(locks: &[Lock]) -> Queues {
    Queues::Of(locks.iter().map(|lock| lock.key.clone()).collect())
}

pub async fn first_blocker(database: &Database, row: i64) -> Result<Option<Blocker>> {
    let sql = "SELECT key, saga, name FROM (
                 SELECT key, CASE shared
                   WHEN 0 THEN (SELECT min(run) FROM locks WHERE namespace = own.namespace AND key = own.key)
                   ELSE (SELECT min(run) FROM locks WHERE namespace = own.namespace AND key = own.key AND shared = 0)
                 END AS earliest FROM locks own WHERE run = $1
               ) AS queues JOIN runs ON runs.id = earliest WHERE earliest < $1 ORDER BY key LIMIT 1";
    database.first(sql, params![row]).await
}

pub fn enqueue(database: &Database, namespace: &String, locks: &[Lock], row: i64) -> Result<()> {
    let sql = "INSERT INTO locks VALUES ($1, $2, $3, $4)";
    locks.iter().try_for_each(|lock| database.send_row(sql, params![namespace, &lock.key, row, lock.shared]))
}

/// Wakes only the runs whose turn may have come, so that a long queue costs no more than a short one: those up to the
/// first exclusive lock, or after a shared lock only that one.
pub async fn release(database: &Database, row: i64) -> Result<()> {
    const WAKE_NEXT: &str = "UPDATE runs SET wake_at = 0 WHERE id IN
        (SELECT run FROM locks WHERE namespace = $1 AND key = $2 AND run > $3 AND run <= coalesce(
          (SELECT min(run) FROM locks WHERE namespace = $1 AND key = $2 AND shared = 0), 9223372036854775807))";
    const WAKE_EXCLUSIVE: &str = "UPDATE runs SET wake_at = 0 WHERE id > $3 AND id =
        (SELECT min(run) FROM locks WHERE namespace = $1 AND key = $2 AND shared = 0)";
    let released: Vec<(String, String, bool)> =
        database.query("DELETE FROM locks WHERE run = $1 RETURNING namespace, key, shared", params![row]).await?;
    released.iter().try_for_each(|(namespace, key, was_shared)| {
        database.send(if *was_shared { WAKE_EXCLUSIVE } else { WAKE_NEXT }, params![namespace, key, row])
    })
}
