//! Repairs that cross with a call which is still running.

use super::*;

const SETTLE_NOW: &str = "settleTimeout: 1ms";

async fn resolve(dev: &Dev, arguments: &[&str]) {
    dev.cli(&[&["resolve", "s", "1", "--step=charge"], arguments].concat()).await.unwrap();
}

fn is_warned(run: &serde_json::Value) -> bool {
    run["remedies"]["advice"].to_string().contains("may still be working")
}

/// A charge that has timed out, and responds when the gate opens.
async fn slow_charge(compensate: &str) -> (Dev, Mock, Gate) {
    let charge = step("charge", "timeout: 1s", &format!("{SETTLE_NOW}, {compensate}"));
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
            let (dev, svc) = meshed("", &[step("charge", "", &format!("{SETTLE_NOW}, {rest}"))]).await;
            svc.on("POST /charge", [reply(status)]);
            dev.begin("s/1", "{}").await;
            let run = dev.when("s/1", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
            assert_eq!(is_warned(&run), may_land, "{run}");
        }
    }
}

#[tokio::test]
async fn work_done_by_hand_is_flagged_when_its_call_turns_out_to_have_gone_through_too() {
    let refund = |timeout| {
        format!("compensate: {{url: 'http://svc/slow', idempotent: false, timeout: {timeout}}}, {SETTLE_NOW}")
    };
    let retriable = |timeout| {
        format!(
            "{{name: charge, kind: retriable, action: {{url: 'http://svc/slow', timeout: {timeout}}}, {SETTLE_NOW}}}"
        )
    };
    // The call is still awaited, or has timed out.
    for (timeout, stuck, status, flag) in [
        ("5m", "no progress", 201, "stuck"),
        ("5m", "no progress", 500, "unconfirmed"),
        ("5m", "no progress", 400, ""),
        ("1s", "unknown outcome", 201, "stuck"),
    ] {
        let undone = (vec![step("charge", "", &refund(timeout)), pivot("ship")], "compensation", "Compensated");
        for (steps, call, end) in [undone, (vec![retriable(timeout)], "action", "Completed")] {
            let (dev, svc, slow) = eventually("the call arrives before its timeout", async || {
                let ((dev, svc), slow) = (meshed("stuckAfter: 1s", &steps).await, Gate::default());
                svc.on("POST /ship", [reply(422)]).on("POST /slow", [reply(status).after(&slow)]);
                dev.begin("s/1", "{}").await;
                dev.when("s/1", |run| svc.count("POST /slow") > 0 || tells(run, "outcome unknown")).await;
                (svc.count("POST /slow") > 0).then_some((dev, svc, slow))
            })
            .await;
            let run = stuck_on(&dev, stuck).await;
            assert!(is_warned(&run), "{run}");
            resolve(&dev, &["--call", call, "--as=succeeded", "--note=by hand"]).await;
            dev.ended("s/1").await;
            slow.open();
            dev.when("s/1", |run| tells(run, &status.to_string()) && phase(run) == format!("{end} {flag}").trim())
                .await;
            if !flag.is_empty() {
                resolve(&dev, &["--call", call, "--as=succeeded"]).await;
            }
            assert_eq!((phase(&dev.get("s/1").await).as_str(), svc.count("POST /slow")), (end, 1));
        }
    }
}

#[tokio::test]
async fn a_late_charge_that_is_refunded_by_hand_stops_the_refund_that_is_being_tried() {
    let (dev, svc, slow) = eventually("the charge arrives before its timeout", async || {
        let charge = step("charge", "timeout: 1s", &format!("{SETTLE_NOW}, {REFUND_BY_ORDER}"));
        let ((dev, svc), slow) = (meshed("", &[charge]).await, Gate::default());
        svc.on("POST /charge", [reply(201).after(&slow)]).on("POST /refund", [reply(429)]);
        dev.begin("s/1", "{}").await;
        dev.when("s/1", |run| svc.count("POST /refund") > 0 || !run["endedAt"].is_null()).await;
        (svc.count("POST /charge") > 0).then_some((dev, svc, slow))
    })
    .await;
    slow.open();
    stuck_on(&dev, "late-effect").await;
    resolve(&dev, &["--call=compensation", "--as=succeeded", "--note=by hand"]).await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /charge")), ("Compensated", 1));
}

