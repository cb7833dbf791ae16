//! `bank-services NAME [ADDRESS]` runs one service. `accounts` finds its database at `$DATABASE_URL`.

mod accounts;
mod consumers;

use anyhow::{Context, bail};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let router = match std::env::args().nth(1).as_deref() {
        Some("accounts") => accounts::router(std::env::var("DATABASE_URL").context("set DATABASE_URL")?).await?,
        Some("compliance") => consumers::compliance(),
        Some("fraud") => consumers::fraud(),
        Some("notifications") => consumers::notifications(),
        _ => bail!("usage: bank-services accounts|compliance|fraud|notifications [ADDRESS]"),
    };
    let listener = TcpListener::bind(std::env::args().nth(2).as_deref().unwrap_or("0.0.0.0:8080")).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let terminated = async move { terminate.recv().await.unwrap_or_default() };
    Ok(axum::serve(listener, router).with_graceful_shutdown(terminated).await?)
}
