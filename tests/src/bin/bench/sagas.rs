//! Three-step sagas on disk. The engine, its store, the service and the load share all cores.

use std::net::SocketAddr;

use sagamesh_tests::{postgres::Postgres, process::Process, store::TestStore};

use crate::{
    engines,
    load::Load,
    mesh::{Mesh, Shape},
    proxies::MEMORY,
    stage::Stage,
};

pub const SAGAS: &str = "Three-step sagas";
pub const RATE: &str = "Sagas a second";
pub const ALONE: &str = "One alone (ms)";
pub const DISK: &str = "Bytes on disk per run";
pub const ON_SQLITE: &str = "Sagamesh on SQLite";
pub const WITH_LEDGER: &str = "Sagamesh on SQLite, with sidecars";
pub const ON_POSTGRES: &str = "Sagamesh on PostgreSQL";
pub const WITH_LEDGER_ON_POSTGRES: &str = "Sagamesh on PostgreSQL, with sidecars";
pub const CLIENTS: usize = 64;

/// Each run has a random id, as an order's would be, which is the dearest kind to index.
pub fn checkouts(address: SocketAddr) -> Load<'static> {
    Load {
        address,
        line: "PUT /v1/namespaces/default/sagas/checkout/runs/{id}",
        headers: &["Prefer: wait=30", "Content-Type: application/json"],
        body: "{}",
        expect: r#""phase":"Completed""#,
        core: None,
    }
}

pub async fn round(stage: &Stage) {
    stage.pin_service("0-1023").await;
    for (name, store, callee) in [
        (ON_SQLITE, "sqlite", false),
        (WITH_LEDGER, "sqlite", true),
        (ON_POSTGRES, "postgres", false),
        (WITH_LEDGER_ON_POSTGRES, "postgres", true),
    ] {
        if stage.includes(name, None) {
            let store = TestStore::of_kind(store).await;
            let mesh = Mesh::start(stage, &store, Shape { callee, ..Shape::default() }).await;
            measure(stage, name, checkouts(mesh.api()), &mesh.operator, 1).await;
            if let TestStore::Postgres(postgres) = &store {
                measure_work(stage, name, &mesh, postgres).await;
            }
            mesh.stop().await;
            stage.report.record(SAGAS, name, DISK, bytes_per_run(&store).await);
        }
    }
    engines::round(stage).await;
}

/// Who pays for a saga, from which a larger installation can be sized.
async fn measure_work(stage: &Stage, name: &'static str, mesh: &Mesh, postgres: &Postgres) {
    let counters = async || {
        let log = postgres.sql("SELECT pg_current_wal_lsn() - '0/0'").await.parse::<f64>().unwrap();
        let sidecars = mesh.sidecars.iter().map(Process::cpu_time).sum();
        let [operator, sidecars, database] =
            [mesh.operator.cpu_time(), sidecars, postgres.server.cpu_time_with_children()]
                .map(|cpu| cpu.as_secs_f64() * 1e6);
        [operator, sidecars, database, log]
    };
    let before = counters().await;
    let runs = checkouts(mesh.api()).run(CLIENTS, stage.options.seconds).await.requests as f64;
    let columns =
        ["The operator's CPU (µs)", "Sidecars' CPU (µs)", "PostgreSQL's CPU (µs)", "Bytes of write-ahead log"];
    for ((column, before), after) in columns.into_iter().zip(before).zip(counters().await) {
        stage.report.record("The work for one saga", name, column, (after - before) / runs);
    }
}

/// With indexes, and the room that is free within their pages.
async fn bytes_per_run(store: &TestStore) -> f64 {
    let bytes = match store {
        TestStore::Sqlite(_) => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        TestStore::Postgres(_) => {
            store.sql("VACUUM FULL").await;
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        }
    };
    let number = async |sql| store.sql(sql).await[0].parse::<f64>().unwrap();
    number(bytes).await / number("SELECT count(*) FROM runs").await
}

pub async fn measure(stage: &Stage, name: &'static str, load: Load<'_>, engine: &Process, warm_up: u64) {
    let record = |figure, value| stage.report.record(SAGAS, name, figure, value);
    let warm = load.try_run(CLIENTS, warm_up).await;
    let served = stage.served().await;
    // Runs that are in flight at the end are not counted, so a slow subject gets longer.
    let is_slow = warm.requests < CLIENTS as u64;
    let busy = load.run(CLIENTS, if is_slow { 8 } else { 2 } * stage.options.seconds).await;
    // Up to one run for each client had begun before the count.
    assert!(stage.served().await - served >= 3 * busy.requests.saturating_sub(CLIENTS as u64), "{name} skipped steps");
    record(RATE, busy.rate());
    record("p50 (ms)", busy.median_ms);
    // wrk leaves its last runs in flight, and they must not count against the first one that is alone.
    tokio::time::sleep(std::time::Duration::from_secs_f64(busy.median_ms / 500.0)).await;
    record(ALONE, load.run(1, stage.options.seconds.div_ceil(2)).await.median_ms);
    record(MEMORY, engine.peak_memory() as f64 / 1024.0);
}
