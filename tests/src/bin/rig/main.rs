//! The programs that the tests run beside Sagamesh's own.
#![expect(clippy::unwrap_used, reason = "in a test's support, as in a test, a failure is a panic")]

mod echo;
mod freeze;
mod load;
mod operator;
mod shop;
mod streams;

use clap::Parser;
use sagamesh_tests::{event_soak, soak};

/// The operator's, since `rig operator` is measured in its place.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// A server for pods, which tells who it is and what it was sent.
    Echo(echo::Options),
    /// Writes the fixtures of a release: its stores and its frames.
    Freeze(freeze::Options),
    /// Steady calls from within a pod.
    Load(load::Options),
    /// The operator's server and engine, with a fixed topology in place of Kubernetes.
    Operator(operator::Options),
    /// The soak's services.
    Shop(shop::Options),
    /// Checkouts while processes are killed at random.
    Soak(soak::Options),
    /// Events from an outbox to two consumers, while processes are killed at random.
    EventSoak(event_soak::Options),
    /// Many sidecars' streams, from one pod.
    Streams(streams::Options),
}

fn main() {
    sagamesh_server::runtime().unwrap().block_on(run(Command::parse()));
}

async fn run(command: Command) {
    match command {
        Command::Echo(options) => echo::run(options).await,
        Command::Freeze(options) => freeze::run(options).await,
        Command::Load(options) => load::run(options).await,
        Command::Operator(options) => operator::run(options).await,
        Command::Shop(options) => shop::run(options).await,
        Command::Streams(options) => streams::run(options).await,
        Command::EventSoak(options) => println!("{}", event_soak::run(options).await),
        Command::Soak(options) => println!("{}", soak::run(options).await),
    }
}
