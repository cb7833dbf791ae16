//! Streams that are lost, made by hand, or written by others.

use async_nats::jetstream::stream::{Config, RetentionPolicy};
use base64::prelude::*;
use sagamesh_tests::outbox;

use super::{
    relay::{Scene, insert, manifests, scene},
    *,
};

const TELLS: &str =
    "steps: [{name: a, kind: pivot, action: {timeout: 1s, publish: {topic: news, type: Told, data: '${input}'}}}]";

async fn skipped(dev: &Dev) -> f64 {
    dev.metric(r#"sagamesh_flow_events_total{flow="default/sub",kind="Subscription",outcome="skipped"}"#).await
}

async fn until_cursor_has(dev: &Dev, text: &str) {
    let cursor = async || dev.store.sql("SELECT place FROM cursors WHERE reader LIKE 'Subscription%'").await.concat();
    until("the cursor is saved", async || cursor().await.contains(text)).await;
}

#[tokio::test]
async fn a_stream_that_is_deleted_is_counted_and_its_rows_are_sent_again_in_order() {
    let Scene { dev, svc, nats, database, .. } = &scene().await;
    insert(database, "a", "1").await;
    until_cursor_has(dev, "[1,").await;
    dev.cli(&["pause", "subscription:sub"]).await.unwrap();
    flow(dev, "default", "sub", "Paused").await;
    insert(database, "a", "2").await;
    until("both are sent", async || outbox::count(database, "sent_at IS NULL").await == 0).await;
    // However long the server takes over it, the stream is not made anew meanwhile.
    dev.process.signal("STOP");
    nats.context().await.delete_stream("sagamesh_default_news").await.unwrap();
    dev.process.signal("CONT");
    insert(database, "a", "3").await;
    dev.cli(&["resume", "subscription:sub"]).await.unwrap();
    svc.gets("POST /events", 3).await;
    assert_eq!((bodies(svc).concat(), skipped(dev).await), ("123".into(), 1.0));
}

#[tokio::test]
async fn events_that_are_gone_before_a_reader_has_read_any_are_counted() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let mut dev = on(&nats, subscription("")).service("svc", &svc).start().await;
    until_cursor_has(&dev, "[0,").await;
    dev.process.stop("TERM").await;
    for id in ["1", "2", "3"] {
        nats.publish("news", event(id, "Told", "a", json!(1))).await;
    }
    nats.stream("news").await.1.purge().await.unwrap();
    dev.start_again().await;
    until("they are counted", async || skipped(&dev).await == 3.0).await;
}

#[tokio::test]
async fn a_stream_that_would_drop_events_is_refused_to_relays_readers_and_steps() {
    let ((postgres, database), nats) = (outbox::database().await, Nats::start(&[]).await);
    nats.make("news", Config { retention: RetentionPolicy::Interest, ..Config::default() }).await;
    insert(&database, "a", "1").await;
    let dev = on(&nats, manifests(&postgres, &outbox::spec()) + &saga("s", TELLS)).start().await;
    for name in ["out", "sub"] {
        assert!(flow(&dev, "default", name, "StreamUnfit").await.to_string().contains("retention limits"));
    }
    dev.begin("s/1", "1").await;
    assert_eq!(phase(&dev.when("s/1", |run| tells(run, "would drop events")).await), "Running");
    assert_eq!(outbox::count(&database, "sent_at IS NULL").await, 1);
}

#[tokio::test]
async fn a_wide_stream_gives_only_its_own_topic_and_a_small_one_holds_only_one_key() {
    let ((postgres, database), nats, svc) = (outbox::database().await, Nats::start(&[]).await, Mock::start().await);
    nats.make("news", Config { subjects: vec!["sagamesh.*.news".into()], max_message_size: 1000, ..Config::default() })
        .await;
    let (context, foreign) = (nats.context().await, event("1", "Told", "a", json!("the bank's")).to_string());
    until("the bank's is stored", async || {
        context.publish("sagamesh.bank.news", foreign.clone().into()).await.unwrap().await.is_ok()
    })
    .await;
    for (key, data) in [("a", json!("x".repeat(2000))), ("a", json!(2)), ("b", json!(3))] {
        insert(&database, key, &data.to_string()).await;
    }
    let dev = on(&nats, manifests(&postgres, &outbox::spec())).service("svc", &svc).start().await;
    flow(&dev, "default", "out", "RowRefused").await;
    svc.gets("POST /events", 1).await;
    assert_eq!((bodies(&svc).concat(), skipped(&dev).await), ("3".into(), 0.0));
    context.get_stream("sagamesh__marks").await.expect("the wide stream leaves room for the marks");
}

#[tokio::test]
async fn json_in_data_base64_is_data() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let awaits = "steps: [{name: pay, await: {event: {topic: news, types: [Paid], runId: '${event.data.order}'}}}]";
    let dev = on(&nats, saga("s", awaits) + &subscription("")).service("svc", &svc).start().await;
    for (id, kind) in [("stated", json!("application/json")), ("unstated", Value::Null)] {
        dev.begin(&format!("s/{id}"), "{}").await;
        let (mut paid, data) = (event(id, "Paid", "a", Value::Null), json!({"order": id}).to_string());
        json_patch::merge(
            &mut paid,
            &json!({"data": null, "datacontenttype": kind, "data_base64": BASE64_STANDARD.encode(&data)}),
        );
        nats.publish("news", paid).await;
        assert_eq!(phase(&dev.ended(&format!("s/{id}")).await), "Completed");
        until("it is delivered", async || bodies(&svc).contains(&data)).await;
    }
}

#[tokio::test]
async fn two_installations_on_one_account_do_not_hear_each_other() {
    let (nats, mut installations) = (Nats::start(&[]).await, Vec::new());
    for prefix in ["sagamesh", "staging"] {
        let (svc, setup) = (Mock::start().await, on(&nats, subscription("") + &saga("s", TELLS)));
        installations.push((setup.argument(format!("--nats-prefix={prefix}")).service("svc", &svc).start().await, svc));
    }
    for round in 1..=2 {
        for (number, (dev, svc)) in installations.iter().enumerate() {
            dev.run(&format!("s/{round}"), number).await;
            svc.gets("POST /events", round).await;
            assert_eq!(bodies(svc), vec![number.to_string(); round]);
        }
    }
    assert_eq!(nats.count("news").await, 2);
}
