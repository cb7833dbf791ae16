//! `sagamesh store`

use anyhow::Context;

use super::Report;
use crate::show;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a store that is not in use into an empty one, and verify the copy.
    Copy {
        /// An SQLite file or a postgres:// URL.
        #[arg(long, value_name = "URL_OR_FILE", env = "SAGAMESH_COPY_FROM", hide_env_values = true)]
        from: String,
        /// The same.
        #[arg(long, value_name = "URL_OR_FILE", env = "SAGAMESH_COPY_TO", hide_env_values = true)]
        to: String,
    },
}

pub async fn run(Command::Copy { from, to }: Command) -> anyhow::Result<Report> {
    let (from, to) =
        (from.parse().context("--from takes a file or a URL")?, to.parse().context("--to takes a file or a URL")?);
    let tables = sagamesh_store::copy(from, to).await.context("nothing was copied")?;
    let rows = Vec::from_iter(tables.into_iter().map(|(table, rows)| [table, rows.to_string()]));
    Ok(format!("Copied and verified these rows:\n{}", show::table("  ", &rows)).into())
}