#[tokio::test]
async fn an_unconfirmed_charge_that_is_refunded_by_hand_stops_the_refund_that_is_being_tried() {
    let (dev, svc) = meshed("", &[step("charge", "", &format!("{SETTLE_NOW}, {REFUND_BY_ORDER}"))]).await;
    svc.on("POST /charge", [reply(504)]).on("POST /refund", [reply(429)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["unconfirmed"] == true).await;
    let by_hand = ["resolve", "s", "1", "--step=charge", "--call=compensation", "--as=succeeded"];
    let refusal = dev.cli(&by_hand).await.unwrap_err();
    assert!(refusal.contains("would skip the call of the compensation"), "{refusal}");
    dev.cli(&[&by_hand[..], &["--note=by hand"]].concat()).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_person_is_told_that_work_which_was_only_accepted_may_still_land() {
    let (dev, svc) = meshed("", &[step("charge", "", REFUND_BY_ORDER), pivot("ship")]).await;
    svc.on("POST /charge", [reply(202)]).on("POST /ship", [reply(422)]);
    dev.begin("s/1", "{}").await;
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), is_warned(&run)), ("Compensated unconfirmed", true), "{run}");
}

#[tokio::test]
async fn work_done_by_hand_between_the_attempts_of_a_call_in_doubt_is_unconfirmed() {
    let charge = step("charge", "retry: {backoff: {initial: 10m, max: 10m}}", "kind: retriable");
    let (dev, svc) = meshed("stuckAfter: 1s", &[charge]).await;
    svc.on("POST /charge", [hang_up()]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| tells(run, "outcome unknown") && !run["stuck"].is_null()).await;
    resolve(&dev, &["--as=succeeded", "--note=by hand"]).await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /charge")), ("Completed unconfirmed", 1));
}

#[tokio::test]
async fn work_done_by_hand_while_evidence_is_sought_is_unconfirmed() {
    let charge = step("charge", "timeout: 1s, retry: {attempts: 1}", "kind: retriable, settleTimeout: 10m");
    let (dev, svc, slow) = held_up("stuckAfter: 1s", &[charge], "POST /charge", reply(202)).await;
    dev.when("s/1", |run| tells(run, "outcome unknown") && !run["stuck"].is_null()).await;
    resolve(&dev, &["--as=succeeded", "--note=by hand"]).await;
    assert_eq!((phase(&dev.ended("s/1").await).as_str(), svc.count("POST /charge")), ("Completed unconfirmed", 1));
    slow.open();
    assert!(is_warned(&stuck_on(&dev, "late-effect").await));
}

#[tokio::test]
async fn a_call_that_is_written_off_between_its_attempts_is_flagged_when_it_lands() {
    let charge = step("charge", "timeout: 1s, retry: {backoff: {initial: 10m, max: 10m}}", "kind: retriable");
    let (dev, _svc, slow) = held_up("stuckAfter: 1s", &[charge], "POST /charge", reply(201)).await;
    dev.when("s/1", |run| tells(run, "outcome unknown") && !run["stuck"].is_null()).await;
    resolve(&dev, &["--as=rejected", "--note=no trace of it"]).await;
    dev.ended("s/1").await;
    slow.open();
    stuck_on(&dev, "late-effect").await;
}

#[tokio::test]
async fn the_flag_of_a_call_that_could_act_twice_stays_while_it_is_tried() {
    let ((dev, svc), slow) =
        (meshed("", &[step("charge", "", &format!("kind: pivot, {SETTLE_NOW}"))]).await, Gate::default());
    svc.on("POST /charge", [reply(504), reply(201).after(&slow)]);
    dev.begin("s/1", "{}").await;
    stuck_on(&dev, "unknown outcome").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    svc.gets("POST /charge", 2).await;
    let refusal = dev.cli(&["resolve", "s", "1", "--step=charge", "--as=rejected"]).await.unwrap_err();
    assert!(refusal.contains("is still being tried"), "{refusal}");
    assert_eq!(dev.get("s/1").await["remedies"]["verbs"], json!(["cancel", "abandon"]));
    slow.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed unconfirmed");
}

