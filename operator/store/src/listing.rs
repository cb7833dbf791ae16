//! Finding and counting runs.

use crate::{
    Result, RunId, Store,
    database::{Database, params},
};

#[derive(Clone, Default)]
pub struct Filter {
    pub namespace: String,
    pub saga: Option<String>,
    pub phase: Option<String>,
    pub step: Option<String>,
    pub stuck: Option<bool>,
    /// Only runs that started before this one.
    pub before: Option<RunId>,
    pub limit: usize,
}

pub struct Listed {
    pub id: RunId,
    pub summary: String,
}

pub struct Count {
    pub namespace: String,
    pub saga: String,
    /// A phase, or `stuck`.
    pub state: String,
    pub runs: i64,
}

/// A statement for each index: neither planner picks one by the values of optional conditions.
macro_rules! select {
    ($indexed:literal) => {
        concat!(
            "SELECT id, summary FROM runs WHERE namespace = $1 AND id < $2 AND ",
            $indexed,
            " AND (CAST($3 AS TEXT) IS NULL OR saga = $3) AND (CAST($4 AS TEXT) IS NULL OR phase = $4)
              AND (CAST($5 AS TEXT) IS NULL OR replace(steps, $5, '') <> steps)
              AND (CAST($6 AS BIGINT) IS NULL OR stuck + 0 = $6) ORDER BY id DESC LIMIT $7"
        )
    };
}

impl Store {
    /// Newest first.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Listed>> {
        let sql = match &filter {
            Filter { stuck: Some(true), .. } => select!("stuck = 1"),
            Filter { saga: Some(_), phase: Some(_), .. } => select!("saga = $3 AND phase = $4"),
            Filter { phase: Some(_), .. } => select!("phase = $4"),
            Filter { step: Some(_), .. } => select!("phase IN ('Running', 'Compensating')"),
            Filter { saga: Some(_), .. } => select!("saga = $3"),
            Filter { .. } => select!("namespace || '' = $1"),
        };
        let work = async move |database: &Database| {
            let Filter { namespace, saga, phase, step, stuck, before, limit } = &filter;
            let (before, step) = (before.map_or(i64::MAX, |id| id.0), step.as_ref().map(|step| format!(" {step} ")));
            let values =
                params![namespace, before, saga.as_ref(), phase.as_ref(), step.as_ref(), *stuck, *limit as i64];
            database.query(sql, values).await
        };
        let rows = self.reader.alone(work).await?;
        Ok(rows.into_iter().map(|mut row| Listed { id: RunId(row.int()), summary: row.text() }).collect())
    }

    /// Of the runs that have not ended, and of those that are stuck.
    pub async fn counts(&self) -> Result<Vec<Count>> {
        let sql = "SELECT namespace, saga, phase, count(*) FROM runs WHERE phase IN ('Pending', \
            'Running', 'Compensating')
                   GROUP BY phase, namespace, saga
                   UNION ALL SELECT namespace, saga, 'stuck', count(*) FROM runs WHERE stuck = 1 GROUP \
                       BY namespace, saga";
        let rows = self.reader.alone(async move |database| database.query(sql, &[]).await).await?;
        let count = |mut row: crate::database::Row| Count {
            namespace: row.text(),
            saga: row.text(),
            state: row.text(),
            runs: row.int(),
        };
        Ok(rows.into_iter().map(count).collect())
    }
}
