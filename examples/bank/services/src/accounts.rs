//! Keeps the balances, in cents. It calls no one: each change adds a row to its outbox, in the same transaction.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post, put},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::{Client, Error, NoTls, Transaction, error::SqlState};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS movements (account text, reference text, amount bigint, PRIMARY KEY (account, reference));
    CREATE TABLE IF NOT EXISTS outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
        type text NOT NULL, aggregateid text, payload jsonb, sent_at timestamptz);
    CREATE INDEX IF NOT EXISTS outbox_unsent ON outbox (seq) WHERE sent_at IS NULL;
    CREATE INDEX IF NOT EXISTS outbox_sent ON outbox (sent_at) WHERE sent_at IS NOT NULL;";

pub async fn router(url: String) -> Result<Router, Error> {
    let mut database = connect(&url).await;
    while let Err(error) = database {
        eprintln!("waiting for the database: {error}");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        database = connect(&url).await;
    }
    database?.batch_execute(SCHEMA).await?;
    Ok(Router::new()
        .route("/accounts/{account}", get(balance))
        .route("/accounts/{account}/movements/{reference}", put(book))
        .route("/transfers/{reference}", put(transfer))
        .route("/accounts/{account}/movements/{reference}/return", post(return_debit))
        .with_state(url))
}

async fn connect(url: &str) -> Result<Client, Error> {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(socket);
    Ok(client)
}

type Answer<T = ()> = Result<T, StatusCode>;

fn failed(error: Error) -> StatusCode {
    // Two transfers that cross can deadlock. One is rolled back, and may be sent again.
    let is_deadlock = error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED);
    if is_deadlock { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::INTERNAL_SERVER_ERROR }
}

/// This is all that the service does for Sagamesh.
async fn announce(transaction: &Transaction<'_>, kind: &str, account: &str, data: Value) -> Answer {
    let insert = "INSERT INTO outbox (type, aggregateid, payload) VALUES ($1, $2, $3::text::jsonb)";
    transaction.execute(insert, &[&kind, &account, &data.to_string()]).await.map(drop).map_err(failed)
}

/// Returns the new balance, unless this reference was booked before.
async fn record(transaction: &Transaction<'_>, account: &str, reference: &str, amount: i64) -> Answer<Option<i64>> {
    let movement = "INSERT INTO movements VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    if transaction.execute(movement, &[&account, &reference, &amount]).await.map_err(failed)? == 0 {
        return Ok(None);
    }
    // The account's row is locked before its event gets a number, so an account's events are numbered in order.
    let add = "INSERT INTO accounts VALUES ($1, $2)
        ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + $2 RETURNING balance";
    let balance = transaction.query_one(add, &[&account, &amount]).await.map_err(failed)?.get(0);
    let data = json!({"account": account, "reference": reference, "amount": amount, "balance": balance});
    announce(transaction, "MovementRecorded", account, data).await.map(|()| Some(balance))
}

async fn balance(State(url): State<String>, Path(account): Path<String>) -> Answer<Json<i64>> {
    let database = connect(&url).await.map_err(failed)?;
    let row = database.query_opt("SELECT balance FROM accounts WHERE id = $1", &[&account]).await.map_err(failed)?;
    Ok(Json(row.map_or(0, |row| row.get(0))))
}

#[derive(Deserialize)]
struct Movement {
    amount: i32,
}

async fn book(
    State(url): State<String>,
    Path((account, reference)): Path<(String, String)>,
    Json(it): Json<Movement>,
) -> Answer {
    let mut database = connect(&url).await.map_err(failed)?;
    let transaction = database.transaction().await.map_err(failed)?;
    record(&transaction, &account, &reference, it.amount.into()).await?;
    transaction.commit().await.map_err(failed)
}

#[derive(Deserialize)]
struct Transfer {
    from: String,
    to: String,
    amount: u32,
}

async fn transfer(State(url): State<String>, Path(reference): Path<String>, Json(it): Json<Transfer>) -> Answer {
    let mut database = connect(&url).await.map_err(failed)?;
    let transaction = database.transaction().await.map_err(failed)?;
    let left = record(&transaction, &it.from, &reference, -i64::from(it.amount)).await?;
    if left.is_some_and(|balance| balance < 0) || it.from == it.to {
        // The transaction is rolled back, and its event with it.
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    record(&transaction, &it.to, &reference, it.amount.into()).await?;
    transaction.commit().await.map_err(failed)
}

/// The payer's bank takes back a direct debit that was credited here.
async fn return_debit(State(url): State<String>, Path((account, reference)): Path<(String, String)>) -> Answer {
    let mut database = connect(&url).await.map_err(failed)?;
    let transaction = database.transaction().await.map_err(failed)?;
    let find = "SELECT amount FROM movements WHERE account = $1 AND reference = $2 AND amount > 0";
    let debit = transaction.query_opt(find, &[&account, &reference]).await.map_err(failed)?;
    let amount: i64 = debit.ok_or(StatusCode::NOT_FOUND)?.get(0);
    let data = json!({"account": account, "reference": reference, "amount": amount});
    announce(&transaction, "DebitReturned", &account, data).await?;
    transaction.commit().await.map_err(failed)
}
