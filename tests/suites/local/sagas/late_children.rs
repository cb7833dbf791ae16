//! Calls of a child that land after its parent has gone on.

use super::{
    children::{RETRIES_CHILD, RUNS_CHILD, child, child_at, family},
    *,
};

/// A parent that is stuck on a child, whose payment has timed out and goes through when the gate opens.
async fn stuck_child(steps: &[String], pay: String) -> (Dev, Mock, Gate, String) {
    let manifests = manifest("", steps) + &child("", &[pay]);
    eventually("the call arrives before its timeout", async || {
        let ((dev, svc), slow) = (family(manifests.clone()).await, Gate::default());
        svc.on("POST /pay", [reply(201).after(&slow), reply(201)]);
        dev.begin("s/1", "{}").await;
        let id = dev.stuck("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
        (svc.count("POST /pay") > 0).then_some((dev, svc, slow, id))
    })
    .await
}

async fn late_child() -> (Dev, Mock, Gate, String) {
    stuck_child(&[RETRIES_CHILD.into()], step("pay", "timeout: 1s", "kind: pivot, settleTimeout: 1ms")).await
}

#[tokio::test]
async fn a_call_of_an_abandoned_child_that_lands_late_flags_the_parent_that_went_on() {
    let written_off = ["resolve", "s", "1", "--step=sub", "--as=rejected", "--note=no trace of it"];
    for (repair, end) in [(&["retry", "s", "1"][..], "Completed unconfirmed"), (&written_off, "Completed")] {
        let (dev, _svc, slow, id) = late_child().await;
        dev.cli(&["abandon", "child", &id]).await.unwrap();
        let run = stuck_on(&dev, "its child was abandoned").await;
        assert!(run["remedies"]["advice"].to_string().contains("may still be working"), "{run}");
        dev.cli(repair).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), end);
        slow.open();
        dev.when("s/1", |run| phase(run) != end).await;
    }
}

#[tokio::test]
async fn a_late_effect_of_a_child_that_was_replaced_flags_the_parent() {
    let (dev, svc, slow, id) = late_child().await;
    dev.cli(&["resolve", "child", &id, "--step=pay", "--as=rejected"]).await.unwrap();
    stuck_on(&dev, "its child was undone").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /pay")), ("Completed", 2));
    slow.open();
    stuck_on(&dev, "late-effect").await;
}

