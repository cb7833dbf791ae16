//! The shop example, with the operator killed while an order is in each kind of wait.

use super::*;

const STORE: Namespace = Namespace("store");
const RUNS: &str = "http://sagas.sagamesh/v1/namespaces/store/sagas";

async fn order(id: &str, changes: Value) {
    let mut input = json!({"items": [{"sku": "lamp"}, {"sku": "desk"}], "amount": 2500, "card": "visa", "country": "DE", "window": "1ms"});
    json_patch::merge(&mut input, &changes);
    STORE.curl(&format!("-X PUT {RUNS}/order/runs/{id} --json '{input}'")).await;
}

async fn reaches(run: &str, step: &str, state: &str) -> Value {
    eventually(&format!("{step} of {run} is {state}"), async || {
        let run = STORE.curl(&format!("{RUNS}/{run}")).await;
        let mut steps = run["steps"].as_array()?.iter();
        steps.any(|found| found["name"] == step && found["state"] == state).then_some(run)
    })
    .await
}

/// What is reserved, paid and shipped, and what the storefront was told.
async fn records(id: &str) -> Value {
    let get = async |path: &str| STORE.curl(&format!("{path}/{id}")).await;
    let (air, road) = (get("air/parcels").await, get("road/parcels").await);
    let (stock, paid, told) =
        (get("warehouse/reservations").await, get("provider/balance").await, get("storefront/orders").await);
    json!([stock["reserved"], paid["paid"], [air["parcels"], road["parcels"]], told["told"]])
}

#[tokio::test]
async fn every_order_ends_right_after_a_kill_in_each_kind_of_wait() {
    helm(CHART, "--set gateway.enabled=true").await;
    resume().await;
    sh("awk 'FNR == 1 {print \"---\"} 1' examples/shop/manifests/* | sed 's/every: 4h/every: 1s/' | kubectl apply -f -").await;
    STORE.apply(&[client()]).await;
    STORE.condition("apigateway/webhooks", "Ready", "Serving").await;
    STORE.condition("saga/order", "Ready", "Accepted").await;
    STORE.until_status(&format!("{RUNS}/order/runs"), "200").await;

    order("polling", json!({"card": "slow", "country": "NZ"})).await;
    reaches("order/runs/polling", "pay", "Awaiting").await;
    STORE.curl("-X POST provider/settle").await;
    let parent = eventually("its refund has begun", async || {
        Some(STORE.curl(&format!("{RUNS}/order/runs/polling")).await).filter(|run| run["children"].is_array())
    })
    .await;
    reaches(&format!("refund/runs/{}", parent["children"][0]["id"].as_str().unwrap()), "refund", "Polling").await;
    for (id, changes, step, state) in [
        ("review", json!({"amount": 150_000}), "review", "Awaiting"),
        ("webhook", json!({"card": "slow", "country": "FR"}), "pay", "Awaiting"),
        ("cancelled", json!({"window": "30m"}), "window", "Sleeping"),
        ("sleeping", json!({"window": "8s"}), "window", "Sleeping"),
    ] {
        order(id, changes).await;
        reaches(&format!("order/runs/{id}"), step, state).await;
    }

    kill(&the_operator().await, "sagamesh-operator").await;
    // The webhook and the refund's end come while nobody listens.
    STORE.curl("-X POST provider/settle").await;
    let reminders = async || STORE.curl("storefront/orders/review").await["reminders"].as_u64().unwrap();
    let before = reminders().await;
    until("reminders go on", async || reminders().await > before + 1).await;
    STORE
        .until_status(&format!("{RUNS}/order/runs/review/signals/reviewed --json '{{\"approved\": true}}'"), "202")
        .await;
    STORE.curl(&format!("-X POST {RUNS}/order/runs/cancelled/cancel")).await;
    order("declined", json!({"card": "declined"})).await;

    let shipped =
        |by: &str, id: &str| json!({"phase": "Completed", "output": {"carrier": by, "tracking": format!("{by}-{id}")}});
    let undone = |step: Value, code: Value| json!([0, 0, [null, null], {"phase": "Compensated", "output": {"step": step, "code": code}}]);
    for (id, expected) in [
        ("polling", undone(json!("ship"), json!("no-delivery-there"))),
        ("declined", undone(json!("pay"), json!("card-declined"))),
        ("cancelled", undone(Value::Null, Value::Null)),
        ("review", json!([2, 150_000, [1, null], shipped("air", "review")])),
        ("webhook", json!([2, 2500, [null, 1], shipped("road", "webhook")])),
        ("sleeping", json!([2, 2500, [1, null], shipped("air", "sleeping")])),
    ] {
        let run = reaches(&format!("order/runs/{id}"), "onEnd", "Succeeded").await;
        assert_eq!((records(id).await, &run["unconfirmed"]), (expected, &json!(false)), "{run}");
    }

    STORE.curl(&format!("-X PUT {RUNS}/return/runs/1 --json '{{\"order\": \"review\"}}'")).await;
    STORE.curl(&format!("-X POST {RUNS}/return/runs/1/signals/arrived")).await;
    reaches("return/runs/1", "restock", "Succeeded").await;
    assert_eq!(records("review").await, json!([0, 0, [1, null], shipped("air", "review")]));
    STORE.delete().await;
    helm(CHART, "").await;
}
