//! Calls whose outcome is unknown.

use sagamesh_tests::dev::policy;

use super::*;

#[tokio::test]
async fn a_declined_call_is_retried_and_out_of_attempts_is_not_undone() {
    let (dev, svc) = meshed("", &[simple("a"), simple("b")]).await;
    svc.on("POST /a", [reply(429), reply(503).header("retry-after", "0"), reply(200)]).on("POST /b", [reply(401)]);
    let run = dev.run("s/1", "{}").await;
    assert_eq!(run["reason"], "step b ran out of attempts: declined with 401");
    assert_eq!(["POST /a", "POST /b", "DELETE /a", "DELETE /b"].map(|line| svc.count(line)), [3, 3, 1, 0]);
    let keys: Vec<_> = svc.all("POST /a").into_iter().map(|seen| seen.headers["idempotency-key"].clone()).collect();
    assert!(keys.iter().all(|key| *key == keys[0]) && svc.all("POST /b")[0].headers["idempotency-key"] != keys[0]);
}

#[tokio::test]
async fn a_500_is_never_delivered_twice_and_is_undone_in_case() {
    for (dev, svc) in [meshed("", &[simple("a")]).await, plain("", &[simple("a")]).await] {
        svc.on("POST /a", [reply(500), reply(200)]).on("DELETE /a", [reply(404)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
        assert_eq!(svc.lines(), ["POST /a", "DELETE /a"]);
    }
}

#[tokio::test]
async fn an_idempotent_call_is_sent_again_until_it_succeeds() {
    let steps = [step("a", "idempotent: true", "")];
    for (dev, svc) in [meshed("", &steps).await, plain("", &steps).await] {
        svc.on("POST /a", [hang_up(), reply(500), reply(200)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Completed");
        assert_eq!(svc.count("POST /a"), 3);
    }
}

#[tokio::test]
async fn a_refusal_after_a_possible_effect_does_not_clear_it() {
    let (dev, svc) = meshed("", &[step("a", "idempotent: true", "")]).await;
    svc.on("POST /a", [reply(500), reply(422)]);
    dev.run("s/1", "{}").await;
    assert_eq!(svc.lines(), ["POST /a", "POST /a", "DELETE /a"]);
}

#[tokio::test]
async fn a_timeout_that_the_ledger_shows_was_refused_needs_no_undoing() {
    let (dev, svc, slow) = held_up("", &[step("a", "timeout: 1s", "")], "POST /a", reply(402)).await;
    dev.when("s/1", |run| tells(run, "still working")).await;
    slow.open();
    assert_eq!(states(&dev.ended("s/1").await), ["Rejected"]);
    assert_eq!(svc.lines(), ["POST /a"]);
}

#[tokio::test]
async fn a_pivot_that_times_out_gets_the_first_deliverys_response() {
    let (dev, svc, slow) =
        held_up("", &[simple("a"), step("p", "timeout: 1s", "kind: pivot")], "POST /p", reply(200)).await;
    dev.when("s/1", |run| tells(run, "sent again")).await;
    slow.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "POST /p"]);
}

#[tokio::test]
async fn a_probe_settles_what_the_ledger_cannot() {
    let (dev, svc) = meshed("output: '${steps.a.body.id}'", &[step("a", "", PROBE)]).await;
    let found = || reply(200).body(json!({"id": 7}));
    svc.on("POST /a", [found(), hang_up()]).on("GET /probe", [found(), reply(500), found(), reply(404), found()]);
    dev.run("s/checks-the-probe", "{}").await;
    assert_eq!(dev.run("s/happened", "{}").await["output"], 7);
    let run = dev.run("s/did-not", "{}").await;
    assert_eq!((phase(&run).as_str(), states(&run)), ("Compensated", vec!["Rejected"]));
    assert_eq!((svc.count("POST /a"), svc.count("DELETE /a")), (3, 0));
}

#[tokio::test]
async fn a_probes_no_proves_nothing_while_the_call_might_be_running() {
    let steps = [step("a", "timeout: 1s", &format!("settleTimeout: 300ms, {PROBE_BY_RUN}"))];
    for ((dev, svc), response) in [(plain("", &steps).await, silence()), (meshed("", &steps).await, reply(503))] {
        svc.on("POST /a", [reply(201), response]);
        svc.on("GET /probe/checks", [reply(200).body(json!({"id": 7}))]).on("GET /probe/1", [reply(404)]);
        dev.run("s/checks-the-probe", "{}").await;
        assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
        assert_eq!((svc.count("POST /a"), svc.count("DELETE /a")), (2, 1));
    }
}

#[tokio::test]
async fn an_effect_that_lands_after_its_compensation_makes_the_run_stuck_until_it_is_undone_again() {
    let (dev, svc, slow) =
        held_up("", &[step("a", "timeout: 1s", "settleTimeout: 100ms")], "POST /a", reply(200)).await;
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
    slow.open();
    assert_eq!(dev.stuck("s/1").await["stuck"]["reason"], "late-effect");

    assert_eq!(dev.post("s/1", "retry", "").await, "202");
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "DELETE /a", "DELETE /a"]);
}

