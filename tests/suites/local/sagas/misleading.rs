//! Services whose statuses do not say what became of a call.

use axum::{Router, http::StatusCode, routing::post};
use sagamesh_tests::{client::Call, dev::policy, private_address};

use super::*;

#[tokio::test]
async fn a_retriable_post_that_captures_and_then_fails_captures_once() {
    let steps = [step("capture", "", "kind: retriable")];
    for (dev, svc) in both("", &steps).await {
        svc.on("POST /capture", [reply(500), hang_up(), reply(200)]);
        for (id, captures) in [("s/500", 1), ("s/died", 2)] {
            dev.begin(id, "{}").await;
            let run = dev.when(id, |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
            assert_eq!((phase(&run).as_str(), svc.count("POST /capture")), ("Running stuck", captures));
        }
    }
    assert!(check(&manifest("", &steps)).await.unwrap().contains("idempotent: true"));
    let stated = [step("capture", "idempotent: false", "kind: retriable")];
    assert_eq!(check(&manifest("", &stated)).await.unwrap(), "Saga default/s is valid\n");
}

#[tokio::test]
async fn a_charge_that_commits_behind_a_408_is_made_once_and_refunded() {
    for (dev, svc) in both("", &[step("charge", "", REFUND_BY_ORDER)]).await {
        svc.on("POST /charge", [reply(408)]);
        let run = dev.run("s/1", "{}").await;
        assert_eq!(svc.lines(), ["POST /charge", "POST /refund"]);
        assert_eq!(phase(&run), "Compensated unconfirmed");
    }
}

#[tokio::test]
async fn a_condition_on_the_body_speaks_only_for_a_2xx() {
    let declined = "response.body.status != \"approved\"";
    for condition in [declined, "response.status != 200", &format!("response.status == 402 || {declined}")] {
        for (dev, svc) in both("", &[step("charge", &format!("rejectWhen: '{condition}'"), REFUND_BY_ORDER)]).await {
            svc.on("POST /charge", [reply(500).body(json!({"status": 500}))]);
            assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
            assert_eq!(svc.lines(), ["POST /charge", "POST /refund"]);
        }
    }
    let (dev, svc) = meshed("", &[step("a", "rejectWhen: response.status == 500", "")]).await;
    svc.on("POST /a", [reply(500)]);
    assert_eq!((states(&dev.run("s/1", "{}").await), svc.count("DELETE /a")), (vec!["Rejected"], 0));

    let (dev, svc) = meshed("", &[step("a", "succeedWhen: has(response.body.id)", ""), pivot("ship")]).await;
    svc.on("POST /a", [reply(402).body(json!({"id": "of-the-error"}))]);
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated");
    assert_eq!(svc.lines(), ["POST /a", "DELETE /a"]);
}

#[tokio::test]
async fn undoing_what_was_only_accepted_is_unconfirmed_until_something_shows_that_it_ended() {
    for (action, rest, end) in [
        ("", "", "Compensated unconfirmed"),
        ("succeedWhen: response.status == 202", "", "Compensated unconfirmed"),
        ("succeedWhen: response.body.done", "", "Compensated"),
        ("", "await: {signal: done}", "Compensated"),
    ] {
        let (dev, svc) = meshed("", &[step("charge", action, rest), pivot("ship")]).await;
        svc.on("POST /charge", [reply(202).body(json!({"done": true}))]).on("POST /ship", [reply(409)]);
        dev.begin("s/1", "{}").await;
        svc.gets("POST /charge", 1).await;
        dev.post("s/1", "signals/done", "").await;
        assert_eq!(phase(&dev.ended("s/1").await), end, "{action}{rest}");
        assert_eq!(svc.lines(), ["POST /charge", "POST /ship", "DELETE /charge"]);
    }
}

#[tokio::test]
async fn a_404_to_a_post_refund_may_be_a_routers() {
    let named = REFUND_BY_ORDER.replace('}', ", succeedWhen: 'response.status in [200, 404]'}");
    for (refund, end) in [(REFUND_BY_ORDER, "Compensated unconfirmed"), (&named, "Compensated")] {
        let (dev, svc) = meshed("", &[simple("a"), step("charge", "", refund)]).await;
        svc.on("POST /charge", [reply(500)]).on("POST /refund", [reply(404)]);
        assert_eq!(phase(&dev.run("s/1", "{}").await), end);
        assert_eq!(svc.lines(), ["POST /a", "POST /charge", "POST /refund", "DELETE /a"]);
    }
}

#[tokio::test]
async fn a_service_that_relays_the_meshs_doubt_is_not_read_as_a_refusal() {
    let (payments, billing) = (Mock::start().await, Mock::start().await);
    payments.on("POST /charges", [hang_up()]);
    let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let charge = "{name: charge, action: {url: 'http://relay/'}, compensate: {method: DELETE, url: 'http://billing/'}}";
    let manifests = manifest("", &[charge.into()]) + &policy("payments", "retry: {}, idempotency: {keys: required}");
    let setup = dev(manifests).service("payments", &payments).service("billing", &billing);
    let dev = setup.at("relay", relay.local_addr().unwrap()).start().await;
    let proxy = dev.proxy;
    let pass_on = async move || {
        StatusCode::from_u16(Call::new(proxy, "payments", "POST /charges").key("k").send().await.status).unwrap()
    };
    tokio::spawn(axum::serve(relay, Router::new().route("/", post(pass_on))).into_future());

    assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
    assert_eq!((payments.count("POST /charges"), billing.count("DELETE /")), (1, 1));
}

#[tokio::test]
async fn a_relayed_in_progress_is_unknown() {
    let problem = json!({"type": "https://sagamesh.io/docs/errors/in-progress.md"});
    for relayed in [reply(409).header("retry-after", "1"), reply(409).body(problem)] {
        for (dev, svc) in both("", &[simple("a")]).await {
            svc.on("POST /a", [relayed.clone()]);
            assert_eq!(phase(&dev.run("s/1", "{}").await), "Compensated unconfirmed");
            assert_eq!(svc.lines(), ["POST /a", "DELETE /a"]);
        }
    }
}

#[tokio::test]
async fn a_409_to_an_idempotent_call_in_doubt_means_that_the_first_is_still_working() {
    let action = "idempotent: true, timeout: 1s, retry: {backoff: {initial: 1ms, max: 10ms}}";
    let (dev, svc) = plain("", &[step("ship", action, "kind: pivot")]).await;
    svc.on("POST /ship", [vec![silence()], vec![reply(409); 6], vec![reply(201)]].concat());
    dev.begin("s/1", "{}").await;
    let run = dev.when("s/1", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
    assert_eq!((phase(&run).as_str(), svc.count("POST /ship")), ("Completed", 8));
    assert!(svc.seen().windows(2).all(|two| two[0].headers["idempotency-key"] == two[1].headers["idempotency-key"]));
}

#[tokio::test]
async fn a_refused_connection_uses_no_attempt_until_the_steps_timeout() {
    for flag in ["--service", "--plain"] {
        let address = (private_address(), 8080).into();
        let hasty = saga("hasty", &format!("{{steps: [{}]}}", step("hasty", "timeout: 200ms", "")));
        let manifests = manifest("", &[step("a", "retry: {backoff: {initial: 1ms, max: 20ms}}", "")]) + &hasty;
        let dev = dev(manifests).argument(format!("{flag}=svc={address}")).start().await;
        assert_eq!(phase(&dev.run("hasty/1", "{}").await), "Compensated");
        dev.begin("s/1", "{}").await;
        let has_tried_often =
            |run: &serde_json::Value| run["history"].to_string().matches("cannot connect").count() > 5;
        dev.when("s/1", |run| has_tried_often(run) || !run["endedAt"].is_null()).await;
        let svc = Mock::start_at(address).await;
        let run = dev.ended("s/1").await;
        assert_eq!((phase(&run).as_str(), &run["steps"][0]["attempts"]), ("Completed", &json!(1)));
        assert_eq!(svc.lines(), ["POST /a"]);
    }
}

#[tokio::test]
async fn a_broad_condition_does_not_reject_what_may_have_taken_effect() {
    for (condition, response, end) in [
        ("response.status >= 400 && response.status < 500", reply(408), "Compensated unconfirmed"),
        ("response.status >= 400", reply(409).header("retry-after", "1"), "Compensated unconfirmed"),
        (
            "response.body.status != \"approved\"",
            reply(202).body(json!({"status": "pending"})),
            "Compensated unconfirmed",
        ),
        ("response.status != 200", reply(201), "Compensated"),
        ("response.status != 200 && response.status < 500", reply(201), "Compensated"),
        ("response.status != 200", reply(303), "Compensated"),
    ] {
        let (dev, svc) = plain("", &[step("a", &format!("rejectWhen: '{condition}'"), "")]).await;
        svc.on("POST /a", [response]);
        assert_eq!((phase(&dev.run("s/1", "{}").await).as_str(), svc.count("DELETE /a")), (end, 1), "{condition}");
    }
}

#[tokio::test]
async fn a_broad_condition_does_not_take_a_declined_call_or_a_refused_refund_for_done() {
    let broad = "succeedWhen: response.status < 500";
    let steps = [step("charge", broad, &REFUND_BY_ORDER.replace('}', &format!(", {broad}}}"))), pivot("ship")];
    let (setup, svc) =
        setup(manifest("", &steps) + &policy("svc", "idempotency: {declinedStatuses: [423]}"), true).await;
    svc.on("POST /charge", [reply(423), reply(200)]).on("POST /ship", [reply(409)]);
    svc.on("POST /refund", [reply(429), reply(422)]);
    let dev = setup.start().await;
    dev.begin("s/1", "{}").await;
    let run = dev.when("s/1", |run| !run["stuck"].is_null() || !run["endedAt"].is_null()).await;
    assert_eq!(
        (phase(&run).as_str(), svc.count("POST /charge"), svc.count("POST /refund")),
        ("Compensating stuck", 2, 2)
    );
}
