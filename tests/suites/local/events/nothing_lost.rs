//! No event is given up, overtaken or passed over in silence.

use std::sync::Arc;

use sagamesh_tests::{client::Call, store::TestStore};

use super::*;

const AWAITS_PAID: &str = "await: {event: {topic: news, types: [Paid], runId: '${event.data.order}'}}";

fn starter() -> String {
    resource("Subscription", "sub", "{topic: news, types: [Placed], start: {saga: s, id: '${event.data.order}'}}")
}

async fn publish(nats: &Nats, kind: &str, order: impl ToString) {
    let order = order.to_string();
    nats.publish("news", event(&format!("{kind}-{order}"), kind, &order, json!({"order": order}))).await;
}

async fn skipped(dev: &Dev) -> f64 {
    dev.metric(r#"sagamesh_flow_events_total{flow="default/s",kind="Saga",outcome="skipped"}"#).await
}

async fn page(dev: &Dev) -> String {
    Call::new(dev.api, "localhost", "GET /events").send().await.text().into()
}

#[tokio::test]
async fn runs_that_events_started_outwait_their_locks_timeout() {
    let (nats, svc, outage) = (Nats::start(&[]).await, Mock::start().await, Gate::default());
    svc.on("POST /", [reply(200).after(&outage)]);
    let spec = "locks: {keys: [k], timeout: 50ms}\nsteps: [{name: a, kind: pivot, action: {url: 'http://svc/'}}]";
    let dev = on(&nats, starter() + &saga("s", spec)).service("svc", &svc).start().await;
    for order in 0..5 {
        publish(&nats, "Placed", order).await;
    }
    let count =
        async |query| dev.api(&format!("GET s/runs?{query}")).send().await.json()["items"].as_array().unwrap().len();
    until("four have waited too long", async || count("stuck=true").await + count("phase=Compensated").await == 4)
        .await;
    outage.open();
    for order in 0..5 {
        assert_eq!(phase(&dev.ended(&format!("s/{order}")).await), "Completed");
    }
    assert_eq!(svc.count("POST /"), 5);
}

#[tokio::test]
async fn an_event_that_comes_before_its_run_is_taken_when_that_starts() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let spec = format!(
        "steps:
  - {{name: stock, action: {{method: GET, url: 'http://svc/stock'}}}}
  - {{name: pay, action: {{method: GET, url: 'http://svc/invoice'}}, {AWAITS_PAID}}}
  - {{name: ship, kind: pivot, action: {{url: 'http://svc/${{steps.pay.event.id}}'}}}}"
    );
    let mut dev = on(&nats, starter() + &saga("s", &spec)).service("svc", &svc).start().await;
    publish(&nats, "Paid", "early").await;
    for order in 0..10 {
        publish(&nats, "Placed", order).await;
        publish(&nats, "Paid", order).await;
    }
    for order in 0..10 {
        assert_eq!(phase(&dev.ended(&format!("s/{order}")).await), "Completed");
        assert_eq!(svc.count(&format!("POST /Paid-{order}")), 1);
    }
    until("the cursors have passed it", async || {
        dev.store.sql("SELECT place FROM cursors").await.iter().all(|place| place.contains("[21,"))
    })
    .await;
    dev.restart("KILL").await;
    dev.store.sql("UPDATE kept_events SET look_until = NULL").await;
    assert_eq!(phase(&dev.run("s/early", "{}").await), "Completed");
    assert_eq!((svc.count("POST /Paid-early"), skipped(&dev).await), (1, 0.0));
}

#[tokio::test]
async fn an_event_is_kept_for_a_run_that_was_set_aside() {
    let nats = Nats::start(&[]).await;
    let dev = on(&nats, saga("s", &format!("steps: [{{name: pay, {AWAITS_PAID}}}]"))).start().await;
    for id in ["s/aside", "s/other"] {
        dev.begin(id, "{}").await;
    }
    until("both sleep", async || dev.store.sql("SELECT name FROM runs WHERE owner IS NULL").await.len() == 2).await;
    dev.store.sql("UPDATE runs SET crashes = 6 WHERE name = 'aside'").await;
    publish(&nats, "Paid", "aside").await;
    publish(&nats, "Paid", "other").await;
    dev.ended("s/other").await;
    until("the cursor has passed both", async || {
        dev.store.sql("SELECT place FROM cursors").await.concat().contains("[2,")
    })
    .await;
    assert_eq!(skipped(&dev).await, 0.0);
    assert_eq!(dev.post("s/aside", "retry", "").await, "202");
    assert_eq!(phase(&dev.ended("s/aside").await), "Completed");
}

