//! A barrier's table, in a service's own PostgreSQL.
//!
//! Each operation is one message, and so one transaction and one round trip. That lets many share a connection, and leaves
//! nothing on a pooler's session. Such a message takes no parameters; the only values in it are UUIDs and times.
//!
//! A tombstone is a row that was created at `infinity`. No response can imitate that, and no clean-up by age deletes it.

use std::{collections::HashMap, time::Duration};

use sagamesh_wire::{
    ClaimId, StoredResponse,
    time::{millis, now},
};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow, error::SqlState, types::Type};

use crate::tenant::{Connection, quoted_table};

/// How long a service's row is kept.
pub const RETENTION: Duration = Duration::from_hours(7 * 24);
/// The tombstone under this token tells since when the table has been known. One that was emptied, or is another, has a later one.
const MARK: ClaimId = ClaimId(uuid::Uuid::nil());
/// In seconds: by how much a sidecar's clock, and its first token, may be earlier than the mark.
const SKEW: u64 = 30;
const CLEAN_BATCH: u64 = 1000;

/// A transaction that holds the token is waited for by asking again, so that it holds up no other token. The tombstone must
/// be on disk before anything is concluded from it.
const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '20ms';
    SET LOCAL statement_timeout = '20s'; SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') IN ('off', 'local')";
const SHAPE: &str = "SELECT format('%I.%I', n.nspname, c.relname), relkind IN ('r', 'p') AND relpersistence = 'p',
        row_security_active(c.oid),
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'status' AND NOT attisdropped)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(String),
    #[error("a transaction holds a lock that it needs")]
    Locked,
    #[error("there is no table {0}")]
    NoTable(String),
    #[error("{0} must be an ordinary table: a view or an unlogged table could lose a row")]
    NotDurable(String),
    #[error("row-level security could hide rows of {0}; turn it off, or give the URL's user BYPASSRLS")]
    RowsHidden(String),
    #[error("no tombstone can be inserted into {0}: {1}")]
    Unfit(String, String),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) {
            return Self::Locked;
        }
        Self::Database(crate::Error::from(error).to_string())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Row {
    Tombstone,
    /// A tombstone in a table that is younger than its token, and so cannot have the row that the service may have written.
    TooNew,
    /// The service's own.
    Committed {
        status: Option<u16>,
        body: Option<String>,
    },
}

/// The server is a tenant's, so nothing is taken for granted about what it sends.
fn cell<'a>(row: &'a SimpleQueryRow, column: &str) -> Option<&'a str> {
    row.try_get(column).ok()?
}

impl Row {
    fn read(row: &SimpleQueryRow) -> Option<(ClaimId, Self)> {
        let token = ClaimId(cell(row, "token")?.parse().ok()?);
        if cell(row, "is_tombstone") == Some("t") {
            let (seconds, _) = token.0.get_timestamp().map(|given_at| given_at.to_unix()).unwrap_or_default();
            let is_too_new = cell(row, "known_since")
                .and_then(|since| since.parse().ok())
                .is_some_and(|since: u64| since > seconds + SKEW);
            return Some((token, if is_too_new { Self::TooNew } else { Self::Tombstone }));
        }
        // What is no status says nothing of the outcome.
        let parse = |text: &str| text.parse().ok().filter(|status| (200..600).contains(status)).unwrap_or(500);
        let body = cell(row, "body").filter(|body| *body != "null" && body.len() <= StoredResponse::MAX_BODY);
        Some((token, Self::Committed { status: cell(row, "status").map(parse), body: body.map(String::from) }))
    }
}

pub struct Table {
    connection: Connection,
    /// Quoted, with its schema.
    name: String,
    has_status: bool,
}

