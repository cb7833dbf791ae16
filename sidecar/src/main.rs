//! `sagamesh-sidecar`

use anyhow::Context;
use clap::{Parser, Subcommand};
use sagamesh_net::telemetry::{self, LogFilter, LogFormat};
use sagamesh_sidecar::pod;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The Sagamesh sidecar. The operator injects it and gives it its settings.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A level, with further ones for modules, as in info,sagamesh_engine=debug.
    #[arg(long, env = "SAGAMESH_LOG", default_value = "info")]
    log: LogFilter,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Proxy the pod's traffic.
    Run(pod::Settings),
    /// Redirect the pod's connections to the sidecar. Needs NET_ADMIN.
    Redirect {
        #[arg(long, value_delimiter = ',')]
        skip_ports: Vec<u16>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    telemetry::log(arguments.log, LogFormat::Json);
    match arguments.command {
        Command::Run(settings) => {
            rlimit::increase_nofile_limit(1 << 18).context("cannot raise the limit of open files")?;
            Ok(pod::run(settings).await?)
        }
        Command::Redirect { skip_ports } => {
            pod::redirect::install(&skip_ports).context("cannot redirect the pod's traffic")
        }
    }
}
