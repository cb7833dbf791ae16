//! An outbox table, in a user's own PostgreSQL.
//!
//! Rows are taken because they are unsent, and never because they lie past a cursor. A transaction that commits late
//! with a low number is therefore found like any other.
//!
//! Nothing is left on the session, which a transaction pooler would hand to the application next: no setting, no lock and
//! no named statement. They all belong to a transaction, which is committed and begun anew behind each statement.

mod shape;

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use sagamesh_crds::events::Columns;
use shape::Shape;
use tokio_postgres::{
    SimpleQueryMessage,
    types::{ToSql, Type},
};

use crate::tenant::Connection;

/// A relay that has frozen must give the table up.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '20s';
    SET LOCAL idle_in_transaction_session_timeout = '30s'";
/// Time enough for a relay that is between two of its transactions to ask for its lock again.
const CLAIM_PAUSE: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(String),
    #[error("there is no table {0}")]
    NoTable(String),
    #[error("{0}")]
    Column(String),
    #[error(
        "row-level security could hide rows of {0} from the relay; give its user BYPASSRLS, or a policy FOR ALL with USING (true)"
    )]
    RowsHidden(String),
    #[error("another relay is working on this table")]
    Taken,
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(crate::Error::from(error).to_string())
    }
}

/// Each field is cut off just past the limit, so that it is known to be too large.
pub struct Row {
    pub name: RowName,
    pub kind: String,
    pub key: Option<String>,
    pub data: Option<String>,
    pub traceparent: Option<String>,
}

/// In a partitioned table, nothing keeps an id from being used twice.
pub struct RowName {
    pub id: String,
    order: String,
}

/// What is to be left where it is.
#[derive(Default)]
pub struct Held {
    pub keys: Vec<String>,
    pub ids: Vec<String>,
}

/// No other relay can open the table while this lives.
pub struct Table {
    shape: Shape,
    connection: Connection,
    /// Commits, and takes the lock again.
    renew: String,
}

impl Table {
    pub async fn open(connection: Connection, name: &str, columns: &Columns) -> Result<Self, Error> {
        let client = &connection.client;
        client.batch_execute(BEGIN).await?;

        let shape = Shape::read(client, name, columns).await?;
        let lock = format!("(hashtext('sagamesh outbox'), {}::oid::int)", shape.oid);
        // The first try may fall between two transactions of another relay, which then takes the lock back before the second.
        for pause in [CLAIM_PAUSE, Duration::ZERO] {
            let replies =
                client.simple_query(&format!("COMMIT; {BEGIN}; SELECT pg_try_advisory_xact_lock{lock}")).await?;
            if !replies
                .iter()
                .any(|reply| matches!(reply, SimpleQueryMessage::Row(row) if matches!(row.try_get(0), Ok(Some("t")))))
            {
                return Err(Error::Taken);
            }
            tokio::time::sleep(pause).await;
        }
        Ok(Self { shape, connection, renew: format!("COMMIT; {BEGIN}; SELECT pg_advisory_xact_lock{lock}") })
    }

    /// Otherwise the data is text, which may or may not be JSON.
    pub fn holds_json(&self) -> bool {
        self.shape.holds_json
    }

    /// The statement and its commit travel together.
    async fn committed<T>(
        &self,
        statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        let (result, renewed) = futures::join!(statement, self.connection.client.batch_execute(&self.renew));
        Ok(result.and_then(|value| renewed.map(|()| value))?)
    }

    /// In order, and whether there may be more.
    pub async fn unsent(&self, limit: usize, max_data: usize, held: &Held) -> Result<(Vec<Row>, bool), Error> {
        let params: [(&(dyn ToSql + Sync), _); 4] = [
            (&held.keys, Type::TEXT_ARRAY),
            (&held.ids, Type::TEXT_ARRAY),
            (&(limit as i64), Type::INT8),
            (&(max_data as i32 + 1), Type::INT4),
        ];
        self.committed(async {
            let mut found = pin!(self.connection.client.query_typed_raw(&self.shape.unsent, params).await?);
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some(row) = found.try_next().await?
            {
                bytes += row.raw_size_bytes();
                rows.push(Row {
                    name: RowName { id: row.try_get(0)?, order: row.try_get(1)? },
                    kind: row.try_get(2)?,
                    key: row.try_get(3)?,
                    data: row.try_get(4)?,
                    traceparent: row.try_get(5)?,
                });
            }
            let is_full = rows.len() == limit || bytes >= BATCH_BYTES;
            Ok((rows, is_full))
        })
        .await
    }

    pub async fn mark_sent(&self, rows: &[RowName]) -> Result<(), Error> {
        let (ids, orders): (Vec<_>, Vec<_>) = rows.iter().map(|row| (&row.id, &row.order)).unzip();
        let params: [(&(dyn ToSql + Sync), _); 2] = [(&ids, Type::TEXT_ARRAY), (&orders, Type::TEXT_ARRAY)];
        match self.committed(self.connection.client.execute_typed(&self.shape.mark_sent, &params)).await? {
            // The same rows would be published again and again.
            0 => Err(Error::Database("no row could be marked as sent; does a row security policy forbid it?".into())),
            _ => Ok(()),
        }
    }

    /// Some of the rows that were sent become unsent. Returns how many.
    pub async fn mark_unsent(&self) -> Result<u64, Error> {
        self.committed(self.connection.client.execute_typed(&self.shape.mark_unsent, &[])).await
    }

    /// Also checks again what a migration could change without any statement failing.
    pub async fn survey(&self) -> Result<Survey, Error> {
        let row = self.committed(self.connection.client.query_typed_one(&self.shape.survey, &[])).await?;
        if row.try_get(1)? {
            return Err(Error::RowsHidden(self.shape.table.clone()));
        }
        let lacking =
            [2, 3].into_iter().zip(&self.shape.indexes).filter(|(at, _)| matches!(row.try_get(at), Ok(false)));
        Ok(Survey { backlog: row.try_get(0)?, missing_indexes: lacking.map(|(_, index)| index.clone()).collect() })
    }

    /// Deletes some of the rows that were sent longer ago than this.
    pub async fn clean(&self, retention: Duration, limit: usize) -> Result<(), Error> {
        let params: [(&(dyn ToSql + Sync), _); 2] =
            [(&retention.as_secs_f64(), Type::FLOAT8), (&(limit as i64), Type::INT8)];
        self.committed(self.connection.client.execute_typed(&self.shape.clean, &params)).await.map(drop)
    }
}

pub struct Survey {
    /// How many rows are unsent.
    pub backlog: i64,
    /// The statements that would make them.
    pub missing_indexes: Vec<String>,
}
