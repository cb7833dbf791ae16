//! What each release stored and sent is still understood. `tests/fixtures` has a directory for each.

use std::{fs, net::SocketAddr, path::PathBuf, sync::Arc};

use sagamesh_tests::{
    client::Call,
    dev::{Dev, dev, phase},
    mock::{Mock, reply},
    nats::Nats,
    private_address, repository,
    store::TestStore,
    until,
};
use sagamesh_wire::{Preface, ToOperator, ToSidecar};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/fe08cd3").join(name)
}

/// Whether `new` says all that `old` does, so that a reader of the old version finds every field that it knows.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn its_frames_are_read_whole_and_written_so_that_it_can_read_them() {
    fn check<Message: Serialize + DeserializeOwned>(frames: &Value) -> usize {
        for frame in frames.as_array().unwrap() {
            let message: Message =
                serde_json::from_str(&frame.to_string()).unwrap_or_else(|why| panic!("{frame}: {why}"));
            assert!(covers(&json!(message), frame), "{frame}\nis now\n{}", json!(message));
        }
        frames.as_array().unwrap().len()
    }
    let all: Value = serde_json::from_slice(&fs::read(fixture("frames.json")).unwrap()).unwrap();
    let counts =
        [check::<ToOperator>(&all["operator"]), check::<ToSidecar>(&all["sidecar"]), check::<Preface>(&all["peer"])];
    assert_eq!(counts, [16, 23, 1]);
}

#[tokio::test]
async fn no_name_in_its_histories_or_its_ledger_is_lost_in_reading() {
    fn check<Stored: Serialize + DeserializeOwned>(texts: Vec<String>) {
        assert!(texts.len() > 10);
        for text in texts {
            let again = serde_json::to_string(&serde_json::from_str::<Stored>(&text).unwrap()).unwrap();
            let [old, new] = [&text, &again].map(|json| serde_json::from_str::<Value>(json).unwrap());
            assert!(covers(&new, &old), "{text}\nis now\n{again}");
        }
    }
    let store = TestStore::of_kind("sqlite").await;
    fs::copy(fixture("store.db"), store.location()).unwrap();
    check::<Vec<sagamesh_saga::Record>>(store.sql("SELECT records FROM history").await);
    check::<sagamesh_ledger::entry::Entry>(store.sql("SELECT state FROM ledger").await);
}

#[tokio::test]
async fn its_sqlite_store_opens_whole() {
    let store = TestStore::of_kind("sqlite").await;
    fs::copy(fixture("store.db"), store.location()).unwrap();
    finish(store).await;
}

#[tokio::test]
async fn its_postgres_store_opens_whole() {
    let store = TestStore::of_kind("postgres").await;
    store.sql(&fs::read_to_string(fixture("store.sql")).unwrap()).await;
    finish(store).await;
}

#[tokio::test]
async fn its_sqlite_store_is_copied_into_postgres_whole_and_left_as_it_was() {
    let (source, target) = (TestStore::of_kind("sqlite").await, TestStore::of_kind("postgres").await);
    fs::copy(fixture("store.db"), source.location()).unwrap();
    crate::stores::copying::copy(&source.location(), &target.location()).await.unwrap();
    assert_eq!(source.sql("SELECT version FROM format").await, ["1"]);
    finish(target).await;
}

#[tokio::test]
async fn a_repeat_of_a_request_that_it_enqueued_finds_the_same_run() {
    let store = TestStore::of_kind("sqlite").await;
    fs::copy(fixture("store.db"), store.location()).unwrap();
    let setup = dev(fs::read_to_string(repository().join("tests/fixtures/manifests.yaml")).unwrap());
    let dev = setup.store(&Arc::new(store)).at("later", (private_address(), 8080).into()).start().await;
    let enqueued = async || dev.store.sql("SELECT name FROM runs WHERE saga = '_enqueued'").await;
    let before = enqueued().await;
    let repeat = dev.call("later", "POST /keyed").key("k").header("authorization", "Bearer one").body("10");
    assert_eq!((repeat.send().await.brief().as_str(), enqueued().await), ("202 enqueue", before));
}

