//! Those who hear of movements. Each takes events at `POST /events`, and shows what it has at `GET /`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    handler::Handler,
    http::HeaderMap,
    routing::{get, post},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

type Shared<T> = State<Arc<Mutex<T>>>;

#[derive(Deserialize)]
struct Event {
    account: String,
    reference: String,
    amount: i64,
}

fn consumer<T: Clone + Default + Serialize + Send + 'static, A: 'static>(
    handle: impl Handler<A, Arc<Mutex<T>>>,
) -> Router {
    let show = async |State(state): Shared<T>| Json(state.lock().clone());
    Router::new().route("/events", post(handle)).route("/", get(show)).with_state(Arc::default())
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}

/// Adds up what leaves each account. A repeat would count twice, and its sidecar sees to it that there is none.
pub fn fraud() -> Router {
    consumer(async |State(outflow): Shared<BTreeMap<String, i64>>, Json(event): Json<Event>| {
        *outflow.lock().entry(event.account).or_default() += (-event.amount).max(0);
    })
}

/// Nor can a message be sent twice.
pub fn notifications() -> Router {
    consumer(
        async |State(sent): Shared<BTreeMap<String, Vec<String>>>, headers: HeaderMap, Json(event): Json<Event>| {
            let message = match header(&headers, "ce-type").as_str() {
                "DebitReversed" => format!("The direct debit {} was returned", event.reference),
                _ => format!("{:+} for {}", event.amount, event.reference),
            };
            sent.lock().entry(event.account).or_default().push(message);
        },
    )
}

/// Keeps each event under its id, so a repeat changes nothing.
pub fn compliance() -> Router {
    consumer(async |State(log): Shared<BTreeMap<String, String>>, headers: HeaderMap, Json(event): Json<Event>| {
        let entry = format!("{} {} {}", header(&headers, "ce-type"), event.account, event.reference);
        log.lock().insert(header(&headers, "ce-id"), entry);
    })
}
