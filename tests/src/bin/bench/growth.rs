//! A store that has grown, filled through the run API, against an empty one.

use std::time::Instant;

use sagamesh_tests::{client::Call, store::TestStore, until};

use crate::{
    load::Load,
    mesh::{Mesh, Shape},
    proxies::MEMORY,
    sagas::{CLIENTS, RATE, checkouts},
    stage::Stage,
};

pub const GROWTH: &str = "Growth on SQLite";
pub const EMPTY: &str = "Empty store";
pub const GROWN: &str = "Grown store";
pub const LISTING: &str = "Slowest listing (ms)";
pub const RESTART: &str = "From a kill to the next Completed run (s)";

/// Each kind of filter, with many matches and with none.
const LISTINGS: [(&str, bool); 10] = [
    ("runs", true),
    ("runs?phase=Completed", true),
    ("runs?phase=Compensated", false),
    ("runs?stuck=true", false),
    ("runs?step=review", true),
    ("runs?step=nowhere", false),
    ("sagas/checkout/runs?stuck=false&limit=1000", true),
    ("sagas/checkout/runs?step=review", false),
    ("sagas/reviewed/runs?phase=Running", true),
    ("sagas/reviewed/runs?step=charge", false),
];

pub async fn measure(stage: &Stage) {
    stage.pin_service("0-1023").await;
    let store = TestStore::of_kind("sqlite").await;
    let mut grown = Mesh::start(stage, &store, Shape::default()).await;
    let ended = checkouts(grown.api());
    let waiting = Load { line: "PUT /v1/namespaces/default/sagas/reviewed/runs/{id}", expect: "Awaiting", ..ended };
    for (load, wanted, seconds) in [(waiting, stage.options.runs / 10, 1), (ended, stage.options.runs, 5)] {
        let mut made = 0;
        while made < wanted {
            made += load.run(4 * CLIENTS, seconds).await.requests;
            eprint!("\r  {made} of {wanted} runs ");
        }
        eprintln!();
    }
    let runs: f64 = store.sql("SELECT count(*) FROM runs").await[0].parse().unwrap();
    let bytes = std::fs::metadata(store.location()).unwrap().len() as f64;
    let record = |figure, value| stage.report.record(GROWTH, GROWN, figure, value);

    for _ in 0..stage.options.rounds {
        let fresh = TestStore::of_kind("sqlite").await;
        let empty = Mesh::start(stage, &fresh, Shape::default()).await;
        for (name, mesh) in [(EMPTY, &empty), (GROWN, &grown)] {
            checkouts(mesh.api()).run(CLIENTS, 1).await;
            let rate = checkouts(mesh.api()).run(CLIENTS, 2 * stage.options.seconds).await.rate();
            stage.report.record(GROWTH, name, RATE, rate);
            stage.report.record(GROWTH, name, MEMORY, mesh.operator.peak_memory() as f64 / 1024.0);
        }
        empty.stop().await;
        record(LISTING, slowest_listing(&grown).await);
        record(RESTART, restart(&mut grown).await);
    }
    record("Runs", runs);
    record("Bytes on disk per run", bytes / runs);
    grown.stop().await;
}

async fn slowest_listing(mesh: &Mesh) -> f64 {
    let mut slowest = 0.0_f64;
    for (path, matches) in LISTINGS {
        let began = Instant::now();
        let page = Call::new(mesh.api(), "localhost", &format!("GET /v1/namespaces/default/{path}")).send().await;
        slowest = slowest.max(began.elapsed().as_secs_f64() * 1e3);
        assert_eq!(page.json()["continue"].is_string(), matches, "{path}");
    }
    slowest
}

async fn restart(mesh: &mut Mesh) -> f64 {
    let began = Instant::now();
    mesh.operator.stop("KILL").await;
    mesh.start_operator_again();
    until("a new run completes", async || {
        let start = Call::new(mesh.api(), "localhost", "POST /v1/namespaces/default/sagas/checkout/runs");
        start.header("prefer", "wait=30").try_send().await.is_ok_and(|run| run.json()["phase"] == "Completed")
    })
    .await;
    began.elapsed().as_secs_f64()
}
