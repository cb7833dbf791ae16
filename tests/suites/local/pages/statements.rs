//! What a page says is true, and what was typed into it is not lost.

use sagamesh_tests::{dev::states, mock::Gate, until};

use super::*;

const RUN: &str = "/run?namespace=default&saga=s&id=1";

async fn with(manifests: String) -> (Dev, Mock) {
    let svc = Mock::start().await;
    (dev(manifests).service("svc", &svc).start().await, svc)
}

#[tokio::test]
async fn the_signal_form_shows_the_condition_and_what_a_body_would_do_before_it_sends() {
    let steps = "steps:
  - {name: review, await: {signal: reviewed, rejectWhen: '!has(signal.approved)'}}
  - {name: ship, kind: pivot, action: {url: 'http://svc/ship'}}";
    let ((dev, svc), browser) = tokio::join!(with(saga("s", steps)), Browser::start());
    dev.begin("s/1", "{}").await;
    browser.open(&format!("http://{}{RUN}", dev.api)).await;
    browser.choose("#signal summary").await;
    browser.shows("#signal", "!has(signal.approved)").await;
    browser.choose("#signal button").await;
    browser.shows(".preview", "would be rejected").await;
    browser.screenshot("signal").await;

    browser.tab_to("#signal textarea").await;
    browser.press(r#"{"approved": true}"#).await;
    browser.choose("#signal button").await;
    browser.shows(".preview", "would succeed").await;
    assert_eq!(states(&dev.get("s/1").await), ["Awaiting", "Pending"]);
    browser.choose("#signal button").await;
    browser.shows("#summary", "Completed").await;
    browser.shows("#timeline", "by someone at the admin port").await;
    assert_eq!(svc.lines(), ["POST /ship"]);
}

#[tokio::test]
async fn a_resolve_that_is_refused_keeps_what_was_typed() {
    let ((dev, mock), browser) = tokio::join!(shop(), Browser::start());
    mock.on("POST /shipments", [reply(500)]);
    begin(&dev, "1", "c", 1).await;
    dev.stuck("checkout/1").await;
    browser.open(&format!("http://{}/run?namespace=default&saga=checkout&id=1", dev.api)).await;
    browser.choose("#resolve summary").await;
    for (field, keys) in
        [("[value=succeeded]", " "), ("#resolve textarea", "{parcel: 7"), ("#resolve [name=note]", "seen")]
    {
        browser.tab_to(field).await;
        browser.press(keys).await;
    }
    browser.press(ENTER).await;
    browser.shows("[role=alert]", "not JSON").await;
    let fields =
        "['outcome', 'body', 'note'].map(name => new FormData(document.querySelector('#resolve form')).get(name))";
    assert_eq!(browser.evaluate(fields).await, json!(["succeeded", "{parcel: 7", "seen"]));
}

#[tokio::test]
async fn a_cancel_that_came_too_late_is_said_to_have() {
    let ((dev, svc), gate) = (
        with(saga("s", "steps: [{name: ship, kind: pivot, action: {url: 'http://svc/ship'}}]")).await,
        Gate::default(),
    );
    svc.on("POST /ship", [reply(201).after(&gate)]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /ship", 1).await;
    dev.post("s/1", "cancel", "").await;
    gate.open();
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    for text in [page(&dev, RUN).await, dev.cli(&["describe", "s", "1"]).await.unwrap()] {
        assert!(text.contains("cancel came too late") && !text.contains("was cancelled"), "{text}");
    }
}

#[tokio::test]
async fn items_are_not_attempts_and_an_abandoned_run_is_not_compensating() {
    let steps = "steps:
  - {name: take, forEach: {items: '${input}'}, action: {url: 'http://svc/take'}, compensate: {method: DELETE, url: 'http://svc/take'}}
  - {name: ship, kind: pivot, action: {url: 'http://svc/ship'}}";
    let (dev, svc) = with(saga("s", steps)).await;
    dev.run("s/2", "[1, 2]").await;
    let done = page(&dev, &RUN.replace("id=1", "id=2")).await;
    assert!(done.contains("2 items") && !done.contains("2 attempts"), "{done}");

    svc.on("POST /ship", [reply(422)]).on("DELETE /take", [reply(422)]);
    dev.begin("s/1", "[1]").await;
    dev.stuck("s/1").await;
    assert!(page(&dev, RUN).await.contains("Compensating"));
    dev.post("s/1", "abandon", r#"{"note": "given back by hand"}"#).await;
    assert!(!page(&dev, RUN).await.contains("Compensating"));
}

#[tokio::test]
async fn a_run_that_is_only_ahead_in_the_queue_is_not_said_to_hold_the_lock() {
    let (dev, _) = with(saga("s", "{locks: {keys: ['${input}']}, steps: [{name: hold, await: {signal: go}}]}")).await;
    for (run, keys) in [("s/holder", json!(["a"])), ("s/ahead", json!(["a", "b"])), ("s/1", json!(["b"]))] {
        dev.begin(run, keys).await;
    }
    dev.when("s/1", |run| run["waitsFor"]["id"] == "ahead").await;
    let text = page(&dev, RUN).await;
    assert!(text.contains("which is itself waiting") && !text.contains("held by"), "{text}");
}

#[tokio::test]
async fn traffic_shows_who_calls_whom_and_a_breaker_names_its_route() {
    let routes = "routes: [{name: rates, match: {pathPrefix: /rates}, breaker: {consecutiveFailures: 3, openFor: 1h}}]";
    let manifests = policy("svc", &format!("retry: {{attempts: 2, statuses: [503]}}, {routes}"));
    let ((mut dev, svc), browser) = tokio::join!(with(manifests), Browser::start());
    svc.on("GET /rates/of-buyer-17", [reply(500)]).on("GET /flaky", [reply(503), reply(200)]);
    for path in ["/flaky", "/flaky", "/rates/of-buyer-17", "/rates/of-buyer-17", "/rates/of-buyer-17"] {
        dev.call("svc", &format!("GET {path}")).send().await;
    }
    browser.open(&format!("http://{}/services", dev.api)).await;
    for (column, words) in
        [("Service", "svc"), ("Calls", "5"), ("Failed", "3 · 60.0%"), ("Retries", "1"), ("Median", "under")]
    {
        browser.shows(&format!("#traffic [data-name={column}]"), words).await;
    }
    for words in ["Open to 1 of 1", "only for /rates", "opened", "ago"] {
        browser.shows("#services", words).await;
    }

    dev.process.says("a call failed").await;
    let line = dev.process.log().lines().find(|line| line.contains("a call failed")).unwrap().to_owned();
    assert!(["caller=", "rates", "answered 500"].iter().all(|words| line.contains(words)), "{line}");
    let began = std::time::Instant::now();
    for _ in 0..200 {
        assert_eq!(dev.call("svc", "GET /rates/of-buyer-17").send().await.brief(), "503 circuit-open");
    }
    until("all are counted", async || browser.text("#traffic [data-name=Calls]").await == "205").await;
    let lines = dev.process.log().matches("a call failed").count();
    assert!(lines as u64 <= began.elapsed().as_secs() + 20 && !dev.process.log().contains("buyer"), "{lines}");
}
