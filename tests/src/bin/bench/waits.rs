//! What waiting costs: memory for runs that sleep, and history for a run that polls.

use std::time::Duration;

use futures::{StreamExt, stream};
use sagamesh_tests::{
    client::{Call, metric},
    store::TestStore,
    until,
};
use serde_json::json;

use crate::{
    mesh::{Mesh, Shape},
    stage::Stage,
};

pub const SLEEPING: &str = "Sleeping runs";
/// SQLite's cache of pages is in the operator's memory, and PostgreSQL's is not.
pub const SLEEPERS: [(&str, &str, u32); 4] = [
    ("1,000 on PostgreSQL", "postgres", 1000),
    ("100,000 on PostgreSQL", "postgres", 100_000),
    ("1,000 on SQLite", "sqlite", 1000),
    ("100,000 on SQLite", "sqlite", 100_000),
];
pub const AFTER_STARTS: &str = "MiB after their starts";
pub const AFTER_RESTART: &str = "MiB after a restart";
pub const POLLING: &str = "Polling every 5 s";
/// The polls of that time, made without the pauses between them.
pub const POLLS: [(&str, u32); 2] = [("A minute", 12), ("A day", 17_280)];
pub const HISTORY: &str = "Bytes of history";

async fn start(stage: &Stage, store: &TestStore, step: serde_json::Value) -> Mesh {
    let add =
        |layout: &mut sagamesh_tests::layout::Layout| _ = layout.sagas.insert("waits".into(), json!({"steps": [step]}));
    Mesh::start_on(stage, store.location(), Shape::default(), add).await
}

async fn begin(mesh: &Mesh) {
    let started = Call::new(mesh.api(), "localhost", "POST /v1/namespaces/default/sagas/waits/runs").send().await;
    assert_eq!(started.status, 202);
}

async fn read_metric(mesh: &Mesh, series: &str) -> f64 {
    metric(Call::new(mesh.api(), "localhost", "GET /metrics").send().await.text(), series)
}

/// Once its chores have had a turn, since they count the runs.
async fn memory(mesh: &Mesh) -> f64 {
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(read_metric(mesh, "sagamesh_backlog_runs").await, 0.0);
    mesh.operator.private_memory() as f64 / 1024.0
}

pub async fn measure(stage: &Stage) {
    stage.pin_service("0-1023").await;
    for (name, kind, runs) in SLEEPERS {
        let store = TestStore::of_kind(kind).await;
        let mut mesh = start(stage, &store, json!({"name": "nap", "sleep": {"for": "24h"}})).await;
        stream::iter(0..runs).for_each_concurrent(32, |_| begin(&mesh)).await;
        stage.report.record(SLEEPING, name, AFTER_STARTS, memory(&mesh).await);
        mesh.operator.stop("KILL").await;
        mesh.start_operator_again();
        mesh.operator.says("ready").await;
        stage.report.record(SLEEPING, name, AFTER_RESTART, memory(&mesh).await);
        assert_eq!(store.sql("SELECT count(*) FROM runs WHERE steps = ' nap '").await, [runs.to_string()]);
        mesh.stop().await;
    }

    let store = TestStore::of_kind("sqlite").await;
    let poll = json!({"url": "http://service/step/status", "every": "1ms", "succeedWhen": "false"});
    let mesh = start(stage, &store, json!({"name": "ask", "poll": poll})).await;
    begin(&mesh).await;
    for (name, polls) in POLLS {
        for made in (0..polls).step_by(5000).chain([polls]) {
            until("it has polled", async || {
                read_metric(&mesh, "sagamesh_step_duration_seconds_count").await >= made.into()
            })
            .await;
        }
        let bytes = store.sql("SELECT bytes FROM runs").await[0].parse().unwrap();
        stage.report.record(POLLING, name, HISTORY, bytes);
    }
    mesh.stop().await;
}
