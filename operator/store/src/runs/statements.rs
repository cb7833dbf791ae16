//! The statements that start a run, and read and add to its history.

use super::{Found, History, NewRun, RunId, RunName, RunSummary, Started, Update, Version};
use crate::{
    Error, Obstacle, Result,
    database::{Database, params},
    declared, definitions, expiry, kept, labels, ledger, locks, ownership,
    packing::{Unpacked, pack},
    probes,
};

/// A run's version and owner, and the revision of the pauses.
type Ownership = (i64, Option<i64>, i64);

const RECORD: &str = "INSERT INTO history VALUES ($1, $2, $3)";

/// This asks for the first run from that name on, which only `runs_by_name` can give. Given three equalities, a PostgreSQL
/// that has no statistics yet takes `runs_by_group`, and reads all of the Saga's runs. Every search for a name has this form.
pub async fn find(database: &Database, name: &RunName) -> Result<Option<Found>> {
    let sql = "SELECT id, uid, namespace, saga, name, definition, summary, bytes, crashes FROM (
                   SELECT * FROM runs WHERE (namespace, saga, name) >= ($1, $2, $3) ORDER BY namespace, saga, name LIMIT 1
               ) AS next WHERE namespace = $1 AND saga = $2 AND name = $3";
    database.first(sql, params![&name.namespace, &name.saga, &name.name]).await
}

/// `None` if the disk has no room for it.
pub async fn insert(database: &Database, run: &NewRun, replica: i64) -> Result<Option<Started>> {
    let NewRun { name, run_summary, .. } = run;
    if !database.has_room() {
        return Ok(find(database, name).await?.map(|_| Started::Exists));
    }
    let sql = "INSERT INTO runs
               (uid, namespace, saga, name, definition, version, owner, phase, steps, stuck, unconfirmed, summary, bytes)
               VALUES ($1, $2, $3, $4, $5, 0, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT DO NOTHING RETURNING uid, id";
    let summary = pack(&run_summary.summary);
    let values = params![
        &run.uid,
        &name.namespace,
        &name.saga,
        &name.name,
        &run.definition.digest,
        replica,
        &run_summary.phase,
        &run_summary.steps,
        run_summary.stuck,
        run_summary.unconfirmed,
        &summary,
        run.records.len() as i64,
    ];
    let Some(row) = database.keyed_first(sql, values).await? else { return Ok(Some(Started::Exists)) };
    let id = RunId::new(row, &run.uid).ok_or_else(|| Error::Failed("a run's uid is not hexadecimal".into()))?;
    locks::enqueue(database, &name.namespace, &run.locks, row)?;
    let mut blocker = if run.locks.is_empty() { None } else { locks::first_blocker(database, row).await? };
    if let Some(blocker) = blocker.take_if(|_| !run.waits) {
        expiry::delete(database, row)?;
        locks::release(database, row).await?;
        return Ok(Some(Started::Blocked(blocker)));
    }
    let awaits_turn = locks::take_turn(database, &name.namespace, &run.locks, row).await?;
    let obstacle = Obstacle::of(awaits_turn, blocker);
    definitions::put(database, name, row, &run.definition)?;
    run_summary.labels.iter().try_for_each(|labels| labels::add(database, name, row, labels))?;
    database.send_row(RECORD, params![row, 0, &pack(&run.records)])?;
    if run.is_declared {
        declared::add(database, name, None)?;
    }
    if run.listens {
        kept::seek(database, name)?;
    }
    Ok(Some(Started::New { id, version: Version(0), obstacle }))
}

/// With the revision of the pauses. One statement, so that all of it is of the same moment.
pub async fn history(database: &Database, id: RunId, replica: i64) -> Result<Option<(History, i64)>> {
    let sql = "SELECT history.records, runs.definition, runs.version, runs.owner, (SELECT coalesce(max(revision), 0) FROM pauses)
               FROM runs LEFT JOIN history ON history.run = runs.id
               WHERE runs.id = $1 AND runs.uid = $2 ORDER BY history.version";
    let rows: Vec<(Option<Unpacked>, (String, Ownership))> = database.query(sql, params![id.row, &id.uid()]).await?;
    let Some((definition, (version, owner, revision))) = rows.last().map(|(_, run)| run.clone()) else {
        return Ok(None);
    };
    let records = rows.into_iter().filter_map(|(records, _)| Some(records?.0)).collect();
    Ok(Some((History { records, definition, version: Version(version), is_ours: owner == Some(replica) }, revision)))
}

pub async fn append(database: &Database, id: RunId, version: Version, update: &Update) -> Result<Option<Version>> {
    // A wake-up that came while the run was still owned stands.
    const RELIST: &str =
        "UPDATE runs SET version = version + 1, bytes = bytes + $4, phase = $5, steps = $6, stuck = $7,
                          unconfirmed = $8, summary = $9, expires_at = $10, owner = CASE $11 WHEN 0 THEN owner END,
                          crashes = CASE WHEN $11 = 0 OR crashes = 6 THEN crashes ELSE 0 END,
                          wake_at = coalesce(wake_at, $12), cause = $13
                          WHERE id = $1 AND uid = $2 AND version = $3";
    const ADVANCE: &str =
        "UPDATE runs SET version = version + 1, bytes = bytes + $4 WHERE id = $1 AND uid = $2 AND version = $3";
    if update.erases {
        database.forget_old_pages()?;
    }
    let (uid, bytes) = (id.uid(), update.records.as_ref().map_or(0, String::len) as i64);
    let fence = params![id.row, &uid, version.0, bytes];
    let advanced = match &update.run_summary {
        Some(RunSummary { phase, steps, stuck, unconfirmed, summary, expires_at, sleep, cause, .. }) => {
            let (sleeps, until, summary) = (sleep.is_some(), sleep.and_then(ownership::wake_at), &pack(summary));
            let listed =
                params![phase, steps, *stuck, *unconfirmed, summary, *expires_at, sleeps, until, cause.as_ref()];
            database.keyed_write("id", RELIST, &[&fence[..], listed].concat()).await?
        }
        None => database.keyed_write("id", ADVANCE, fence).await?,
    };
    if !advanced {
        return Ok(None);
    }
    let next = version.0 + 1;
    if update.replaces {
        database.send("DELETE FROM history WHERE run = $1 AND version < $2", params![id.row, next])?;
        database.send("UPDATE runs SET bytes = $2 WHERE id = $1", params![id.row, bytes])?;
    }
    if let Some(records) = &update.records {
        database.send_row(RECORD, params![id.row, next, &pack(records)])?;
    }
    if let Some(labels) = update.run_summary.as_ref().and_then(|summary| summary.labels.as_ref()) {
        labels::replace(database, id.row, labels)?;
    }
    if let Some(definition) = &update.definition {
        definitions::change(database, id, Version(next), definition)?;
    }
    if update.erases {
        ledger::drop_responses_of(database, id)?;
        probes::forget_controls_of(database, id)?;
    }
    if update.wakes {
        database.send_row("UPDATE runs SET wake_at = 0 WHERE id = $1", params![id.row])?;
    }
    if update.seals {
        ledger::seal(database, id)?;
    }
    if update.unlock.is_some() {
        locks::release(database, id.row).await?;
    }
    Ok(Some(Version(next)))
}
