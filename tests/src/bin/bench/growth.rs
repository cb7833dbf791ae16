//! A store that has grown, filled through the run API, against an empty one.

use std::time::Instant;

use sagamesh_tests::{client::Call, layout::Layout, store::TestStore, until};
use serde_json::json;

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
pub const BY_LABEL: &str = "Slowest search by label (ms)";
pub const BY_CAUSE: &str = "Grouping by cause (ms)";
pub const RESTART: &str = "From a kill to the next Completed run (s)";

/// Each kind of filter, with many matches and with none.
const LISTINGS: [(&str, bool); 11] = [
    ("runs", true),
    ("runs?phase=Completed", true),
    ("runs?phase=Compensated", false),
    ("runs?stuck=true", true),
    ("sagas/checkout/runs?stuck=true", false),
    ("runs?step=review", true),
    ("runs?step=nowhere", false),
    ("sagas/checkout/runs?stuck=false&limit=1000", true),
    ("sagas/checkout/runs?step=review", false),
    ("sagas/reviewed/runs?phase=Running", true),
    ("sagas/reviewed/runs?step=charge", false),
];

/// A label of one run, of all and of none, alone and with other filters, and in the dashboard's search.
const LABELS: [(&str, &str); 7] = [
    ("/v1/namespaces/default/runs?label=order%3Dorder-oldest", "order-oldest"),
    ("/v1/namespaces/default/runs?label=order%3Dnone", r#""items":[]"#),
    ("/v1/namespaces/default/runs?label=shop%3Dmain", "Completed"),
    ("/v1/namespaces/default/runs?label=shop%3Dmain&label=order%3Dorder-oldest", "order-oldest"),
    ("/v1/namespaces/default/runs?label=shop%3Dmain&phase=Compensated", r#""items":[]"#),
    ("/search?id=order-oldest", "id=oldest"),
    ("/search?id=main", "runs or more"),
];

/// Every checkout has a label of its own, and one that all share.
async fn start(stage: &Stage, store: &TestStore) -> Mesh {
    let add = |layout: &mut Layout| {
        layout.sagas.get_mut("checkout").unwrap()["labels"] = json!({"order": "order-${run.id}", "shop": "main"});
        let refused = json!({"url": "http://service/step/refused", "rejectWhen": "response.status == 200"});
        layout
            .sagas
            .insert("broken".into(), json!({"steps": [{"name": "tell", "kind": "retriable", "action": refused}]}));
    };
    Mesh::start_on(stage, store.location(), Shape::default(), add).await
}

pub async fn measure(stage: &Stage) {
    stage.pin_service("0-1023").await;
    let store = TestStore::of_kind("sqlite").await;
    let mut grown = start(stage, &store).await;
    let oldest = Call::new(grown.api(), "localhost", "PUT /v1/namespaces/default/sagas/checkout/runs/oldest");
    assert_eq!(oldest.header("prefer", "wait=30").send().await.json()["phase"], "Completed");
    let ended = checkouts(grown.api());
    let waiting = Load { line: "PUT /v1/namespaces/default/sagas/reviewed/runs/{id}", expect: "Awaiting", ..ended };
    let stuck = Load { line: "PUT /v1/namespaces/default/sagas/broken/runs/{id}", expect: "was rejected", ..ended };
    let total = stage.options.runs;
    for (load, wanted, seconds) in [(stuck, total / 100, 1), (waiting, total / 10, 1), (ended, total, 5)] {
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
        let empty = start(stage, &fresh).await;
        for (name, mesh) in [(EMPTY, &empty), (GROWN, &grown)] {
            checkouts(mesh.api()).run(CLIENTS, 1).await;
            let rate = checkouts(mesh.api()).run(CLIENTS, 2 * stage.options.seconds).await.rate();
            stage.report.record(GROWTH, name, RATE, rate);
            stage.report.record(GROWTH, name, MEMORY, mesh.operator.peak_memory() as f64 / 1024.0);
        }
        empty.stop().await;
        record(LISTING, slowest_listing(&grown).await);
        record(BY_LABEL, slowest(&grown, &LABELS).await);
        record(BY_CAUSE, slowest(&grown, &[("/v1/namespaces/default/causes", "step tell was rejected")]).await);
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

/// In milliseconds, of these addresses. Each response must have its words.
async fn slowest(mesh: &Mesh, addresses: &[(&str, &str)]) -> f64 {
    let mut slowest = 0.0_f64;
    for (address, words) in addresses {
        let began = Instant::now();
        let response = Call::new(mesh.api(), "localhost", &format!("GET {address}")).send().await;
        slowest = slowest.max(began.elapsed().as_secs_f64() * 1e3);
        assert!(response.text().contains(words), "{address}: {response:?}");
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