impl Table {
    pub async fn open(connection: Connection, name: &str) -> Result<Self, Error> {
        let shape = connection.client.query_typed_opt(SHAPE, &[(&quoted_table(name), Type::TEXT)]).await?;
        let shape = shape.ok_or_else(|| Error::NoTable(name.into()))?;
        if !shape.try_get::<_, bool>(1)? {
            return Err(Error::NotDurable(name.into()));
        }
        if shape.try_get(2)? {
            return Err(Error::RowsHidden(name.into()));
        }
        let table = Self { connection, name: shape.try_get(0)?, has_status: shape.try_get(3)? };
        // This finds a missing column, key or right, and a standby, whose rows lag.
        let trial = format!(
            "BEGIN; {SETTINGS}; {}; ROLLBACK; {}",
            table.insert_tombstone(ClaimId::random()),
            table.insert_mark()
        );
        table.query(&trial).await.map_err(|error| Error::Unfit(name.into(), error.to_string()))?;
        Ok(table)
    }

    /// Inserts a tombstone unless the token is there, and returns the row that stands from now on.
    pub async fn fence(&self, token: ClaimId) -> Result<Row, Error> {
        let columns = format!(
            "left(response::text, {}) AS body, (SELECT left(response::jsonb ->> 'since', 20) FROM {} WHERE token = '{}') AS known_since",
            StoredResponse::MAX_BODY + 1,
            self.name,
            MARK.0
        );
        let (mark, tombstone, select) =
            (self.insert_mark(), self.insert_tombstone(token), self.select(&[token], &columns));
        let row = self.query(&format!("{SETTINGS}; {mark}; {tombstone}; {select}")).await?.remove(&token);
        row.ok_or_else(|| Error::Database("a tombstone did not stay in the table; does a trigger drop it?".into()))
    }

    /// Without their bodies.
    pub async fn rows(&self, tokens: &[ClaimId]) -> Result<HashMap<ClaimId, Row>, Error> {
        self.query(&format!("{SETTINGS}; {}", self.select(tokens, "NULL"))).await
    }

    /// Deletes some of the rows that are old by our clock and by the database's. Returns whether there may be more.
    pub async fn clean(&self) -> Result<bool, Error> {
        let (name, seconds) = (&self.name, RETENTION.as_secs());
        let newest =
            uuid::Builder::from_unix_timestamp_millis((now() - millis(RETENTION)) as u64, &[0; 10]).into_uuid();
        let delete = format!(
            "{SETTINGS}; DELETE FROM {name} WHERE token IN (SELECT token FROM {name} WHERE token < '{newest}'
                AND created_at < now() - interval '{seconds} seconds' LIMIT {CLEAN_BATCH})"
        );
        let replies = self.connection.client.simple_query(&delete).await?;
        Ok(matches!(replies.last(), Some(SimpleQueryMessage::CommandComplete(CLEAN_BATCH))))
    }

    fn insert_tombstone(&self, token: ClaimId) -> String {
        let (name, token, since) = (&self.name, token.0, now() / 1000);
        let (status, none) = if self.has_status { (", status", ", '0'") } else { ("", "") };
        format!(
            "INSERT INTO {name} (token, response, created_at{status})
                VALUES ('{token}', '{{\"since\": {since}}}', 'infinity'{none}) ON CONFLICT (token) DO NOTHING"
        )
    }

    fn insert_mark(&self) -> String {
        self.insert_tombstone(MARK)
    }

    fn select(&self, tokens: &[ClaimId], columns: &str) -> String {
        let tokens = String::from_iter(tokens.iter().map(|token| format!("'{}', ", token.0)));
        format!(
            "SELECT token, created_at = 'infinity' AS is_tombstone, {} AS status, {columns}
                FROM {} WHERE token IN ({tokens}NULL)",
            if self.has_status { "left(status::text, 4)" } else { "NULL" },
            self.name
        )
    }

    async fn query(&self, statements: &str) -> Result<HashMap<ClaimId, Row>, Error> {
        let replies = self.connection.client.simple_query(statements).await?;
        let read =
            |reply: &SimpleQueryMessage| if let SimpleQueryMessage::Row(row) = reply { Row::read(row) } else { None };
        Ok(replies.iter().filter_map(read).collect())
    }
}
