//! Semantic locks. A run queues for all of its keys at once and in the order of its row, so there can be no deadlock.
//!
//! Other replicas are excluded from a key while its queue changes, so no earlier row can be committed after a later one.
//! Within a batch, every start joins its queues before any looks for a blocker, and every release leaves its queues
//! before any wakes a run.
//!
//! A turn under `maxConcurrentRuns` is a shared lock on a key of the saga's own, which counts as held only once fewer
//! rows than its capacity are before it.

use sagamesh_crds::saga;

use crate::{
    Result,
    database::{Database, from_row, params},
    worker::Queues,
};

#[derive(Clone, Debug)]
pub struct Lock {
    pub key: String,
    pub shared: bool,
    /// Of a turn.
    pub capacity: Option<u32>,
}

/// The earliest run in the way of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub key: String,
    pub saga: String,
    pub run: String,
}

from_row!(Blocker { key, saga, run });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Its turn under `maxConcurrentRuns` has not come.
    Turn {
        has_its_locks: bool,
    },
    Lock(Blocker),
}

impl Obstacle {
    pub(crate) fn of(awaits_turn: bool, blocker: Option<Blocker>) -> Option<Self> {
        if awaits_turn { Some(Self::Turn { has_its_locks: blocker.is_none() }) } else { blocker.map(Self::Lock) }
    }
}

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
    let blocker: Option<Blocker> = database.first(sql, params![row]).await?;
    Ok(blocker.map(|blocker| Blocker { key: saga::Lock::shown(&blocker.key).into(), ..blocker }))
}

pub async fn awaits_turn(database: &Database, row: i64) -> Result<bool> {
    let sql = "SELECT run FROM locks WHERE run = $1 AND capacity IS NOT NULL";
    Ok(database.first::<i64>(sql, params![row]).await?.is_some())
}

/// Gives a new run its turn, if there is room and nobody is waiting. Returns whether it has to wait for that.
pub async fn take_turn(database: &Database, namespace: &String, locks: &[Lock], row: i64) -> Result<bool> {
    let sql =
        "UPDATE locks SET capacity = NULL WHERE namespace = $1 AND key = $2 AND run = $3 AND $4 > (SELECT count(*)
               FROM (SELECT 1 FROM locks WHERE namespace = $1 AND key = $2 AND run < $3 LIMIT $4) AS ahead)
               AND NOT EXISTS (SELECT 1 FROM locks WHERE namespace = $1 AND key = $2 AND run < $3 AND capacity IS NOT NULL)";
    let Some((key, capacity)) = locks.iter().find_map(|lock| Some((&lock.key, lock.capacity?))) else {
        return Ok(false);
    };
    Ok(database.execute(sql, params![namespace, key, row, i64::from(capacity)]).await? == 0)
}

/// Each waiting run goes by the limit that it started under, and none overtakes the first.
async fn pass_turn_on(database: &Database, namespace: &String, key: &String) -> Result<()> {
    let sql = "UPDATE locks SET capacity = NULL WHERE namespace = $1 AND key = $2 AND run IN (
                 SELECT run FROM (
                   SELECT run, capacity, row_number() OVER (ORDER BY run) AS place FROM (
                     SELECT run, capacity FROM locks WHERE namespace = $1 AND key = $2 ORDER BY run LIMIT coalesce(
                       (SELECT capacity FROM locks WHERE namespace = $1 AND key = $2 AND capacity IS NOT NULL
                        ORDER BY run LIMIT 1), 0)
                   ) AS front
                 ) AS placed WHERE place <= capacity
               ) RETURNING run";
    let admitted: Vec<i64> = database.query(sql, params![namespace, key]).await?;
    admitted
        .into_iter()
        .try_for_each(|row| database.send_row("UPDATE runs SET wake_at = 0 WHERE id = $1", params![row]))
}

pub fn enqueue(database: &Database, namespace: &String, locks: &[Lock], row: i64) -> Result<()> {
    let sql = "INSERT INTO locks VALUES ($1, $2, $3, $4, $5)";
    locks.iter().try_for_each(|lock| {
        database.send_row(sql, params![namespace, &lock.key, row, lock.shared, lock.capacity.map(i64::from)])
    })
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
    for (namespace, key, was_shared) in &released {
        if key.starts_with(saga::Lock::TURN) {
            pass_turn_on(database, namespace, key).await?;
        } else {
            database.send(if *was_shared { WAKE_EXCLUSIVE } else { WAKE_NEXT }, params![namespace, key, row])?;
        }
    }
    Ok(())
}