async fn finish(store: TestStore) {
    let (nats, svc, later) = (Nats::start(&[]).await, Mock::start().await, Mock::start().await);
    svc.on("POST /charge/queued", [reply(201).body(json!({"id": "ch-queued"}))]);
    // The frozen cursor stands after the third message, so it has missed the fourth.
    nats.make_with_gap("news", 4).await;
    let gateway = SocketAddr::new(private_address(), 8000);
    let setup = dev(fs::read_to_string(repository().join("tests/fixtures/manifests.yaml")).unwrap());
    let setup = setup.store(&Arc::new(store)).service("svc", &svc).service("later", &later);
    let dev =
        setup.argument(format!("--nats={}", nats.url())).argument(format!("--gateway=front={gateway}")).start().await;

    runs(&dev).await;
    keys(&dev, gateway, &later).await;
    events(&dev, &nats).await;
    let mut lines = svc.lines();
    lines.sort();
    let expected = "charge/queued events/behind events/held events/new mail/awaiting mail/cut-off mail/mailing mail/queued \
                    mail/unknown pay refund/ch-refund-refused refund/ch-refunding ship/awaiting ship/queued";
    assert_eq!(lines, Vec::from_iter(expected.split(' ').map(|path| format!("POST /{path}"))));
    assert_eq!(svc.all("POST /pay")[0].body, "3");
    assert_eq!(svc.all("POST /charge/queued")[0].body, r#"{"amount":19.90}"#);
}

async fn runs(dev: &Dev) {
    for (id, stands) in [
        ("order/completed", "Completed"),
        ("order/compensated", "Compensated"),
        ("order/abandoned", "Abandoned"),
        ("order/awaiting", "Running"),
        ("order/unknown", "Running stuck"),
        ("order/refund-refused", "Compensating stuck"),
        ("hold/unconfirmed", "Compensated unconfirmed"),
    ] {
        assert_eq!(phase(&dev.get(id).await), stands, "{id}");
    }
    assert_eq!(dev.get("order/queued").await["waitsFor"]["id"], "awaiting");
    let repeat = dev.api("PUT order/runs/completed").body(r#"{"lock": "completed", "amount": 19.90}"#).send().await;
    assert!(repeat.text().contains(r#"{"amount":19.90,"charge":"ch-completed"}"#), "{repeat:?}");

    dev.post("order/awaiting", "signals/reviewed", "").await;
    dev.post("order/refund-refused", "retry", "").await;
    for id in ["order/unknown", "order/cut-off"] {
        dev.when(id, |run| run["stuck"]["reason"].to_string().contains("unknown outcome")).await;
        dev.post(id, "resolve", json!({"step": "ship", "as": "succeeded"})).await;
    }
    for id in ["awaiting", "queued", "unknown", "cut-off", "mailing"] {
        assert_eq!(phase(&dev.ended(&format!("order/{id}")).await), "Completed", "{id}");
    }
    for id in ["refunding", "refund-refused"] {
        assert_eq!(phase(&dev.ended(&format!("order/{id}")).await), "Compensated", "{id}");
    }
    // Its definition would be refused today. It runs all the same, and divides as it did.
    dev.post("outdated/1", "signals/go", "").await;
    assert_eq!(phase(&dev.ended("outdated/1").await), "Completed");
    assert_eq!(
        dev.store.sql("SELECT name FROM runs WHERE unconfirmed = 1 AND expires_at IS NULL").await,
        ["unconfirmed"]
    );
}

async fn keys(dev: &Dev, gateway: SocketAddr, later: &Mock) {
    let repeat = |service, path: &str, key, token| {
        dev.call(service, &format!("POST /{path}")).key(key).header("authorization", token).body("10")
    };
    for (key, token, expected) in [
        ("done", "Bearer one", "201 replayed"),
        ("done", "Bearer two", "409 credential-changed"),
        ("failed", "Bearer one", "500 replayed"),
        ("died", "Bearer one", "502 outcome-unknown"),
    ] {
        assert_eq!(repeat("svc", key, key, token).header("x-user", "one").send().await.brief(), expected);
    }
    assert_eq!(
        Call::new(gateway, "shop.example", "POST /done").key("public").body("10").send().await.text(),
        "receipt"
    );

    later.gets("POST /keyed", 1).await;
    later.gets("PUT /unkeyed", 1).await;
    assert_eq!(repeat("later", "keyed", "k", "Bearer one").send().await.brief(), "200 replayed");
    assert!(
        later.seen().len() == 2
            && later.seen().iter().all(|seen| seen.body == "10" && seen.headers["authorization"] == "Bearer one")
    );
}

async fn events(dev: &Dev, nats: &Nats) {
    let event = |id: &str, kind: &str| json!({"specversion": "1.0", "source": "test", "id": id, "type": kind, "partitionkey": "k", "data": {"order": "1"}});
    nats.publish("news", event("held", "News")).await;
    nats.publish("news", event("new", "News")).await;
    dev.post("subscription:sub/held@test", "retry", "").await;
    dev.ended("subscription:sub/new@test").await;
    let missed = r#"sagamesh_flow_events_total{flow="default/sub",kind="Subscription",outcome="skipped"}"#;
    until("the cursor shows the gap", async || dev.metric(missed).await == 1.0).await;
    nats.publish("orders", event("paid", "Paid")).await;
    assert_eq!(phase(&dev.ended("tracked/1").await), "Completed");
}
