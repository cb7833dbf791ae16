//! Checkouts that keep coming while something is done to the cluster, judged by the services' own records.

use std::cell::Cell;

use sagamesh_tests::{dev::phase, eventually, until};
use serde_json::{Value, json};

use crate::shop::{RUNS, SHOP};

/// Before the disturbance, and again after it.
const ORDERS: usize = 8;

/// Every other charge is out for three seconds, and every third order is undone after its charge.
fn order(id: &str, number: usize) -> Value {
    let card = if number.is_multiple_of(2) { format!("slow-{id}") } else { id.into() };
    let address = if number.is_multiple_of(3) { "nowhere" } else { "1 Main Street" };
    json!({"items": [{"sku": id, "quantity": 2}], "amount": 3000, "coupon": id, "card": card, "address": address})
}

/// Gives the runs that were flagged. All others are done or undone, and nobody was charged twice.
pub async fn during(label: &str, disturbance: impl Future<Output = ()>) -> Vec<Value> {
    let (placed, last) = (Cell::new(0), Cell::new(usize::MAX));
    let id = |number| format!("{label}-{number}");
    let customers = async {
        while placed.get() < last.get() {
            let (id, input) = (id(placed.get()), order(&id(placed.get()), placed.get()));
            let start = format!("sleep 0.3; curl -sf -m 5 -o /dev/null -X PUT -d '{input}' {RUNS}/{id}");
            if SHOP.try_exec("deploy/client", &start).await.is_ok() {
                placed.set(placed.get() + 1);
            }
        }
    };
    let control = async {
        until("orders are coming", async || placed.get() >= ORDERS).await;
        disturbance.await;
        last.set(placed.get() + ORDERS);
        until("orders are taken again", async || placed.get() >= last.get()).await;
    };
    tokio::join!(customers, control);

    let (mut flagged, mut completed) = (Vec::new(), 0);
    for number in 0..placed.get() {
        let run = audit(&id(number), &order(&id(number), number)).await;
        completed += usize::from(phase(&run) == "Completed");
        flagged.extend((!["Completed", "Compensated"].contains(&phase(&run).as_str())).then_some(run));
    }
    println!("{label}: {} orders, {completed} completed, {} flagged", placed.get(), flagged.len());
    assert!(completed >= ORDERS);
    flagged
}

async fn audit(id: &str, order: &Value) -> Value {
    let card = order["card"].as_str().unwrap();
    let script = format!(
        "curl -sf -H 'Prefer: wait=20' {RUNS}/{id} bank/cards/{card} inventory/stock/{id} && \
         curl -s -o /dev/null -w ' %{{http_code}}' courier/deliveries/by-order/{id}"
    );
    let [run, statement, stock, delivery]: [Value; 4] = eventually(&format!("{id} is at rest"), async || {
        let text = SHOP.try_exec("deploy/client", &script).await.ok()?;
        let records = Vec::from_iter(serde_json::Deserializer::from_str(&text).into_iter::<Value>().flatten());
        <[_; 4]>::try_from(records).ok().filter(|[run, ..]| !(run["endedAt"].is_null() && run["stuck"].is_null()))
    })
    .await;
    assert!(statement["debits"].as_array().unwrap().len() <= 1, "{statement} {run}");
    let records = json!([statement["balance"], stock["available"], delivery]);
    match phase(&run).as_str() {
        "Completed" => assert_eq!(records, json!([7500, 98, 200]), "{run}"),
        "Compensated" => assert_eq!(records, json!([10_000, 100, 404]), "{run}"),
        _ => {}
    }
    run
}
