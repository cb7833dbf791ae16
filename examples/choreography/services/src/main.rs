//! `choreography-services NAME ADDRESS` runs one service of a checkout that has no coordinator. Each has a schema of
//! its own in the database at `$DATABASE_URL`, and answers an event with at most one of its own.

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, Error, NoTls};

const SCHEMA: &str = r#"
    CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, state text NOT NULL);
    CREATE TABLE IF NOT EXISTS outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
        type text NOT NULL, aggregateid text, payload jsonb, sent_at timestamptz);
    CREATE INDEX IF NOT EXISTS outbox_unsent ON outbox (seq) WHERE sent_at IS NULL;
    CREATE INDEX IF NOT EXISTS outbox_sent ON outbox (sent_at) WHERE sent_at IS NOT NULL;"#;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order {
    order_id: String,
    quantity: u32,
    amount: u32,
}

#[derive(Clone)]
struct Service {
    name: String,
    url: String,
}

/// The whole choreography: the state that an order must be in, and the one that it goes to, which is announced.
fn reaction(service: &str, heard: &str, order: &Order) -> Option<(&'static str, &'static str)> {
    Some(match (service, heard) {
        ("orders", "") => ("new", "OrderCreated"),
        ("orders", "PaymentApproved") => ("OrderCreated", "OrderConfirmed"),
        ("orders", "OutOfStock" | "StockReleased") => ("OrderCreated", "OrderCancelled"),
        ("stock", "OrderCreated") if order.quantity > 10 => ("new", "OutOfStock"),
        ("stock", "OrderCreated") => ("new", "StockReserved"),
        ("stock", "PaymentRejected") => ("StockReserved", "StockReleased"),
        ("payments", "StockReserved") if order.amount > 10_000 => ("new", "PaymentRejected"),
        ("payments", "StockReserved") => ("new", "PaymentApproved"),
        _ => return None,
    })
}

impl Service {
    async fn connect(&self) -> Result<Client, Error> {
        let (client, socket) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(socket);
        client.batch_execute(&format!("SET search_path = {}", self.name)).await?;
        Ok(client)
    }

    /// The change and its event are one transaction. A repeat finds the order in another state, and does nothing.
    async fn change(&self, order: &Order, (from, to): (&str, &str)) -> Result<(), Error> {
        let (mut database, id) = (self.connect().await?, &order.order_id);
        let transaction = database.transaction().await?;
        transaction.execute("INSERT INTO orders VALUES ($1, 'new') ON CONFLICT DO NOTHING", &[id]).await?;
        if transaction.execute("UPDATE orders SET state = $3 WHERE id = $1 AND state = $2", &[id, &from, &to]).await?
            > 0
        {
            let announce = "INSERT INTO outbox (type, aggregateid, payload) VALUES ($1, $2, $3::text::jsonb)";
            transaction.execute(announce, &[&to, id, &serde_json::json!(order).to_string()]).await?;
        }
        transaction.commit().await
    }
}

async fn react(State(service): State<Service>, headers: HeaderMap, Json(order): Json<Order>) -> Result<(), StatusCode> {
    let heard = headers.get("ce-type").and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let change = reaction(&service.name, heard, &order).ok_or(StatusCode::UNPROCESSABLE_ENTITY)?;
    service.change(&order, change).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn state(State(service): State<Service>, Path(id): Path<String>) -> Result<String, StatusCode> {
    let row = async { service.connect().await?.query_opt("SELECT state FROM orders WHERE id = $1", &[&id]).await };
    Ok(row.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.ok_or(StatusCode::NOT_FOUND)?.get(0))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).filter(|name| ["orders", "stock", "payments"].contains(&name.as_str()));
    let (name, address) =
        name.zip(std::env::args().nth(2)).context("usage: choreography-services orders|stock|payments ADDRESS")?;
    let service = Service { name, url: std::env::var("DATABASE_URL").context("set DATABASE_URL")? };
    service.connect().await?.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {}; {SCHEMA}", service.name)).await?;
    let router =
        Router::new().route("/orders", post(react)).route("/events", post(react)).route("/orders/{id}", get(state));
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, router.with_state(service)).await?)
}
