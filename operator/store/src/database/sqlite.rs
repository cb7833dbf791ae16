//! SQLite, in write-ahead mode with a sync on every commit.

use std::{
    cell::{self, RefCell},
    collections::HashMap,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rusqlite::{
    CachedStatement, ToSql, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use super::{Cell, DIALECTS, Disk, Param, Row, disk::Volume};
use crate::{Error, Result, migrations};

/// The log is written back once it has this many pages, or fewer on a small volume.
const LOG_PAGES: u64 = 4000;
/// More than the writer can fill in [`MEASURE_EVERY`].
const AMPLE_ROOM: u64 = 256 << 20;
const MEASURE_EVERY: Duration = Duration::from_millis(100);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Two processes on one file would both drive its runs.
pub fn lock(path: &Path) -> Result<File> {
    let failed = |error| Error::Failed(format!("cannot open {}: {error}", path.display()));
    let file = File::create(path.with_added_extension("lock")).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(path.into())),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

pub struct Connection {
    connection: rusqlite::Connection,
    translated: RefCell<HashMap<(*const u8, usize), String>>,
    path: PathBuf,
    pub disk: cell::Cell<Option<Disk>>,
    /// Until then the disk cannot fill, so it need not be measured.
    roomy_until: cell::Cell<Instant>,
    must_empty_log: cell::Cell<bool>,
}

fn to_row(row: &rusqlite::Row<'_>) -> Row {
    let cell = |column| match row.get_ref_unwrap(column) {
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Null => Cell::Null,
        ValueRef::Real(_) | ValueRef::Blob(_) => Cell::Other,
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}

fn translate(sql: &str) -> String {
    DIALECTS.iter().fold(sql.replace('$', "?"), |sql, (word, spelling, _)| sql.replace(word, spelling))
}

impl Connection {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = rusqlite::Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Changing the journal mode is already a write.
        if connection.table_exists(None, "format")? {
            migrations::refuse_newer(connection.query_row(migrations::VERSION, [], |row| row.get(0))?)?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON;",
        )?;
        Ok(Self {
            connection,
            translated: RefCell::default(),
            path: path.into(),
            disk: None.into(),
            must_empty_log: false.into(),
            roomy_until: Instant::now().into(),
        })
    }

    fn prepare(&self, sql: &'static str) -> Result<CachedStatement<'_>> {
        let mut translated = self.translated.borrow_mut();
        Ok(self
            .connection
            .prepare_cached(translated.entry((sql.as_ptr(), sql.len())).or_insert_with(|| translate(sql)))?)
    }

    pub fn query(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.prepare(sql)?;
        let rows = statement.query_map(params_from_iter(params), |row| Ok(to_row(row)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub async fn scan(&self, sql: &str, mut each: impl AsyncFnMut(Row) -> Result<()>) -> Result<()> {
        for row in self.connection.prepare(sql)?.query_map([], |row| Ok(to_row(row)))? {
            each(row?).await?;
        }
        Ok(())
    }

    /// Also keeps the file and its log out of each other's room.
    pub fn measure_disk(&self) -> Result<()> {
        if Instant::now() < self.roomy_until.get() {
            return Ok(());
        }
        let unmeasured = |error: std::io::Error| Error::Failed(format!("cannot measure the disk: {error}"));
        let pragma = |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
        let (system, page) =
            (rustix::fs::statvfs(&self.path).map_err(|errno| unmeasured(errno.into()))?, pragma("page_size")?);
        let volume = Volume {
            size: system.f_blocks * system.f_frsize,
            free: system.f_bavail * system.f_frsize,
            file: self.path.metadata().map_err(unmeasured)?.len(),
            pages: pragma("page_count")? * page,
            free_pages: pragma("freelist_count")? * page,
        };
        // Some file systems do not tell their size.
        let disk = (volume.size > 0).then(|| volume.disk());
        if disk.is_some() {
            let (most, log) =
                ((volume.largest_file() / page).min(u32::MAX as u64 - 1), (volume.reserve() / 8 / page).min(LOG_PAGES));
            let overwrites = if volume.can_overwrite_freed_pages() { "ON" } else { "FAST" };
            self.connection.execute_batch(&format!(
                "PRAGMA max_page_count = {most}; PRAGMA wal_autocheckpoint = {log}; PRAGMA secure_delete = {overwrites}"
            ))?;
        }
        if disk.is_none_or(|disk| disk.room > AMPLE_ROOM) {
            self.roomy_until.set(Instant::now() + MEASURE_EVERY);
        }
        self.disk.set(disk);
        Ok(())
    }

    /// Whatever the rest of this transaction deletes is overwritten, and then the log is emptied.
    pub fn forget_old_pages(&self) -> Result<()> {
        self.must_empty_log.set(true);
        Ok(self.connection.execute_batch("PRAGMA secure_delete = ON")?)
    }

    /// A reader that takes long, such as a backup, prevents it. Later writes then overwrite the log.
    pub fn empty_log_if_asked(&self) {
        if self.must_empty_log.take() {
            drop(self.script("PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE)"));
            drop(self.script("PRAGMA busy_timeout = 5000"));
        }
    }

    pub fn execute(&self, sql: &'static str, params: &[Param<'_>]) -> Result<u64> {
        Ok(self.prepare(sql)?.execute(params_from_iter(params))? as u64)
    }

    pub fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(&translate(sql))?)
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match *self {
            Self::Int(number) => number.map_or(ValueRef::Null, ValueRef::Integer),
            Self::Text(text) => text.map_or(ValueRef::Null, ValueRef::from),
        }))
    }
}
