//! An order is pending until it is confirmed or cancelled.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{post, put},
};
use serde_json::{Value, json};

use crate::Shared;

type Orders = HashMap<String, Value>;

pub fn router() -> Router {
    Router::new()
        .route("/orders/{id}", put(create).get(show))
        .route("/orders/{id}/confirm", post(async |orders, id, Json(details)| close(orders, id, "confirmed", details)))
        .route("/orders/{id}/cancel", post(async |orders, id, Json(details)| close(orders, id, "cancelled", details)))
        .with_state(Arc::default())
}

async fn create(State(orders): Shared<Orders>, Path(id): Path<String>) -> StatusCode {
    orders.lock().entry(id).or_insert_with(|| json!({"status": "pending"}));
    StatusCode::CREATED
}

async fn show(State(orders): Shared<Orders>, Path(id): Path<String>) -> Result<Json<Value>, StatusCode> {
    orders.lock().get(&id).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

fn close(State(orders): Shared<Orders>, Path(id): Path<String>, status: &str, details: Value) -> StatusCode {
    let mut orders = orders.lock();
    let Some(order) = orders.get_mut(&id) else { return StatusCode::NOT_FOUND };
    *order = json!({"status": status, "details": details});
    StatusCode::OK
}
