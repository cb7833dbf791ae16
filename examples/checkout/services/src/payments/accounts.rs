//! `payments` with the cards' accounts in a PostgreSQL of its own, and a barrier. It still deduplicates nothing.
//!
//! The test cards work as they do at the bank. There is one more: `shaky` dies before its commit, every other time.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::{Client, Error, NoTls, Transaction};

use super::misbehave;
use crate::{HangUp, bank::OPENING_BALANCE};

/// The lock keeps two replicas from creating the tables at once.
const SCHEMA: &str = "SELECT pg_advisory_xact_lock(0);
    CREATE TABLE IF NOT EXISTS charges (
        id text PRIMARY KEY DEFAULT 'ch-' || gen_random_uuid(), order_id text, card text, amount bigint, refunded bool DEFAULT false);
    CREATE TABLE IF NOT EXISTS sagamesh_barrier (
        token text PRIMARY KEY, response jsonb, created_at timestamptz NOT NULL DEFAULT now())";
const SPENT: &str =
    "SELECT coalesce(sum(amount) FILTER (WHERE NOT refunded), 0)::bigint, count(*) FROM charges WHERE card = $1";

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        eprintln!("{:?}", self.0);
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}

async fn connect(url: &str) -> Result<Client, Error> {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(socket);
    Ok(client)
}

/// Waits for the database.
pub async fn router(url: String) -> Router {
    while let Err(error) = async { connect(&url).await?.batch_execute(SCHEMA).await }.await {
        eprintln!("waiting for the database: {error}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Router::new()
        .route("/charges", post(charge))
        .route("/charges/{id}/refund", post(refund))
        .route("/charges/by-order/{order}", get(by_order))
        .route("/cards/{card}", get(statement))
        .with_state(url)
}

/// All that the service does for Sagamesh.
async fn insert_token(transaction: &Transaction<'_>, headers: &HeaderMap, response: &Value) -> Result<(), Error> {
    if let Some(token) = headers.get("sagamesh-barrier").and_then(|token| token.to_str().ok()) {
        let insert = "INSERT INTO sagamesh_barrier (token, response) VALUES ($1, $2::text::jsonb)";
        transaction.execute(insert, &[&token, &response.to_string()]).await?;
    }
    Ok(())
}

#[derive(Deserialize)]
struct Charge {
    order: String,
    card: String,
    amount: u32,
}

async fn charge(
    State(url): State<String>,
    headers: HeaderMap,
    Json(charge): Json<Charge>,
) -> Result<Response, Failure> {
    static HAS_DIED: AtomicBool = AtomicBool::new(false);
    let (Charge { order, card, .. }, amount) = (&charge, i64::from(charge.amount));
    let mut database = connect(&url).await?;
    let transaction = database.transaction().await?;
    transaction.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[card]).await?;
    let spent: i64 = transaction.query_one(SPENT, &[card]).await?.get(0);
    if card.starts_with("declined") || spent + amount > OPENING_BALANCE as i64 {
        return Ok((StatusCode::PAYMENT_REQUIRED, Json(json!({"error": "card declined"}))).into_response());
    }
    let insert = "INSERT INTO charges (order_id, card, amount) VALUES ($1, $2, $3) RETURNING id";
    let body = json!({"id": transaction.query_one(insert, &[order, card, &amount]).await?.get::<_, String>(0)});
    insert_token(&transaction, &headers, &body).await?;
    if card.starts_with("shaky") && !HAS_DIED.fetch_not(Relaxed) {
        return Ok(Extension(HangUp).into_response());
    }
    transaction.commit().await?;
    Ok(misbehave(card, (StatusCode::CREATED, Json(body)).into_response()).await)
}

async fn refund(State(url): State<String>, headers: HeaderMap, Path(id): Path<String>) -> Result<Response, Failure> {
    let mut database = connect(&url).await?;
    let transaction = database.transaction().await?;
    if transaction.execute("UPDATE charges SET refunded = true WHERE id = $1", &[&id]).await? == 0 {
        return Ok(StatusCode::NOT_FOUND.into_response());
    }
    let body = json!({"id": id, "refunded": true});
    insert_token(&transaction, &headers, &body).await?;
    transaction.commit().await?;
    Ok(Json(body).into_response())
}

async fn by_order(State(url): State<String>, Path(order): Path<String>) -> Result<Response, Failure> {
    let found = connect(&url).await?.query("SELECT id FROM charges WHERE order_id = $1", &[&order]).await?;
    let body = found.first().map(|row| Json(json!({"id": row.get::<_, String>(0)})));
    Ok(body.ok_or(StatusCode::NOT_FOUND).into_response())
}

async fn statement(State(url): State<String>, Path(card): Path<String>) -> Result<Json<Value>, Failure> {
    let row = connect(&url).await?.query_one(SPENT, &[&card]).await?;
    Ok(Json(json!({"balance": OPENING_BALANCE as i64 - row.get::<_, i64>(0), "charges": row.get::<_, i64>(1)})))
}
