//! The store's format. A released migration is never edited; a change is a new file at the end of the list.

use crate::{
    Error, Result,
    database::{Database, params},
};

const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
pub const VERSION: &str = "SELECT coalesce(max(version), 0) FROM format";

pub fn refuse_newer(found: i64) -> Result<()> {
    let known = MIGRATIONS.len() as i64;
    if found > known { Err(Error::TooNew { found, known }) } else { Ok(()) }
}

/// Returns the format that it found. No other replica gets past this until the transaction ends.
pub async fn apply(database: &Database) -> Result<i64> {
    database.exclude_other_replicas();
    database.execute("CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL)", &[]).await?;
    let found = database.first(VERSION, &[]).await?.unwrap_or(0);
    refuse_newer(found)?;
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        database.script(migration).await?;
        database.execute("INSERT INTO format VALUES ($1)", params![version]).await?;
    }
    let identify = "INSERT INTO identity SELECT $1, 0 WHERE NOT EXISTS (SELECT 1 FROM identity)";
    database.execute(identify, params![fastrand::i64(1..)]).await?;
    Ok(found)
}
