//! Finding runs by a word that someone was told: an id, a label's value, or a part of an id.

use std::collections::BTreeSet;

use crate::{
    Listed, Result, Store,
    database::{Database, params},
    labels, listing,
};

pub struct Matches {
    /// The newest.
    pub runs: Vec<Listed>,
    /// Up to [`Matches::MOST`].
    pub total: usize,
}

impl Matches {
    /// No more are counted.
    pub const MOST: usize = 10_000;
}

const WHOLE: &str = "SELECT id FROM (
                       SELECT * FROM runs WHERE (namespace, saga, name) >= ($1, $2, $3) ORDER BY namespace, saga, name LIMIT 1
                     ) AS next WHERE namespace = $1 AND saga = $2 AND name = $3 UNION SELECT run FROM (
                       SELECT run FROM labels WHERE namespace = $1 AND saga = $2 AND value = $4 ORDER BY run DESC LIMIT $5
                     ) AS labelled";
const PART: &str = "SELECT id FROM runs WHERE namespace = $1 AND saga = $2 AND {position}(name, $3) > 0 LIMIT $4";

impl Store {
    /// Among the runs of these sagas, each with its namespace. To find a part of an id takes time for every run, so that
    /// is done only where no id and no label is the whole text.
    pub async fn search(&self, text: String, sagas: Vec<(String, String)>, limit: usize) -> Result<Matches> {
        let work = async move |database: &Database| {
            let (mut rows, value, most) = (BTreeSet::new(), labels::digest(&text), Matches::MOST as i64);
            for (namespace, saga) in &sagas {
                rows.extend(database.query::<i64>(WHOLE, params![namespace, saga, &text, &value, most]).await?);
            }
            let has_whole = !rows.is_empty();
            for (namespace, saga) in sagas.iter().filter(|_| !has_whole) {
                let room = most - rows.len() as i64;
                rows.extend(database.query::<i64>(PART, params![namespace, saga, &text, room]).await?);
            }
            let runs = listing::read(database, rows.iter().rev().take(limit).copied()).await?;
            Ok(Matches { runs, total: rows.len().min(Matches::MOST) })
        };
        self.snapshot_reader.run(work).await
    }
}
