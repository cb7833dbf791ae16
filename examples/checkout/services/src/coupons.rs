//! Each coupon takes 500 off one order.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, put},
};
use serde_json::{Value, json};

use crate::Shared;

/// The order that used each coupon.
type Uses = HashMap<String, String>;

pub fn router() -> Router {
    Router::new()
        .route("/coupons/{code}", get(show))
        .route("/coupons/{code}/uses/{order}", put(redeem).delete(give_back))
        .with_state(Arc::default())
}

async fn redeem(State(uses): Shared<Uses>, Path((code, order)): Path<(String, String)>) -> (StatusCode, Json<Value>) {
    if *uses.lock().entry(code).or_insert_with(|| order.clone()) == order {
        (StatusCode::OK, Json(json!({"discount": 500})))
    } else {
        (StatusCode::CONFLICT, Json(json!({"error": "already used"})))
    }
}

async fn give_back(State(uses): Shared<Uses>, Path((code, order)): Path<(String, String)>) {
    uses.lock().retain(|used, by| (used, &*by) != (&code, &order));
}

async fn show(State(uses): Shared<Uses>, Path(code): Path<String>) -> Json<Value> {
    Json(json!({"usedBy": uses.lock().get(&code)}))
}