/// Its child's payment goes through when the gate opens, and has not timed out. The parent has no other step.
async fn abandoned_in_flight(sub: &str, between: &[String]) -> (Dev, Mock, Gate) {
    let (payer, pay) =
        (if between.is_empty() { "child" } else { "grandchild" }, step("pay", "timeout: 5m", "kind: pivot"));
    let middle = if between.is_empty() { String::new() } else { child("", between) };
    let manifests = manifest("", &[sub.into()]) + &middle + &saga(payer, &format!("steps: [{pay}]"));
    let ((dev, svc), slow) = (family(manifests).await, Gate::default());
    svc.on("POST /pay", [reply(201).after(&slow)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /pay", 1).await;
    let name = child_at(&dev, &["Running"]).await;
    dev.cli(&["abandon", "child", name.strip_prefix("child/").unwrap()]).await.unwrap();
    (dev, svc, slow)
}

#[tokio::test]
async fn a_payment_of_an_abandoned_child_that_lands_after_its_refund_can_be_refunded() {
    for between in [&[][..], &["{name: down, kind: pivot, action: {saga: grandchild}}".into()]] {
        let (dev, svc, slow) = abandoned_in_flight(RUNS_CHILD, between).await;
        assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
        dev.cli(&["resolve", "s", "1", "--step=sub", "--as=rejected"]).await.unwrap();
        slow.open();
        stuck_on(&dev, "late-effect").await;
        dev.cli(&["resolve", "s", "1", "--step=sub", "--call=action", "--as=succeeded"]).await.unwrap();
        svc.gets("DELETE /sub", 2).await;
    }
}

#[tokio::test]
async fn a_parent_is_not_retried_once_the_payment_of_its_abandoned_child_has_landed() {
    let (dev, svc, slow) = abandoned_in_flight(RETRIES_CHILD, &[]).await;
    stuck_on(&dev, "its child was abandoned").await;
    slow.open();
    stuck_on(&dev, "late-effect").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap_err();
    dev.cli(&["resolve", "s", "1", "--step=sub", "--as=succeeded"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /pay")), ("Completed", 1));
}

#[tokio::test]
async fn a_late_effect_that_stands_in_a_child_is_still_undone_by_its_parent() {
    let pay = step("pay", "timeout: 1s", "kind: retriable, settleTimeout: 1ms");
    let (dev, svc, slow, id) = stuck_child(&[RUNS_CHILD.into(), pivot("z")], pay).await;
    svc.on("POST /z", [reply(422)]);
    dev.cli(&["resolve", "child", &id, "--step=pay", "--as=rejected", "--note=no trace of it"]).await.unwrap();
    dev.when("s/1", |run| phase(run) == "Compensated unconfirmed").await;
    dev.cli(&["resolve", "s", "1", "--step=sub", "--as=rejected"]).await.unwrap();
    slow.open();
    dev.stuck(&format!("child/{id}")).await;
    dev.cli(&["resolve", "child", &id, "--step=pay", "--as=succeeded", "--note=it stands once"]).await.unwrap();
    dev.when("s/1", |run| run["stuck"]["reason"] == "late-effect").await;
    dev.cli(&["resolve", "s", "1", "--step=sub", "--call=action", "--as=succeeded"]).await.unwrap();
    dev.when("s/1", |run| phase(run) == "Compensated").await;
    assert_eq!(svc.count("DELETE /sub"), 2);
}

#[tokio::test]
async fn the_locks_above_an_abandoned_child_wait_for_as_long_as_the_call_below_it_runs() {
    let down = "{name: down, kind: pivot, settleTimeout: 2s, action: {saga: grandchild}}".into();
    let grandchild = saga("grandchild", &format!("steps: [{}]", step("pay", "timeout: 5m", "kind: pivot")));
    let clock = saga("clock", "steps: [{name: nap, sleep: {for: 4s}}]");
    let manifests = manifest("locks: {keys: [k]}", &[RUNS_CHILD.into()]) + &child("", &[down]) + &grandchild + &clock;
    let ((dev, svc), slow) = (family(manifests).await, Gate::default());
    svc.on("POST /pay", [reply(201).after(&slow)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /pay", 1).await;
    dev.post(&child_at(&dev, &["Running"]).await, "abandon", "").await;
    // When this has ended, the engine's own clock has passed the settleTimeout.
    dev.run("clock/1", "{}").await;
    assert!(!tells(&dev.get("s/1").await, "released its locks"));
    assert_eq!(svc.count("DELETE /sub"), 0);
    slow.open();
    svc.gets("DELETE /sub", 1).await;
}

#[tokio::test]
async fn what_an_abandoned_child_has_done_is_not_repeated_or_denied_without_a_flag() {
    let sub = "{name: sub, kind: pivot, action: {saga: child}}".to_owned();
    let rejected = ["resolve", "s", "1", "--step=sub", "--as=rejected"];
    for (repair, end) in [(&["retry", "s", "1"][..], "Completed unconfirmed"), (&rejected, "Compensated unconfirmed")] {
        let steps = [pivot("pay"), step("mail", "", "kind: retriable")];
        let (dev, svc) = family(manifest("", std::slice::from_ref(&sub)) + &child("", &steps)).await;
        svc.on("POST /mail", [reply(422), reply(200)]);
        dev.begin("s/1", "{}").await;
        let id = dev.stuck("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
        dev.cli(&["abandon", "child", &id]).await.unwrap();
        let run = stuck_on(&dev, "its child was abandoned").await;
        assert_eq!(run["remedies"]["verbs"], json!(["resolve", "abandon"]));
        dev.cli(repair).await.unwrap();
        assert_eq!(phase(&dev.ended("s/1").await), end);
    }
}

#[tokio::test]
async fn a_parent_that_undoes_a_child_whose_work_may_go_on_is_unconfirmed() {
    let down = "{name: down, kind: pivot, action: {saga: grandchild}}".to_owned();
    for (statuses, action, is_nested, end) in [
        (&[202][..], "", false, "Compensated unconfirmed"),
        (&[202], "", true, "Compensated unconfirmed"),
        (&[504, 200], "idempotent: true", false, "Compensated unconfirmed"),
        (&[202], "succeedWhen: 'response.body.done'", false, "Compensated"),
        (&[500, 200], "idempotent: true", false, "Compensated"),
    ] {
        let pay = step("pay", action, "kind: pivot");
        let below = match is_nested {
            true => child("", std::slice::from_ref(&down)) + &saga("grandchild", &format!("steps: [{pay}]")),
            false => child("", &[pay]),
        };
        let (dev, svc) = family(manifest("", &[RUNS_CHILD.into(), pivot("z")]) + &below).await;
        svc.on("POST /pay", statuses.iter().map(|&status| reply(status).body(r#"{"done": true}"#)));
        svc.on("POST /z", [reply(422)]);
        let run = dev.run("s/1", "{}").await;
        assert_eq!((phase(&run).as_str(), svc.count("DELETE /sub")), (end, 1), "{statuses:?} {action}");
        let is_warned = run["remedies"]["advice"].to_string().contains("may still be working");
        assert_eq!(is_warned, end != "Compensated", "{run}");
    }
}

#[tokio::test]
async fn a_parent_keeps_a_flag_of_its_own_for_a_call_that_its_child_went_on_without() {
    for (rest, repair) in [("kind: retriable, optional: true", None), ("kind: retriable", Some("retry"))] {
        let points = step("points", "idempotent: false", &format!("{rest}, settleTimeout: 1ms"));
        let (dev, svc) = family(manifest("", &[RUNS_CHILD.into(), pivot("z")]) + &child("", &[points])).await;
        svc.on("POST /points", [reply(504), reply(200)]).on("POST /z", [reply(422)]);
        dev.begin("s/1", "{}").await;
        let parent = dev.when("s/1", |run| run["stuck"].is_object() || run["phase"] == "Compensated").await;
        let id = parent["children"][0]["id"].as_str().unwrap();
        if let Some(repair) = repair {
            dev.cli(&[repair, "child", id]).await.unwrap();
        }
        dev.when("s/1", |run| phase(run) == "Compensated unconfirmed").await;
        let advice = dev.get(&format!("child/{id}")).await["remedies"]["advice"].to_string();
        assert!(advice.contains("No compensation of this run will take that back"), "{advice}");
        dev.cli(&["resolve", "child", id, "--step=points", "--as=succeeded", "--note=it has landed"]).await.unwrap();
        dev.cli(&["resolve", "s", "1", "--step=sub", "--call=action", "--as=succeeded"]).await.unwrap();
        svc.gets("DELETE /sub", 2).await;
    }
}

#[tokio::test]
async fn a_compensation_that_was_abandoned_halfway_stays_flagged_when_its_action_turns_out_to_be_refused() {
    let pay = step("pay", "timeout: 1s", "settleTimeout: 1ms, compensate: {saga: child}");
    let manifests = manifest("", &[pay]) + &child("", &[pivot("debit"), step("credit", "", "kind: retriable")]);
    let (dev, slow, id) = eventually("the call arrives before its timeout", async || {
        let ((dev, svc), slow) = (family(manifests.clone()).await, Gate::default());
        svc.on("POST /pay", [reply(422).after(&slow)]).on("POST /credit", [reply(422)]);
        dev.begin("s/1", "{}").await;
        let run = dev.when("s/1", |run| run["stuck"].is_object() || run["phase"] == "Compensated").await;
        let id = run["children"][0]["id"].as_str()?.to_owned();
        (svc.count("POST /pay") > 0).then_some((dev, slow, id))
    })
    .await;
    dev.cli(&["abandon", "child", &id]).await.unwrap();
    stuck_on(&dev, "its child was abandoned").await;
    slow.open();
    let run = dev.when("s/1", |run| run["phase"] == "Compensated" && run["stuck"].is_null()).await;
    assert_eq!(phase(&run), "Compensated unconfirmed");
    dev.cli(&["resolve", "s", "1", "--step=pay", "--as=rejected"]).await.unwrap();
    assert_eq!(phase(&dev.get("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_parent_whose_locks_wait_for_a_stuck_run_below_an_abandoned_child_says_so() {
    let down = "{name: down, kind: pivot, action: {saga: grandchild}}".into();
    let grandchild = saga("grandchild", &format!("steps: [{}]", step("pay", "timeout: 1s", "settleTimeout: 1ms")));
    let manifests = manifest("locks: {keys: [k]}", &[RUNS_CHILD.into()]) + &child("", &[down]) + &grandchild;
    let (dev, slow, middle, lowest) = eventually("the call arrives before its timeout", async || {
        let ((dev, svc), slow) = (family(manifests.clone()).await, Gate::default());
        svc.on("POST /pay", [reply(201).after(&slow)]);
        dev.begin("s/1", "{}").await;
        let parent = dev.when("s/1", |run| run["children"].is_array()).await;
        let middle = format!("child/{}", parent["children"][0]["id"].as_str().unwrap());
        let run = dev.when(&middle, |run| run["children"].is_array()).await;
        let lowest = run["children"][0]["id"].as_str().unwrap().to_owned();
        dev.when(&middle, |run| run["unconfirmed"] == true || run["phase"] == "Compensated").await;
        dev.ended(&format!("grandchild/{lowest}")).await;
        (svc.count("POST /pay") > 0).then_some((dev, slow, middle, lowest))
    })
    .await;
    dev.post(&middle, "abandon", "").await;
    slow.open();
    stuck_on(&dev, &format!("run {lowest} of grandchild, is stuck: late-effect")).await;
    dev.cli(&["resolve", "grandchild", &lowest, "--step=pay", "--call=compensation", "--as=succeeded"]).await.unwrap();
    dev.when("s/1", |run| run["phase"] == "Compensated").await;
}

#[tokio::test]
async fn a_late_effect_is_not_accepted_while_a_new_child_may_repeat_it() {
    let (dev, svc, slow, id) = late_child().await;
    svc.on("POST /pay", [reply(429).header("retry-after", "3000")]);
    dev.cli(&["abandon", "child", &id]).await.unwrap();
    stuck_on(&dev, "its child was abandoned").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    svc.gets("POST /pay", 2).await;
    slow.open();
    stuck_on(&dev, "late-effect").await;
    let refusal = dev.cli(&["resolve", "s", "1", "--step=sub", "--as=succeeded", "--note=once"]).await.unwrap_err();
    assert!(refusal.contains("cancel that run"), "{refusal}");
    let second = dev.get("s/1").await["children"][0]["id"].as_str().unwrap().to_owned();
    dev.cli(&["cancel", "child", &second]).await.unwrap();
    dev.when("s/1", |run| tells(run, "its child is Compensated")).await;
    dev.cli(&["resolve", "s", "1", "--step=sub", "--as=succeeded", "--note=once"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /pay")), ("Completed", 2));
}
