//! Charges cards at the bank. It has no state and no deduplication, so it can run as any number of replicas.
//!
//! Like a payment provider's test cards, some misbehave by the start of their name: `declined` is refused, `slow` is
//! charged and answered three seconds later, and `lossy` is charged and never answered.

pub mod accounts;

use std::time::Duration;

use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;

use crate::HangUp;

#[derive(Clone)]
struct Bank {
    url: String,
    client: Client<HttpConnector, Body>,
}

pub fn router(bank: &str) -> Router {
    Router::new()
        .route("/charges", post(charge))
        .route("/charges/{id}/refund", post(pass_on))
        .route("/charges/by-order/{order}", get(pass_on))
        .with_state(Bank { url: bank.into(), client: Client::builder(TokioExecutor::new()).build_http() })
}

impl Bank {
    async fn call(&self, method: Method, path: &str, body: String) -> Response {
        let url = format!("{}{}", self.url, path.replacen("/charges", "/debits", 1));
        let request =
            Request::builder().method(method).uri(url).header(CONTENT_TYPE, "application/json").body(body.into());
        let Ok(request) = request else { return StatusCode::BAD_REQUEST.into_response() };
        self.client.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY).into_response()
    }
}

async fn charge(State(bank): State<Bank>, Json(charge): Json<Value>) -> Response {
    let response = bank.call(Method::POST, "/charges", charge.to_string()).await;
    misbehave(charge["card"].as_str().unwrap_or_default(), response).await
}

async fn misbehave(card: &str, mut response: Response) -> Response {
    match card {
        card if card.starts_with("slow") => tokio::time::sleep(Duration::from_secs(3)).await,
        card if card.starts_with("lossy") => drop(response.extensions_mut().insert(HangUp)),
        _ => {}
    }
    response
}

async fn pass_on(State(bank): State<Bank>, request: Request) -> Response {
    bank.call(request.method().clone(), request.uri().path(), String::new()).await
}
