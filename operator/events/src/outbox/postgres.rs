//! An outbox in the user's own PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;
use sagamesh_crds::events::{CloudEvent, OutboxSpec};
use sagamesh_engine::{DatabaseError, Databases};
use sagamesh_store::outbox::{Error, Held, Row, RowName, Survey, Table};

use super::{OutboxDatabases, OutboxTable};
use crate::FlowError;

#[async_trait]
impl OutboxDatabases for Databases {
    async fn open(&self, namespace: &str, spec: &OutboxSpec) -> Result<Box<dyn OutboxTable>, FlowError> {
        let OutboxSpec { postgres, columns, .. } = spec;
        let connected = self.connect(namespace, &postgres.url_from, postgres.ca_from.as_ref(), "sagamesh-relay").await;
        let connection = connected.map_err(|error| match error {
            DatabaseError::SecretUnfit(_) => FlowError::new("SecretUnfit", error),
            DatabaseError::Unavailable(_) => unavailable(error),
        })?;
        Ok(Box::new(in_time(Table::open(connection, &postgres.table, columns)).await?))
    }
}

#[async_trait]
impl OutboxTable for Table {
    fn holds_json(&self) -> bool {
        Table::holds_json(self)
    }

    async fn unsent(&self, limit: usize, held: &Held) -> Result<(Vec<Row>, bool), FlowError> {
        in_time(Table::unsent(self, limit, CloudEvent::MAX_BYTES, held)).await
    }

    async fn mark_sent(&self, rows: &[RowName]) -> Result<(), FlowError> {
        in_time(Table::mark_sent(self, rows)).await
    }

    async fn mark_all_unsent(&self) -> Result<u64, FlowError> {
        let mut total = 0;
        while let rows @ 1.. = in_time(self.mark_unsent()).await? {
            total += rows;
        }
        Ok(total)
    }

    async fn survey(&self) -> Result<Survey, FlowError> {
        in_time(Table::survey(self)).await
    }

    async fn clean(&self, retention: Duration, limit: usize) -> Result<(), FlowError> {
        in_time(Table::clean(self, retention, limit)).await
    }
}

fn unavailable(why: impl ToString) -> FlowError {
    FlowError::new("DatabaseUnavailable", why)
}

async fn in_time<T>(query: impl Future<Output = Result<T, Error>>) -> Result<T, FlowError> {
    Databases::in_time(query).await.map_err(unavailable)?.map_err(|error| match error {
        Error::Database(_) => unavailable(error),
        Error::NoTable(_) => FlowError::new("TableNotFound", error),
        Error::Column(_) => FlowError::new("ColumnUnfit", error),
        Error::RowsHidden(_) => FlowError::new("RowsHidden", error),
        Error::Taken => FlowError::new("TableTaken", error),
    })
}
