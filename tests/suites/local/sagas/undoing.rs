//! Whatever took effect is undone, or the run is flagged.

use sagamesh_tests::dev::resource;

use super::*;

const REVIEW: &str = "await: {signal: reviewed, rejectWhen: signal.approved != true}";
const ORDER: &str = "{name: order, compensate: {url: 'http://svc/cancel', idempotent: true}}";

async fn reject(dev: &Dev, svc: &Mock, first: &str) {
    dev.begin("s/1", "{}").await;
    svc.gets(first, 1).await;
    dev.post("s/1", "signals/reviewed", json!({"approved": false})).await;
}

#[tokio::test]
async fn a_rejected_await_undoes_its_action_unless_it_is_that_actions_reply() {
    for (status, refunds) in [(201, 1), (202, 0)] {
        let (dev, svc) = meshed("", &[step("charge", "", REVIEW)]).await;
        svc.on("POST /charge", [reply(status)]);
        reject(&dev, &svc, "POST /charge").await;
        assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("DELETE /charge")), ("Compensated", refunds));
    }
}

#[tokio::test]
async fn a_signal_from_before_the_action_is_not_its_reply() {
    let ((dev, svc), slow) = (meshed("", &[simple("a"), step("charge", "", REVIEW)]).await, Gate::default());
    svc.on("POST /a", [reply(200).after(&slow)]).on("POST /charge", [reply(202)]);
    reject(&dev, &svc, "POST /a").await;
    slow.open();
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /charge")), ("Compensated unconfirmed", 1));
}

#[tokio::test]
async fn a_signal_during_an_attempt_that_had_no_effect_is_not_the_reply_to_the_next() {
    let ((dev, svc), slow) = (meshed("", &[step("charge", "", REVIEW)]).await, Gate::default());
    svc.on("POST /charge", [reply(429).after(&slow), reply(202)]);
    reject(&dev, &svc, "POST /charge").await;
    slow.open();
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /charge")), ("Compensated unconfirmed", 1));
}

#[tokio::test]
async fn a_pivot_that_took_effect_and_is_then_rejected_needs_a_person() {
    let (dev, svc) = meshed("", &[simple("a"), step("ship", "", &format!("kind: pivot, {REVIEW}"))]).await;
    reject(&dev, &svc, "POST /ship").await;
    let run = dev.when("s/1", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /a")), ("Running stuck", 0));
    dev.cli(&["resolve", "s", "1", "--step=ship", "--as=rejected"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("DELETE /a")), ("Compensated unconfirmed", 1));
}

#[tokio::test]
async fn an_optional_step_that_may_have_had_an_effect_gives_it_back_at_once() {
    let (dev, svc) =
        meshed("output: '${has(steps.coupon)}'", &[step("coupon", "", "optional: true"), pivot("ship")]).await;
    svc.on("POST /coupon", [reply(500)]);
    let run = dev.run("s/1", "{}").await;
    assert_eq!(svc.lines(), ["POST /coupon", "DELETE /coupon", "POST /ship"]);
    assert_eq!((phase(&run).as_str(), &run["output"]), ("Completed", &json!(false)));

    svc.on("DELETE /coupon", [reply(429)]);
    dev.begin("s/slow", "{}").await;
    svc.gets("POST /ship", 2).await;
    assert_eq!(phase(&dev.get("s/slow").await), "Running");
    svc.on("DELETE /coupon", [reply(409), reply(200)]);
    dev.stuck("s/slow").await;
    dev.post("s/slow", "retry", "").await;
    assert_eq!(phase(&dev.ended("s/slow").await), "Completed");
}

#[tokio::test]
async fn an_optional_step_with_nothing_to_send_leaves_the_run_unconfirmed() {
    for rest in ["compensate: {none: it is free}", "kind: retriable", REFUND_BY_ID] {
        let (dev, svc) = meshed("", &[step("charge", "", &format!("optional: true, {rest}"))]).await;
        svc.on("POST /charge", [reply(500), reply(402)]);
        assert_eq!(phase(&dev.run("s/unknown", "{}").await), "Completed unconfirmed", "{rest}");
        assert_eq!(phase(&dev.run("s/refused", "{}").await), "Completed");
        assert_eq!(svc.lines(), ["POST /charge"; 2]);
    }
}

#[tokio::test]
async fn an_optional_await_that_timed_out_is_absent() {
    let review = "{name: review, optional: true, await: {signal: reviewed, timeout: 1ms}}";
    let (dev, svc) = meshed("", &[review.into(), step("ship", "", "kind: pivot, when: has(steps.review)")]).await;
    assert_eq!(states(&dev.run("s/1", "{}").await), ["Failed", "Skipped"]);
    assert_eq!(svc.lines(), [""; 0]);
}

#[tokio::test]
async fn what_was_made_before_the_saga_is_undone_wherever_its_step_stands() {
    let (dev, svc) = meshed("", &[simple("a"), ORDER.into()]).await;
    svc.on("POST /a", [reply(402)]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "POST /cancel"]);
}

