//! Orders, deliveries and notifications, all in one.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::{get, put},
};
use serde::{Deserialize, Serialize};

use crate::{Shared, user};

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    menu: String,
    dishes: Vec<String>,
    #[serde(skip_deserializing)]
    courier: Option<String>,
}

#[derive(Default)]
struct Everything {
    /// By user and id.
    orders: BTreeMap<(String, String), Order>,
    messages: BTreeMap<(String, String), String>,
}

type Id = Path<(String, String)>;

pub fn router() -> Router {
    Router::new()
        .route("/users/{user}/orders/{id}", get(order).put(place).delete(cancel))
        .route("/users/{user}/messages/{id}", put(notify))
        .route("/notifications", get(messages))
        .route("/deliveries", get(waiting))
        .route("/deliveries/{id}", put(take))
        .with_state(Arc::default())
}

async fn order(State(all): Shared<Everything>, Path(id): Id) -> Result<Json<Order>, StatusCode> {
    all.lock().orders.get(&id).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn place(State(all): Shared<Everything>, Path(id): Id, Json(order): Json<Order>) {
    all.lock().orders.entry(id).or_insert(order);
}

async fn cancel(State(all): Shared<Everything>, Path(id): Id) {
    all.lock().orders.remove(&id);
}

async fn notify(State(all): Shared<Everything>, Path(id): Id, Json(text): Json<String>) {
    all.lock().messages.insert(id, text);
}

async fn messages(State(all): Shared<Everything>, headers: HeaderMap) -> Json<Vec<String>> {
    let asker = user(&headers);
    Json(all.lock().messages.iter().filter(|((user, _), _)| *user == asker).map(|(_, text)| text.clone()).collect())
}

async fn waiting(State(all): Shared<Everything>) -> Json<Vec<String>> {
    Json(all.lock().orders.iter().filter(|(_, order)| order.courier.is_none()).map(|((_, id), _)| id.clone()).collect())
}

async fn take(State(all): Shared<Everything>, Path(wanted): Path<String>, headers: HeaderMap) -> StatusCode {
    let (mut all, courier) = (all.lock(), user(&headers));
    match all.orders.iter_mut().find(|((_, id), _)| *id == wanted) {
        Some((_, order)) if order.courier.as_ref().is_none_or(|taker| *taker == courier) => {
            order.courier = Some(courier);
            StatusCode::OK
        }
        Some(_) => StatusCode::CONFLICT,
        None => StatusCode::NOT_FOUND,
    }
}
