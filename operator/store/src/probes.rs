//! What each probe last said of an action that is known to have succeeded.

use async_trait::async_trait;

use crate::{
    Result, Store,
    database::{Database, from_row, params},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeName {
    pub namespace: String,
    pub saga: String,
    pub step: String,
    /// Of its definition.
    pub digest: String,
}

from_row!(ProbeName { namespace, saga, step, digest });

#[async_trait]
pub trait ProbeStore: Send + Sync {
    /// Returns whether that is a change.
    async fn set_probe_check(&self, probe: ProbeName, agrees: bool) -> Result<bool>;

    /// Whether it agreed. `None` if it has never been checked.
    async fn probe_check(&self, probe: ProbeName) -> Result<Option<bool>>;
}

#[async_trait]
impl ProbeStore for Store {
    async fn set_probe_check(&self, probe: ProbeName, agrees: bool) -> Result<bool> {
        let sql = "INSERT INTO probe_checks VALUES ($1, $2, $3, $4, $5) ON CONFLICT (namespace, saga, step, digest)
                   DO UPDATE SET agrees = excluded.agrees WHERE probe_checks.agrees <> excluded.agrees";
        let ProbeName { namespace, saga, step, digest } = probe;
        let write = async move |database: &Database| {
            database.execute(sql, params![&namespace, &saga, &step, &digest, agrees]).await
        };
        Ok(self.writer.alone(write).await? > 0)
    }

    async fn probe_check(&self, probe: ProbeName) -> Result<Option<bool>> {
        let sql = "SELECT agrees FROM probe_checks WHERE namespace = $1 AND saga = $2 AND step = $3 AND digest = $4";
        let ProbeName { namespace, saga, step, digest } = probe;
        let read =
            async move |database: &Database| database.first(sql, params![&namespace, &saga, &step, &digest]).await;
        self.reader.alone(read).await
    }
}

impl Store {
    /// Those whose latest check failed.
    pub async fn distrusted_probes(&self) -> Result<Vec<ProbeName>> {
        let sql = "SELECT namespace, saga, step, digest FROM probe_checks WHERE agrees = 0 ORDER BY step";
        self.reader.alone(async move |database| database.query(sql, &[]).await).await
    }
}
