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

use crate::{Bug, Shared};

/// Of every article.
const OPENING_STOCK: u64 = 100;

#[derive(Deserialize)]
struct Reservation {
    order: String,
    sku: String,
    quantity: u64,
}

pub fn router(bug: Option<Bug>) -> Router {
    Router::new()
        .route("/reservations", post(reserve))
        .route("/reservations/{order}/{sku}", delete(async move |all, which| release(all, which, bug)))
        .route("/stock/{sku}", get(show))
        .with_state(Arc::default())
}

fn available(reservations: &[Reservation], sku: &str) -> u64 {
    OPENING_STOCK
        - reservations
            .iter()
            .filter(|reservation| reservation.sku == sku)
            .map(|reservation| reservation.quantity)
            .sum::<u64>()
}

async fn reserve(State(reservations): Shared<Vec<Reservation>>, Json(wanted): Json<Reservation>) -> StatusCode {
    let mut reservations = reservations.lock();
    if wanted.quantity > available(&reservations, &wanted.sku) {
        return StatusCode::CONFLICT;
    }
    reservations.push(wanted);
    StatusCode::CREATED
}

fn release(State(reservations): Shared<Vec<Reservation>>, Path(which): Path<(String, String)>, bug: Option<Bug>) {
    for reservation in reservations
        .lock()
        .iter_mut()
        .filter(|reservation| (&reservation.order, &reservation.sku) == (&which.0, &which.1))
    {
        reservation.quantity = if bug == Some(Bug::Release) { reservation.quantity.saturating_sub(1) } else { 0 };
    }
}

async fn show(State(reservations): Shared<Vec<Reservation>>, Path(sku): Path<String>) -> Json<Value> {
    Json(json!({"available": available(&reservations.lock(), &sku)}))
}
