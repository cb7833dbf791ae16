//! The probes whose "no" is not believed.

use crate::{
    Result, Store,
    database::{Database, params},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeName {
    pub namespace: String,
    pub saga: String,
    pub step: String,
    /// Of its definition.
    pub digest: String,
}

impl Store {
    /// Returns whether that is a change.
    pub async fn set_distrusted(&self, probe: ProbeName, is_distrusted: bool) -> Result<bool> {
        let sql = match is_distrusted {
            true => "INSERT INTO distrusted_probes VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            false => "DELETE FROM distrusted_probes WHERE namespace = $1 AND saga = $2 AND step = $3 AND digest = $4",
        };
        let ProbeName { namespace, saga, step, digest } = probe;
        let write =
            async move |database: &Database| database.execute(sql, params![&namespace, &saga, &step, &digest]).await;
        Ok(self.writer.alone(write).await? > 0)
    }

    pub async fn distrusted_probes(&self) -> Result<Vec<ProbeName>> {
        let sql = "SELECT namespace, saga, step, digest FROM distrusted_probes ORDER BY step";
        let rows = self.reader.alone(async move |database| database.query(sql, &[]).await).await?.into_iter();
        Ok(rows
            .map(|mut row| ProbeName { namespace: row.text(), saga: row.text(), step: row.text(), digest: row.text() })
            .collect())
    }
}