#[tokio::test]
async fn a_twin_in_the_queue_undoes_nothing_before_it_has_the_lock() {
    let steps = [ORDER.into(), "{name: review, await: {signal: go}}".into(), pivot("ship")];
    let (mut dev, svc) = meshed("locks: {keys: [order], timeout: 100ms}", &steps).await;
    dev.begin("s/holder", "{}").await;
    dev.begin("s/twin", "{}").await;
    let twin = dev.when("s/twin", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
    assert_eq!((phase(&twin).as_str(), svc.lines()), ("Pending stuck", vec![]));

    dev.post("s/twin", "cancel", "").await;
    dev.restart("TERM").await;
    dev.post("s/holder", "signals/go", "").await;
    assert_eq!(phase(&dev.ended("s/twin").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /ship", "POST /cancel"]);
}

#[tokio::test]
async fn the_sagas_timeout_does_not_turn_a_twin_back_in_the_queue() {
    let steps = [ORDER.into(), pivot("ship")];
    let holder = saga("patient", &format!("{{locks: {{keys: [order]}}, steps: [{}]}}", steps.join(", ")));
    let (setup, svc) =
        setup(manifest("timeout: 1ms, locks: {keys: [order], timeout: 50ms}", &steps) + &holder, true).await;
    let (dev, slow) = (setup.start().await, Gate::default());
    svc.on("POST /ship", [reply(200).after(&slow)]);
    dev.begin("patient/holder", "{}").await;
    svc.gets("POST /ship", 1).await;
    dev.begin("s/twin", "{}").await;
    assert_eq!(phase(&dev.stuck("s/twin").await), "Pending stuck");
    dev.post("s/twin", "abandon", "").await;
    slow.open();
    assert_eq!(
        (phase(&dev.ended("patient/holder").await).as_str(), svc.lines()),
        ("Completed", vec!["POST /ship".into()])
    );
}

#[tokio::test]
async fn a_lock_is_held_while_an_earlier_attempt_may_land_and_then_the_run_is_flagged() {
    let (dev, svc) =
        meshed("locks: {keys: [k]}", &[step("a", "method: PUT", "kind: pivot, settleTimeout: 200ms")]).await;
    svc.on("PUT /a", [reply(504), reply(200)]);
    dev.begin("s/1", "{}").await;
    assert_eq!(phase(&dev.run("s/2", "{}").await), "Completed");
    assert_eq!((phase(&dev.get("s/1").await).as_str(), svc.count("PUT /a")), ("Completed unconfirmed", 3));
}

#[tokio::test]
async fn two_steps_cannot_await_one_signal() {
    let steps = ["first", "second"].map(|name| format!("{{name: {name}, await: {{signal: approved}}}}"));
    assert!(check(&manifest("", &steps)).await.unwrap_err().contains("step \"first\" awaits this signal too"));
}

#[tokio::test]
async fn a_pivot_that_awaits_past_the_sagas_timeout_is_stuck_until_its_signal_comes() {
    let steps = [simple("a"), step("ship", "", "kind: pivot, await: {signal: go}")];
    let (dev, svc, slow) = held_up("timeout: 1s", &steps, "POST /ship", reply(200)).await;
    slow.open();
    assert_eq!(dev.stuck("s/1").await["stuck"]["step"], "ship");
    dev.post("s/1", "signals/go", "").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines(), ["POST /a", "POST /ship"]);
}

#[tokio::test]
async fn a_flag_outlives_retention_until_a_person_clears_it() {
    let (dev, svc) = meshed("retention: 1ms", &[simple("a")]).await;
    svc.on("POST /a", [reply(504), reply(200)]);
    dev.begin("s/flagged", "{}").await;
    svc.gets("DELETE /a", 1).await;
    for id in ["s/clean", "s/later"] {
        dev.begin(id, "{}").await;
        until("a clean run expires", async || dev.get(id).await["status"] == 404).await;
    }
    assert_eq!(phase(&dev.get("s/flagged").await), "Compensated unconfirmed");
    dev.cli(&["resolve", "s", "flagged", "--step=a", "--as=rejected"]).await.unwrap();
    until("it expires too", async || dev.get("s/flagged").await["status"] == 404).await;
    assert_eq!(svc.count("DELETE /a"), 1);
}

#[tokio::test]
async fn a_saga_run_that_is_applied_again_after_retention_does_not_run_again() {
    let manifests = manifest("retention: 1ms", &[pivot("charge")]) + &resource("SagaRun", "order-1", "{saga: s}");
    let (setup, svc) = setup(manifests, true).await;
    let mut dev = setup.start().await;
    until("the run has expired", async || dev.get("s/order-1").await["status"] == 404).await;
    dev.restart("TERM").await;
    dev.begin("s/other", "{}").await;
    until("every run has expired", async || dev.store.sql("SELECT name FROM runs").await.is_empty()).await;
    assert_eq!(svc.count("POST /charge"), 2);
}
