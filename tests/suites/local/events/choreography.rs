//! Tracked sagas, and the choreography example.

use std::net::SocketAddr;

use sagamesh_tests::{
    binary,
    postgres::Postgres,
    private_address,
    process::{Process, command},
    repository,
};

use super::*;

fn manifests() -> String {
    std::fs::read_to_string(repository().join("examples/choreography/manifests/checkout.yaml")).unwrap() + "\n"
}

#[tokio::test]
async fn with_payments_stopped_an_order_is_stuck_at_charge_and_clears_when_it_returns() {
    let (nats, postgres) = (Nats::start(&[]).await, Postgres::start().await);
    let services = ["orders", "stock", "payments"].map(|name| (name, SocketAddr::new(private_address(), 8080)));
    let start = |(name, address): (&str, SocketAddr)| {
        Process::spawn(
            command(binary("choreography-services"))
                .args([name, &address.to_string()])
                .env("DATABASE_URL", postgres.url()),
        )
    };
    let mut processes = services.map(start);
    let setup = on(&nats, manifests() + &secret("database", &postgres.url()));
    let dev = services.iter().fold(setup, |setup, (name, address)| setup.at(name, *address)).start().await;
    let order = async |id: &str, quantity: u32, amount: u32| {
        let body = json!({"orderId": id, "quantity": quantity, "amount": amount});
        let send = || dev.call("orders", "POST /orders").header("content-type", "application/json").body(&body).send();
        until("the order is taken", async || send().await.status == 200).await;
    };
    for (id, quantity, amount, expected) in [
        ("paid", 1, 100, ["Succeeded", "Succeeded", "Succeeded", "Succeeded"]),
        ("declined", 1, 99_999, ["Compensated", "Compensated", "Rejected", "Pending"]),
        ("sold-out", 99, 100, ["Compensated", "Rejected", "Pending", "Pending"]),
    ] {
        order(id, quantity, amount).await;
        dev.when(&format!("checkout/{id}"), |run| !run["endedAt"].is_null() && states(run) == expected).await;
    }

    processes[2].stop("KILL").await;
    order("waiting", 1, 100).await;
    let stuck = dev.when("checkout/waiting", |run| run["stuck"]["step"] == "charge").await;
    assert_eq!(stuck["stuck"]["reason"], "step charge has had no PaymentApproved within 5s");
    assert!(dev.cli(&["runs", "checkout", "--stuck"]).await.unwrap().contains("waiting"));
    until("the alert's metric rises", async || {
        dev.metric(r#"sagamesh_stuck_runs{saga="default/checkout"}"#).await == 1.0
    })
    .await;
    processes[2] = start(services[2]);
    assert_eq!(phase(&dev.ended("checkout/waiting").await), "Completed");
    assert_eq!(dev.call("orders", "GET /orders/waiting").send().await.text(), "OrderConfirmed");
}

#[tokio::test]
async fn a_missing_undo_is_stuck_until_a_person_vouches_for_it() {
    let nats = Nats::start(&[]).await;
    let dev = on(&nats, manifests().split("---").next().unwrap().replace("30s", "50ms")).start().await;
    for (topic, kind) in [("payments", "PaymentRejected"), ("orders", "OrderCancelled"), ("orders", "OrderCreated")] {
        nats.publish(topic, event(kind, kind, "1", json!({"orderId": 1}))).await;
    }
    let run = dev
        .when("checkout/1", |run| {
            run["stuck"]["step"] == "stock" && run["reason"] == "step charge was rejected" && tells(run, "OrderCreated")
        })
        .await;
    assert_eq!(run["remedies"]["verbs"], json!(["resolve", "abandon"]));
    assert_eq!(dev.post("checkout/1", "cancel", "").await, "409 conflict");
    assert_eq!(dev.api("PUT checkout/runs/2").send().await.brief(), "409 conflict");
    dev.post("checkout/1", "resolve", r#"{"step": "stock", "as": "succeeded"}"#).await;
    assert_eq!(phase(&dev.ended("checkout/1").await), "Compensated");
}
