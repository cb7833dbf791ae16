//! The ledger's entries, and how much room each namespace's take.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::{
    Result, Store,
    database::{Database, from_row, params},
    worker::Lane,
};

/// What a row and its indexes take beside its text.
const OVERHEAD: usize = 100;

#[derive(Clone)]
pub struct EntryKey {
    pub key: String,
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    pub state: String,
    /// Dropped when the namespace needs the room.
    pub response: Option<String>,
    /// `None` for an entry that belongs to a run. It is not counted, and keeps its response.
    pub expires_at: Option<i64>,
}

from_row!(StoredEntry { state, response, expires_at });

impl StoredEntry {
    fn size(&self, key: &str) -> i64 {
        let size = OVERHEAD + key.len() + self.state.len() + self.response.as_ref().map_or(0, String::len);
        self.expires_at.map_or(0, |_| size as i64)
    }
}

pub async fn count(database: &Database, namespace: &String, bytes: i64) -> Result<()> {
    if bytes != 0 {
        database
            .keyed_write("namespace", "INSERT INTO ledger_usage VALUES ($1, $2)", params![namespace, bytes])
            .await?;
    }
    Ok(())
}

/// Given the entry as it is, returns what to write, if anything. It may be asked more than once.
pub type DecideEntry = Box<dyn FnMut(Option<StoredEntry>) -> Option<StoredEntry> + Send>;

#[async_trait]
pub trait EntryStore: Send + Sync {
    /// Reads an entry, decides and writes, in one transaction.
    async fn update_entry(&self, key: EntryKey, decide: DecideEntry) -> Result<()>;
}

#[async_trait]
impl EntryStore for Store {
    async fn update_entry(&self, EntryKey { key, namespace }: EntryKey, mut decide: DecideEntry) -> Result<()> {
        const READ: &str = "SELECT key, size, state, answer, expires_at FROM ledger WHERE key = $1 {for_update}";
        const INSERT: &str = "INSERT INTO ledger VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        const UPDATE: &str = "UPDATE ledger SET expires_at = $3, size = $4, state = $5, answer = $6 WHERE key = $1";
        let lane = Lane::Entry(key.clone());
        let work = async move |database: &Database| loop {
            let (old_size, old): (Option<i64>, _) = database.keyed_first(READ, params![&key]).await?.unzip();
            let Some(new) = decide(old) else { return Ok(()) };
            let size = new.size(&key);
            let values = params![&key, &namespace, new.expires_at, size, &new.state, new.response.as_ref()];
            // Another replica may have inserted it since it was read.
            if database.keyed_write("key", if old_size.is_some() { UPDATE } else { INSERT }, values).await? {
                return count(database, &namespace, size - old_size.unwrap_or(0)).await;
            }
        };
        self.writer.run(lane, work).await
    }
}

impl Store {
    /// Deletes some of the entries that have expired, and returns how many.
    pub async fn expire_entries(&self, now: i64) -> Result<usize> {
        let sql =
            "DELETE FROM ledger WHERE key IN (SELECT key FROM ledger WHERE expires_at <= $1 LIMIT 1000 {skip_locked})
                   RETURNING namespace, size";
        let work = async move |database: &Database| {
            let rows = database.query(sql, params![now]).await?;
            let expired = rows.len();
            for (namespace, bytes) in sum(rows) {
                count(database, &namespace, -bytes).await?;
            }
            Ok(expired)
        };
        self.writer.alone(work).await
    }

    /// The bytes that each namespace's entries take.
    pub async fn ledger_usage(&self) -> Result<HashMap<String, i64>> {
        let work = async |database: &Database| {
            let rows = database.query("SELECT namespace, bytes FROM ledger_usage", &[]).await?;
            let (changes, usage) = (rows.len(), sum(rows));
            if changes > usage.len() + 100 {
                database.exclude_other_replicas().await?;
                for (namespace, bytes) in
                    sum(database.query("DELETE FROM ledger_usage RETURNING namespace, bytes", &[]).await?)
                {
                    count(database, &namespace, bytes).await?;
                }
            }
            Ok(usage)
        };
        self.writer.alone(work).await
    }

    /// Drops some stored responses, from those that expire first, to free up to about this many bytes. Returns the bytes freed.
    pub async fn drop_responses(&self, namespace: String, wanted: i64) -> Result<i64> {
        let sql =
            "SELECT key, size, state FROM ledger WHERE namespace = $1 AND expires_at IS NOT NULL AND answer IS NOT NULL
                   ORDER BY expires_at LIMIT 200 {skip_locked}";
        let work = async move |database: &Database| {
            let mut freed = 0;
            for (key, old_size, state) in database.query::<(String, i64, String)>(sql, params![&namespace]).await? {
                let size = StoredEntry { state, response: None, expires_at: Some(0) }.size(&key);
                database
                    .execute("UPDATE ledger SET answer = NULL, size = $2 WHERE key = $1", params![&key, size])
                    .await?;
                freed += old_size - size;
                if freed >= wanted {
                    break;
                }
            }
            count(database, &namespace, -freed).await.map(|()| freed)
        };
        self.writer.alone(work).await
    }
}

fn sum(rows: Vec<(String, i64)>) -> HashMap<String, i64> {
    let mut totals = HashMap::new();
    for (namespace, bytes) in rows {
        *totals.entry(namespace).or_default() += bytes;
    }
    totals
}
