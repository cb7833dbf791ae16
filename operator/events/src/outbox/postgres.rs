//! An outbox in the user's own PostgreSQL, which is reached as a step's call would be.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use sagamesh_crds::{
    events::{CloudEvent, OutboxSpec},
    template::Origin,
};
use sagamesh_engine::{Destinations, Platform};
use sagamesh_store::outbox::{Error, Held, Row, RowName, Source, Survey, Table};
use tokio::time::timeout;

use super::{OutboxDatabases, OutboxTable};
use crate::FlowError;

const TIMEOUT: Duration = Duration::from_secs(25);

pub struct Postgres {
    pub platform: Arc<dyn Platform>,
    pub destinations: Arc<Destinations>,
}

#[async_trait]
impl OutboxDatabases for Postgres {
    async fn open(&self, namespace: &str, spec: &OutboxSpec) -> Result<Box<dyn OutboxTable>, FlowError> {
        let OutboxSpec { postgres, columns, .. } = spec;
        let url = self.platform.secret(namespace, &postgres.url_from).await.map_err(unfit)?;
        let source = Source::parse(&url).map_err(unfit)?;
        let ca = match &postgres.ca_from {
            Some(ca) => Some(self.platform.secret(namespace, ca).await.map_err(unfit)?),
            None => None,
        };
        let origin = Origin { tls: false, is_grpc: false, host: source.host.clone(), port: source.port };
        let stream = self.destinations.tunnel(namespace, origin).await.map_err(unavailable)?;
        Ok(Box::new(in_time(Table::open(source, stream, ca.as_deref(), &postgres.table, columns).boxed()).await?))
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

fn unfit(why: impl ToString) -> FlowError {
    FlowError::new("SecretUnfit", why)
}

fn unavailable(why: impl ToString) -> FlowError {
    FlowError::new("DatabaseUnavailable", why)
}

async fn in_time<T>(query: impl Future<Output = Result<T, Error>>) -> Result<T, FlowError> {
    let result = timeout(TIMEOUT, query).await.map_err(|_| unavailable("the database does not answer"))?;
    result.map_err(|error| match error {
        Error::Database(_) => unavailable(error),
        Error::NoTable(_) => FlowError::new("TableNotFound", error),
        Error::Column(_) => FlowError::new("ColumnUnfit", error),
        Error::RowsHidden(_) => FlowError::new("RowsHidden", error),
        Error::Taken => FlowError::new("TableTaken", error),
    })
}
