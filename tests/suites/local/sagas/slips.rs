//! A person repeats a command, or mistypes a name or an id.

use super::*;

const AS_REJECTED: [&str; 5] = ["resolve", "s", "1", "--step=charge", "--as=rejected"];

/// A charge that got 201, and whose signal never came.
async fn unanswered(kind: &str) -> (Dev, Mock) {
    let charge = step("charge", "", &format!("kind: {kind}, await: {{signal: paid, timeout: 1ms}}"));
    let (dev, svc) = meshed("", &[simple("a"), charge]).await;
    svc.on("POST /charge", [reply(201)]);
    dev.begin("s/1", "{}").await;
    stuck_on(&dev, "got no signal").await;
    (dev, svc)
}

#[tokio::test]
async fn a_repeated_resolve_does_not_clear_the_flag_that_the_first_one_raised() {
    for (kind, end) in [("pivot", "Compensated"), ("retriable", "Completed")] {
        let (dev, _svc) = unanswered(kind).await;
        dev.cli(&AS_REJECTED).await.unwrap();
        let run = dev.ended("s/1").await;
        assert_eq!(phase(&run), format!("{end} unconfirmed"));
        assert!(!run.to_string().contains("rejected by what it awaited"), "{run}");
        let refusal = dev.cli(&AS_REJECTED).await.unwrap_err();
        assert!(refusal.contains("word for word"), "{refusal}");
        dev.cli(&[&AS_REJECTED[..], &["--note=refunded by hand"]].concat()).await.unwrap();
        assert_eq!(phase(&dev.get("s/1").await), end);
    }
}

#[tokio::test]
async fn a_script_of_repairs_that_is_run_twice_clears_no_flag() {
    let (dev, svc) = unanswered("pivot").await;
    svc.on("DELETE /a", [reply(422), reply(200)]);
    dev.cli(&AS_REJECTED).await.unwrap();
    stuck_on(&dev, "422").await;
    dev.cli(&["retry", "s", "1"]).await.unwrap();
    dev.ended("s/1").await;
    assert!(dev.cli(&AS_REJECTED).await.unwrap_err().contains("word for word"));
    assert_eq!(phase(&dev.get("s/1").await), "Compensated unconfirmed");
}

#[tokio::test]
async fn a_repeated_retry_does_not_take_a_risk_that_the_first_one_did_not_have() {
    let (dev, svc) = meshed("", &[step("mail", "", "kind: retriable")]).await;
    svc.on("POST /mail", [reply(422), reply(422), reply(500), reply(201)]);
    dev.begin("s/1", "{}").await;
    for sent in [1, 2] {
        svc.gets("POST /mail", sent).await;
        stuck_on(&dev, "422").await;
        dev.cli(&["retry", "s", "1"]).await.unwrap();
    }
    stuck_on(&dev, "unknown outcome").await;
    assert!(dev.cli(&["retry", "s", "1"]).await.unwrap_err().contains("word for word"));
    assert_eq!(svc.count("POST /mail"), 3);
    dev.cli(&["retry", "s", "1", "--note=no mail went out"]).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
}

#[tokio::test]
async fn a_late_charge_is_not_refunded_under_an_id_that_a_person_mistyped() {
    let refund = "compensate: {method: DELETE, url: 'http://svc/charges/${steps.charge.body.id}'}";
    let charge = step("charge", "timeout: 1s", &format!("settleTimeout: 1ms, {refund}"));
    let (dev, svc, slow) =
        held_up("", &[charge], "POST /charge", reply(201).body(json!({"id": "ch-1", "sum": 5}))).await;
    svc.on("DELETE /charges/typo", [reply(204)]);
    stuck_on(&dev, "cannot be sent").await;
    let it_stands = ["resolve", "s", "1", "--step=charge", "--call=action", "--as=succeeded"];
    dev.cli(&[&it_stands[..], &[r#"--body={"id": "typo"}"#]].concat()).await.unwrap();
    dev.ended("s/1").await;
    slow.open();
    stuck_on(&dev, "late-effect").await;
    let again = [&it_stands[..], &["--note=it stands"]].concat();
    for repair in [&["retry", "s", "1"][..], &again, &[&again[..], &[r#"--body={"id": "typo"}"#]].concat()] {
        let refusal = dev.cli(repair).await.unwrap_err();
        assert!(refusal.contains("--body"), "{refusal}");
    }
    dev.cli(&[&it_stands[..], &[r#"--body={"id": "ch-1"}"#]].concat()).await.unwrap();
    assert_eq!(phase(&dev.ended("s/1").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /charge", "DELETE /charges/typo", "DELETE /charges/ch-1"]);
}

#[tokio::test]
async fn a_mistyped_saga_does_not_pass_for_one_without_stuck_runs() {
    let (dev, _svc) = plain("", &[simple("a")]).await;
    for (verb, filter) in [("runs", "--stuck"), ("runs", "--by-cause"), ("retry", "--stuck"), ("abandon", "--stuck")] {
        dev.cli(&[verb, "s", filter]).await.unwrap();
        let refusal = dev.cli(&[verb, "typo", filter]).await.unwrap_err();
        assert!(refusal.contains("default/typo has no Saga"), "{refusal}");
    }
}

#[tokio::test]
async fn describe_offers_a_resolve_with_all_that_it_needs_and_no_cancel_that_could_do_nothing() {
    let charges = step("charge", "", &format!("forEach: {{items: '${{input}}', maxConcurrent: 1}}, {REFUND_BY_ID}"));
    let charges = charges.replace("steps.charge.body", "steps.charge[index].body");
    for (charge, options) in [(charges, " --item 1 --call CALL --body JSON"), (pivot("charge"), "")] {
        let (dev, svc) = meshed("", &[charge]).await;
        let first = (!options.is_empty()).then(|| reply(201).body(json!({"id": "ch-1"})));
        svc.on("POST /charge", first.into_iter().chain([reply(500)]));
        dev.begin("s/1", "[1, 2]").await;
        dev.stuck("s/1").await;
        let text = dev.cli(&["describe", "s", "1"]).await.unwrap();
        assert!(text.contains(&format!("resolve --step charge{options} --as OUTCOME --note WHY s 1")), "{text}");
        assert!(!text.contains(" cancel "), "{text}");
    }
}
