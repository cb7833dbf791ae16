//! The programs that the tests run beside Sagamesh's own.
#![expect(clippy::unwrap_used, reason = "in a test's support, as in a test, a failure is a panic")]

mod echo;
mod load;
mod operator;
mod shop;

use clap::Parser;
use sagamesh_tests::soak;

#[derive(Parser)]
enum Command {
    /// A server for pods, which tells who it is and what it was sent.
    Echo(echo::Options),
    /// Steady calls from within a pod.
    Load(load::Options),
    /// The operator's server and engine, with a fixed topology in place of Kubernetes.
    Operator(operator::Options),
    /// The soak's services.
    Shop(shop::Options),
    /// Checkouts while processes are killed at random.
    Soak(soak::Options),
}

#[tokio::main]
async fn main() {
    match Command::parse() {
        Command::Echo(options) => echo::run(options).await,
        Command::Load(options) => load::run(options).await,
        Command::Operator(options) => operator::run(options).await,
        Command::Shop(options) => shop::run(options).await,
        Command::Soak(options) => println!("{}", soak::run(options).await),
    }
}
