//! What the Events page says while things are wrong.

use sagamesh_tests::{browser::Browser, client::Call};

use super::{
    relay::{Scene, scene},
    *,
};

async fn page_with(dev: &Dev, path: &str, words: &str) -> String {
    eventually(&format!("{path} shows {words}"), async || {
        let page = Call::new(dev.api, "localhost", &format!("GET {path}")).send().await;
        Some(page.text().to_owned()).filter(|text| text.contains(words))
    })
    .await
}

#[tokio::test]
async fn a_consumer_that_is_down_shows_the_whole_backlog_its_age_and_the_failure() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /events", [reply(503).header("retry-after", "3600")]);
    let dev = on(&nats, subscription("")).plain("svc", &svc).start().await;
    for number in (0..1350).map(|number: u32| number.to_string()) {
        nats.publish("news", event(&number, "Told", &number, json!(1))).await;
    }
    let page = page_with(&dev, "/events", ">1350<").await;
    assert!(page.contains(", from <time") && page.contains("with 503") && !page.contains("Ready"), "{page}");
}

#[tokio::test]
async fn a_500_that_the_ledger_would_replay_waits_for_a_person_at_once_and_is_replayed_as_a_group() {
    let (nats, svc, browser) = tokio::join!(Nats::start(&[]), Mock::start(), Browser::start());
    svc.on("POST /events", [reply(500)]);
    let dev = on(&nats, subscription("")).service("svc", &svc).start().await;
    nats.publish("news", event("1", "Paid", "order-1", json!(1))).await;
    let run = dev.stuck("subscription:sub/1@test").await;
    assert_eq!(run["history"].to_string().matches("outcome unknown: answered 500").count(), 1, "{run:#}");

    svc.on("POST /events", [reply(422)]);
    for id in ["2", "3"] {
        nats.publish("news", event(id, "Paid", &format!("order-{id}"), json!(id))).await;
    }
    nats.publish("news", "rubbish").await;
    browser.open(&format!("http://{}/events", dev.api)).await;
    for (part, words) in
        [("#flows", "3 failed"), ("#failed", "key order-1"), ("#failed", "type Paid"), ("#skipped a", "sub")]
    {
        browser.shows(part, words).await;
    }
    browser.fits_a_phone("events", "td").await;
    svc.on("POST /events", [reply(200)]);
    browser.choose(".groups a").await;
    browser.shows("#retry summary", "Replay 2 events").await;
    browser.choose("#retry summary").await;
    browser.choose("#retry button").await;
    for id in ["2", "3"] {
        assert_eq!(phase(&dev.ended(&format!("subscription:sub/{id}@test")).await), "Completed");
    }
    let mut sent = bodies(&svc);
    sent.sort();
    assert_eq!(sent, [r#""2""#, r#""2""#, r#""3""#, r#""3""#, "1"]);
}

#[tokio::test]
async fn a_tracked_run_that_stalls_links_the_delivery_that_was_refused() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /events", [reply(422)]);
    let tracked = "track: {topics: [news], runId: '${event.data}'}
steps:
  - {name: order, events: {succeeded: Ordered, compensated: Cancelled}}
  - {name: charge, kind: pivot, within: 50ms, events: {succeeded: Paid}}";
    let dev = on(&nats, subscription("") + &saga("s", tracked)).service("svc", &svc).start().await;
    for id in ["1", "2"] {
        nats.publish("news", event(&format!("event-{id}"), "Ordered", &format!("key-{id}"), json!(id))).await;
        dev.stuck(&format!("subscription:sub/event-{id}@test")).await;
    }
    dev.stuck("s/1").await;
    let page = page_with(&dev, "/run?namespace=default&saga=s&id=1", "id=event-1%40test").await;
    assert!(!page.contains("event-2") && !page.contains("look at its Outbox"), "{page}");
}

#[tokio::test]
async fn the_backlog_of_an_outbox_whose_database_is_away_is_unknown() {
    let Scene { dev, postgres, .. } = &mut scene().await;
    flow(dev, "default", "out", "Ready").await;
    flow(dev, "default", "sub", "Ready").await;
    assert!(!page_with(dev, "/events", "Ready").await.contains("Unknown"));
    postgres.crash().await;
    assert!(page_with(dev, "/events", "Unknown").await.contains("badge bad"));
}
