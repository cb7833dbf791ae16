//! Which steps run, and in what order.

use super::*;

#[tokio::test]
async fn steps_run_side_by_side_and_are_undone_after_those_that_depend_on_them() {
    let steps = [simple("a"), simple("b"), step("c", "", "after: [a]"), step("d", "", "after: [b, c]")];
    let ((dev, svc), both) = (meshed("", &steps).await, Gate::default());
    svc.on("POST /b", [reply(200).after(&both)]).on("POST /c", [reply(200).after(&both)]).on("POST /d", [reply(400)]);
    dev.begin("s/1", "{}").await;
    tokio::join!(svc.gets("POST /b", 1), svc.gets("POST /c", 1));
    both.open();
    assert_eq!(states(&dev.ended("s/1").await), ["Compensated", "Compensated", "Compensated", "Rejected"]);
    assert_eq!(svc.lines().last().unwrap(), "DELETE /a");
}

#[tokio::test]
async fn compensation_waits_for_a_step_that_is_still_in_flight() {
    let ((dev, svc), slow) =
        (meshed("", &[simple("a"), simple("b"), step("c", "", "after: [a]")]).await, Gate::default());
    let fails = Gate::default();
    svc.on("POST /b", [reply(200).after(&slow)]).on("POST /c", [reply(400).after(&fails)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /b", 1).await;
    fails.open();
    dev.when("s/1", |run| run["phase"] == "Compensating").await;
    slow.open();
    dev.ended("s/1").await;
    assert_eq!(svc.lines()[3..], ["DELETE /b", "DELETE /a"]);
}

#[tokio::test]
async fn a_false_condition_skips_a_step_and_a_broken_one_undoes_the_run() {
    let steps = [simple("a"), step("b", "", "when: input.amount > 1000"), step("c", "", "when: '!has(steps.b)'")];
    let (dev, _svc) = meshed("", &steps).await;
    assert_eq!(states(&dev.run("s/small", r#"{"amount": 999.5}"#).await), ["Succeeded", "Skipped", "Succeeded"]);
    assert_eq!(states(&dev.run("s/large", r#"{"amount": 1001}"#).await), ["Succeeded", "Succeeded", "Skipped"]);
    assert_eq!(dev.run("s/none", "{}").await["reason"], "step b cannot be evaluated: input.amount is missing");
}

const EACH: &str = "{name: each, forEach: {items: '${input}', maxConcurrent: 2}, action: {url: 'http://svc/${item}'},
    compensate: {method: DELETE, url: 'http://svc/${index}/${steps.each[index].body}'}}";

#[tokio::test]
async fn each_item_has_its_own_call_and_only_those_that_took_effect_are_undone() {
    let ((dev, svc), first) = (meshed("", &[EACH.into()]).await, Gate::default());
    svc.on("POST /w", [reply(200).body("id-w").after(&first)])
        .on("POST /x", [reply(200).body("id-x")])
        .on("POST /y", [reply(409)]);
    dev.begin("s/1", json!(["w", "x", "y", "z"])).await;
    dev.when("s/1", |run| run["phase"] == "Compensating").await;
    first.open();
    assert_eq!(dev.ended("s/1").await["reason"], "step each (item 2) was rejected: 409");
    let mut lines = svc.lines();
    lines.sort();
    assert_eq!(lines, ["DELETE /0/id-w", "DELETE /1/id-x", "POST /w", "POST /x", "POST /y"]);
}

#[tokio::test]
async fn from_no_items_to_a_thousand_work_and_more_are_refused() {
    let (dev, svc) =
        plain("output: '${size(steps.each)}'", &[EACH.replace("maxConcurrent: 2", "maxConcurrent: 50")]).await;
    for count in [0, 1000] {
        assert_eq!(dev.run(&format!("s/{count}"), json!(Vec::from_iter(0..count))).await["output"], count);
    }
    assert!(dev.run("s/more", json!(vec![0; 1001])).await["reason"].as_str().unwrap().contains("the limit is 1000"));
    assert_eq!(svc.lines().len(), 1000);
}

#[tokio::test]
async fn past_the_pivot_only_an_optional_step_runs_out_of_attempts() {
    let quick = "retry: {backoff: {initial: 1ms, max: 5ms}}";
    let steps = [
        step("p", "", "kind: pivot"),
        step("mail", quick, "kind: retriable, optional: true"),
        step("r", &format!("idempotent: true, {quick}"), "kind: retriable"),
    ];
    let (dev, svc) = meshed("", &steps).await;
    svc.on("POST /mail", [reply(429)]).on("POST /r", [reply(500)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /r", 10).await;
    assert_eq!(dev.post("s/1", "cancel", "").await, "409 conflict");
    svc.on("POST /r", [reply(200)]);
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), svc.count("POST /mail")), ("Completed", 3));
}

#[tokio::test]
async fn what_was_made_before_the_saga_is_undone_with_the_reason() {
    let made = "{name: order, compensate: {url: 'http://svc/cancel', body: '${run.failedStep}: \
        ${run.reason}', idempotent: true}}";
    let (dev, svc) = meshed("", &[made.into(), step("a", "", "compensate: {none: a log line}"), simple("b")]).await;
    svc.on("POST /b", [reply(402)]);
    dev.run("s/1", "{}").await;
    assert_eq!(svc.lines(), ["POST /a", "POST /b", "POST /cancel"]);
    assert_eq!(svc.all("POST /cancel")[0].body, r#""b: step b was rejected: 402""#);
}

fn reviewed(timeout: &str) -> [String; 2] {
    [
        simple("a"),
        step(
            "review",
            "",
            &format!("await: {{signal: reviewed, timeout: {timeout}, rejectWhen: signal.approved == false}}"),
        ),
    ]
}

#[tokio::test]
async fn a_signal_lets_a_run_go_on_whether_it_comes_early_or_late() {
    let ((dev, svc), slow) = (meshed("output: '${steps.review.signal.by}'", &reviewed("1h")).await, Gate::default());
    svc.on("POST /a", [reply(200).after(&slow)]);
    let approval = json!({"approved": true, "by": "desk-1"});
    dev.begin("s/early", "{}").await;
    assert_eq!(dev.post("s/early", "signals/reviewed", &approval).await, "202");
    slow.open();
    assert_eq!(dev.ended("s/early").await["output"], "desk-1");

    let waiting = dev.api("PUT s/runs/late").header("prefer", "wait=100").send().await;
    assert_eq!((waiting.status, states(&waiting.json())), (202, vec!["Succeeded", "Awaiting"]));
    assert_eq!(dev.post("s/late", "signals/revewed", &approval).await, "422 invalid-input");
    assert_eq!(dev.post("s/late", "signals/reviewed", json!({"aproved": false})).await, "422 invalid-input");
    for _ in 0..2 {
        assert_eq!(dev.post("s/late", "signals/reviewed", &approval).await, "202");
    }
    assert_eq!(dev.post("s/late", "signals/reviewed", json!({"approved": false})).await, "409 conflict");
    assert_eq!(phase(&dev.ended("s/late").await), "Completed");
}

#[tokio::test]
async fn an_awaits_timeout_and_its_rejection_both_undo_its_action() {
    let (dev, svc) = meshed("", &reviewed("2500ms")).await;
    assert_eq!(dev.run("s/1", "{}").await["reason"], "step review got no signal within 2s500ms");
    assert_eq!(svc.lines()[2..], ["DELETE /review", "DELETE /a"]);

    let (dev, svc) = meshed("", &reviewed("1h")).await;
    dev.begin("s/1", "{}").await;
    svc.gets("POST /review", 1).await;
    dev.post("s/1", "signals/reviewed", json!({"approved": false})).await;
    assert_eq!(states(&dev.ended("s/1").await), ["Compensated", "Compensated"]);
    assert_eq!(svc.lines()[2..], ["DELETE /review", "DELETE /a"]);
}
