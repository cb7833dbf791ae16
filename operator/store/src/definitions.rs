//! The definitions that runs started with, each under its digest.

use std::sync::Arc;

use async_trait::async_trait;
use sagamesh_crds::saga::Plan;

use crate::{
    Result, RunId, Store, Version,
    database::{Database, params},
    worker::Lane,
};

pub struct Definition {
    pub digest: String,
    pub plan: Arc<Plan>,
}

#[async_trait]
pub trait DefinitionStore: Send + Sync {
    async fn definition(&self, digest: String) -> Result<Option<String>>;

    /// For the run's owner, who has seen that its history fits the other definition.
    async fn redefine(&self, id: RunId, version: Version, definition: Definition) -> Result<()>;
}

/// In the transaction of the run that needs it, and once on each connection: the next server may not have it.
pub fn put(database: &Database, Definition { digest, plan }: &Definition) -> Result<()> {
    if database.definitions.borrow().contains(digest) {
        return Ok(());
    }
    database.definitions.borrow_mut().insert(digest.clone());
    database.send("INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING", params![digest, &plan.source])
}

#[async_trait]
impl DefinitionStore for Store {
    async fn definition(&self, digest: String) -> Result<Option<String>> {
        let sql = "SELECT spec FROM definitions WHERE digest = $1";
        self.reader.run(async move |database| database.first(sql, params![&digest]).await).await
    }

    async fn redefine(&self, id: RunId, version: Version, definition: Definition) -> Result<()> {
        let sql = "UPDATE runs SET definition = $4 WHERE id = $1 AND uid = $2 AND version = $3";
        let work = async move |database: &Database| {
            put(database, &definition)?;
            database.send(sql, params![id.row, &id.uid(), version.0, &definition.digest])
        };
        self.writer.run_with(Lane::Run(id.row), work).await
    }
}
