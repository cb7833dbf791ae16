//! Crashes, restarts and edits with runs in flight.

use super::*;

#[tokio::test]
async fn a_crash_resumes_each_run_without_repeating_what_it_did() {
    let (mut dev, svc) =
        plain("", &[simple("a"), step("b", "idempotent: true, retry: {attempts: 1}", ""), simple("c")]).await;
    svc.on("POST /b", [silence(), reply(200)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /b", 1).await;
    dev.restart("KILL").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "POST /b", "POST /b", "POST /c"]);
}

#[tokio::test]
async fn a_crash_never_resends_what_a_service_without_a_sidecar_may_have_got() {
    let (mut dev, svc) = plain("", &[step("a", "", "probe: {url: 'http://svc/probe'}"), simple("b")]).await;
    svc.on("POST /a", [silence()]).on("GET /probe", [reply(200).body(json!({"id": 1}))]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /a", 1).await;
    dev.restart("KILL").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "GET /probe", "POST /b"]);
}

#[tokio::test]
async fn a_stop_lets_the_call_in_flight_end_and_starts_no_other() {
    let ((mut dev, svc), slow) = (plain("", &[simple("a"), simple("b")]).await, Gate::default());
    svc.on("POST /a", [reply(200).after(&slow)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /a", 1).await;
    dev.process.signal("TERM");
    dev.process.says("stopping").await;
    slow.open();
    dev.restart("CONT").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "POST /b"]);
}

#[tokio::test]
async fn a_run_finishes_on_the_definition_that_it_started_with() {
    let wait = String::from("{name: w, await: {signal: go}}");
    let (mut dev, svc) = meshed("", &[wait.clone(), simple("old")]).await;
    dev.begin("s/before-edit", "{}").await;
    dev.edit(&manifest("", &[wait, simple("new")])).await;
    dev.begin("s/before-deletion", "{}").await;
    dev.edit("# nothing").await;
    dev.restart("TERM").await;
    assert_eq!(dev.api("PUT s/runs/after").send().await.status, 404);
    for run in ["s/before-edit", "s/before-deletion"] {
        dev.begin(run, "{}").await;
        dev.post(run, "signals/go", "").await;
        dev.ended(run).await;
    }
    assert_eq!(svc.lines(), ["POST /old", "POST /new"]);
}

#[tokio::test]
async fn a_run_whose_history_cannot_be_read_is_stuck_and_the_others_go_on() {
    let (mut dev, svc) = plain("locks: {keys: ['${run.id}']}", &[step("a", "idempotent: true", "")]).await;
    svc.on("POST /a", [silence(), silence(), reply(200)]);
    dev.begin("s/damaged", "{}").await;
    dev.begin("s/whole", "{}").await;
    svc.gets("POST /a", 2).await;
    dev.process.stop("KILL").await;
    dev.store
        .sql(
            "UPDATE history SET records = '[{\"at\": oops' WHERE version = 0 AND run = (SELECT \
        id FROM runs WHERE name = 'damaged')",
        )
        .await;
    dev.start_again().await;

    assert_eq!(phase(&dev.ended("s/whole").await), "Completed");
    until("it is listed as stuck", async || {
        dev.cli(&["runs", "--stuck"]).await.unwrap().contains("its history cannot be read")
    })
    .await;
    assert_eq!(dev.post("s/damaged", "retry", "").await, "409 conflict");
    assert_eq!(dev.post("s/damaged", "abandon", "").await, "200");
    assert_eq!(
        (
            phase(&dev.get("s/damaged").await).as_str(),
            dev.store.sql("SELECT key FROM locks WHERE key = 'damaged'").await
        ),
        ("Abandoned", vec![])
    );
}
