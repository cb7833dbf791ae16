//! Events, on a real broker and a real database.

mod brokers;
mod choreography;
mod nothing_lost;
mod pages;
mod relay;
mod sagas;
mod streams;
mod subscriptions;
mod tables;

use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, resource, saga, secret, states, tells},
    eventually,
    mock::{Gate, Mock, hang_up, reply},
    nats::Nats,
    until,
};
use serde_json::{Value, json};

fn on(nats: &Nats, manifests: impl Into<String>) -> Setup {
    dev(manifests).argument(format!("--nats={}", nats.url()))
}

/// To `POST /events` of the Service `svc`.
fn subscription(further: &str) -> String {
    resource("Subscription", "sub", &format!("{{topic: news, deliver: {{url: 'http://svc/events'}}, {further}}}"))
}

fn event(id: &str, kind: &str, key: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "source": "test", "id": id, "type": kind, "partitionkey": key, "data": data})
}

fn bodies(svc: &Mock) -> Vec<String> {
    svc.seen().into_iter().map(|seen| seen.body).collect()
}

/// The flow's status, once it has this reason. `Ready` is for none.
async fn flow(dev: &Dev, namespace: &str, name: &str, reason: &str) -> Value {
    eventually(&format!("{name} is {reason}"), async || {
        let all: Vec<Value> =
            serde_json::from_str(&dev.cli(&["events", "-n", namespace, "-o", "json"]).await.unwrap()).unwrap();
        let is_ready = |flow: &Value| flow["trouble"].is_null() && flow["backlog"].is_number();
        let has_reason =
            |flow: &Value| if reason == "Ready" { is_ready(flow) } else { flow["trouble"]["reason"] == reason };
        all.into_iter().find(|flow| flow["name"] == name && has_reason(flow))
    })
    .await
}
