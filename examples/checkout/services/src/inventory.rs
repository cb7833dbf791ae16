//! Stock, and reservations against it.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{delete, get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;

/// Of every article.
const OPENING_STOCK: u64 = 100;

#[derive(Deserialize)]
struct Reservation {
    order: String,
    sku: String,
    quantity: u64,
}

pub fn router() -> Router {
    Router::new()
        .route("/reservations", post(reserve))
        .route("/reservations/{order}/{sku}", delete(release))
        .route("/stock/{sku}", get(show))
        .with_state(Arc::default())
}

fn available(reservations: &[Reservation], sku: &str) -> u64 {
    OPENING_STOCK - reservations.iter().filter(|it| it.sku == sku).map(|it| it.quantity).sum::<u64>()
}

async fn reserve(State(reservations): Shared<Vec<Reservation>>, Json(wanted): Json<Reservation>) -> StatusCode {
    let mut reservations = reservations.lock();
    if wanted.quantity > available(&reservations, &wanted.sku) {
        return StatusCode::CONFLICT;
    }
    reservations.push(wanted);
    StatusCode::CREATED
}

async fn release(State(reservations): Shared<Vec<Reservation>>, Path((order, sku)): Path<(String, String)>) {
    reservations.lock().retain(|it| (&it.order, &it.sku) != (&order, &sku));
}

async fn show(State(reservations): Shared<Vec<Reservation>>, Path(sku): Path<String>) -> Json<Value> {
    Json(json!({"available": available(&reservations.lock(), &sku)}))
}
