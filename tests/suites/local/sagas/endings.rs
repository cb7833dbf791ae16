//! `run.error`, `outputOnFailure` and `onEnd`.

use serde_json::Value;

use super::*;

const ON_END: &str = "onEnd: {method: PUT, url: 'http://svc/told', retry: {backoff: {max: 20ms}},
    body: {phase: '${run.phase}', a: '${steps.a.body}', b: '${steps.b.body}', output: '${run.output}'}}";

fn told(svc: &Mock) -> Vec<Value> {
    svc.all("PUT /told").iter().map(|seen| serde_json::from_str(&seen.body).unwrap()).collect()
}

#[tokio::test]
async fn a_compensation_and_the_caller_learn_what_failed_the_run() {
    let undo = "compensate: {url: 'http://svc/undo', body: {code: '${run.error.body.code}'}, idempotent: true}";
    let steps = [
        step("a", "", undo),
        step("b", "retry: {attempts: 1}", ""),
        "{name: c, await: {signal: go, rejectWhen: 'true'}}".into(),
    ];
    let (dev, svc) = meshed("outputOnFailure: '${run.error}'", &steps).await;
    svc.on("POST /b", [reply(402).body(r#"{"code": "declined"}"#), reply(500).body("a stack trace"), reply(200)]);
    for (id, then, error) in [
        ("refused", "", json!({"step": "b", "status": 402, "body": {"code": "declined"}})),
        ("failed", "", json!({"step": "b", "status": 500, "body": null})),
        ("reviewed", "signals/go", json!({"step": "c", "status": null, "body": {}})),
        ("cancelled", "cancel", json!({"step": null, "status": null, "body": null})),
    ] {
        let name = format!("s/{id}");
        dev.begin(&name, "{}").await;
        if !then.is_empty() {
            reaches(&dev, &name, &["Succeeded", "Succeeded", "Awaiting"]).await;
            dev.post(&name, then, "{}").await;
        }
        let run = dev.ended(&name).await;
        assert_eq!((phase(&run), &run["output"], &run["error"]), ("Compensated".into(), &error, &error));
        assert_eq!(svc.all("POST /undo").pop().unwrap().body, json!({"code": error["body"]["code"]}).to_string());
    }
}

#[tokio::test]
async fn a_rejection_whose_reply_was_lost_keeps_its_body() {
    let refusal = reply(402).body(r#"{"code": "declined"}"#);
    let (dev, _svc, gate) = held_up("", &[step("a", "timeout: 200ms", "")], "POST /a", refusal).await;
    dev.when("s/1", |run| tells(run, "outcome unknown")).await;
    gate.open();
    assert_eq!(dev.ended("s/1").await["error"]["body"], json!({"code": "declined"}));
}

#[tokio::test]
async fn each_end_is_made_known_with_the_steps_that_were_undone_too() {
    let steps = [simple("a"), "{name: w, when: input.waits, await: {signal: go}}".into(), pivot("b")];
    let (dev, svc) = meshed(&format!("{ON_END}, output: done"), &steps).await;
    svc.on("POST /a", [reply(200).body(1)]).on("POST /b", [reply(200).body(2), reply(409)]);
    for (id, waits) in [(1, false), (2, false), (3, true)] {
        dev.begin(&format!("s/{id}"), json!({"waits": waits})).await;
        if waits {
            reaches(&dev, "s/3", &["Succeeded", "Awaiting", "Pending", "Pending"]).await;
            dev.post("s/3", "abandon", "").await;
        }
        svc.gets("PUT /told", id).await;
    }
    let notice = |phase, b: Value, output: Value| json!({"phase": phase, "a": 1, "b": b, "output": output});
    let null = || Value::Null;
    assert_eq!(
        told(&svc),
        [
            notice("Completed", json!(2), json!("done")),
            notice("Compensated", null(), null()),
            notice("Abandoned", null(), null())
        ]
    );
}

#[tokio::test]
async fn a_notice_outlasts_an_outage_a_crash_a_pause_and_the_retention() {
    let (mut dev, svc) = meshed(&format!("{ON_END}, retention: 1ms"), &[simple("a"), pivot("b")]).await;
    svc.on("PUT /told", [reply(500)]);
    dev.begin("s/1", "{}").await;
    svc.gets("PUT /told", 5).await;
    dev.restart("KILL").await;
    dev.cli(&["pause"]).await.unwrap();
    let is_held = async || {
        dev.store.sql("SELECT name FROM runs WHERE owner IS NULL AND wake_at > 4000000000000000000").await == ["1"]
    };
    until("it sleeps through the pause", is_held).await;
    assert_eq!(states(&dev.get("s/1").await), ["Succeeded", "Succeeded", "Running"]);
    svc.on("PUT /told", [reply(200)]);
    let before = svc.count("PUT /told");
    dev.cli(&["resume"]).await.unwrap();
    until("it has expired", async || phase(&dev.get("s/1").await) == "missing").await;
    assert_eq!(svc.count("PUT /told"), before + 1);
}

#[tokio::test]
async fn a_notice_that_is_refused_is_flagged_and_its_repair_leaves_the_phase() {
    let (dev, svc) = meshed(ON_END, &[simple("a"), pivot("b")]).await;
    svc.on("POST /b", [reply(409)]).on("PUT /told", [reply(400), reply(200), reply(400)]);
    for (id, repair, notices) in [("s/1", "retry", 2), ("s/2", "abandon", 3)] {
        dev.begin(id, "{}").await;
        assert_eq!(dev.stuck(id).await["stuck"]["reason"], "step onEnd was rejected: 400");
        dev.post(id, repair, "").await;
        let run = dev.when(id, |run| run["stuck"].is_null() && states(run)[2] != "Running").await;
        assert_eq!((phase(&run), svc.count("PUT /told")), ("Compensated".into(), notices));
    }
}

#[tokio::test]
async fn a_notice_in_doubt_is_not_said_to_have_failed() {
    let (dev, svc) = plain("onEnd: {url: 'http://svc/end', idempotent: false}", &[simple("a")]).await;
    svc.on("POST /end", [reply(500)]);
    dev.begin("s/1", "{}").await;
    let run = stuck_on(&dev, "unknown outcome").await;
    assert!(run["remedies"]["advice"].to_string().contains("may act twice"), "{run}");
}
