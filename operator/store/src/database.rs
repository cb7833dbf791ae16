//! One connection to either database, so that each statement is written once.
//!
//! Statements use `$1` for parameters, and a few words in braces where the dialects differ. SQLite runs a statement when
//! it is made. For PostgreSQL it is queued, and all that are queued go in one round trip once the work
//! [can get no further](Database::drive) without them.

mod disk;
mod postgres;
mod round;
mod row;
mod sqlite;
pub mod tls;
pub mod url;

use std::{cell::RefCell, collections::HashSet, pin::pin, task::Poll};

pub use disk::Disk;
use futures::future::{Either, ready};
pub(crate) use row::from_row;
pub use row::{Cell, FromRow, Row};
pub use sqlite::lock;

use crate::{Error, Location, Result};

pub struct Database {
    kind: Kind,
    /// The definitions that it has been seen to hold, by saga and digest.
    pub definitions: RefCell<HashSet<String>>,
}

enum Kind {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

/// Each word, with its spelling in SQLite and in PostgreSQL.
const DIALECTS: [(&str, &str, &str); 9] = [
    ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    ("{given_ids}", "", "OVERRIDING SYSTEM VALUE"),
    ("{bytewise}", "", "COLLATE \"C\""),
    ("{clustered}", "WITHOUT ROWID", ""),
    ("{for_update}", "", "FOR UPDATE"),
    ("{skip_locked}", "", "FOR UPDATE SKIP LOCKED"),
    ("{position}", "instr", "strpos"),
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
        let kind = match location {
            Location::Sqlite(path) => Kind::Sqlite(sqlite::Connection::open(path)?),
            Location::Postgres(url) => Kind::Postgres(postgres::Connection::open(url).await?),
        };
        Ok(Self { kind, definitions: RefCell::default() })
    }

    fn postgres(&self) -> Option<&postgres::Connection> {
        if let Kind::Postgres(connection) = &self.kind { Some(connection) } else { None }
    }

    fn sqlite(&self) -> Option<&sqlite::Connection> {
        if let Kind::Sqlite(connection) = &self.kind { Some(connection) } else { None }
    }

    pub fn is_closed(&self) -> bool {
        self.postgres().is_some_and(postgres::Connection::is_closed)
    }

    /// So far, without those that prepared a statement.
    pub fn round_trips(&self) -> u64 {
        self.postgres().map_or(0, postgres::Connection::round_trips)
    }

