//! One connection to either database, so that each statement is written once.
//!
//! Statements use `$1` for parameters, and a few words in braces where the dialects differ.

mod gather;
pub mod postgres;
mod sqlite;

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

#[derive(PartialEq, Eq, Hash)]
enum Cell {
    Null,
    Int(i64),
    Text(String),
}

impl From<Param<'_>> for Cell {
    fn from(param: Param<'_>) -> Self {
        match param {
            Param::Int(number) => number.map_or(Self::Null, Self::Int),
            Param::Text(text) => text.map_or(Self::Null, |text| Self::Text(text.into())),
        }
    }
}

/// Read from left to right. A cell of another type than was asked for reads as absent.
pub struct Row(std::vec::IntoIter<Cell>);

impl Row {
    pub fn maybe_int(&mut self) -> Option<i64> {
        if let Cell::Int(number) = self.0.next()? { Some(number) } else { None }
    }

    pub fn maybe_text(&mut self) -> Option<String> {
        if let Cell::Text(text) = self.0.next()? { Some(text) } else { None }
    }

    pub fn int(&mut self) -> i64 {
        self.maybe_int().unwrap_or_default()
    }

    pub fn text(&mut self) -> String {
        self.maybe_text().unwrap_or_default()
    }
}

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
    pub async fn query(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(connection) => connection.query(sql, params),
            Self::Postgres(connection) => connection.query(sql, params).await,
        }
    }

    pub async fn first(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Option<Row>> {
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
    pub async fn keyed_first(&self, sql: &'static str, params: &[Param<'_>]) -> Result<Option<Row>> {
        match self {
            Self::Sqlite(connection) => Ok(connection.query(sql, params)?.pop().map(|mut row| {
                row.0.next();
                row
            })),
            Self::Postgres(connection) => connection.gathered(sql, None, params).await,
        }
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
