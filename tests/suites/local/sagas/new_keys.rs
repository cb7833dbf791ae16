//! Repairs of a call that is idempotent, but perhaps only by its key, which a repair changes.

use super::*;

const RETRY: [&str; 3] = ["retry", "s", "1"];

/// A refund that got 500, and then these statuses.
async fn doubtful_refund(compensate: &str, then: &[u16]) -> (Dev, Mock) {
    let (dev, svc) = plain("stuckAfter: 1s", &[step("charge", "", compensate), pivot("ship")]).await;
    let replies = || [500].iter().chain(then).map(|&status| reply(status));
    svc.on("POST /ship", [reply(422)]).on("POST /refund", replies()).on("PUT /refund", replies());
    dev.begin("s/1", "{}").await;
    (dev, svc)
}

#[tokio::test]
async fn a_bulk_retry_repeats_a_refund_in_doubt_only_if_its_method_is_idempotent() {
    for (fields, is_repeated) in
        [("method: POST", false), ("method: PUT", true), ("method: PUT, body: '${call.key}'", false)]
    {
        let refund = REFUND_BY_ORDER.replace("{url", &format!("{{{fields}, url"));
        let (dev, svc) = doubtful_refund(&refund, &[422, 200]).await;
        stuck_on(&dev, "unknown outcome").await;
        let outcome = dev.cli(&["retry", "s", "--stuck"]).await;
        assert_eq!(outcome.is_ok(), is_repeated, "{outcome:?}");
        if !is_repeated {
            assert_eq!(svc.count("POST /refund") + svc.count("PUT /refund"), 2);
            dev.cli(&RETRY).await.unwrap();
        }
        assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    }
}

#[tokio::test]
async fn a_refund_in_doubt_is_moved_only_by_its_id_and_leaves_the_run_unconfirmed() {
    for method in ["POST", "PUT"] {
        let refund = REFUND_BY_ORDER.replace("{url", &format!("{{method: {method}, url"));
        let (mut dev, svc) = doubtful_refund(&refund, &[403]).await;
        svc.gets(&format!("{method} /refund"), 2).await;
        dev.stuck("s/1").await;
        let mended = step("charge", "", &refund.replace("refund", "refunds"));
        dev.edit(&manifest("stuckAfter: 1s", &[mended, pivot("ship")])).await;
        let refusal = dev.cli(&["retry", "s", "--stuck", "--use-current-definition"]).await.unwrap_err();
        assert!(refusal.contains("may have taken effect as it was"), "{refusal}");
        let by_id = [&RETRY[..], &["--use-current-definition"]].concat();
        until("it is moved between two attempts", async || dev.cli(&by_id).await.is_ok()).await;
        assert_eq!(
            (phase(&dev.ended("s/1").await).as_str(), svc.count(&format!("{method} /refunds"))),
            ("Compensated unconfirmed", 1)
        );
    }
}

#[tokio::test]
async fn a_refund_that_was_made_goes_again_only_on_the_word_that_the_charge_stands() {
    let charge = step("charge", "timeout: 1s", &format!("settleTimeout: 1ms, {REFUND_BY_ORDER}"));
    let (dev, svc, slow) = held_up("", &[charge], "POST /charge", reply(201)).await;
    let refuses_a_retry = async |run: serde_json::Value| {
        assert_eq!(run["remedies"]["verbs"][0], "resolve");
        for vague in [&RETRY[..], &["resolve", "s", "1", "--step=charge", "--as=succeeded"]] {
            let refusal = dev.cli(vague).await.unwrap_err();
            assert!(refusal.contains("--call"), "{refusal}");
        }
    };
    refuses_a_retry(dev.ended("s/1").await).await;
    slow.open();
    refuses_a_retry(stuck_on(&dev, "late-effect").await).await;
    dev.cli(&["resolve", "s", "1", "--step=charge", "--call=action", "--as=succeeded"]).await.unwrap();
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /refund")), ("Compensated", 2));
}

#[tokio::test]
async fn a_refund_in_doubt_that_is_made_by_hand_has_no_key_and_leaves_the_run_unconfirmed() {
    let refund = REFUND_BY_ORDER.replace("{url", "{retry: {backoff: {initial: 10m, max: 10m}}, url");
    let (dev, svc) = plain("stuckAfter: 1s", &[step("charge", "", &refund), pivot("ship")]).await;
    svc.on("POST /ship", [reply(422)]).on("POST /refund", [reply(504)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| tells(run, "504") && !run["stuck"].is_null()).await;
    dev.cli(&["resolve", "s", "1", "--step=charge", "--as=succeeded", "--note=by hand"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
}

#[tokio::test]
async fn a_refund_with_a_key_of_its_own_is_not_sent_again_to_be_taken_for_a_repeat() {
    let refund = REFUND_BY_ORDER.replace("{url", "{headers: {Idempotency-Key: 'refund-${run.id}'}, url");
    let (dev, svc) = plain("", &[step("charge", "", &format!("settleTimeout: 1ms, {refund}"))]).await;
    svc.on("POST /charge", [reply(504)]);
    let run = dev.run("s/1", "{}").await;
    assert!(run["remedies"]["advice"].to_string().contains("undo it by hand"), "{run}");
    let refusal =
        dev.cli(&["resolve", "s", "1", "--step=charge", "--call=action", "--as=succeeded"]).await.unwrap_err();
    assert!(refusal.contains("an Idempotency-Key of its own"), "{refusal}");
}