    /// Runs work that waits for nothing but its statements. The first statement that fails ends it.
    pub async fn drive<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            match futures::poll!(&mut work) {
                Poll::Ready(result) => {
                    return result.inspect_err(|_| self.postgres().into_iter().for_each(postgres::Connection::discard));
                }
                Poll::Pending => self.flush().await?,
            }
        }
    }

    /// The beginning goes with the work's first statements, and the commit with those that it has not waited for.
    pub async fn transact<T>(&self, begin: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let whole = async {
            self.send(begin, &[])?;
            let value = work.await?;
            self.execute("COMMIT", &[]).await.map_err(|error| Error::Disconnected(error.to_string()))?;
            Ok(value)
        };
        let result = self.drive(whole).await;
        self.sqlite().filter(|_| result.is_ok()).into_iter().for_each(sqlite::Connection::empty_log_if_asked);
        if let Err(error) = &result {
            self.definitions.borrow_mut().clear();
            if self.sqlite().is_some() || !matches!(error, Error::Disconnected(_)) {
                // After some failures there is no transaction left, and this fails too.
                drop(self.drive(self.execute("ROLLBACK", &[])).await);
            }
        }
        result
    }

    /// Sends what is queued.
    pub async fn flush(&self) -> Result<()> {
        match self.postgres() {
            Some(connection) => connection.flush().await,
            None => Ok(()),
        }
    }

    pub fn query<T: FromRow>(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> impl Future<Output = Result<Vec<T>>> + use<T> {
        let rows = match &self.kind {
            Kind::Sqlite(connection) => Either::Left(ready(connection.query(sql, params))),
            Kind::Postgres(connection) => {
                let outcome = connection.queue(sql, params);
                Either::Right(async { Ok(outcome.await?.rows) })
            }
        };
        async move { rows.await?.into_iter().map(|row| row.read(sql)).collect() }
    }

    pub fn first<T: FromRow>(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> impl Future<Output = Result<Option<T>>> + use<T> {
        let rows = self.query(sql, params);
        async { Ok(rows.await?.into_iter().next()) }
    }

    /// Returns how many rows were changed.
    pub fn execute(&self, sql: &'static str, params: &[Param<'_>]) -> impl Future<Output = Result<u64>> + use<> {
        match &self.kind {
            Kind::Sqlite(connection) => Either::Left(ready(connection.execute(sql, params))),
            Kind::Postgres(connection) => {
                let outcome = connection.queue(sql, params);
                Either::Right(async { Ok(outcome.await?.changed) })
            }
        }
    }

    /// For a write whose result is not needed, and which so costs no round trip. If it fails, the transaction does.
    pub fn send(&self, sql: &'static str, params: &[Param<'_>]) -> Result<()> {
        match &self.kind {
            Kind::Sqlite(connection) => _ = connection.execute(sql, params)?,
            Kind::Postgres(connection) => drop(connection.queue(sql, params)),
        }
        Ok(())
    }

    /// The same for a busy write of one row. It is gathered, and so may run before statements that were made earlier.
    pub fn send_row(&self, sql: &'static str, params: &[Param<'_>]) -> Result<()> {
        match &self.kind {
            Kind::Sqlite(connection) => _ = connection.execute(sql, params)?,
            Kind::Postgres(connection) => drop(connection.gather(sql, None, params)),
        }
        Ok(())
    }

    /// For a busy statement that gives one row at most. Its first column must be its first parameter, and is left out.
    pub fn keyed_first<T: FromRow>(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> impl Future<Output = Result<Option<T>>> + use<T> {
        let row = match &self.kind {
            Kind::Sqlite(connection) => {
                let without_key = |mut rows: Vec<Row>| Some(rows.pop()?.split_key()?.1);
                Either::Left(ready(connection.query(sql, params).map(without_key)))
            }
            Kind::Postgres(connection) => {
                let row = connection.gather(sql, None, params);
                Either::Right(async { Ok(row.await?) })
            }
        };
        async move { row.await?.map(|row| row.read(sql)).transpose() }
    }

    /// The same for a write, whose first parameter is in the column `key`. Returns whether it changed a row.
    pub async fn keyed_write(&self, key: &'static str, sql: &'static str, params: &[Param<'_>]) -> Result<bool> {
        match &self.kind {
            Kind::Sqlite(connection) => Ok(connection.execute(sql, params)? > 0),
            Kind::Postgres(connection) => Ok(connection.gather(sql, Some(key), params).await?.is_some()),
        }
    }

    /// Runs at once, before whatever is queued.
    pub async fn script(&self, sql: &str) -> Result<()> {
        match &self.kind {
            Kind::Sqlite(connection) => connection.script(sql),
            Kind::Postgres(connection) => connection.script(sql).await,
        }
    }

    /// Runs at once, and holds few rows in memory at a time.
    pub async fn scan(&self, sql: &str, each: impl AsyncFnMut(Row) -> Result<()>) -> Result<()> {
        match &self.kind {
            Kind::Sqlite(connection) => connection.scan(sql, each).await,
            Kind::Postgres(connection) => connection.scan(sql, each).await,
        }
    }

    /// The statements after this wait until no other replica's transaction has excluded anything. SQLite has one
    /// writer anyway.
    pub fn exclude_other_replicas(&self) {
        self.postgres().into_iter().for_each(postgres::Connection::exclude_all);
    }

    /// The same, only for transactions that have excluded one of these keys.
    pub fn exclude_by_key(&self, keys: &[&String]) {
        self.postgres().filter(|_| !keys.is_empty()).into_iter().for_each(|connection| connection.exclude(keys));
    }

    pub async fn allow_long_transactions(&self) -> Result<()> {
        let Some(connection) = self.postgres() else { return Ok(()) };
        connection.script("SET idle_in_transaction_session_timeout = 0; SET statement_timeout = 0").await
    }

    /// After rows with given ids, a table that numbers its rows must go on from the highest.
    pub async fn continue_ids(&self, table: &str) -> Result<()> {
        let Some(connection) = self.postgres() else { return Ok(()) };
        connection
            .script(&format!("SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"))
            .await
    }

    /// Has SQLite's log emptied after this transaction, since it keeps pages as they were before.
    pub fn forget_old_pages(&self) -> Result<()> {
        self.sqlite().map_or(Ok(()), sqlite::Connection::forget_old_pages)
    }

    /// Before each batch of writes. PostgreSQL does not tell of its disk.
    pub fn measure_disk(&self) -> Result<()> {
        self.sqlite().map_or(Ok(()), sqlite::Connection::measure_disk)
    }

    /// As it was last measured.
    pub fn disk(&self) -> Option<Disk> {
        self.sqlite()?.disk.get()
    }

    /// For new runs and keys.
    pub fn has_room(&self) -> bool {
        self.disk().is_none_or(|disk| disk.room > 0)
    }
}
