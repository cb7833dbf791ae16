//! Which replica drives which run.
//!
//! A replica's lease is its row in `replicas`, timed by the database's clock. Each change of owner raises the run's
//! version, so a replica that lost a run without noticing can write nothing more to it.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use crate::{
    Found, Result, RunId, Sleep, Store,
    continuity::Continuity,
    database::{Database, params},
};

/// A paused run's `wake_at` is this plus the revision of the pauses, so the next switch makes it due.
const PAUSED: i64 = 1 << 62;
/// The replicas' clocks may differ by this much.
const SKEW: i64 = 3000;

pub struct Others {
    pub notices: Vec<String>,
    /// True on one replica, for chores that only one need do. Around a takeover it may be true on two, or on none.
    pub is_leader: bool,
}

impl Store {
    /// A replica that has sent no heartbeat for this long loses its runs.
    pub const LEASE: Duration = Duration::from_secs(5);

    pub async fn heartbeat(&self) -> Result<()> {
        let sql = "INSERT INTO replicas VALUES ($1, {now}, NULL)
                   ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at";
        let replica = self.replica;
        self.heart.run(async move |database| database.send(sql, params![replica])).await?;
        self.look_around().await
    }

    pub async fn post_notice(&self, notice: String) -> Result<()> {
        let (sql, replica) =
            ("UPDATE replicas SET notice = $2 WHERE id = $1 AND coalesce(notice, '') <> $2", self.replica);
        self.heart.run(async move |database| database.send(sql, params![replica, &notice])).await
    }

    pub async fn other_replicas(&self) -> Result<Others> {
        let (sql, replica) = ("SELECT id, notice FROM replicas WHERE id <> $1 ORDER BY id", self.replica);
        let others: Vec<(i64, Option<String>)> =
            self.reader.run(async move |database| database.query(sql, params![replica]).await).await?;
        let is_leader = others.first().is_none_or(|&(first, _)| replica < first);
        Ok(Others { notices: others.into_iter().filter_map(|(_, notice)| notice).collect(), is_leader })
    }

    /// Ends this replica's lease at once.
    pub async fn resign(&self) -> Result<()> {
        let give_up = "UPDATE runs SET owner = NULL, wake_at = 0, version = version + $2 WHERE owner = $1";
        let replica = self.replica;
        let work = async move |database: &Database| {
            database.send("DELETE FROM replicas WHERE id = $1", params![replica])?;
            database.send(give_up, params![replica, stride()])
        };
        self.writer.run(work).await
    }

    /// Makes the runs of replicas without a lease due.
    pub async fn free_orphans(&self) -> Result<()> {
        let lapsed =
            "DELETE FROM replicas WHERE id IN (SELECT id FROM replicas WHERE abs({now} - seen_at) > $1 {skip_locked})";
        let orphans = "UPDATE runs SET owner = NULL, wake_at = 0, version = version + $1,
                       crashes = CASE WHEN crashes < $2 THEN crashes + 1 ELSE crashes END WHERE id IN
                       (SELECT id FROM runs WHERE owner IS NOT NULL AND owner NOT IN (SELECT id FROM replicas)
                        {skip_locked})";
        let work = async move |database: &Database| {
            database.send(lapsed, params![Self::LEASE.as_millis() as i64])?;
            database.send(orphans, params![stride(), Found::SUSPECT])
        };
        self.heart.run(work).await
    }

    /// To be called every `period`. If the clock has been set back, the runs that were due within the hour are woken that
    /// much sooner. To wake a run too soon does no harm, since it then goes by its own history.
    pub async fn note_time(&self, period: i64) -> Result<()> {
        let work = async move |database: &Database| {
            let before: i64 = database.first("SELECT seen_at FROM identity {for_update}", &[]).await?.unwrap_or(0);
            let now = sagamesh_wire::time::now();
            if before > now + SKEW {
                let sooner = "UPDATE runs SET wake_at = wake_at - $1 WHERE wake_at > $2 AND wake_at < $3";
                database.send(sooner, params![before - now + period, now, before + 3_600_000])?;
            }
            database.send("UPDATE identity SET seen_at = $1", params![now])
        };
        self.writer.run(work).await
    }
}

/// How far a change of owner raises a version. It is random, so that in a store that has gone back no version comes
/// round again that some driver still holds.
fn stride() -> i64 {
    fastrand::i64(1..1 << 20)
}

pub fn wake_at(sleep: Sleep) -> Option<i64> {
    match sleep {
        Sleep::Until(time) => Some(time.min(PAUSED - 1)),
        Sleep::Indefinitely => None,
        Sleep::Paused(revision) => Some(PAUSED + revision),
    }
}

/// No owner's next write succeeds before it has read its run again.
pub fn interrupt_all(database: &Database) -> Result<()> {
    database.send("UPDATE runs SET version = version + $1, wake_at = 0 WHERE owner IS NOT NULL", params![stride()])
}

/// After a lost connection nothing is taken until every other replica has had a look at the store, or has lost its
/// lease. One of them may be the only one to know that the store has gone back.
pub async fn take_due(
    database: &Database,
    continuity: &Continuity,
    replica: i64,
    now: i64,
    limit: usize,
) -> Result<Vec<RunId>> {
    let sql = "UPDATE runs SET owner = $1, wake_at = NULL, version = version + $2 WHERE id IN
               (SELECT id FROM runs WHERE wake_at >= $3 AND wake_at <= $4 AND coalesce(owner, $1) = $1
                AND NOT EXISTS (SELECT 1 FROM replicas WHERE id <> $1 AND seen_at < $5)
                ORDER BY wake_at LIMIT $6 {skip_locked})
               RETURNING id, uid";
    let (revision, reconnected_at) = (continuity.pauses.borrow().revision(), continuity.reconnected_at.load(Relaxed));
    let take = |from: i64, to: i64, limit: usize| {
        database.query::<RunId>(sql, params![replica, stride(), from, to, reconnected_at, limit as i64])
    };
    let resumed = (revision > 0).then(|| take(PAUSED, PAUSED + revision - 1, limit));
    let mut due = take(i64::MIN, now, limit).await?;
    if let Some(resumed) = resumed {
        due.extend(resumed.await?);
    }
    Ok(due)
}
