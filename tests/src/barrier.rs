//! A service's database, with a barrier's table and the books of `rig shop`.

use serde_json::{Value, json};

use crate::postgres::Postgres;

pub const TABLE: &str = "CREATE TABLE sagamesh_barrier (token text PRIMARY KEY, response jsonb, created_at timestamptz NOT NULL DEFAULT now())";
pub const INSERT: &str = "INSERT INTO sagamesh_barrier (token, response) VALUES ($1, $2::text::jsonb)";

pub async fn database() -> Postgres {
    let postgres = Postgres::start_with(&["--max_connections=400"]).await;
    postgres.sql(&format!("{TABLE}; CREATE TABLE books (number bigserial PRIMARY KEY, line text NOT NULL)")).await;
    postgres
}

/// One line for each request that took effect, in order.
pub async fn books(postgres: &Postgres) -> String {
    postgres.sql("SELECT line FROM books ORDER BY number").await
}

pub async fn tombstones(postgres: &Postgres) -> usize {
    postgres
        .sql("SELECT count(*) FROM sagamesh_barrier WHERE created_at = 'infinity' AND token !~ '^0{8}'")
        .await
        .parse()
        .unwrap()
}

/// The sections of a CircuitPolicy, whose URL is in the Secret `books`.
pub fn sections() -> Value {
    json!({"idempotency": {"barrier": {"postgres": {"urlFrom": {"name": "books", "key": "url"}}}}})
}
