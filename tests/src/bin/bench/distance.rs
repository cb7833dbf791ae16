//! PostgreSQL behind a relay that delays each direction by 2 ms.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use sagamesh_tests::{
    client::{Call, metric},
    nats::Nats,
    postgres::Postgres,
    until,
};
use serde_json::json;

use crate::{
    load::Load,
    mesh::{Mesh, Shape},
    sagas::checkouts,
    stage::Stage,
};

pub const DISTANCE: &str = "PostgreSQL 2 ms away";
pub const RATE: &str = "A second";
pub const PLAIN: &str = "Sagas, 160 clients";
pub const FEW: &str = "Sagas, 16 clients";
pub const LOCKING: &str = "Sagas with one lock each";
pub const SIGNALS: &str = "Signals";
pub const DELIVERIES: &str = "Deliveries of keyed events";
const CLIENTS: usize = 160;
const EACH: usize = 6000;

pub async fn round(stage: &Stage) {
    stage.pin_service("0-1023").await;
    let (postgres, nats) = (Postgres::start().await, Nats::start(&[]).await);
    let relay = postgres.at_a_distance(2);
    let url = format!("postgres://postgres@{}/postgres", relay.address);
    let mesh = Mesh::start_on(stage, url, Shape::default(), |layout| {
        let mut locking = layout.sagas["checkout"].clone();
        locking["locks"] = json!({"keys": ["order/${run.id}"]});
        layout.sagas.insert("locking".into(), locking);
        layout.sagas.insert("waiting".into(), json!({"steps": [{"name": "wait", "await": {"signal": "go"}}]}));
        layout
            .subscriptions
            .insert("heard".into(), json!({"topic": "news", "deliver": {"url": "http://service/step/heard"}}));
        layout.broker = Some(nats.url());
    })
    .await;
    let record = |row, rate| stage.report.record(DISTANCE, row, RATE, rate);
    let plain = checkouts(mesh.api());
    let locking = Load { line: "PUT /v1/namespaces/default/sagas/locking/runs/{id}", ..plain };
    for (row, load, clients) in [(FEW, plain, 16), (PLAIN, plain, CLIENTS), (LOCKING, locking, CLIENTS)] {
        load.run(clients, 1).await;
        record(row, load.run(clients, stage.options.seconds).await.rate());
    }
    record(SIGNALS, signals(&mesh, &postgres).await);
    record(DELIVERIES, deliveries(&mesh, &postgres, &nats).await);

    let page = Call::new(mesh.api(), "localhost", "GET /metrics").send().await;
    let batches = |part: &str| metric(page.text(), &format!("sagamesh_store_batch_round_trips_{part}"));
    let most = (2..=5).find(|trips| batches(&format!("bucket{{le=\"{trips}\"}}")) == batches("count"));
    stage.report.record(DISTANCE, PLAIN, "Most round trips of any batch", most.expect("a batch took over five").into());
    mesh.stop().await;
}

async fn until_ended(postgres: &Postgres, saga: &str) {
    let count =
        format!("SELECT count(*) FROM runs WHERE namespace = 'default' AND saga = '{saga}' AND phase = 'Completed'");
    until("all have completed", async || postgres.sql(&count).await == EACH.to_string()).await;
}

/// Each goes to a run that sleeps. The time ends when the last of those runs has.
async fn signals(mesh: &Mesh, postgres: &Postgres) -> f64 {
    let to_each = async |line: &str| {
        let numbered = Load { line, headers: &[], expect: "", ..checkouts(mesh.api()) };
        numbered.each(EACH, CLIENTS).await;
    };
    to_each("PUT /v1/namespaces/default/sagas/waiting/runs/{id}").await;
    until("they sleep", async || postgres.sql("SELECT count(*) FROM runs WHERE owner IS NOT NULL").await == "0").await;
    let began = Instant::now();
    to_each("POST /v1/namespaces/default/sagas/waiting/runs/{id}/signals/go").await;
    until_ended(postgres, "waiting").await;
    EACH as f64 / began.elapsed().as_secs_f64()
}

/// They wait in the broker, and have 1,000 keys.
async fn deliveries(mesh: &Mesh, postgres: &Postgres, nats: &Nats) -> f64 {
    let switch = async |verb: &str| Call::new(mesh.api(), "localhost", &format!("POST /v1/{verb}")).send().await.status;
    nats.count("news").await;
    assert_eq!(switch("pause").await, 200);
    let broker = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let publish = async |id: usize| {
        let event = json!({"specversion": "1.0", "source": "bench", "id": id.to_string(), "type": "News", "partitionkey": (id % 1000).to_string()});
        broker.publish("sagamesh.default.news", event.to_string().into()).await.unwrap().await.unwrap();
    };
    stream::iter(0..EACH).for_each_concurrent(100, publish).await;
    // The reader has then come to wait for the resume.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let began = Instant::now();
    assert_eq!(switch("resume").await, 200);
    until_ended(postgres, "subscription:heard").await;
    EACH as f64 / began.elapsed().as_secs_f64()
}
