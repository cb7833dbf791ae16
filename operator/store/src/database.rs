//! One connection to either database, so that each statement is written once.
//!
//! Statements use `$1` for parameters, and a few words in braces where the dialects differ.

mod gather;
mod postgres;
mod row;
mod sqlite;
pub mod tls;
pub mod url;

use row::Cell;
pub(crate) use row::from_row;
pub use row::{FromRow, Row};
pub use sqlite::lock;

use crate::{Location, Result};

pub enum Database {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

/// Each word, with its spelling in SQLite and in PostgreSQL.
const DIALECTS: [(&str, &str, &str); 7] = [
    ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    ("{bytewise}", "", "COLLATE \"C\""),
    ("{clustered}", "WITHOUT ROWID", ""),
    ("{for_update}", "", "FOR UPDATE"),
    ("{skip_locked}", "", "FOR UPDATE SKIP LOCKED"),
    ("{snapshot}", "", "ISOLATION LEVEL REPEATABLE READ"),
    ("{now}", "(unixepoch() * 1000)", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"),
];

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(Some(number))
    }
}

impl From<bool> for Param<'_> {
    fn from(truth: bool) -> Self {
        Self::Int(Some(truth.into()))
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<Option<i64>> for Param<'_> {
    fn from(number: Option<i64>) -> Self {
        Self::Int(number)
    }
}

impl<'a> From<Option<&'a String>> for Param<'a> {
    fn from(text: Option<&'a String>) -> Self {
        Self::Text(text.map(String::as_str))
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::database::Param::from($value)),*] };
}
pub(crate) use params;

impl Database {
    pub async fn connect(location: &Location) -> Result<Self> {
        match location {
            Location::Sqlite(path) => sqlite::Connection::open(path).map(Self::Sqlite),
            Location::Postgres(url) => postgres::Connection::open(url).await.map(Self::Postgres),
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Postgres(connection) if connection.is_closed())
    }

    /// On PostgreSQL, statements that are awaited side by side are pipelined.
    pub async fn query<T: FromRow>(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Vec<T>> {
        let rows = match self {
            Self::Sqlite(connection) => connection.query(sql, params),
            Self::Postgres(connection) => connection.query(sql, params).await,
        };
        rows?.into_iter().map(|row| row.read(sql)).collect()
    }

    pub async fn first<T: FromRow>(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.query(sql, params).await?.into_iter().next())
    }

    /// Returns how many rows were changed.
    pub async fn execute(&self, sql: &'static str, params: &[Param<'_>]) -> Result<u64> {
        match self {
            Self::Sqlite(connection) => connection.execute(sql, params),
            Self::Postgres(connection) => connection.execute(sql, params).await,
        }
    }

    /// For a busy statement that gives one row at most. Its first column must be its first parameter, and is left out.
    /// Lanes that come to it together must differ in that parameter.
    pub async fn keyed_first<T: FromRow>(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Option<T>> {
        let row = match self {
            Self::Sqlite(connection) => {
                connection.query(sql, params)?.pop().and_then(Row::split_key).map(|(_, rest)| rest)
            }
            Self::Postgres(connection) => connection.gathered(sql, None, params).await?,
        };
        row.map(|row| row.read(sql)).transpose()
    }

    /// The same for a write, whose first parameter is in the column `key`. Returns whether it changed a row.
    pub async fn keyed_write(&self, key: &str, sql: &'static str, params: &[Param<'_>]) -> Result<bool> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute(sql, params)? > 0),
            Self::Postgres(connection) => Ok(connection.gathered(sql, Some(key), params).await?.is_some()),
        }
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.script(sql),
            Self::Postgres(connection) => connection.script(sql).await,
        }
    }

    /// Waits until no other replica's transaction has called this. SQLite has one writer anyway.
    pub async fn exclude_other_replicas(&self) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(_) => self
                .execute("SELECT pg_advisory_xact_lock(hashtext('sagamesh ' || current_schema()))", &[])
                .await
                .map(drop),
        }
    }
}