#[tokio::test]
async fn a_call_that_is_sent_again_while_it_may_still_land_leaves_the_run_unconfirmed() {
    let refunded = [
        step("charge", "", "compensate: {url: 'http://svc/twice', idempotent: false}, settleTimeout: 1ms"),
        pivot("ship"),
    ];
    let charged = ["{name: charge, kind: pivot, action: {url: 'http://svc/twice'}, settleTimeout: 1ms}".to_owned()];
    for (steps, end) in [(&refunded[..], "Compensated"), (&charged, "Completed")] {
        for (status, flag) in [(504, " unconfirmed"), (500, "")] {
            let (dev, svc) = meshed("", steps).await;
            svc.on("POST /ship", [reply(422)]).on("POST /twice", [reply(status), reply(200)]);
            dev.begin("s/1", "{}").await;
            stuck_on(&dev, "unknown outcome").await;
            dev.cli(&["retry", "s", "1"]).await.unwrap();
            assert_eq!(phase(&dev.ended("s/1").await), format!("{end}{flag}"));
            if !flag.is_empty() {
                resolve(&dev, &["--as=rejected"]).await;
            }
            assert_eq!((phase(&dev.get("s/1").await).as_str(), svc.count("POST /twice")), (end, 2));
        }
    }
}

#[tokio::test]
async fn a_late_shipment_cannot_be_accepted_on_an_order_that_was_undone() {
    let ship = step("charge", "timeout: 1s", &format!("kind: pivot, {SETTLE_NOW}"));
    let (dev, _svc, slow) = held_up("", &[simple("a"), ship], "POST /charge", reply(201)).await;
    stuck_on(&dev, "unknown outcome").await;
    resolve(&dev, &["--as=rejected"]).await;
    dev.ended("s/1").await;
    slow.open();
    let run = stuck_on(&dev, "late-effect").await;
    assert!(run["remedies"]["advice"].to_string().contains("must not stand"), "{run}");
    let refusal = dev.cli(&["resolve", "s", "1", "--step=charge", "--as=succeeded"]).await.unwrap_err();
    assert!(refusal.contains("must not stand"), "{refusal}");
    resolve(&dev, &["--as=rejected", "--note=called back"]).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
}

#[tokio::test]
async fn a_refund_that_may_still_land_is_not_forgotten_with_its_charge() {
    let refund = REFUND_BY_ORDER.replace("true", "false");
    let (dev, svc) = meshed("", &[step("charge", "", &format!("{SETTLE_NOW}, {refund}"))]).await;
    svc.on("POST /charge", [reply(500)]).on("POST /refund", [reply(504)]);
    dev.begin("s/1", "{}").await;
    stuck_on(&dev, "the compensation of step charge has an unknown outcome").await;
    resolve(&dev, &["--call=action", "--as=rejected"]).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
}

#[tokio::test]
async fn a_charge_that_was_said_to_have_happened_and_is_then_refused_flags_the_run() {
    let charge = step("charge", "timeout: 1s", &format!("{SETTLE_NOW}, kind: pivot"));
    let (dev, _svc, slow) = held_up("", &[charge], "POST /charge", reply(402)).await;
    stuck_on(&dev, "unknown outcome").await;
    resolve(&dev, &["--as=succeeded"]).await;
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    slow.open();
    dev.when("s/1", |run| phase(run) == "Completed unconfirmed").await;
    resolve(&dev, &["--as=succeeded", "--note=charged by hand"]).await;
    assert_eq!(phase(&dev.get("s/1").await), "Completed");
}

#[tokio::test]
async fn the_word_that_a_late_charge_stands_stops_the_retry_that_would_charge_again() {
    for kind in ["pivot", "retriable"] {
        let charge = step("charge", "timeout: 1s", &format!("{SETTLE_NOW}, kind: {kind}"));
        let (dev, svc, slow) = held_up("", &[charge], "POST /charge", reply(201)).await;
        svc.on("POST /charge", [reply(429).header("retry-after", "3000")]);
        stuck_on(&dev, "unknown outcome").await;
        dev.cli(&["retry", "s", "1"]).await.unwrap();
        dev.when("s/1", |run| tells(run, "429")).await;
        slow.open();
        let run = stuck_on(&dev, "late-effect").await;
        assert!(run["remedies"]["advice"].to_string().contains("held back"), "{run}");
        resolve(&dev, &["--as=succeeded", "--note=it stands once"]).await;
        assert_eq!(dev.get("s/1").await["steps"][0]["state"], "Succeeded");
        assert_eq!((&dev.ended("s/1").await["phase"], svc.count("POST /charge")), (&json!("Completed"), 2));
    }
}
