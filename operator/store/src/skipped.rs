//! The latest events that were passed over, for people to read.

use crate::{
    Result, Store,
    database::{Database, from_row, params},
};

/// For each flow.
const KEPT_LINES: i64 = 50;

#[derive(Clone, Debug)]
pub struct Skipped {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub at: i64,
    pub count: i64,
    pub why: String,
}

from_row!(Skipped { namespace, kind, name, at, count, why });

impl Store {
    pub async fn add_skipped(&self, lines: Vec<Skipped>) -> Result<()> {
        const ADD: &str =
            "INSERT INTO skipped_events (namespace, kind, name, at, count, why) VALUES ($1, $2, $3, $4, $5, $6)";
        const TRIM: &str = "DELETE FROM skipped_events WHERE namespace = $1 AND kind = $2 AND name = $3 AND id <=
                            (SELECT id FROM skipped_events WHERE namespace = $1 AND kind = $2 AND name = $3
                             ORDER BY id DESC LIMIT 1 OFFSET $4)";
        if lines.is_empty() {
            return Ok(());
        }
        let work = async move |database: &Database| {
            for flow in lines.chunk_by(|a, b| (&a.namespace, &a.kind, &a.name) == (&b.namespace, &b.kind, &b.name)) {
                for Skipped { namespace, kind, name, at, count, why } in
                    &flow[flow.len().saturating_sub(KEPT_LINES as usize)..]
                {
                    database.send(ADD, params![namespace, kind, name, *at, *count, why])?;
                }
                database.send(TRIM, params![&flow[0].namespace, &flow[0].kind, &flow[0].name, KEPT_LINES])?;
            }
            Ok(())
        };
        self.writer.run(work).await
    }

    /// Newest first.
    pub async fn skipped(&self) -> Result<Vec<Skipped>> {
        let sql = "SELECT namespace, kind, name, at, count, why FROM skipped_events ORDER BY id DESC LIMIT 1000";
        self.snapshot_reader.run(async move |database| database.query(sql, &[]).await).await
    }

    pub async fn expire_skipped(&self, before: i64) -> Result<()> {
        let sql = "DELETE FROM skipped_events WHERE at < $1";
        self.writer.run(async move |database| database.send(sql, params![before])).await
    }
}
