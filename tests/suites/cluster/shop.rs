//! The checkout example, as `scripts/install` put it in the cluster.

use sagamesh_tests::kubernetes::{Namespace, client, on_node, workload};
use serde_json::{Value, json};

pub const SHOP: Namespace = Namespace("shop");
pub const RUNS: &str = "http://sagas.sagamesh/v1/namespaces/shop/sagas/checkout/runs";

pub async fn add_client() {
    place(&client()).await;
}

/// For a test that takes the worker away.
pub async fn add_client_on_the_first_node() {
    place(&workload("client", 1, json!({}), on_node("node"))).await;
    let is_alone = async || SHOP.kubectl("get pods -l app=client -o name").await.lines().count() == 1;
    sagamesh_tests::until("the worker's has gone", is_alone).await;
}

async fn place(client: &str) {
    // Tests that run side by side may both find it missing.
    sagamesh_tests::until("the client is there", async || SHOP.try_apply(client).await.is_ok()).await;
    SHOP.kubectl("rollout status deployment --timeout=150s").await;
}

/// Two of an article named like the order, for 3000 less a coupon's 500.
pub async fn check_out(id: &str, card: &str, wait: u32) -> Value {
    let input = json!({"items": [{"sku": id, "quantity": 2}], "amount": 3000, "coupon": id, "card": card,
        "address": "1 Main Street"});
    SHOP.curl(&format!("-X PUT -H 'Prefer: wait={wait}' -d '{input}' {RUNS}/{id}")).await
}

/// The card's balance, and how often it was charged.
pub async fn card(card: &str) -> (u64, usize) {
    let statement = SHOP.curl(&format!("http://bank/cards/{card}")).await;
    (statement["balance"].as_u64().unwrap(), statement["debits"].as_array().unwrap().len())
}

pub async fn stock(sku: &str) -> Value {
    SHOP.curl(&format!("http://inventory/stock/{sku}")).await["available"].take()
}