#[tokio::test]
async fn what_is_passed_over_is_counted_and_shown_with_its_reason() {
    let nats = Nats::start(&[]).await;
    let setup = on(&nats, saga("s", &format!("steps: [{{name: pay, {AWAITS_PAID}}}]")));
    let mut dev = setup.argument("--ledger-quota-mib=1").start().await;
    dev.begin("s/gone", "{}").await;
    dev.post("s/gone", "cancel", "").await;
    publish(&nats, "Paid", "nobody").await;
    publish(&nats, "Paid", "gone").await;
    nats.publish("news", event("nameless", "Paid", "k", json!({}))).await;
    until("two are counted", async || skipped(&dev).await == 2.0).await;
    until("one is kept", async || dev.store.sql("SELECT name FROM kept_events").await == ["nobody"]).await;
    dev.store.sql("UPDATE kept_events SET expires_at = 0").await;
    until("that one is counted", async || skipped(&dev).await == 3.0).await;

    let mut count = 0;
    until("the quota is used up", async || {
        count += 1;
        assert!(count < 100);
        let data = json!({"order": "large", "rest": "x".repeat(200_000)});
        nats.publish("news", event(&count.to_string(), "Paid", "k", data)).await;
        page(&dev).await.contains("quota")
    })
    .await;
    dev.restart("KILL").await;
    let page = page(&dev).await;
    for words in ["run gone is Compensat", "event.data.order is missing", "run nobody never started"] {
        assert!(page.contains(words), "{words}: {page}");
    }
}

#[tokio::test]
async fn a_keys_next_event_waits_for_an_attempt_that_may_still_land() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("PUT /events", [reply(504), reply(200)]);
    let manifests = subscription("settleTimeout: 300ms").replace("{url:", "{method: PUT, url:");
    let dev = on(&nats, manifests).service("svc", &svc).start().await;
    for number in [1, 2] {
        nats.publish("news", event(&number.to_string(), "Set", "k", json!(number))).await;
    }
    assert_eq!(phase(&dev.ended("subscription:sub/2@test").await), "Completed");
    assert_eq!(phase(&dev.get("subscription:sub/1@test").await), "Completed unconfirmed");
    assert_eq!(bodies(&svc), ["1", "1", "2"]);
}

#[tokio::test]
async fn only_abandon_gives_an_event_up() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /events", [reply(500), reply(200), reply(422)]);
    let dev = on(&nats, subscription("")).service("svc", &svc).start().await;
    let (first, second) = ("subscription:sub/1@test", "subscription:sub/2@test");
    nats.publish("news", event("1", "Set", "k", json!(1))).await;
    dev.stuck(first).await;
    assert_eq!(dev.post(first, "cancel", "").await, "409 conflict");
    assert_eq!(dev.post(first, "resolve", json!({"step": "deliver", "as": "rejected"})).await, "202");
    assert_eq!(phase(&dev.when(first, |run| states(run) == ["Rejected"]).await), "Running stuck");
    flow(&dev, "default", "sub", "Ready").await;
    dev.cli(&["replay", "sub", "1"]).await.unwrap();
    assert_eq!(phase(&dev.ended(first).await), "Completed");

    nats.publish("news", event("2", "Set", "k", json!(2))).await;
    dev.stuck(second).await;
    for repair in [&["abandon"][..], &["resolve", "--step=deliver", "--as=succeeded"]] {
        let refusal = dev.cli(&[repair, &["subscription:sub", "2@test"]].concat()).await.unwrap_err();
        assert!(refusal.contains("give up the event"), "{refusal}");
    }
    dev.cli(&["abandon", "subscription:sub", "2@test", "--note=a test event"]).await.unwrap();
    assert_eq!(
        (phase(&dev.ended(second).await).as_str(), bodies(&svc)),
        ("Abandoned", ["1", "1", "2"].map(String::from).into())
    );
}

