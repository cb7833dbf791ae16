//! The bank behind every replica of `payments`. It books each debit that it is sent, so a double charge would show.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Bug, Shared};

/// On every card.
pub const OPENING_BALANCE: u64 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
struct Debit {
    #[serde(skip_deserializing)]
    id: String,
    order: String,
    card: String,
    amount: u64,
    #[serde(skip_deserializing)]
    refunds: u64,
}

pub fn router(bug: Option<Bug>) -> Router {
    Router::new()
        .route("/debits", post(debit))
        .route("/debits/{id}/refund", post(async move |debits, id| refund(debits, id, bug)))
        .route("/debits/by-order/{order}", get(by_order))
        .route("/cards/{card}", get(statement))
        .with_state(Arc::default())
}

fn balance(debits: &[Debit], card: &str) -> u64 {
    let own = debits.iter().filter(|debit| debit.card == card);
    own.fold(OPENING_BALANCE, |balance, debit| balance + debit.refunds * debit.amount - debit.amount)
}

async fn debit(State(debits): Shared<Vec<Debit>>, Json(mut debit): Json<Debit>) -> (StatusCode, Json<Value>) {
    let mut debits = debits.lock();
    if debit.card.starts_with("declined") || debit.amount > balance(&debits, &debit.card) {
        return (StatusCode::PAYMENT_REQUIRED, Json(json!({"error": "card declined"})));
    }
    debit.id = format!("ch-{}", debits.len() + 1);
    debits.push(debit.clone());
    (StatusCode::CREATED, Json(json!({"id": debit.id})))
}

fn refund(State(debits): Shared<Vec<Debit>>, Path(id): Path<String>, bug: Option<Bug>) -> StatusCode {
    let mut debits = debits.lock();
    let Some(debit) = debits.iter_mut().find(|debit| debit.id == id) else { return StatusCode::NOT_FOUND };
    debit.refunds = if bug == Some(Bug::Refund) { debit.refunds + 1 } else { 1 };
    StatusCode::OK
}

async fn by_order(State(debits): Shared<Vec<Debit>>, Path(order): Path<String>) -> Result<Json<Value>, StatusCode> {
    let debits = debits.lock();
    debits
        .iter()
        .find(|debit| debit.order == order)
        .map(|debit| Json(json!({"id": debit.id})))
        .ok_or(StatusCode::NOT_FOUND)
}

async fn statement(State(debits): Shared<Vec<Debit>>, Path(card): Path<String>) -> Json<Value> {
    let debits = debits.lock();
    let own: Vec<_> = debits.iter().filter(|debit| debit.card == card).collect();
    Json(json!({"balance": balance(&debits, &card), "debits": own}))
}
