//! The definitions that runs started with, each under its digest.

use std::sync::Arc;

use async_trait::async_trait;
use sagamesh_crds::saga::Plan;

use crate::{
    Result, RunId, RunName, Store, Version,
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

/// In the transaction of the run that starts with it, and once on each connection: the next server may not have it.
pub fn put(database: &Database, run: &RunName, row: i64, definition: &Definition) -> Result<()> {
    let is_new = database.definitions.borrow_mut().insert([&*run.namespace, &run.saga, &definition.digest].join("/"));
    if is_new { add(database, row, definition) } else { Ok(()) }
}

fn add(database: &Database, row: i64, Definition { digest, plan }: &Definition) -> Result<()> {
    let revise = "INSERT INTO revisions (namespace, saga, digest) SELECT namespace, saga, $2 FROM runs WHERE id = $1
                  ON CONFLICT DO NOTHING";
    database.send("INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING", params![digest, &plan.source])?;
    database.send(revise, params![row, digest])
}

pub fn change(database: &Database, id: RunId, version: Version, definition: &Definition) -> Result<()> {
    let sql = "UPDATE runs SET definition = $4 WHERE id = $1 AND uid = $2 AND version = $3";
    add(database, id.row, definition)?;
    database.send(sql, params![id.row, &id.uid(), version.0, &definition.digest])
}

/// The digest of each, from the first on.
pub async fn revisions(database: &Database, namespace: &String, saga: &String) -> Result<Vec<String>> {
    database
        .query("SELECT digest FROM revisions WHERE namespace = $1 AND saga = $2 ORDER BY id", params![namespace, saga])
        .await
}

impl Store {
    pub async fn revisions(&self, namespace: String, saga: String) -> Result<Vec<String>> {
        self.reader.run(async move |database| revisions(database, &namespace, &saga).await).await
    }
}

#[async_trait]
impl DefinitionStore for Store {
    async fn definition(&self, digest: String) -> Result<Option<String>> {
        let sql = "SELECT spec FROM definitions WHERE digest = $1";
        self.reader.run(async move |database| database.first(sql, params![&digest]).await).await
    }

    async fn redefine(&self, id: RunId, version: Version, definition: Definition) -> Result<()> {
        self.writer.run_with(Lane::Run(id.row), async move |database| change(database, id, version, &definition)).await
    }
}
