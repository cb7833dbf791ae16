//! The index of runs by their labels.

use std::collections::BTreeMap;

use sagamesh_wire::Digest;

use crate::{
    Filter, Group, Result, RunName,
    database::{Database, params},
    listing::newest_in,
};

/// How many runs of a label are looked at in one statement.
const CHUNK: i64 = 200;

/// What the index has in the place of a value.
pub fn digest(value: &str) -> String {
    format!("{:.22}", Digest::of([value]).0)
}

pub fn add(database: &Database, run: &RunName, row: i64, labels: &BTreeMap<String, String>) -> Result<()> {
    let sql = "INSERT INTO labels VALUES ($1, $2, $3, $4, $5)";
    labels.iter().try_for_each(|(name, value)| {
        database.send_row(sql, params![&run.namespace, &run.saga, &digest(value), row, name])
    })
}

pub fn delete(database: &Database, row: i64) -> Result<()> {
    database.send("DELETE FROM labels WHERE run = $1", params![row])
}

pub fn replace(database: &Database, row: i64, labels: &BTreeMap<String, String>) -> Result<()> {
    let sql = "INSERT INTO labels SELECT namespace, saga, $2, id, $3 FROM runs WHERE id = $1";
    delete(database, row)?;
    labels.iter().try_for_each(|(name, value)| database.send(sql, params![row, &digest(value), name]))
}

/// The newest run of the group's saga with this label, of those before a row.
async fn newest_with(
    database: &Database,
    of: &Group,
    (name, value): &(String, String),
    before: i64,
) -> Result<Option<i64>> {
    let sql = "SELECT run FROM labels WHERE namespace = $1 AND saga = $2 AND value = $3 AND name = $4 AND run < $5
               ORDER BY run DESC LIMIT 1";
    database.first(sql, params![&of.namespace, &of.saga, &digest(value), name, before]).await
}

/// The newest runs that the filter admits, in these groups of one saga.
///
/// It walks the runs of the first label, and leaps over any stretch in which the groups or another label have none. So the
/// rarest of them sets the cost.
pub async fn list(
    database: &Database,
    filter: &Filter,
    groups: &[Group],
    definition: Option<&String>,
) -> Result<Vec<i64>> {
    let sql = "SELECT id, runs.namespace, runs.saga, phase, stuck, unconfirmed, steps, cause, definition
               FROM (SELECT run FROM labels WHERE namespace = $1 AND saga = $2 AND value = $3 AND name = $4 AND run < $5
                     ORDER BY run DESC LIMIT $6) AS labelled JOIN runs ON id = run ORDER BY id DESC";
    let (Some(saga), Some(((name, value), others))) = (groups.first(), filter.labels.split_first()) else {
        return Ok(Vec::new());
    };
    let (mut found, mut before, value) = (Vec::new(), filter.before.unwrap_or(i64::MAX), digest(value));
    while found.len() < filter.limit {
        let mut newest = newest_in(database, groups, before).await?;
        for label in others {
            newest = newest_with(database, saga, label, newest.map_or(0, |row| row + 1)).await?;
        }
        let Some(newest) = newest else { break };
        let values = params![&saga.namespace, &saga.saga, &value, name, newest + 1, CHUNK];
        let rows: Vec<(i64, Group, (Option<String>, String))> = database.query(sql, values).await?;
        let Some((last, ..)) = rows.last() else { break };
        before = *last;
        let has_others = async |row: i64| {
            for label in others {
                if newest_with(database, saga, label, row + 1).await? != Some(row) {
                    return Ok(false);
                }
            }
            Result::Ok(true)
        };
        for (row, group, (cause, own)) in &rows {
            let fits = filter.admits(group)
                && (filter.cause.is_none() || filter.cause == *cause)
                && definition.is_none_or(|wanted| wanted == own);
            if fits && found.len() < filter.limit && has_others(*row).await? {
                found.push(*row);
            }
        }
    }
    Ok(found)
}
