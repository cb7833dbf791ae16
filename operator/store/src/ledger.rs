//! The ledger's entries, and how much room each namespace's take.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::{
    Error, Result, RunId, Store,
    database::{Database, from_row, params},
    worker::{Lane, Needs},
};

/// What a row and its indexes take beside its text.
const OVERHEAD: usize = 100;

#[derive(Clone)]
pub struct EntryKey {
    pub key: String,
    pub namespace: String,
    /// The uid of the run whose call this is. The key starts with it.
    pub run: Option<String>,
    /// About how large the entry may become.
    pub bytes: usize,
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
    /// Whether it stands for every key of a run that has ended. Those are all closed, and nothing else is kept of them.
    pub fn is_seal(&self) -> bool {
        self.state.is_empty()
    }

    /// Whether its run has been erased, so that it keeps no response, not even one that comes later.
    pub fn is_erased(&self) -> bool {
        self.response.as_deref() == Some("")
    }

    fn size(&self, key: &str) -> i64 {
        let size = OVERHEAD + key.len() + self.state.len() + self.response.as_ref().map_or(0, String::len);
        self.expires_at.map_or(0, |_| size as i64)
    }
}

pub fn count(database: &Database, namespace: &String, bytes: i64) -> Result<()> {
    if bytes != 0 {
        database.send_row("INSERT INTO ledger_usage VALUES ($1, $2)", params![namespace, bytes])?;
    }
    Ok(())
}

pub fn delete_of_run(database: &Database, run: RunId) -> Result<()> {
    let uid = run.uid();
    database.send("DELETE FROM ledger WHERE key >= $1 AND key < $2", params![&uid, &format!("{uid}~")])
}

pub fn drop_responses_of(database: &Database, run: RunId) -> Result<()> {
    let uid = run.uid();
    database.send("UPDATE ledger SET answer = '' WHERE key > $1 AND key < $2", params![&uid, &format!("{uid}~")])
}

pub fn seal(database: &Database, run: RunId) -> Result<()> {
    let uid = run.uid();
    database.send("DELETE FROM ledger WHERE key > $1 AND key < $2", params![&uid, &format!("{uid}~")])?;
    let sql = "INSERT INTO ledger (key, namespace, size, state) VALUES ($1, '', 0, '') ON CONFLICT DO NOTHING";
    database.send_row(sql, params![&uid])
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
    async fn update_entry(&self, entry: EntryKey, mut decide: DecideEntry) -> Result<()> {
        let needs = Needs { bytes: entry.bytes, ..Lane::Entry(entry.key.clone()).into() };
        self.ledger_writer.run_with(needs, async move |database| update(database, &entry, &mut decide).await).await?
    }
}

/// The inner failure is this entry's alone, and does not fail its batch.
async fn update(database: &Database, entry: &EntryKey, decide: &mut DecideEntry) -> Result<Result<()>> {
    const READ: &str = "SELECT key, size, state, answer, expires_at FROM ledger WHERE key = $1 {for_update}";
    const READ_SEAL: &str = "SELECT key, state, answer, expires_at FROM ledger WHERE key = $1";
    const INSERT: &str = "INSERT INTO ledger VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
    const UPDATE: &str = "UPDATE ledger SET expires_at = $3, size = $4, state = $5, answer = $6 WHERE key = $1";
    let EntryKey { key, namespace, run, .. } = entry;
    loop {
        // In this order, an entry that has been deleted for a seal cannot be missed together with the seal.
        let own = database.keyed_first::<(i64, StoredEntry)>(READ, params![key]);
        let seal = run.as_ref().map(|uid| database.keyed_first(READ_SEAL, params![uid]));
        let (old_size, mut old) = own.await?.unzip();
        if let (None, Some(seal)) = (&old, seal) {
            old = seal.await?;
        }
        let Some(new) = decide(old) else { return Ok(Ok(())) };
        let size = new.size(key);
        let values = params![key, namespace, new.expires_at, size, &new.state, new.response.as_ref()];
        if old_size.is_some() {
            database.send_row(UPDATE, values)?;
        } else if run.is_none() && !database.has_room() {
            return Ok(Err(Error::Full));
        } else if !database.keyed_write("key", INSERT, values).await? {
            // Another replica has inserted it since it was read.
            continue;
        }
        return count(database, namespace, size - old_size.unwrap_or(0)).map(Ok);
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
                count(database, &namespace, -bytes)?;
            }
            Ok(expired)
        };
        self.ledger_writer.run(work).await
    }

    /// The bytes that each namespace's entries take.
    pub async fn ledger_usage(&self) -> Result<HashMap<String, i64>> {
        let work = async |database: &Database| {
            let rows = database.query("SELECT namespace, bytes FROM ledger_usage", &[]).await?;
            let (changes, usage) = (rows.len(), sum(rows));
            if changes > usage.len() + 100 {
                // If another replica does this at the same time, each row is still deleted and summed by only one.
                for (namespace, bytes) in
                    sum(database.query("DELETE FROM ledger_usage RETURNING namespace, bytes", &[]).await?)
                {
                    count(database, &namespace, bytes)?;
                }
            }
            Ok(usage)
        };
        self.ledger_writer.run(work).await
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
                database.send_row("UPDATE ledger SET answer = NULL, size = $2 WHERE key = $1", params![&key, size])?;
                freed += old_size - size;
                if freed >= wanted {
                    break;
                }
            }
            count(database, &namespace, -freed).map(|()| freed)
        };
        self.ledger_writer.run(work).await
    }
}

fn sum(rows: Vec<(String, i64)>) -> HashMap<String, i64> {
    let mut totals = HashMap::new();
    for (namespace, bytes) in rows {
        *totals.entry(namespace).or_default() += bytes;
    }
    totals
}
