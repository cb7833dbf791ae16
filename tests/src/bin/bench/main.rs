//! Measures Sagamesh and its peers in turn, round after round, and prints medians and ratios. Run by `tests/bench`.
#![expect(clippy::unwrap_used, reason = "a benchmark whose subject fails has no figures to give")]

mod cap;
mod cluster;
mod distance;
mod engines;
mod events;
mod expressions;
mod growth;
mod headlines;
mod heavy;
mod keyed;
mod load;
mod mesh;
mod plot;
mod pods;
mod proxies;
mod report;
mod sagas;
mod stage;
mod waits;

use clap::{Parser, ValueEnum};
use stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Proxies,
    Sagas,
    Keyed,
    Events,
    Distance,
    Expressions,
    Growth,
    Heavy,
    Waits,
    Cluster,
    Pods,
}

#[derive(Parser)]
#[command(name = "tests/bench")]
struct Options {
    /// By default, all.
    parts: Vec<Part>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=50))]
    rounds: u32,
    /// How long each load lasts, after its warm-up.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Only the subjects whose names have one of these words.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// The ended runs in the grown store. A tenth as many wait for a signal, and a hundredth are stuck.
    #[arg(long, default_value_t = 1_000_000)]
    runs: u64,
    /// Put the tables and the plot in docs/performance.md.
    #[arg(long, conflicts_with_all = ["parts", "only"])]
    write: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    let parts = if options.parts.is_empty() { Part::value_variants().to_vec() } else { options.parts.clone() };
    let stage = Stage::set(options).await;
    for round in 1..=stage.options.rounds {
        eprintln!("Round {round}");
        for part in &parts {
            match part {
                Part::Proxies => proxies::round(&stage).await,
                Part::Sagas => sagas::round(&stage).await,
                Part::Keyed => keyed::round(&stage, round).await,
                Part::Events => events::round(&stage).await,
                Part::Expressions => expressions::round(&stage).await,
                Part::Distance => distance::round(&stage).await,
                Part::Growth | Part::Heavy | Part::Waits | Part::Cluster | Part::Pods => {}
            }
        }
    }
    if parts.contains(&Part::Heavy) {
        heavy::measure(&stage).await;
    }
    if parts.contains(&Part::Waits) {
        waits::measure(&stage).await;
    }
    // These build something large, and then take their own rounds on it.
    if parts.contains(&Part::Growth) {
        growth::measure(&stage).await;
    }
    if parts.contains(&Part::Cluster) {
        cluster::on_new_cluster(&stage, cluster::measure).await;
    }
    if parts.contains(&Part::Pods) {
        cluster::on_new_cluster(&stage, pods::measure).await;
    }

    let tables = headlines::table(&stage.report) + &stage.report.tables() + &stage.conditions().await;
    println!("{tables}");
    if stage.options.write {
        report::write(&tables, &plot::draw(&stage.report));
    }
}
