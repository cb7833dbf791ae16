//! Events from an outbox table, through the broker, to a consumer with a sidecar.

use std::time::{Duration, Instant};

use axum::{Router, routing::post};
use sagamesh_tests::{
    layout::{Layout, Service},
    nats::Nats,
    outbox, private_address,
    process::Process,
    store::TestStore,
};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};

use crate::{report::median, stage::Stage};

pub const EVENTS: &str = "Events";
pub const RELAYED: &str = "Relayed a second";
pub const LATENCY: &str = "One alone, commit to consumer (ms)";
const DELIVERED: &str = "Delivered a second";
const ROWS: u64 = 100_000;
const DELIVERIES: usize = 5000;

pub async fn round(stage: &Stage) {
    if !stage.includes("SQLite", None) {
        return;
    }
    let record = |figure, value| stage.report.record(EVENTS, "SQLite", figure, value);
    let (store, (postgres, database), nats) =
        (TestStore::of_kind("sqlite").await, outbox::database().await, Nats::start(&[]).await);
    let (address, pod, (arrivals, mut heard)) = (private_address(), private_address(), mpsc::unbounded_channel());
    let consumer = Router::new().route("/", post(async move || arrivals.send(Instant::now()).unwrap()));
    let serving =
        tokio::spawn(axum::serve(tokio::net::TcpListener::bind((pod, 8080)).await.unwrap(), consumer).into_future());

    let mut layout = Layout { broker: Some(nats.url()), ..Layout::new(store.location()) };
    layout.secrets.insert("db".into(), postgres.url());
    layout.outboxes.insert("news".into(), outbox::spec());
    layout
        .subscriptions
        .insert("heard".into(), json!({"topic": "news", "types": ["Heard"], "deliver": {"url": "http://consumer/"}}));
    layout.services.push(Service {
        name: "consumer".into(),
        pods: vec![(pod, 8080).into()],
        has_sidecars: true,
        policy: None,
    });
    let _processes = [layout.operator(stage.directory(), address), layout.sidecar(stage.directory(), pod, address)]
        .map(|mut command| Process::spawn(&mut command));

    // Returns at the commit. There are 1,000 keys, and about 200 bytes of data.
    let commit = async |kind: &str, rows: u64| {
        let sql = "INSERT INTO outbox (type, aggregateid, payload)
            SELECT $1, n % 1000, jsonb_build_object('n', n, 'text', repeat('x', 180)) FROM generate_series(1, $2::bigint) n";
        database.execute(sql, &[&kind, &(rows as i64)]).await.unwrap();
        Instant::now()
    };
    let mut times = Vec::new();
    for _ in 0..42 {
        // Long enough for the relay to have slowed to its idle pace.
        sleep(Duration::from_millis(fastrand::u64(150..190))).await;
        let began = Instant::now();
        commit("Heard", 1).await;
        times.push((heard.recv().await.unwrap() - began).as_secs_f64() * 1e3);
    }
    record(LATENCY, median(times));

    let began = commit("Heard", DELIVERIES as u64).await;
    for _ in 0..DELIVERIES {
        heard.recv().await.unwrap();
    }
    record(DELIVERED, DELIVERIES as f64 / began.elapsed().as_secs_f64());

    let (before, began) = (nats.count("news").await, commit("Unheard", ROWS).await);
    while nats.count("news").await < before + ROWS {
        assert!(began.elapsed() < sagamesh_tests::TIMEOUT);
        sleep(Duration::from_millis(50)).await;
    }
    record(RELAYED, ROWS as f64 / began.elapsed().as_secs_f64());
    sagamesh_tests::until("all are marked", async || outbox::count(&database, "sent_at IS NULL").await == 0).await;
    assert!(heard.is_empty());
    serving.abort();
}