#[tokio::test]
async fn an_unknown_pivot_is_never_compensated_and_a_late_response_frees_it() {
    let pivot = step("p", "timeout: 1s, retry: {attempts: 1}", "kind: pivot, settleTimeout: 100ms");
    let (dev, svc, slow) = held_up("", &[simple("a"), pivot], "POST /p", reply(200)).await;
    assert_eq!(dev.stuck("s/1").await["stuck"]["step"], "p");
    assert_eq!(dev.post("s/1", "cancel", "").await, "202");
    assert_eq!(phase(&dev.get("s/1").await), "Running stuck");

    slow.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "POST /p"]);
}

#[tokio::test]
async fn a_late_effect_reaches_a_run_that_was_set_aside_once_it_is_retried() {
    let (dev, _svc, slow) = held_up("", &[step("a", "timeout: 1s", "settleTimeout: 1ms")], "POST /a", reply(200)).await;
    dev.ended("s/1").await;
    sagamesh_tests::until("it rests", async || {
        dev.store.sql("SELECT name FROM runs WHERE owner IS NULL").await == ["1"]
    })
    .await;
    dev.store.sql("UPDATE runs SET crashes = 6").await;
    let entries = async || dev.store.sql("SELECT state FROM ledger ORDER BY key").await;
    let before = entries().await;
    slow.open();
    sagamesh_tests::until("the ledger has the response", async || entries().await != before).await;
    assert_eq!(dev.post("s/1", "retry", "").await, "200");
    dev.when("s/1", |run| tells(run, "succeeded after the run had gone on")).await;
}

#[tokio::test]
async fn a_cancel_or_the_deadline_in_the_middle_of_a_step_undoes_that_step_too() {
    for (fields, reason) in [("", "cancelled"), ("timeout: 1s", "timed out")] {
        let (dev, svc, slow) = held_up(fields, &[simple("a"), simple("b"), simple("c")], "POST /b", reply(200)).await;
        if fields.is_empty() {
            assert_eq!(dev.post("s/1", "cancel", "").await, "202");
        }
        dev.when("s/1", |run| run["phase"] == "Compensating").await;
        slow.open();
        let run = dev.ended("s/1").await;
        assert!(phase(&run) == "Compensated" && run["reason"].as_str().unwrap().contains(reason), "{run}");
        assert_eq!(svc.lines(), ["POST /a", "POST /b", "DELETE /b", "DELETE /a"]);
    }
}

#[tokio::test]
async fn an_open_breaker_makes_a_step_wait_and_a_fallback_is_never_its_response() {
    let policy = policy("svc", "breaker: {consecutiveFailures: 1, openFor: 1s}, fallback: {respond: {}}");
    let (setup, svc) =
        setup(manifest("", &[step("a", "idempotent: true, retry: {attempts: 2}", "")]) + &policy, true).await;
    svc.on("POST /a", [reply(500), reply(201)]);
    let run = setup.start().await.run("s/1", "{}").await;
    assert_eq!((phase(&run).as_str(), &run["steps"][0]["attempts"], svc.count("POST /a")), ("Completed", &json!(2), 2));
}

#[tokio::test]
async fn a_service_that_passes_on_a_sagamesh_error_is_not_taken_for_a_sidecar() {
    for (dev, svc) in [meshed("", &[simple("a")]).await, plain("", &[simple("a")]).await] {
        svc.on("POST /a", [reply(500).header("sagamesh-error", "circuit-open").header("sagamesh-effect", "none")]);
        dev.run("s/1", "{}").await;
        assert_eq!(svc.lines(), ["POST /a", "DELETE /a"]);
    }
}
