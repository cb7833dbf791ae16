//! What goes into a step's request, and what is read from its response.

use super::*;

#[tokio::test]
async fn values_pass_between_steps_exactly_and_stay_text() {
    let second = "{name: b, kind: pivot, action: {url: 'http://svc/b/${input.name}?id=${steps.a.body.id}',
        headers: {X-Name: '${input.name}', Idempotency-Key: 'mine-${run.id}'},
        form: {name: '${input.name}', at: '${steps.a.headers.location}'}}}";
    let (dev, svc) = meshed(
        "output: {id: '${steps.a.body.id}'}",
        &[step("a", "body: {price: '${input.price}'}", ""), second.into()],
    )
    .await;
    svc.on("POST /a", [reply(201).header("Location", "/a/1").body(r#"{"id": 123456789012345678901234}"#)]);
    let response = dev
        .api("PUT s/runs/1")
        .header("prefer", "wait=100")
        .body(r#"{"price": 19.90, "name": "../x?y\r\nZ: 1"}"#)
        .send()
        .await;
    assert!(response.text().contains(r#""output":{"id":123456789012345678901234}"#), "{response:?}");

    let [a, b] = &svc.seen()[..] else { panic!("{:?}", svc.lines()) };
    assert_eq!(
        (a.body.as_str(), a.headers["content-type"].to_str().unwrap()),
        (r#"{"price":19.90}"#, "application/json")
    );
    assert_eq!(b.line, "POST /b/..%2Fx%3Fy%0D%0AZ%3A%201?id=123456789012345678901234");
    assert_eq!([&b.headers["x-name"], &b.headers["idempotency-key"]], ["../x?y%0D%0AZ: 1", "mine-1"]);
    assert_eq!(b.body, "at=%2Fa%2F1&name=..%2Fx%3Fy%0D%0AZ%3A%201");
    assert!(b.headers.keys().all(|name| !name.as_str().starts_with("sagamesh-")), "{:?}", b.headers);
}

#[tokio::test]
async fn a_value_that_would_change_the_path_fails_the_step_unsent_and_a_redirect_is_not_followed() {
    let (dev, svc) =
        meshed("", &["{name: a, action: {url: 'http://svc/a/${input}'}, compensate: {none: test}}".into()]).await;
    assert!(dev.run("s/1", r#""..""#).await["reason"].as_str().unwrap().contains("cannot be sent"));
    svc.on("POST /a/x", [reply(307).header("location", "/elsewhere")]);
    assert_eq!(phase(&dev.run("s/2", r#""x""#).await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a/x"]);
}

#[tokio::test]
async fn conditions_overrule_the_status_and_one_that_cannot_be_read_is_no_success() {
    let conditions = r#"rejectWhen: response.body.status == "declined", succeedWhen: 'response.status in [201, 409]'"#;
    let (dev, svc) = meshed("", &[step("a", conditions, "")]).await;
    for (id, response, state) in [
        ("declined", reply(200).body(json!({"status": "declined"})), "Rejected"),
        ("exists", reply(409), "Succeeded"),
        ("pending", reply(202).body(json!({"status": "pending"})), "Compensated"),
    ] {
        svc.on("POST /a", [response]);
        assert_eq!(states(&dev.run(&format!("s/{id}"), "{}").await), [state], "{id}");
    }
    let (dev, svc) = meshed("", &[step("a", r#"rejectWhen: response.body.staus == "declined""#, "")]).await;
    svc.on("POST /a", [reply(200).body(json!({"status": "declined"}))]);
    assert!(dev.run("s/1", "{}").await["reason"].as_str().unwrap().contains("response.body.staus is missing"));
}

#[tokio::test]
async fn a_success_whose_response_is_too_large_to_keep_is_still_a_success() {
    let (dev, svc) = meshed("output: '${steps.a.body}'", &[simple("a")]).await;
    svc.on("POST /a", [reply(200).body("x".repeat(2 << 20))]);
    let run = dev.run("s/1", "{}").await;
    assert_eq!((phase(&run).as_str(), &run["output"]), ("Completed", &json!(null)));
}

fn secret(labels: &str, value: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: token, labels: {{{labels}}}}}, \
         stringData: {{header: \"{value}\\n\"}}}}\n"
    )
}

#[tokio::test]
async fn a_compensation_that_gets_401_is_flagged_and_succeeds_once_its_secret_is_fixed() {
    let readable = "sagamesh.io/readable: 'true'";
    let undo =
        "compensate: {method: DELETE, url: 'http://svc/a', secretHeaders: {Authorization: {name: token, key: header}},
        retry: {backoff: {initial: 10ms, max: 50ms}}}";
    let saga = manifest("stuckAfter: 500ms", &[step("a", "", undo), simple("b")]);
    let (setup, svc) = setup(saga.clone() + &secret("", "Bearer unlabelled-token"), true).await;
    let mut dev = setup.start().await;
    svc.on("POST /b", [reply(400)]).on("DELETE /a", [reply(401).body("Bearer expired-token is no good")]);
    dev.begin("s/1", "{}").await;
    dev.when("s/1", |run| tells(run, "there is no Secret token labelled")).await;
    assert_eq!(svc.count("DELETE /a"), 0);

    dev.edit(&(saga.clone() + &secret(readable, "Bearer expired-token"))).await;
    svc.gets("DELETE /a", 5).await;
    assert_eq!(phase(&dev.stuck("s/1").await), "Compensating stuck");
    dev.edit(&(saga + &secret(readable, "Bearer renewed-token"))).await;
    until("the new token is sent", async || {
        svc.all("DELETE /a").last().unwrap().headers["authorization"] == "Bearer renewed-token"
    })
    .await;
    svc.on("DELETE /a", [reply(200).header("x-echo", "Bearer renewed-token").body("thanks, renewed-token")]);
    let run = dev.ended("s/1").await;
    assert_eq!(phase(&run), "Compensated");

    let everything = format!("{run} {} {}", dev.store.contents().await, dev.process.log());
    assert!(everything.contains("thanks, *****") && !everything.contains("-token"), "{everything}");
}
