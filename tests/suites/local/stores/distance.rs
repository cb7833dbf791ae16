//! PostgreSQL a few milliseconds away. How fast that is, the benchmark says; here the round trips are counted.

use futures::{StreamExt, stream};
use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, resource, saga},
    mock::{Gate, Mock, reply},
    nats::Nats,
    postgres::Postgres,
    relay::Relay,
    until,
};
use serde_json::json;

const LOCKING: &str =
    "{locks: {keys: ['${input}']}, steps: [{name: a, kind: pivot, action: {url: 'http://svc/a', timeout: 5m}}]}";

fn afar(relay: &Relay, manifests: &str) -> Setup {
    dev(manifests).argument(format!("--store=postgres://postgres@{}/postgres", relay.address))
}

async fn assert_few_round_trips(dev: &Dev) {
    let batches = dev.metric("sagamesh_store_batch_round_trips_count").await;
    assert!(batches > 0.0 && dev.metric(r#"sagamesh_store_batch_round_trips_bucket{le="5"}"#).await == batches);
    assert_eq!(dev.metric("sagamesh_store_errors_total").await, 0.0);
}

async fn until_completed(postgres: &Postgres, runs: usize) {
    let count = "SELECT count(*) FROM runs WHERE phase = 'Completed' AND expires_at IS NOT NULL";
    until("all have completed", async || postgres.sql(count).await == runs.to_string()).await;
}

#[tokio::test]
async fn a_thousand_runs_with_locks_that_get_their_responses_together_all_end() {
    let (postgres, svc, slow) = (Postgres::start().await, Mock::start().await, Gate::default());
    let relay = postgres.at_a_distance(2);
    let dev =
        afar(&relay, &saga("s", LOCKING)).plain("svc", &svc).argument("--calls-per-destination=2000").start().await;
    svc.on("POST /a", [reply(200).after(&slow)]);
    stream::iter(0..1100).for_each_concurrent(100, async |id| dev.begin(&format!("s/{id}"), id).await).await;
    svc.gets("POST /a", 1100).await;
    slow.open();
    until_completed(&postgres, 1100).await;
    assert_eq!((svc.count("POST /a"), postgres.sql("SELECT count(*) FROM locks").await.as_str()), (1100, "0"));
    assert_few_round_trips(&dev).await;
}

#[tokio::test]
async fn six_hundred_keyed_events_that_wait_are_delivered_each_keys_in_order() {
    let (postgres, nats, svc) = (Postgres::start().await, Nats::start(&[]).await, Mock::start().await);
    let manifests =
        resource("Subscription", "sub", "{topic: news, deliver: {url: 'http://svc/${event.partitionkey}'}}");
    let relay = postgres.at_a_distance(5);
    let setup = afar(&relay, &manifests).service("svc", &svc).argument(format!("--nats={}", nats.url()));
    let dev = setup.argument("--paused").start().await;
    for id in 0..600 {
        let event = json!({"specversion": "1.0", "source": "test", "id": id.to_string(), "type": "News", "partitionkey": (id / 3).to_string(), "data": id});
        nats.publish("news", event).await;
    }
    assert!(svc.seen().is_empty());
    dev.cli(&["resume"]).await.unwrap();
    until_completed(&postgres, 600).await;
    for key in 0..200 {
        let bodies = Vec::from_iter(svc.all(&format!("POST /{key}")).into_iter().map(|seen| seen.body));
        assert_eq!(bodies, [0, 1, 2].map(|turn| (3 * key + turn).to_string()));
    }
    assert_few_round_trips(&dev).await;
}

#[tokio::test]
async fn a_start_with_seven_hundred_locks_costs_no_replica_its_lease() {
    let (postgres, svc, slow) = (Postgres::start().await, Mock::start().await, Gate::default());
    let relay = postgres.at_a_distance(2);
    let replica = || afar(&relay, &saga("s", LOCKING)).plain("svc", &svc).start();
    let (one, _other) = tokio::join!(replica(), replica());
    svc.on("POST /a", std::iter::repeat_n(reply(200).after(&slow), 10).chain([reply(200)]));
    for id in 0..10 {
        one.begin(&format!("s/{id}"), id).await;
    }
    svc.gets("POST /a", 10).await;
    assert_eq!(phase(&one.run("s/wide", json!(Vec::from_iter(100..800))).await), "Completed");
    slow.open();
    until_completed(&postgres, 11).await;
    assert_eq!(svc.count("POST /a"), 11);
    assert_few_round_trips(&one).await;
}

/// Each run's two calls must follow each other, with none of another run that has one of its keys in between.
#[tokio::test]
async fn replicas_that_start_and_end_runs_on_the_same_keys_at_once_never_overlap_them() {
    let (postgres, svc) = (Postgres::start().await, Mock::start().await);
    let call =
        |name| format!("{{name: {name}, kind: retriable, action: {{url: 'http://svc/{name}', body: '${{input}}'}}}}");
    let spec =
        |more| format!("{{locks: {{keys: ['${{input.keys}}']{more}}}, steps: [{}, {}]}}", call("enter"), call("leave"));
    let (manifests, relay) =
        (saga("waits", &spec("")) + &saga("tries", &spec(", onConflict: reject")), postgres.at_a_distance(1));
    let replica = || afar(&relay, &manifests).plain("svc", &svc).start();
    let replicas = <[Dev; 2]>::from(tokio::join!(replica(), replica()));
    let start = async |id: usize| {
        let (saga, keys) = (["waits", "waits", "tries"][id % 3], [id % 20, id * 7 % 20]);
        let response = replicas[id % 2].api(&format!("PUT {saga}/runs/{id}")).body(json!({"keys": keys})).send().await;
        assert!(response.status < 300 || response.brief() == "409 locked", "{response:?}");
        usize::from(response.status < 300)
    };
    let started = stream::iter(0..150).map(start).buffer_unordered(30).fold(0, async |sum, one| sum + one).await;
    until_completed(&postgres, started).await;
    let mut is_held = [false; 20];
    for seen in svc.seen() {
        let keys: std::collections::BTreeSet<usize> =
            serde_json::from_value(serde_json::from_str::<serde_json::Value>(&seen.body).unwrap()["keys"].take())
                .unwrap();
        for key in keys {
            assert_ne!(std::mem::replace(&mut is_held[key], seen.line == "POST /enter"), seen.line == "POST /enter");
        }
    }
    assert_eq!(svc.seen().len(), 2 * started);
}
