//! Moving a run to its Saga's current definition.

use super::*;

const MOVE: [&str; 4] = ["retry", "s", "1", "--use-current-definition"];

fn charge(action: &str, refund: &str) -> String {
    let refund = format!("{{url: 'http://svc/{refund}/${{steps.charge.body.id}}', idempotent: true}}");
    format!("{{name: charge, action: {{url: 'http://svc/{action}'}}, compensate: {refund}}}")
}

/// `s/1` has charged, and is stuck on its refund, whose URL is wrong.
async fn stuck_on_refund(fields: &str) -> (Dev, Mock) {
    let (dev, svc) = meshed(fields, &[charge("charge", "refnud"), pivot("ship")]).await;
    svc.on("POST /charge", [reply(201).body(r#"{"id": "c1"}"#)]).on("POST /ship", [reply(422)]);
    svc.on("POST /refnud/c1", [reply(404)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    (dev, svc)
}

#[tokio::test]
async fn a_mended_compensation_reaches_a_stuck_run_only_when_it_is_moved() {
    let (mut dev, svc) = stuck_on_refund("").await;
    dev.edit(&manifest("", &[charge("charge", "refund"), pivot("ship")])).await;
    assert_eq!(dev.run("s/2", "{}").await["revision"], 2);
    dev.cli(&MOVE[..3]).await.unwrap();
    svc.gets("POST /refnud/c1", 2).await;
    let run = dev.stuck("s/1").await;
    assert_eq!(json!([run["revision"], run["outdated"]]), json!([1, true]));
    assert!(dev.cli(&["describe", "s", "1"]).await.unwrap().contains(MOVE[3]));

    dev.cli(&["retry", "s", "--stuck", "--revision", "1", MOVE[3]]).await.unwrap();
    dev.ended("s/1").await;
    dev.restart("KILL").await;
    let run = dev.get("s/1").await;
    assert_eq!((phase(&run), &run["revision"], svc.count("POST /refund/c1")), ("Compensated".into(), &json!(2), 2));
    assert!(tells(&run, "svc/refnud/c1") && tells(&run, "svc/refund/c1"), "{run}");
    assert!(dev.cli(&["runs", "s", "--revision", "1"]).await.unwrap().contains("No such runs"));
}

#[tokio::test]
async fn a_move_that_is_not_safe_is_refused_with_the_change_that_forbids_it() {
    const SECRET: &str = "sensitive: [steps.charge.body.secret]";
    let (mut dev, svc) = stuck_on_refund(SECRET).await;
    let (mended, locks) = (|| charge("charge", "refund"), format!("{SECRET}, locks: {{keys: [a]}}"));
    for (fields, steps, words) in [
        (SECRET, vec![simple("stock"), mended(), pivot("ship")], "its steps were charge, ship"),
        (SECRET, vec![charge("v2/charge", "v2/refund"), pivot("ship")], "both the action and the compensation"),
        (SECRET, vec![mended(), simple("ship")], "step ship has begun, and its kind has changed"),
        (&locks, vec![mended(), pivot("ship")], "locks has other keys"),
        ("", vec![mended(), pivot("ship")], "steps.charge.body.secret is no longer sensitive"),
    ] {
        dev.edit(&manifest(fields, &steps)).await;
        let refusal = dev.cli(&MOVE).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_eq!(svc.lines(), ["POST /charge", "POST /ship", "POST /refnud/c1"]);
    assert_eq!(dev.get("s/1").await["revision"], 1);
}

#[tokio::test]
async fn a_move_does_not_make_a_call_that_was_only_accepted_count_as_ended_or_harmless() {
    let waits = || "{name: wait, await: {signal: go}}".to_owned();
    let (mut dev, svc) = meshed("", &[simple("charge"), waits()]).await;
    svc.on("POST /charge", [reply(202)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["steps"][1]["state"] == "Awaiting").await;
    for change in ["succeedWhen: response.body.paid", "method: GET"] {
        dev.edit(&manifest("", &[step("charge", change, ""), waits()])).await;
        let refusal = dev.cli(&MOVE).await.unwrap_err();
        assert!(refusal.contains("step charge has been sent"), "{refusal}");
    }
    dev.post("s/1", "cancel", "").await;
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated unconfirmed");
}

#[tokio::test]
async fn an_action_that_may_have_taken_effect_is_never_sent_to_its_new_address() {
    let ship = step("ship", "retry: {attempts: 1}", "kind: pivot, settleTimeout: 1ms");
    let (mut dev, svc) = meshed("", std::slice::from_ref(&ship)).await;
    svc.on("POST /ship", [hang_up()]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.edit(&manifest("", &[ship.replace("svc/ship", "svc/v2/ship")])).await;
    assert!(dev.cli(&MOVE).await.unwrap_err().contains("may have taken effect as it was"));
    assert_eq!(svc.lines(), ["POST /ship"]);
}

#[tokio::test]
async fn a_call_that_is_still_being_declined_goes_to_its_new_address() {
    let tell = step("tell", "retry: {backoff: {initial: 1h, max: 1h}}", "kind: retriable");
    let (mut dev, svc) = meshed("", std::slice::from_ref(&tell)).await;
    svc.on("POST /tell", [reply(429)]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| run["retrying"].is_string()).await;
    dev.edit(&manifest("", &[tell.replace("svc/tell", "svc/v2/tell")])).await;
    dev.cli(&MOVE).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(svc.lines().last().unwrap(), "POST /v2/tell");
    assert_eq!(svc.count("POST /v2/tell"), 1);
}

#[tokio::test]
async fn a_move_to_a_definition_with_sensitive_encrypts_what_the_run_had_stored() {
    let (mut dev, svc) = stuck_on_refund("").await;
    assert!(dev.store.sql("SELECT records FROM history").await.concat().contains("c1"));
    dev.edit(&manifest("sensitive: [steps.charge.body.id]", &[charge("charge", "refund"), pivot("ship")])).await;
    dev.cli(&MOVE).await.unwrap();
    assert!(!tells(&dev.ended("s/1").await, "/c1") && svc.count("POST /refund/c1") == 1);
    assert!(!dev.store.sql("SELECT records FROM history").await.concat().contains('"'));
}

#[tokio::test]
async fn a_request_that_was_being_prepared_is_not_sent_after_a_move() {
    let at = |provider: &str| {
        let oauth2 = "oauth2: {tokenUrl: 'http://svc/token', secret: psp}";
        let steps = [step("charge", oauth2, "").replace("svc/charge", &format!("svc/{provider}"))];
        manifest("", &steps) + &readable_secret("psp", "client_id: a, client_secret: b")
    };
    let ((setup, svc), gate) = (setup(at("old"), false).await, Gate::default());
    svc.on("POST /token", [reply(200).body(r#"{"access_token": "t", "token_type": "Bearer"}"#).after(&gate)]);
    let mut dev = setup.start().await;
    dev.begin("s/1", "{}").await;
    svc.gets("POST /token", 1).await;
    dev.edit(&at("new")).await;
    dev.cli(&MOVE).await.unwrap();
    gate.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!([svc.count("POST /old"), svc.count("POST /new")], [0, 1]);
}

#[tokio::test]
async fn a_compensation_that_is_out_is_not_joined_by_a_mended_one() {
    let (mut dev, svc) = meshed("", &[charge("charge", "slow"), pivot("ship")]).await;
    svc.on("POST /charge", [reply(201).body(r#"{"id": "c1"}"#)]).on("POST /ship", [reply(422)]);
    svc.on("POST /slow/c1", [silence()]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /slow/c1", 1).await;
    dev.edit(&manifest("", &[charge("charge", "refund"), pivot("ship")])).await;
    assert!(dev.cli(&MOVE).await.unwrap_err().contains("may have taken effect"));
    assert_eq!(svc.count("POST /refund/c1"), 0);
}

#[tokio::test]
async fn a_move_neither_cuts_a_wait_short_nor_sends_a_refund_to_a_service_that_never_charged() {
    let waits = |timeout: &str| format!("{{name: review, await: {{signal: go, timeout: {timeout}}}}}");
    let (mut dev, svc) = meshed("", &[simple("charge"), waits("1h")]).await;
    dev.begin("s/1", "{}").await;
    reaches(&dev, "s/1", &["Succeeded", "Awaiting"]).await;
    let elsewhere = simple("charge").replace("DELETE, url: 'http://svc", "DELETE, url: 'http://other");
    for (fields, steps, words) in [
        ("", [simple("charge"), waits("1ms")], "the wait of step review is shorter"),
        ("timeout: 2h", [simple("charge"), waits("1h")], "the run's timeout is shorter"),
        ("", [elsewhere, waits("1h")], "now goes to another service"),
    ] {
        dev.edit(&manifest(fields, &steps)).await;
        let refusal = dev.cli(&MOVE).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    dev.edit(&manifest("", &[simple("charge"), waits("2h")])).await;
    dev.cli(&MOVE).await.unwrap();
    dev.post("s/1", "signals/go", "").await;
    assert_eq!((phase(&dev.ended("s/1").await), svc.lines()), ("Completed".into(), vec!["POST /charge".into()]));
}

#[tokio::test]
async fn mending_a_condition_does_not_repeat_the_call_that_it_misjudged() {
    let tell = |condition: &str| [step("tell", &format!("rejectWhen: '{condition}'"), "kind: retriable")];
    let (mut dev, svc) = meshed("", &tell("response.body.ok")).await;
    svc.on("POST /tell", [reply(200).body(r#"{"ok": true}"#)]);
    dev.begin("s/1", "{}").await;
    dev.stuck("s/1").await;
    dev.edit(&manifest("", &tell("!response.body.ok"))).await;
    assert!(dev.cli(&MOVE).await.unwrap_err().contains("got a 2xx"));
    assert_eq!(svc.count("POST /tell"), 1);
}
