//! The same saga on other engines, each on an empty store, with a worker that makes the calls.

use std::net::SocketAddr;

use sagamesh_tests::{
    client::Call,
    postgres::Postgres,
    private_address,
    process::{Process, command},
    until,
};

use crate::{
    load::Load,
    sagas::measure,
    stage::{Stage, listening, peer, peer_file},
};

/// Their runtimes compile as they go.
const WARM_UP: u64 = 4;

pub async fn round(stage: &Stage) {
    if stage.includes("Restate", Some(peer("restate-server"))) {
        restate(stage).await;
    }
    if stage.includes("DBOS on PostgreSQL", Some(peer("python/bin/dbos"))) {
        let postgres = Postgres::start().await;
        let (worker, address) = python_worker(stage, "dbos", &postgres.url().replace("postgres:", "postgresql:")).await;
        measure(stage, "DBOS on PostgreSQL", checkouts(address), &worker, 1).await;
    }
    if stage.includes("Temporal's development server", Some(peer("conda/bin/temporal"))) {
        // Its parts find each other only on this address.
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let mut temporal = command(peer("conda/bin/temporal"));
        temporal.args(["server", "start-dev", "--headless", "--db-filename=store.db", "--log-level=error"]);
        let mut server = Process::spawn(temporal.arg(format!("--port={}", address.port())).current_dir(&directory));
        server.says("Server:").await;
        let (_worker, address) = python_worker(stage, "temporal", &address.to_string()).await;
        measure(stage, "Temporal's development server", checkouts(address), &server, 1).await;
    }
}

fn checkouts(address: SocketAddr) -> Load<'static> {
    let headers = &["Content-Type: application/json"];
    Load { address, line: "POST /checkout/run", headers, body: "{}", expect: "Completed", core: None }
}

async fn restate(stage: &Stage) {
    let (directory, host) = (tempfile::tempdir().unwrap(), private_address());
    // Node looks for the SDK beside the script.
    std::fs::copy(peer_file("restate.mjs"), peer("restate.mjs")).unwrap();
    let mut node = command(peer("conda/bin/node"));
    node.arg(peer("restate.mjs")).args([stage.service_address().to_string(), host.to_string()]);
    let _worker = Process::spawn(node.env("RESTATE_LOGGING", "ERROR"));
    let settings = stage.configure("restate.toml", &[("host", &host.to_string())]);
    let server = Process::spawn(command(peer("restate-server")).arg("-c").arg(settings).current_dir(&directory));
    let worker = serde_json::json!({"uri": format!("http://{host}:9080")}).to_string();
    for (port, line, body) in [(9070, "POST /deployments", &*worker), (8080, "POST /checkout/run", "{}")] {
        until(line, async || {
            let call = Call::new((host, port).into(), "restate", line).header("content-type", "application/json");
            call.body(body).try_send().await.is_ok_and(|response| response.status < 300)
        })
        .await;
    }
    measure(stage, "Restate", checkouts((host, 8080).into()), &server, WARM_UP).await;
}

async fn python_worker(stage: &Stage, engine: &str, backend: &str) -> (Process, SocketAddr) {
    let address = SocketAddr::new(private_address(), 8080);
    let mut python = command(peer("python/bin/python"));
    python.arg(peer_file("workflows.py")).args([engine, backend, &stage.service_address().to_string()]);
    let worker = Process::spawn(python.arg(address.ip().to_string()));
    listening(address).await;
    let first = Call::new(address, engine, "POST /checkout/run").send().await;
    assert_eq!(first.text(), "Completed");
    (worker, address)
}