#[tokio::test]
async fn an_undo_that_did_not_happen_is_still_owed() {
    let nats = Nats::start(&[]).await;
    let spec = "track: {topics: [news], runId: '${event.data.order}'}
steps:
  - {name: stock, within: 1ms, events: {succeeded: StockReserved, compensated: StockReleased}}
  - {name: pay, kind: pivot, events: {succeeded: Paid, rejected: Declined}}";
    let dev = on(&nats, saga("s", spec)).start().await;
    publish(&nats, "StockReserved", 1).await;
    publish(&nats, "Declined", 1).await;
    dev.when("s/1", |run| phase(run) == "Compensating stuck").await;
    let refusal = dev.cli(&["resolve", "s", "1", "--step=stock", "--as=rejected"]).await.unwrap_err();
    assert!(refusal.contains("still owed"), "{refusal}");
    assert_eq!(phase(&dev.get("s/1").await), "Compensating stuck");
    publish(&nats, "StockReleased", 1).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_store_that_is_older_or_new_reads_no_event_again_before_a_person_resumes() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let waits = saga("s", "steps: [{name: w, await: {signal: go}}]");
    let setup = || on(&nats, subscription("") + &waits).service("svc", &svc);
    let (mut first, backup) = (setup().start().await, Arc::new(TestStore::new().await));
    flow(&first, "default", "sub", "Ready").await;
    first.process.stop("TERM").await;
    crate::stores::copying::copy(&first.store.location(), &backup.location()).await.unwrap();
    first.start_again().await;
    nats.publish("news", event("1", "News", "k", json!(1))).await;
    first.ended("subscription:sub/1@test").await;
    first.process.stop("TERM").await;

    for (deliveries, setup) in [(1, setup().store(&backup)), (2, setup())] {
        let mut dev = setup.start().await;
        let status = flow(&dev, "default", "sub", "Paused").await;
        assert_eq!(status["trouble"]["message"], "it is paused because the store has gone back");
        assert_eq!(svc.seen().len(), deliveries);
        dev.begin("s/1", "{}").await;
        assert_eq!(
            dev.get("s/1").await["paused"].is_string(),
            deliveries == 2,
            "only in a new store may it be a repeat"
        );
        dev.cli(&["resume"]).await.unwrap();
        dev.ended("subscription:sub/1@test").await;
        dev.restart("TERM").await;
        flow(&dev, "default", "sub", "Ready").await;
        dev.process.stop("TERM").await;
    }
}

#[tokio::test]
async fn a_new_run_does_not_time_out_on_an_event_whose_reader_is_paused() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let awaits = "await: {timeout: 3s, event: {topic: news, types: [Paid], runId: '${event.data.order}'}}";
    let setup = || on(&nats, saga("s", &format!("steps: [{{name: w, {awaits}}}]"))).service("svc", &svc);
    let (mut lost, backup) = (setup().start().await, Arc::new(TestStore::new().await));
    flow(&lost, "default", "s", "Ready").await;
    lost.process.stop("TERM").await;
    crate::stores::copying::copy(&lost.store.location(), &backup.location()).await.unwrap();
    lost.start_again().await;
    lost.begin("s/0", "{}").await;
    nats.publish("news", event("0", "Paid", "k", json!({"order": "0"}))).await;
    lost.ended("s/0").await;
    lost.process.stop("TERM").await;
    let dev = setup().store(&backup).start().await;
    flow(&dev, "default", "s", "Paused").await;
    dev.begin("s/1", "{}").await;
    nats.publish("news", event("1", "Paid", "k", json!({"order": "1"}))).await;
    // Longer than its timeout.
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert_eq!(dev.get("s/1").await["paused"], "with the readers of its events");
    dev.cli(&["resume"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
}
