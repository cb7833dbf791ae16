//! Which replica drives which run.
//!
//! A replica's lease is its row in `replicas`, timed by the database's clock. Each change of owner raises the run's
//! version, so a replica that lost a run without noticing can write nothing more to it.

use std::time::Duration;

use crate::{
    Result, RunId, Store,
    database::{Database, params},
};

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
        self.writer.alone(async move |database| database.execute(sql, params![replica]).await.map(drop)).await
    }

    pub async fn post_notice(&self, notice: String) -> Result<()> {
        let (sql, replica) =
            ("UPDATE replicas SET notice = $2 WHERE id = $1 AND coalesce(notice, '') <> $2", self.replica);
        self.writer.alone(async move |database| database.execute(sql, params![replica, &notice]).await.map(drop)).await
    }

    pub async fn other_replicas(&self) -> Result<Others> {
        let (sql, replica) = ("SELECT id, notice FROM replicas WHERE id <> $1 ORDER BY id", self.replica);
        let others: Vec<(i64, Option<String>)> =
            self.reader.alone(async move |database| database.query(sql, params![replica]).await).await?;
        let is_leader = others.first().is_none_or(|&(first, _)| replica < first);
        Ok(Others { notices: others.into_iter().filter_map(|(_, notice)| notice).collect(), is_leader })
    }

    /// Ends this replica's lease at once.
    pub async fn resign(&self) -> Result<()> {
        let replica = self.replica;
        let work = async move |database: &Database| {
            database.execute("DELETE FROM replicas WHERE id = $1", params![replica]).await?;
            free_orphans(database).await
        };
        self.writer.alone(work).await
    }

    /// Makes the runs of replicas without a lease due.
    pub async fn free_orphans(&self) -> Result<()> {
        self.writer.alone(free_orphans).await
    }
}

pub async fn take_due(database: &Database, replica: i64, now: i64, limit: usize) -> Result<Vec<RunId>> {
    let sql = "UPDATE runs SET owner = $1, wake_at = NULL, version = version + 1 WHERE id IN
               (SELECT id FROM runs WHERE wake_at <= $2 AND coalesce(owner, $1) = $1
                ORDER BY wake_at LIMIT $3 {skip_locked})
               RETURNING id";
    database.query(sql, params![replica, now, limit as i64]).await
}

async fn free_orphans(database: &Database) -> Result<()> {
    let lapsed = "DELETE FROM replicas WHERE id IN (SELECT id FROM replicas WHERE seen_at < {now} - $1 {skip_locked})";
    database.execute(lapsed, params![Store::LEASE.as_millis() as i64]).await?;
    let orphans = "UPDATE runs SET owner = NULL, wake_at = 0, version = version + 1 WHERE id IN
                   (SELECT id FROM runs WHERE owner IS NOT NULL AND owner NOT IN (SELECT id FROM replicas)
                    {skip_locked})";
    database.execute(orphans, &[]).await.map(drop)
}
