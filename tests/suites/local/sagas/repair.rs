//! Getting a stuck run going again, from the command line.

use super::*;

const REFUND: &str = "compensate: {url: 'http://svc/refund/${steps.charge.body.id}', idempotent: false}";

#[tokio::test]
async fn a_rejected_compensation_holds_back_the_earlier_ones_until_it_is_retried() {
    let (dev, svc) = meshed("", &[simple("a"), simple("b"), simple("c")]).await;
    svc.on("POST /c", [reply(400)]).on("DELETE /b", [reply(409), reply(200)]);
    dev.begin("s/1", "{}").await;
    assert_eq!(dev.stuck("s/1").await["stuck"]["reason"], "the compensation of step b was rejected: 409");
    assert_eq!(svc.count("DELETE /a"), 0);
    assert!(
        dev.cli(&["resolve", "s", "1", "--step=b", "--as=rejected"])
            .await
            .unwrap_err()
            .contains("cannot be written off")
    );

    dev.cli(&["retry", "s", "1", "--note=the row was unlocked"]).await.unwrap();
    let run = dev.ended("s/1").await;
    assert!(phase(&run) == "Compensated" && tells(&run, "repair: retry: the row was unlocked"), "{run}");
    assert!(dev.cli(&["retry", "s", "1"]).await.unwrap_err().contains("needs no repair"));
}

