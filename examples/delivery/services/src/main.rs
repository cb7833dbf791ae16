//! `delivery-services NAME [ADDRESS]` runs one service. Each keeps its own data, in memory.

mod auth;
mod catalog;
mod monolith;
mod notifications;

use std::sync::Arc;

use anyhow::bail;
use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::put,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

type Shared<T> = State<Arc<Mutex<T>>>;

/// The gateway fills this header from the token, and no client can set it.
fn user(headers: &HeaderMap) -> String {
    headers.get("x-user").and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}

/// Declines anything over 10000 cents.
fn payments() -> Router {
    let charge = async |Json(charge): Json<Value>| {
        if charge["amount"].as_u64() <= Some(10_000) { StatusCode::OK } else { StatusCode::PAYMENT_REQUIRED }
    };
    Router::new().route("/charges/{order}", put(charge))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let router = match std::env::args().nth(1).as_deref() {
        Some("auth") => auth::router()?,
        Some("catalog") => catalog::router(),
        Some("monolith") => monolith::router(),
        Some("notifications") => notifications::router(std::env::var_os("BUG").is_some()),
        Some("payments") => payments(),
        _ => bail!("usage: delivery-services auth|catalog|monolith|notifications|payments [ADDRESS]"),
    };
    let listener = TcpListener::bind(std::env::args().nth(2).unwrap_or("0.0.0.0:8080".into())).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(axum::serve(listener, router)
        .with_graceful_shutdown(async move { terminate.recv().await.unwrap_or_default() })
        .await?)
}
