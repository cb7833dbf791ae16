//! Steps that publish and await.

use super::*;

const BY_MESSAGES: &str = "steps:
  - name: stock
    action: {publish: {topic: stock, type: ReserveStock, key: 'of-${run.id}', data: '${input}'}, timeout: 200ms, retry: {backoff: {max: 200ms}}}
    await:
      event: {topic: stock, types: [StockReserved, OutOfStock], runId: '${event.data.runId}'}
      rejectWhen: event.type == 'OutOfStock'
      timeout: 1h
    compensate: {publish: {topic: stock, type: ReleaseStock}}
output: '${steps.stock.event.data.shelf}'";

async fn respond(nats: &Nats, id: &str, kind: &str, run: &str) {
    nats.publish("stock", event(id, kind, run, json!({"runId": run, "shelf": id}))).await;
}

async fn published(nats: &Nats, run: &str) -> Vec<Value> {
    let own = nats
        .events("stock")
        .await
        .into_iter()
        .filter(|event| event["partitionkey"] == format!("of-{run}") && event["source"] == "default/sagas/s");
    own.map(|mut event| event["type"].take()).collect()
}

#[tokio::test]
async fn a_step_goes_on_with_its_response_and_is_undone_by_a_timeout_but_not_by_a_rejection() {
    let nats = Nats::start(&[]).await;
    let mut dev = on(&nats, saga("s", BY_MESSAGES)).start().await;
    for (run, kind) in [("good", "StockReserved"), ("bad", "OutOfStock")] {
        dev.begin(&format!("s/{run}"), r#"{"sku": 1}"#).await;
        respond(&nats, &format!("{run}-other"), "Unrelated", run).await;
        respond(&nats, &format!("{run}-shelf"), kind, run).await;
    }
    assert_eq!(dev.ended("s/good").await["output"], "good-shelf");
    assert_eq!(phase(&dev.ended("s/bad").await), "Compensated");
    assert_eq!(
        (
            published(&nats, "bad").await,
            &nats.events("stock").await.iter().find(|event| event["type"] == "ReserveStock").unwrap()["data"]
        ),
        (vec![json!("ReserveStock")], &json!({"sku": 1}))
    );
    assert_eq!(dev.post("s/good", "signals/event:stock", "{}").await, "422 invalid-input");

    dev.edit(&saga("s", &BY_MESSAGES.replace("1h", "50ms"))).await;
    assert_eq!(dev.run("s/silent", "{}").await["reason"], "step stock got no event within 50ms");
    assert_eq!(published(&nats, "silent").await, ["ReserveStock", "ReleaseStock"]);
}

#[tokio::test]
async fn a_response_that_comes_while_the_engine_is_down_reaches_a_run_whose_saga_is_gone() {
    let nats = Nats::start(&[]).await;
    let mut dev = on(&nats, saga("s", BY_MESSAGES)).start().await;
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| states(run) == ["Awaiting"]).await;
    dev.edit(&saga("other", "steps: [{name: a, await: {signal: go}}]")).await;
    dev.process.stop("KILL").await;
    respond(&nats, "shelf", "StockReserved", "1").await;
    dev.start_again().await;
    assert_eq!(dev.ended("s/1").await["output"], "shelf");
}

#[tokio::test]
async fn a_publish_in_doubt_is_sent_until_the_broker_has_it_and_only_then_undone() {
    let nats = Nats::start(&[]).await;
    let dev = on(&nats, saga("s", BY_MESSAGES)).start().await;
    flow(&dev, "default", "s", "Ready").await;
    nats.server.signal("STOP");
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| tells(run, "outcome unknown")).await;
    dev.post("s/1", "cancel", "").await;
    let waiting = dev.when("s/1", |run| run["steps"][0]["attempts"].as_u64() > Some(4)).await;
    assert!(!tells(&waiting, "undo:"));
    nats.server.signal("CONT");
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(published(&nats, "1").await, ["ReserveStock", "ReleaseStock"]);
}

#[tokio::test]
async fn one_event_ends_one_wait_however_often_it_comes() {
    let nats = Nats::start(&[]).await;
    let awaits = "await: {event: {topic: stock, types: [Approved], runId: '${event.data.runId}'}}";
    let wider = awaits.replace("[Approved]", "[Approved, Denied]");
    let twice = format!(
        "steps: [{{name: a, {awaits}}}, {{name: b, {wider}}}]\noutput: '${{steps.a.event.id + steps.b.event.id}}'"
    );
    let dev = on(&nats, saga("s", &twice)).start().await;
    dev.begin("s/1", "{}").await;
    for id in ["x", "x", "y"] {
        respond(&nats, id, "Approved", "1").await;
    }
    // Two readers race for the first event.
    assert!(["xy", "yx"].contains(&dev.ended("s/1").await["output"].as_str().unwrap()));
}

#[tokio::test]
async fn a_delivery_that_starts_a_run_keeps_what_is_sensitive_to_it_out_of_sight() {
    const CARD: &str = "tok4242card9917";
    let pay = "{name: pay, kind: pivot, action: {url: 'http://svc/pay', body: '${input.card}'}}";
    for (input, data) in [
        ("", json!({"card": CARD, "order": "shown"})),
        (", input: {card: '${event.data.payment.token}'}", json!({"payment": {"token": CARD}, "order": "shown"})),
    ] {
        let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
        let manifests = saga("s", &format!("{{sensitive: [input.card], steps: [{pay}]}}"))
            + &resource("Subscription", "sub", &format!("{{topic: news, start: {{saga: s{input}}}}}"));
        let dev = on(&nats, manifests).service("svc", &svc).start().await;
        nats.publish("news", event("1", "Ordered", "k", data)).await;
        let delivery = dev.ended("subscription:sub/1@test").await.to_string();
        dev.ended("s/1@test").await;
        assert!(delivery.contains("shown") && !delivery.contains(CARD), "{delivery}");
        assert!(!String::from_utf8_lossy(&dev.store.bytes().await).contains(CARD) && bodies(&svc)[0].contains(CARD));
    }
}

#[tokio::test]
async fn an_event_that_reaches_an_erased_run_brings_no_data_back() {
    let nats = Nats::start(&[]).await;
    let steps = "[{name: order, events: {succeeded: Ordered, compensated: Cancelled}}]";
    let dev = on(
        &nats,
        saga("s", &format!("{{track: {{topics: [news], runId: '${{event.partitionkey}}'}}, steps: {steps}}}")),
    );
    let dev = dev.start().await;
    nats.publish("news", event("1", "Ordered", "1", json!("a@shop.example"))).await;
    dev.ended("s/1").await;
    until("it is erased", async || dev.cli(&["erase", "s", "1"]).await.is_ok()).await;
    nats.publish("news", event("2", "Cancelled", "1", json!("a@shop.example"))).await;
    dev.when("s/1", |run| tells(run, "Cancelled")).await;
    assert!(!dev.store.contents().await.contains("a@shop.example"));
}
