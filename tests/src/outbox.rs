//! A service's database, with the outbox table that the manual gives.

use tokio_postgres::{Client, NoTls};

use crate::{postgres::Postgres, repository};

pub const INSERT: &str = "INSERT INTO outbox (type, aggregateid, payload) VALUES ($1, $2, $3::text::jsonb)";

pub async fn connect(postgres: &Postgres) -> Client {
    let (client, socket) = tokio_postgres::connect(&postgres.url(), NoTls).await.unwrap();
    tokio::spawn(socket);
    client
}

pub async fn database() -> (Postgres, Client) {
    let manual = std::fs::read_to_string(repository().join("docs/reference/events.md")).unwrap();
    let postgres = Postgres::start().await;
    let client = connect(&postgres).await;
    client.batch_execute(manual.split("```sql").nth(1).unwrap().split("```").next().unwrap()).await.unwrap();
    (postgres, client)
}

pub async fn count(client: &Client, condition: &str) -> i64 {
    client.query_one(&format!("SELECT count(*) FROM outbox WHERE {condition}"), &[]).await.unwrap().get(0)
}

/// The spec of an Outbox to the topic `news`, whose URL is in the Secret `db`.
pub fn spec() -> serde_json::Value {
    serde_json::json!({"postgres": {"urlFrom": {"name": "db", "key": "url"}}, "topic": "news"})
}
