//! The service that takes notifications over from the monolith.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::HeaderMap,
    routing::{get, put},
};

use crate::{Shared, user};

/// By user, and then by id.
type Inboxes = BTreeMap<String, BTreeMap<String, String>>;

/// With the bug it shouts, for the mirror to find.
pub fn router(has_bug: bool) -> Router {
    let read = async move |State(inboxes): Shared<Inboxes>, headers: HeaderMap| {
        let inbox = inboxes.lock().get(&user(&headers)).cloned().unwrap_or_default();
        Json(Vec::from_iter(inbox.into_values().map(|text| if has_bug { text.to_uppercase() } else { text })))
    };
    let add =
        async |State(inboxes): Shared<Inboxes>, Path((user, id)): Path<(String, String)>, Json(text): Json<String>| {
            inboxes.lock().entry(user).or_default().insert(id, text);
        };
    Router::new().route("/", get(read)).route("/inboxes/{user}/{id}", put(add)).with_state(Arc::default())
}
