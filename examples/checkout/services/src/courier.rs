//! Books deliveries, except to `nowhere`, and estimates them. `PUT /outage` breaks the estimates until
//! `DELETE /outage`.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{get, post, put},
};
use serde_json::{Value, json};

use crate::Shared;

#[derive(Default)]
struct Courier {
    deliveries: u64,
    is_out: bool,
}

pub fn router() -> Router {
    let switch = |is_out| async move |State(courier): Shared<Courier>| courier.lock().is_out = is_out;
    Router::new()
        .route("/deliveries", post(book))
        .route("/estimate", get(estimate))
        .route("/outage", put(switch(true)).delete(switch(false)))
        .with_state(Arc::default())
}

async fn book(State(courier): Shared<Courier>, Json(delivery): Json<Value>) -> (StatusCode, Json<Value>) {
    if delivery["address"] == "nowhere" {
        return (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"error": "no delivery to this address"})));
    }
    let mut courier = courier.lock();
    courier.deliveries += 1;
    (StatusCode::CREATED, Json(json!({"tracking": format!("parcel-{}", courier.deliveries)})))
}

async fn estimate(State(courier): Shared<Courier>) -> Result<Json<Value>, StatusCode> {
    if courier.lock().is_out { Err(StatusCode::INTERNAL_SERVER_ERROR) } else { Ok(Json(json!({"minutes": 35}))) }
}
