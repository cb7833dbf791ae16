//! `sagamesh`

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use sagamesh_cli::{
    client::Target,
    commands::{self, check, dashboard, describe, events, explain, graph, pause, repair, runs, start, store},
    dev, doctor, drill,
};
use sagamesh_net::{
    drain::termination,
    telemetry::{self, LogFormat},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Sagas that end done or undone, and calls that are safe to retry.
#[derive(Parser)]
#[command(name = "sagamesh", version)]
struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run sagas and policies against local processes, without a cluster.
    Dev(Box<dev::Options>),
    /// Validate manifests without a cluster.
    Check(check::Options),
    /// Draw a Saga, as Markdown with a Mermaid diagram.
    Graph(graph::Options),
    /// Try a Saga against local services with a fault at each step, and check what each run leaves behind.
    Drill(drill::Options),
    /// Check a cluster, before or after an install, and name the remedy for each finding. It changes nothing.
    Doctor,
    /// Say what an error code or an alert means, and what to do about it.
    Explain(explain::Options),
    /// Work on a store directly.
    #[command(subcommand)]
    Store(store::Command),
    /// Print the completions for a shell, as in: source <(sagamesh completion bash)
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
    #[command(flatten)]
    Remote(Remote),
}

#[derive(Subcommand)]
enum Remote {
    /// Open the pages for finding and repairing runs.
    Dashboard(dashboard::Options),
    /// Start a run.
    Start(start::Options),
    /// List runs, newest first.
    Runs(runs::Options),
    /// Show a run, its timeline, and what to do about it.
    Describe(describe::Options),
    /// Deliver a signal that a run awaits.
    Signal(commands::signal::Options),
    /// Undo a run that has not passed its point of no return.
    Cancel(repair::Options),
    /// Send a stuck call again, under a new key. If its outcome is unknown, it may take effect twice.
    Retry(repair::Retry),
    /// Say what became of the call that a run is stuck on.
    Resolve(repair::Resolve),
    /// End a run as it stands, and release its locks.
    Abandon(repair::Options),
    /// Remove an ended run's input, requests, responses and labels, and those of its children. Its id and phase stay.
    Erase(repair::Options),
    /// Stop calls, timeouts and the reading of events. Starts, signals and repairs are still taken.
    Pause(pause::Options),
    /// End a pause. After a store has gone back, first read `sagamesh explain SagameshStoreWentBack`.
    Resume(pause::Options),
    /// Show how events are flowing, or list those that a Subscription could not deliver.
    Events(events::Options),
    /// Deliver an event again that was held or dead-lettered.
    Replay(events::Replay),
}

fn main() -> ExitCode {
    let runtime = sagamesh_server::runtime().map_err(Into::into);
    match runtime.and_then(|runtime| runtime.block_on(run(Arguments::parse()))) {
        Ok(report) => {
            // A reader that has gone, such as `head`, is no failure.
            drop(std::io::stdout().write_all(report.text.as_bytes()));
            if report.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Arguments { target, command }: Arguments) -> anyhow::Result<commands::Report> {
    let remote = match command {
        Command::Check(options) => return Ok(check::run(&options)?),
        Command::Graph(options) => return Ok(graph::run(&options, target.namespace.as_deref())?),
        Command::Drill(options) => return drill::run(options, target.namespace.as_deref()).await,
        Command::Explain(options) => return Ok(explain::run(options)?),
        Command::Doctor => return Ok(doctor::run(target).await?),
        Command::Store(command) => return store::run(command).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sagamesh", &mut script);
            return Ok(String::from_utf8(script)?.into());
        }
        Command::Remote(remote) => remote,
        Command::Dev(options) => {
            telemetry::log(options.log.clone(), LogFormat::Text);
            rlimit::increase_nofile_limit(1 << 16)?;
            let dev = dev::Dev::launch(*options).await?;
            print!("{dev}");
            termination().await?;
            dev.stop().await;
            return Ok(String::new().into());
        }
    };
    let has_namespace = target.namespace.is_some();
    let client = target.connect().await?;
    Ok(match remote {
        Remote::Dashboard(options) => return dashboard::run(client, options).await,
        Remote::Start(options) => start::run(&client, options).await,
        Remote::Runs(options) => runs::run(&client, options).await,
        Remote::Describe(options) => describe::run(&client, options).await,
        Remote::Signal(options) => commands::signal::run(&client, options).await,
        Remote::Cancel(options) => repair::run(&client, "cancel", options).await,
        Remote::Retry(options) => repair::retry(&client, options).await,
        Remote::Abandon(options) => repair::run(&client, "abandon", options).await,
        Remote::Erase(options) => repair::run(&client, "erase", options).await,
        Remote::Pause(options) => pause::run(&client, "pause", has_namespace, options).await,
        Remote::Resume(options) => pause::run(&client, "resume", has_namespace, options).await,
        Remote::Events(options) => events::list(&client, options).await,
        Remote::Replay(options) => events::replay(&client, options).await,
        Remote::Resolve(options) => repair::resolve(&client, options).await,
    }?)
}
