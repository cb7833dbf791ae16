//! The definitions that runs started with, each under its digest.

use async_trait::async_trait;

use crate::{
    Result, RunId, Store, Version,
    database::{Database, params},
    worker::Lane,
};

#[async_trait]
pub trait DefinitionStore: Send + Sync {
    async fn put_definition(&self, digest: String, spec: String) -> Result<()>;

    async fn definition(&self, digest: String) -> Result<Option<String>>;

    /// For the run's owner, who has seen that its history fits the other definition.
    async fn redefine(&self, id: RunId, version: Version, digest: String) -> Result<()>;
}

#[async_trait]
impl DefinitionStore for Store {
    async fn put_definition(&self, digest: String, spec: String) -> Result<()> {
        let sql = "INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.writer.alone(async move |database| database.execute(sql, params![&digest, &spec]).await.map(drop)).await
    }

    async fn definition(&self, digest: String) -> Result<Option<String>> {
        let sql = "SELECT spec FROM definitions WHERE digest = $1";
        self.reader.alone(async move |database| database.first(sql, params![&digest]).await).await
    }

    async fn redefine(&self, id: RunId, version: Version, digest: String) -> Result<()> {
        let sql = "UPDATE runs SET definition = $3 WHERE id = $1 AND version = $2";
        let work =
            async move |database: &Database| database.execute(sql, params![id.0, version.0, &digest]).await.map(drop);
        self.writer.run(Lane::Run(id.0), work).await
    }
}
