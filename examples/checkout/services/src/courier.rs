//! Books deliveries, except to `nowhere`, and estimates them. `PUT /outage` breaks the estimates until
//! `DELETE /outage`.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post, put},
};
use serde_json::{Value, json};

use crate::Shared;

#[derive(Default)]
struct Courier {
    /// The order of each.
    deliveries: Vec<Value>,
    is_out: bool,
}

pub fn router() -> Router {
    let switch = |is_out| async move |State(courier): Shared<Courier>| courier.lock().is_out = is_out;
    Router::new()
        .route("/deliveries", post(book))
        .route("/deliveries/by-order/{order}", get(by_order))
        .route("/estimate", get(estimate))
        .route("/outage", put(switch(true)).delete(switch(false)))
        .with_state(Arc::default())
}

async fn book(State(courier): Shared<Courier>, Json(delivery): Json<Value>) -> (StatusCode, Json<Value>) {
    if delivery["address"] == "nowhere" {
        return (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"error": "no delivery to this address"})));
    }
    let mut courier = courier.lock();
    courier.deliveries.push(delivery["order"].clone());
    (StatusCode::CREATED, tracking(courier.deliveries.len() - 1))
}

fn tracking(delivery: usize) -> Json<Value> {
    Json(json!({"tracking": format!("parcel-{}", delivery + 1)}))
}

async fn by_order(State(courier): Shared<Courier>, Path(order): Path<String>) -> Result<Json<Value>, StatusCode> {
    courier.lock().deliveries.iter().position(|delivery| *delivery == order).map(tracking).ok_or(StatusCode::NOT_FOUND)
}

async fn estimate(State(courier): Shared<Courier>) -> Result<Json<Value>, StatusCode> {
    if courier.lock().is_out { Err(StatusCode::INTERNAL_SERVER_ERROR) } else { Ok(Json(json!({"minutes": 35}))) }
}
