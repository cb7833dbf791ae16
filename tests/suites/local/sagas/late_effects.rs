//! Repairs that cross with a call which is still running.

use super::*;

async fn resolve(dev: &Dev, arguments: &[&str]) {
    dev.cli(&[&["resolve", "s", "1", "--step=charge"], arguments].concat()).await.unwrap();
}

async fn stuck_on(dev: &Dev, words: &str) -> serde_json::Value {
    dev.when("s/1", |run| run["stuck"]["reason"].to_string().contains(words)).await
}

/// A charge that has timed out, and responds when the gate opens.
async fn slow_charge(compensate: &str) -> (Dev, Mock, Gate) {
    let charge = step("charge", "timeout: 1s", &format!("settleTimeout: 1ms, {compensate}"));
    held_up("", &[charge], "POST /charge", reply(201).body(json!({"id": "ch-1"}))).await
}

#[tokio::test]
async fn a_charge_that_lands_after_its_refund_was_skipped_is_flagged_and_can_be_refunded() {
    let (dev, svc, slow) = slow_charge(REFUND_BY_ID).await;
    stuck_on(&dev, "cannot be sent").await;
    resolve(&dev, &["--call=compensation", "--as=succeeded", "--note=there is no charge"]).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
    slow.open();
    stuck_on(&dev, "late-effect").await;
    resolve(&dev, &["--call=action", "--as=succeeded"]).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /charge", "POST /refund/ch-1"]);
}

#[tokio::test]
async fn a_refund_that_is_not_idempotent_goes_again_only_on_the_word_that_the_charge_stands() {
    let (dev, svc, slow) = slow_charge(&REFUND_BY_ORDER.replace("true", "false")).await;
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), &run["remedies"]["verbs"]), ("Compensated unconfirmed", &json!(["resolve"])));
    slow.open();
    let run = stuck_on(&dev, "late-effect").await;
    assert_eq!(run["remedies"]["verbs"], json!(["resolve", "abandon"]));
    let refusal = dev.cli(&["retry", "s", "1"]).await.unwrap_err();
    assert!(refusal.contains("--call action --as succeeded"), "{refusal}");
    assert_eq!(svc.count("POST /refund"), 1);
    resolve(&dev, &["--call=action", "--as=succeeded"]).await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund")), ("Compensated", 2));
}

#[tokio::test]
async fn a_refund_that_was_refused_before_the_charge_landed_goes_again() {
    for repair in [&["retry", "s", "1"][..], &["resolve", "s", "1", "--step=charge", "--call=action", "--as=succeeded"]]
    {
        let (dev, svc, slow) = slow_charge(&REFUND_BY_ID.replace("true", "false")).await;
        svc.on("POST /refund/ch-1", [reply(422), reply(200)]);
        stuck_on(&dev, "cannot be sent").await;
        resolve(&dev, &["--as=succeeded", r#"--body={"id": "ch-1"}"#]).await;
        stuck_on(&dev, "422").await;
        slow.open();
        stuck_on(&dev, "late-effect").await;
        dev.cli(repair).await.unwrap();
        assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund/ch-1")), ("Compensated", 2));
    }
}

#[tokio::test]
async fn a_person_is_told_when_the_call_that_they_look_for_may_still_land() {
    for (status, may_land) in [(504, true), (500, false)] {
        for rest in [REFUND_BY_ID, REFUND_BY_ORDER, "kind: pivot"] {
            let (dev, svc) = meshed("", &[step("charge", "", &format!("settleTimeout: 1ms, {rest}"))]).await;
            svc.on("POST /charge", [reply(status)]);
            dev.begin("s/1", "{}").await;
            let run = dev.when("s/1", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
            assert_eq!(run["remedies"]["advice"].to_string().contains("may still be working"), may_land, "{run}");
        }
    }
}
