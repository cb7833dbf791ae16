//! `checkout-services NAME [ADDRESS]` runs one service. `payments` finds the bank at `$BANK_URL`, or keeps the
//! accounts itself at `$DATABASE_URL`.

use anyhow::Context;
use checkout_services::Bug;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let bank = std::env::var("BANK_URL").unwrap_or_else(|_| "http://bank".into());
    let bug = match std::env::var("BUG").unwrap_or_default().as_str() {
        "" => None,
        "refund" => Some(Bug::Refund),
        "release" => Some(Bug::Release),
        other => anyhow::bail!("BUG is refund or release, not {other}"),
    };
    let router = match (arguments.next().unwrap_or_default().as_str(), std::env::var("DATABASE_URL")) {
        ("payments", Ok(url)) => Some(checkout_services::payments_with_database(url).await),
        (name, _) => checkout_services::service(name, &bank, bug),
    };
    let router = router.context("usage: checkout-services bank|coupons|courier|inventory|orders|payments [ADDRESS]")?;
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("0.0.0.0:8080")).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = checkout_services::serve(listener, router) => Ok(result?),
        _ = terminate.recv() => Ok(()),
    }
}
