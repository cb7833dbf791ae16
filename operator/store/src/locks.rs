//! Semantic locks. A run queues for all of its keys at once and in the order of its id, so there can be no deadlock.

use crate::{
    Result, RunId,
    database::{Database, params},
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

pub async fn first_blocker(
    database: &Database,
    namespace: &String,
    locks: &[Lock],
    id: RunId,
) -> Result<Option<Blocker>> {
    const ANY: &str = "SELECT saga, name FROM runs WHERE id =
                       (SELECT min(run) FROM locks WHERE namespace = $1 AND key = $2) AND id < $3";
    const EXCLUSIVE: &str = "SELECT saga, name FROM runs WHERE id =
                             (SELECT min(run) FROM locks WHERE namespace = $1 AND key = $2 AND shared = 0) AND id < $3";
    for Lock { key, shared } in locks {
        if let Some((saga, run)) =
            database.first(if *shared { EXCLUSIVE } else { ANY }, params![namespace, key, id.0]).await?
        {
            return Ok(Some(Blocker { key: key.clone(), saga, run }));
        }
    }
    Ok(None)
}

pub async fn enqueue(database: &Database, namespace: &String, locks: &[Lock], id: RunId) -> Result<()> {
    for Lock { key, shared } in locks {
        database.execute("INSERT INTO locks VALUES ($1, $2, $3, $4)", params![namespace, key, id.0, *shared]).await?;
    }
    Ok(())
}

/// Wakes only the runs whose turn may have come, so that a long queue costs no more than a short one.
pub async fn release(database: &Database, id: RunId) -> Result<()> {
    const FIRST_EXCLUSIVE: &str = "SELECT min(run) FROM locks WHERE namespace = $1 AND key = $2 AND shared = 0";
    const WAKE: &str = "UPDATE runs SET wake_at = 0 WHERE id IN
                        (SELECT run FROM locks WHERE namespace = $1 AND key = $2 AND run >= $3 AND run <= $4)";
    database.exclude_other_replicas().await?;
    let released: Vec<(String, String, bool)> =
        database.query("DELETE FROM locks WHERE run = $1 RETURNING namespace, key, shared", params![id.0]).await?;
    for (namespace, key, was_shared) in released {
        let exclusive: Option<Option<i64>> = database.first(FIRST_EXCLUSIVE, params![&namespace, &key]).await?;
        let until = exclusive.flatten().unwrap_or(i64::MAX);
        database
            .execute(WAKE, params![&namespace, &key, if was_shared { until.max(id.0) } else { id.0 }, until])
            .await?;
    }
    Ok(())
}
