//! The barriers whose services have been seen not to keep their side.

use async_trait::async_trait;
use sagamesh_wire::{Digest, ServiceName};

use crate::{Result, Store, database::params};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BarrierName {
    pub service: ServiceName,
    pub id: Digest,
}

#[async_trait]
pub trait DistrustStore: Send + Sync {
    /// For good. The first reason stands.
    async fn distrust(&self, barrier: BarrierName, reason: String) -> Result<()>;

    async fn reason_to_distrust(&self, barrier: BarrierName) -> Result<Option<String>>;
}

#[async_trait]
impl DistrustStore for Store {
    async fn distrust(&self, BarrierName { service, id }: BarrierName, reason: String) -> Result<()> {
        let (sql, service) =
            ("INSERT INTO distrusted_barriers VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", service.to_string());
        self.writer.run(async move |database| database.send(sql, params![&service, &id.0, &reason])).await
    }

    async fn reason_to_distrust(&self, BarrierName { service, id }: BarrierName) -> Result<Option<String>> {
        let (sql, service) =
            ("SELECT reason FROM distrusted_barriers WHERE service = $1 AND id = $2", service.to_string());
        self.reader.run(async move |database| database.first(sql, params![&service, &id.0]).await).await
    }
}