#[tokio::test]
async fn a_compensation_that_lacks_its_actions_response_is_stuck_until_someone_gives_it() {
    let (dev, svc) = meshed("", &[step("charge", "", REFUND)]).await;
    svc.on("POST /charge", [reply(500)]);
    for id in ["s/happened", "s/did-not"] {
        dev.begin(id, "{}").await;
        assert!(dev.stuck(id).await["stuck"]["reason"].as_str().unwrap().contains("steps.charge.body.id is missing"));
    }
    for wrong in ["--note=no body", r#"--body={"ID": "ch-9"}"#] {
        let refusal =
            dev.cli(&["resolve", "s", "happened", "--step=charge", "--as=succeeded", wrong]).await.unwrap_err();
        assert!(refusal.contains("still cannot be sent"), "{refusal}");
    }
    dev.cli(&["resolve", "s", "happened", "--step=charge", "--as=succeeded", r#"--body={"id": "ch-9"}"#])
        .await
        .unwrap();
    dev.cli(&["resolve", "s", "did-not", "--step=charge", "--as=rejected"]).await.unwrap();
    for id in ["s/happened", "s/did-not"] {
        assert_eq!(phase(&dev.ended(id).await), "Compensated");
    }
    assert_eq!(svc.lines()[2..], ["POST /refund/ch-9"]);
}

#[tokio::test]
async fn a_refund_that_is_not_idempotent_is_never_repeated_on_a_guess() {
    let (dev, svc) = meshed("", &[step("charge", "", REFUND), simple("b")]).await;
    svc.on("POST /charge", [reply(200).body(json!({"id": 1}))])
        .on("POST /b", [reply(400)])
        .on("POST /refund/1", [hang_up()]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.cli(&["resolve", "s", "1", "--step=charge", "--as=succeeded"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund/1")), ("Compensated", 1));
}

#[tokio::test]
async fn an_unknown_pivot_goes_either_way_or_is_abandoned() {
    let (dev, svc) = meshed("", &[simple("a"), step("p", "", "kind: pivot"), step("r", "", "kind: retriable")]).await;
    svc.on("POST /p", [reply(500)]);
    for (id, repair, end, last) in [
        ("1", &["resolve", "--step=p", "--as=succeeded"][..], "Completed", "POST /r"),
        ("2", &["resolve", "--step=p", "--as=rejected"], "Compensated", "DELETE /a"),
        ("3", &["abandon"], "Abandoned", "POST /p"),
    ] {
        dev.begin(&format!("s/{id}"), "{}").await;
        dev.stuck(&format!("s/{id}")).await;
        assert!(
            dev.cli(&["resolve", "s", id, "--step=a", "--as=rejected"])
                .await
                .unwrap_err()
                .contains("step a is not stuck")
        );
        dev.cli(&[repair, &["s", id]].concat()).await.unwrap();
        assert_eq!(
            (phase(&dev.ended(&format!("s/{id}")).await).as_str(), svc.lines().last().unwrap().as_str()),
            (end, last)
        );
    }
}

#[tokio::test]
async fn all_runs_that_match_are_repaired_at_once_and_no_other() {
    let (dev, svc) =
        meshed("", &[step("a", "", "kind: retriable, when: input"), step("b", "", "kind: retriable, when: '!input'")])
            .await;
    svc.on("POST /a", [reply(400)]).on("POST /b", [reply(400)]);
    futures::future::join_all((0..120).map(async |id| dev.begin(&format!("s/{id}"), id < 110).await)).await;
    let stuck =
        async || dev.api("GET s/runs?stuck=true&limit=1000").send().await.json()["items"].as_array().unwrap().len();
    until("all are stuck", async || stuck().await == 120).await;

    svc.on("POST /a", [reply(200)]);
    assert_eq!(dev.cli(&["retry", "s", "--stuck", "--step=a", "--note=fixed"]).await.unwrap().lines().count(), 110);
    svc.gets("POST /a", 220).await;
    assert!(tells(&dev.ended("s/0").await, "repair: retry: fixed"));
    assert_eq!((stuck().await, svc.count("POST /b")), (10, 10));
}

#[tokio::test]
async fn a_refused_retry_does_not_clear_the_doubt_about_a_pivot() {
    let (dev, svc) = meshed("", &[simple("a"), step("p", "", "kind: pivot")]).await;
    svc.on("POST /p", [reply(500), reply(409)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.post("s/1", "retry", "").await;
    let run = dev.when("s/1", |run| run["stuck"]["reason"].to_string().contains("its retry was rejected: 409")).await;
    assert_eq!((phase(&run).as_str(), svc.count("DELETE /a")), ("Running stuck", 0));
}

#[tokio::test]
async fn an_effect_that_a_repair_passed_over_is_flagged_when_it_lands() {
    let pivot = step("p", "timeout: 1s, retry: {attempts: 1}", "kind: pivot, settleTimeout: 100ms");
    for (verb, body, end) in
        [("retry", json!({}), "Completed"), ("resolve", json!({"step": "p", "as": "rejected"}), "Compensated")]
    {
        let (dev, _svc, slow) = held_up("", std::slice::from_ref(&pivot), "POST /p", reply(200)).await;
        dev.stuck("s/1").await;
        dev.post("s/1", verb, body).await;
        let flag = if verb == "retry" { " unconfirmed" } else { "" };
        assert_eq!(phase(&dev.ended("s/1").await), format!("{end}{flag}"));
        slow.open();
        assert_eq!(dev.stuck("s/1").await["stuck"]["reason"], "late-effect");
        assert_eq!(dev.post("s/1", "retry", "").await, "409 conflict");
        let outcome = if verb == "retry" { "succeeded" } else { "rejected" };
        assert_eq!(dev.post("s/1", "resolve", json!({"step": "p", "as": outcome, "note": "put right"})).await, "200");
        assert_eq!(phase(&dev.get("s/1").await), end);
    }
}

#[tokio::test]
async fn resolving_some_items_says_nothing_of_the_others() {
    let each = "{name: e, kind: retriable, forEach: {items: [a, b, c], maxConcurrent: 3},
        action: {url: 'http://svc/${item}', retry: {backoff: {initial: 10ms, max: 20ms}}}}";
    let (dev, svc) = meshed("", &[each.into()]).await;
    svc.on("POST /a", [reply(400)]).on("POST /b", [reply(400)]).on("POST /c", [reply(429)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["history"].to_string().matches("shows that it was rejected").count() == 2).await;
    dev.post("s/1", "resolve", json!({"step": "e", "item": 0, "as": "rejected", "note": "not needed"})).await;
    dev.when("s/1", |run| run["stuck"]["reason"] == "step e (item 1) was rejected: 400").await;
    dev.post("s/1", "resolve", json!({"step": "e", "as": "succeeded", "note": "by hand"})).await;

    svc.gets("POST /c", svc.count("POST /c") + 3).await;
    svc.on("POST /c", [reply(200)]);
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
}

#[tokio::test]
async fn what_was_made_before_the_saga_and_cannot_be_named_is_stuck_and_not_skipped() {
    let made =
        "{name: made, forEach: {items: '${input.holds}'}, compensate: {method: DELETE, url: 'http://svc/${item}'}}";
    let (dev, _svc) = meshed("", &[made.into()]).await;
    dev.begin("s/1", "{}").await;
    assert_eq!(phase(&dev.stuck("s/1").await), "Compensating stuck");
    dev.post("s/1", "resolve", json!({"step": "made", "as": "succeeded", "note": "by hand"})).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_response_that_lacks_what_a_later_call_needs_can_be_corrected() {
    let mail = "{name: mail, kind: retriable, action: {url: 'http://svc/mail/${steps.p.body.id}'}}";
    let (dev, svc) = meshed("", &[step("charge", "", REFUND), step("p", "", "kind: pivot"), mail.into()]).await;
    svc.on("POST /p", [reply(200), reply(400)]);
    for (id, step, end, last) in [
        ("1", "p", "Completed", "POST /mail/7"),
        (
            "2",
            "charge",
            "Compensated",
            "POST \
        /refund/7",
        ),
    ] {
        dev.begin(&format!("s/{id}"), "{}").await;
        dev.stuck(&format!("s/{id}")).await;
        dev.cli(&["resolve", "s", id, "--step", step, "--as=succeeded", r#"--body={"id": 7}"#]).await.unwrap();
        assert_eq!(
            (phase(&dev.ended(&format!("s/{id}")).await).as_str(), svc.lines().last().unwrap().as_str()),
            (end, last)
        );
    }
}
