//! `sagamesh drill`

mod barrier;
mod stubs;

use std::{collections::HashMap, sync::Arc};

use axum::{Router, extract::Path, http::StatusCode, routing::post};
use parking_lot::Mutex;
use sagamesh_tests::{
    binary,
    dev::saga,
    mock::{Mock, reply},
    private_address,
    process::{attempt, command},
    repository,
};

async fn checkout(bug: &str, arguments: &[&str]) -> Result<String, String> {
    let mut drill = command(repository().join("examples/checkout/drill/run"));
    drill.env("BIN", binary("sagamesh").with_file_name("")).env("HOST_ADDRESS", private_address().to_string());
    attempt(drill.env("BUG", bug).args(arguments), "").await
}

/// The step and the fault of each row of the table that has these words.
fn rows(report: &str, words: &str) -> Vec<String> {
    let table = report.lines().skip_while(|line| !line.starts_with("STEP")).take_while(|line| !line.is_empty());
    table
        .filter(|row| row.contains(words))
        .map(|row| Vec::from_iter(row.split_whitespace().take(2)).join(" "))
        .collect()
}

#[tokio::test]
async fn the_checkout_example_passes_every_fault() {
    let report = checkout("", &["--timeout=2s"]).await.unwrap();
    assert!(report.contains("49 passed, 0 failed, 0 not tried"), "{report}");
    for undone in ["charge rejected", "charge slow", "stock reply-lost", "courier rejected", "order undo-fails"] {
        assert!(rows(&report, "Compensated").iter().any(|row| row == undone), "{undone}:\n{report}");
    }
}

#[tokio::test]
async fn the_shop_example_passes_every_fault() {
    let mut drill = command(repository().join("examples/shop/drill/run"));
    let path = format!("{}:{}", binary("sagamesh").with_file_name("").display(), std::env::var("PATH").unwrap());
    drill
        .env("PATH", path)
        .env("PYTHON", repository().join("tests/python"))
        .env("HOST_ADDRESS", private_address().to_string());
    let report = attempt(drill.arg("--timeout=2s"), "").await.unwrap();
    assert!(report.contains("passed, 0 failed, 0 not tried"), "{report}");
    for (end, row) in
        [("Completed", "ship[air] rejected"), ("Completed", "fraud restart"), ("Compensated", "window cancelled")]
    {
        assert!(rows(&report, end).iter().any(|found| found == row), "{row}:\n{report}");
    }
}

#[tokio::test]
async fn it_catches_a_refund_that_is_not_idempotent() {
    let report = checkout("refund", &["--fault=undone,rejected,twice,undo-twice,undo-fails"]).await.unwrap_err();
    assert_eq!(rows(&report, "FAILED"), ["charge undo-twice"], "{report}");
    assert!(report.contains(r#""balance":12500"#), "{report}");
}

#[tokio::test]
async fn it_catches_a_release_that_frees_the_wrong_amount() {
    let report = checkout("release", &["--fault=rejected"]).await.unwrap_err();
    assert_eq!(rows(&report, "FAILED"), ["charge rejected", "courier rejected"], "{report}");
    assert!(report.contains(r#"{"available":99}"#), "{report}");
}

#[tokio::test]
async fn what_cannot_be_drilled_is_told_and_never_passes() {
    let (svc, file) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    let steps = "steps:
  - {name: gift, when: has(input.gift), action: {url: 'http://svc/gift'}, compensate: {none: it is free}}
  - {name: review, await: {signal: reviewed}}
  - {name: ship, kind: pivot, action: {url: 'http://svc/ship'}}";
    std::fs::write(&file, saga("s", steps)).unwrap();
    let drill = async |arguments: &str| {
        let mut drill = command(binary("sagamesh"));
        drill.args(["drill", "--check=grep -q \"$SAGAMESH_RUN_ID\"", "--fault=reply-lost", "-f"]).arg(file.path());
        attempt(drill.args(arguments.split_whitespace()), "").await
    };
    let service = format!("--service=svc={}", svc.address);
    let signalled = format!("{service} --signal=reviewed");
    for (arguments, words) in [
        ("", "--service svc=127.0.0.1:PORT"),
        (&format!("--service=svc={}:1 --signal=reviewed", private_address()), "nothing listens at"),
        (&service, "pass --signal reviewed=JSON"),
        (&signalled, "FAILED: it needs a person: step ship has an unknown outcome"),
    ] {
        let refusal = drill(arguments).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    let report = drill(&format!("{signalled} --allow-stuck")).await.unwrap();
    assert_eq!(
        (rows(&report, "not tried"), rows(&report, "ok, but")),
        (vec!["gift reply-lost".into()], vec!["ship reply-lost".into()])
    );

    svc.on("POST /ship", [reply(409)]);
    assert!(drill(&signalled).await.unwrap_err().contains("it should complete, but step ship was rejected: 409"));
}

/// Drills a charge against a bank that keeps count, and whose refund pays out whether or not there was a charge.
async fn drill_a_generous_bank(probe: &str, faults: &str) -> Result<String, String> {
    let balances = Arc::new(Mutex::new(HashMap::<String, i64>::new()));
    let add = |amount: i64| {
        let balances = balances.clone();
        post(async move |Path(id): Path<String>| *balances.lock().entry(id).or_default() += amount)
    };
    let (of_probe, of_check) = (balances.clone(), balances.clone());
    let find = async move |Path(id): Path<String>| match of_probe.lock().get(&id) {
        Some(-1) => Ok(r#"{"charged": true}"#),
        _ => Err(StatusCode::NOT_FOUND),
    };
    let show = async move |Path(id): Path<String>| of_check.lock().get(&id).unwrap_or(&0).to_string();
    let bank = Router::new().route("/charges/{id}", add(-1).get(find)).route("/refunds/{id}", add(1).get(show));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, file) = (listener.local_addr().unwrap(), tempfile::NamedTempFile::new().unwrap());
    tokio::spawn(axum::serve(listener, bank).into_future());
    let steps = format!(
        "steps:
  - name: charge
    action: {{url: 'http://bank/charges/${{run.id}}'}}
    probe: {{url: 'http://bank/{probe}/${{run.id}}'}}
    compensate: {{url: 'http://bank/refunds/${{run.id}}', idempotent: false}}"
    );
    std::fs::write(&file, saga("s", &steps)).unwrap();
    let check = format!(
        r#"--check=b=$(curl -s {address}/refunds/$SAGAMESH_RUN_ID); echo "balance $b"; [ "$SAGAMESH_PHASE $b" = "Completed -1" ] || [ "$SAGAMESH_PHASE $b" = "Compensated 0" ]"#
    );
    let mut drill = command(binary("sagamesh"));
    drill.args(["drill", &check, &format!("--service=bank={address}"), &format!("--fault={faults}"), "-f"]);
    attempt(drill.arg(file.path()), "").await
}

#[tokio::test]
async fn it_catches_a_refund_that_pays_out_when_there_was_no_charge() {
    let report = drill_a_generous_bank("charges", "undone,never-arrives,fails-after,probe-before,probe-after")
        .await
        .unwrap_err();
    assert_eq!(rows(&report, "FAILED"), ["charge never-arrives"], "{report}");
    assert!(report.contains("balance 1") && report.contains("5 passed"), "{report}");
}

#[tokio::test]
async fn it_catches_a_probe_with_a_misspelt_route() {
    let report = drill_a_generous_bank("chrages", "probe-after").await.unwrap_err();
    assert_eq!(rows(&report, "the probe does not say yes"), ["charge probe-after"], "{report}");
}
