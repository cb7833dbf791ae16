//! POSTs with a new key each, through both sidecars and the ledger.

use std::{os::unix::fs::FileExt, time::Instant};

use sagamesh_tests::{
    client::{Call, metric},
    store::TestStore,
};

use crate::{
    load::Load,
    mesh::{Mesh, Shape},
    report::median,
    sagas::CLIENTS,
    stage::Stage,
};

pub const KEYED: &str = "Keyed calls";
pub const RATE: &str = "Calls a second";
pub const ADDED: &str = "Added to one alone (ms)";
pub const CPU: &str = "CPU of sidecars and operator (µs)";
pub const NO_JOURNAL: &str = "SQLite, without the journal";
pub const FSYNC: &str = "One fsync (ms)";

pub async fn round(stage: &Stage, number: u32) {
    stage.pin_service("0-1023").await;
    let mut subjects = [("SQLite", "sqlite"), (NO_JOURNAL, "sqlite"), ("PostgreSQL", "postgres")];
    // The two differ so little that going first would show.
    if number.is_multiple_of(2) {
        subjects.swap(0, 1);
    }
    for (name, store) in subjects {
        if !stage.includes(name, None) {
            continue;
        }
        let record = |figure, value| stage.report.record(KEYED, name, figure, value);
        let (store, seconds) = (TestStore::of_kind(store).await, stage.options.seconds);
        let shape = Shape { caller: true, callee: true, sidecar_core: None };
        let mesh = Mesh::start_on(stage, store.location(), shape, |layout| {
            drop(layout.journals.take_if(|_| name == NO_JOURNAL))
        })
        .await;
        let cpu = || {
            mesh.sidecars.iter().chain([&mesh.operator]).map(|process| process.cpu_time().as_secs_f64()).sum::<f64>()
        };
        let headers = &["Host: service", "Idempotency-Key: {id}"];
        let keyed = Load { address: mesh.proxy(), line: "POST /step", headers, body: "{}", expect: "id", core: None };
        let warm_up = keyed.run(CLIENTS, 1).await;
        let before = cpu();
        let busy = keyed.run(CLIENTS, seconds).await;
        record(CPU, (cpu() - before) * 1e6 / busy.requests as f64);
        let page = Call::new((stage.upstream, sagamesh_sidecar::pod::ADMIN_PORT).into(), "sidecar", "GET /metrics");
        let series = r#"sagamesh_keyed_requests_total{destination="default/service",outcome="delivered"}"#;
        assert!(metric(page.send().await.text(), series) >= (warm_up.requests + busy.requests) as f64);
        record(RATE, busy.rate());
        let unkeyed = Load { headers: &headers[..1], ..keyed }.run(1, 1).await;
        record(ADDED, keyed.run(1, 1).await.median_ms - unkeyed.median_ms);
        record(FSYNC, fsync());
        mesh.stop().await;
    }
}

/// The median time to overwrite one page and sync it, on the stores' disk.
fn fsync() -> f64 {
    const PAGES: usize = 200;
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&vec![1; PAGES << 12], 0).and_then(|()| file.sync_all()).unwrap();
    let time = |page: usize| {
        let began = Instant::now();
        file.write_all_at(&[2; 1 << 12], (page << 12) as u64).and_then(|()| file.sync_data()).unwrap();
        began.elapsed().as_secs_f64() * 1e3
    };
    median((0..PAGES).map(time).collect())
}
