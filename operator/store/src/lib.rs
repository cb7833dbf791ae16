//! Durable storage for runs, locks and the ledger, on SQLite or PostgreSQL.
//!
//! The store keeps records and entries as opaque text, and knows only what it must index. A write returns once it is
//! on disk, and all writes that are waiting share one commit. Times are milliseconds since the Unix epoch.
//!
//! What the run driver and the ledger need of it are traits, which the simulation implements in memory.

mod cursors;
mod database;
mod decision;
mod declared;
mod definitions;
mod kept;
mod ledger;
mod listing;
mod location;
mod locks;
mod migrations;
pub mod outbox;
mod ownership;
mod probes;
mod runs;
mod skipped;
mod worker;

use std::path::PathBuf;

pub use database::url::{Url, UrlError};
pub use decision::Decision;
pub use declared::Declared;
pub use definitions::DefinitionStore;
pub use kept::{KeptEvent, kept_events_owner};
pub use ledger::{DecideEntry, EntryKey, EntryStore, StoredEntry};
pub use listing::{Filter, Group, Listed};
pub use location::Location;
pub use locks::{Blocker, Lock};
pub use ownership::Others;
pub use probes::{ProbeCheck, ProbeName, ProbeStore};
pub use runs::{DecideUpdate, Found, History, NewRun, RunId, RunName, RunStore, RunSummary, Started, Update, Version};
pub use skipped::Skipped;
use worker::Worker;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was written.
    #[error("{0}")]
    Failed(String),
    /// The write may or may not have been committed.
    #[error("{0}")]
    Disconnected(String),
    #[error("the store has format {found}, and this version knows up to {known}; run a newer Sagamesh on it")]
    TooNew { found: i64, known: i64 },
    #[error("another process is using {}", .0.display())]
    InUse(PathBuf),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    writer: Worker,
    reader: Worker,
    /// A second reader, so that listing and counting hold up no run.
    snapshot_reader: Worker,
    /// Marks the runs that this process drives.
    replica: i64,
    is_shared: bool,
    /// Declared last, so that it is released after the workers have closed the file.
    _lock: Option<std::fs::File>,
}

impl Store {
    /// Creates or migrates the store as needed. One from a newer version is refused untouched.
    pub async fn open(location: Location) -> Result<Self> {
        let lock = match &location {
            Location::Sqlite(path) => Some(database::lock(path)?),
            Location::Postgres(_) => None,
        };
        let writer = Worker::writer(location.clone())?;
        writer.alone(migrations::apply).await?;
        let (replica, is_shared) = (fastrand::i64(1..), lock.is_none());
        let (reader, snapshot_reader) = (Worker::reader(location.clone())?, Worker::snapshot_reader(location)?);
        let store = Self { writer, reader, snapshot_reader, replica, is_shared, _lock: lock };
        if is_shared { store.heartbeat().await } else { store.free_orphans().await }?;
        Ok(store)
    }

    /// Whether other replicas may be using it too.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }
}
