//! SQLite, in write-ahead mode with a sync on every commit.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::{File, TryLockError},
    path::Path,
};

use rusqlite::{
    CachedStatement, ToSql, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use super::{Cell, DIALECTS, Param, Row};
use crate::{Error, Result, migrations};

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
}

fn translate(sql: &str) -> String {
    DIALECTS.iter().fold(sql.replace('$', "?"), |sql, (word, spelling, _)| sql.replace(word, spelling))
}

impl Connection {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = rusqlite::Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(64);
        // Changing the journal mode is already a write.
        if connection.table_exists(None, "format")? {
            migrations::refuse_newer(connection.query_row(migrations::VERSION, [], |row| row.get(0))?)?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 4000;",
        )?;
        Ok(Self { connection, translated: RefCell::default() })
    }

    fn prepare(&self, sql: &'static str) -> Result<CachedStatement<'_>> {
        let mut translated = self.translated.borrow_mut();
        Ok(self
            .connection
            .prepare_cached(translated.entry((sql.as_ptr(), sql.len())).or_insert_with(|| translate(sql)))?)
    }

    pub fn query(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.prepare(sql)?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(params), |row| {
            let cell = |column| match row.get_ref_unwrap(column) {
                ValueRef::Integer(number) => Cell::Int(number),
                ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into()),
                ValueRef::Null => Cell::Null,
                ValueRef::Real(_) | ValueRef::Blob(_) => Cell::Other,
            };
            Ok((0..columns).map(cell).collect())
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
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
