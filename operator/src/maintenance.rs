//! What the operator's program can do to its store, in place of serving.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use sagamesh_net::{
    backoff::BackoffExt,
    telemetry::{self, LogFormat},
};
use sagamesh_store::{CopyError, Error, Location, backup};

use crate::store::{self, Address};

#[derive(clap::Parser)]
pub enum Command {
    /// Writes a backup of the SQLite store to standard output.
    BackUp(Address),
    /// Reads a backup from standard input. It takes the SQLite store's place at the next start.
    Restore(Address),
    /// Copies an SQLite file into the store, once the operator that uses it has stopped.
    CarryOver {
        file: PathBuf,
        #[command(flatten)]
        address: Address,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::BackUp(address) => {
                backup::write(&file_of(&address)?, &mut io::stdout().lock()).context("cannot back up")
            }
            Self::Restore(address) => {
                backup::stage(&file_of(&address)?, &mut io::stdin().lock()).context("cannot restore this backup")?;
                println!("The backup is whole. It takes the store's place when the operator restarts.");
                Ok(())
            }
            Self::CarryOver { file, address } => carry_over(&file, &address).await,
        }
    }
}

fn file_of(address: &Address) -> anyhow::Result<PathBuf> {
    match address.location()? {
        Location::Sqlite(path) => Ok(path),
        Location::Postgres(_) => anyhow::bail!("the store is in PostgreSQL; use pg_dump and psql"),
    }
}

async fn carry_over(file: &Path, address: &Address) -> anyhow::Result<()> {
    telemetry::log("info".parse().map_err(anyhow::Error::msg)?, LogFormat::Json);
    let mut failures = 0;
    loop {
        match sagamesh_store::copy(Location::Sqlite(file.into()), address.location()?).await {
            Ok(tables) => break tracing::info!(?tables, "the store has been carried over"),
            Err(error @ (CopyError::Source(Error::InUse(_)) | CopyError::Target(Error::Disconnected(_)))) => {
                tracing::warn!(%error, "waiting to carry the store over")
            }
            // An earlier try may have been committed. If the target is another store, the operator notices that.
            Err(error @ CopyError::TargetUsed) => break tracing::warn!(%error, "nothing is carried over"),
            Err(error) => return Err(error).context("cannot carry the store over"),
        }
        failures += 1;
        store::RETRY.sleep(failures).await;
    }
    Ok(())
}
