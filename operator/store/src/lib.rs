//! Durable storage for runs, locks and the ledger, on SQLite or PostgreSQL.
//!
//! The store keeps records and entries as JSON that it does not read, and knows only what it must index. A write returns once it is
//! on disk, and all writes that are waiting share one commit. Times are milliseconds since the Unix epoch.
//!
//! What the run driver and the ledger need of it are traits, which the simulation implements in memory.

pub mod backup;
pub mod barrier;
mod continuity;
mod copy;
mod cursors;
mod database;
mod decision;
mod declared;
mod definitions;
mod distrust;
mod expiry;
mod kept;
mod labels;
mod ledger;
mod listing;
mod location;
mod locks;
mod metrics;
mod migrations;
pub mod outbox;
mod ownership;
mod packing;
mod pauses;
mod probes;
mod runs;
mod search;
mod skipped;
pub mod tenant;
mod worker;

use std::{path::PathBuf, sync::Arc};

use continuity::Continuity;
pub use continuity::{Mark, Opening};
pub use copy::{CopyError, copy};
pub use database::{
    Disk,
    url::{Url, UrlError},
};
pub use decision::Decision;
pub use declared::Declared;
pub use definitions::{Definition, DefinitionStore};
pub use distrust::{BarrierName, DistrustStore};
pub use expiry::Ended;
pub use kept::{KeptEvent, kept_events_owner};
pub use ledger::{DecideEntry, EntryKey, EntryStore, StoredEntry};
pub use listing::{Filter, Group, Listed, StuckGroup};
pub use location::Location;
pub use locks::{Blocker, Lock, Obstacle};
pub use ownership::Others;
pub use pauses::{Cause, Pause, Pauses, RunPauses, Scope, Switch};
pub use probes::{ProbeCheck, ProbeName, ProbeStore};
pub use runs::{Found, History, NewRun, RunId, RunName, RunStore, RunSummary, Sleep, Started, Update, Version};
pub use search::Matches;
pub use skipped::Skipped;
use worker::{Role, Worker};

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
    #[error("the disk is full but for a reserve, so new runs and keys are refused")]
    Full,
    #[error("it has gone back in time, and the runs that had not ended are paused")]
    WentBack,
    #[error("it is empty, and waits for the SQLite store to be copied into it")]
    AwaitsCopy,
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    writer: Arc<Worker>,
    /// On PostgreSQL these two have connections of their own, so that no batch of runs holds up a key or the lease.
    ledger_writer: Arc<Worker>,
    heart: Arc<Worker>,
    reader: Worker,
    /// A second reader, so that listing and counting hold up no run.
    snapshot_reader: Worker,
    continuity: Arc<Continuity>,
    /// Marks the runs that this process drives.
    replica: i64,
    /// Declared last, so that it is released after the workers have closed the file.
    file_lock: Option<std::fs::File>,
}

impl Store {
    /// Creates or migrates the store as needed. One from a newer version is refused untouched.
    pub async fn open(location: Location, opening: Opening) -> Result<Self> {
        let store = Self::new(location, opening)?;
        store.reach().await?;
        Ok(store)
    }

    /// The same without waiting for the database, which is then opened by the first operation that reaches it.
    pub fn new(location: Location, opening: Opening) -> Result<Self> {
        let file_lock = match &location {
            Location::Sqlite(path) => {
                let lock = database::lock(path)?;
                backup::take_staged(path)
                    .map_err(|error| Error::Failed(format!("cannot restore the backup: {error}")))?;
                Some(lock)
            }
            Location::Postgres(_) => None,
        };
        let continuity = Arc::new(Continuity::new(opening, file_lock.is_none()));
        let spawn = |name, role| Worker::spawn(name, role, &location, &continuity);
        let writer = Arc::new(spawn("store-writer", Role::Writer)?);
        let further_writer =
            |name| if file_lock.is_some() { Ok(writer.clone()) } else { spawn(name, Role::Writer).map(Arc::new) };
        Ok(Self {
            ledger_writer: further_writer("store-ledger")?,
            heart: further_writer("store-heart")?,
            reader: spawn("store-reader", Role::Reader)?,
            snapshot_reader: spawn("store-snapshots", Role::SnapshotReader)?,
            writer,
            continuity,
            replica: fastrand::i64(1..),
            file_lock,
        })
    }

    /// An SQLite store must have been reached before it is used.
    pub async fn reach(&self) -> Result<()> {
        if self.is_shared() { self.heartbeat().await } else { self.free_orphans().await }
    }

    /// Whether other replicas may be using it too.
    pub fn is_shared(&self) -> bool {
        self.file_lock.is_none()
    }

    /// `None` where the database does not tell.
    pub async fn disk(&self) -> Result<Option<Disk>> {
        self.writer.run(async |database| Ok(database.disk())).await
    }
}
