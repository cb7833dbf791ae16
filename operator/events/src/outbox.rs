//! What an outbox's database has to be.

mod postgres;

use std::time::Duration;

use async_trait::async_trait;
use sagamesh_crds::events::OutboxSpec;
pub use sagamesh_store::outbox::{Held, Row, RowName, Survey};

use crate::FlowError;

#[async_trait]
pub trait OutboxDatabases: Send + Sync {
    /// No other relay can open the table while the result lives.
    async fn open(&self, namespace: &str, spec: &OutboxSpec) -> Result<Box<dyn OutboxTable>, FlowError>;
}

#[async_trait]
pub trait OutboxTable: Send + Sync {
    /// Otherwise the data is text, which may or may not be JSON.
    fn holds_json(&self) -> bool;

    /// In order, and whether there may be more.
    async fn unsent(&self, limit: usize, held: &Held) -> Result<(Vec<Row>, bool), FlowError>;

    async fn mark_sent(&self, rows: &[RowName]) -> Result<(), FlowError>;

    /// Makes every row unsent. Returns how many had been sent.
    async fn mark_all_unsent(&self) -> Result<u64, FlowError>;

    async fn survey(&self) -> Result<Survey, FlowError>;

    /// Deletes up to `limit` of the rows that were sent longer ago than `retention`.
    async fn clean(&self, retention: Duration, limit: usize) -> Result<(), FlowError>;
}
