//! The names of runs that must never start twice, however long after their retention they are asked for.

use crate::{
    Result, RunName, Store,
    database::{Database, from_row, params},
    worker::Lane,
};

pub struct Declared {
    /// How the run ended. Absent until it has expired.
    pub phase: Option<String>,
}

from_row!(Declared { phase });

pub fn add(database: &Database, run: &RunName, phase: Option<&String>) -> Result<()> {
    let sql = "INSERT INTO declared_runs VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    database.send(sql, params![&run.namespace, &run.saga, &run.name, phase])
}

/// Before a run is deleted.
pub fn note_end(database: &Database, id: i64) -> Result<()> {
    let sql = "UPDATE declared_runs SET phase = (SELECT phase FROM runs WHERE id = $1)
               WHERE (namespace, saga, name) = (SELECT namespace, saga, name FROM runs WHERE id = $1) AND phase IS NULL";
    database.send(sql, params![id])
}

impl Store {
    pub async fn declare(&self, run: RunName, phase: Option<String>) -> Result<()> {
        self.writer
            .run_with(Lane::Name(run.name.clone()), async move |database| add(database, &run, phase.as_ref()))
            .await
    }

    pub async fn declared(&self, run: RunName) -> Result<Option<Declared>> {
        let sql = "SELECT phase FROM declared_runs WHERE namespace = $1 AND saga = $2 AND name = $3";
        let read =
            async move |database: &Database| database.first(sql, params![&run.namespace, &run.saga, &run.name]).await;
        self.reader.run(read).await
    }
}
