//! Each section of a CircuitPolicy.

use futures::future::join_all;
use sagamesh_tests::private_address;

use super::*;

const QUICK: &str = "backoff: {initial: 1ms, max: 2s}";

#[tokio::test]
async fn a_breaker_opens_on_the_sixth_call_and_serves_its_fallback() {
    let (dev, svc) =
        mocked("breaker: {consecutiveFailures: 3, openFor: 1h}, fallback: {respond: {body: {items: []}}}").await;
    svc.on("GET /", [500, 500, 200, 500, 500, 500].map(|status| reply(status).body("real")));
    let open_breakers = async || dev.metric("sagamesh_open_breakers").await;
    for expected in ["200 respond", "200 respond", "200", "200 respond", "200 respond", "200 respond"] {
        assert_eq!((open_breakers().await, brief(&dev, "GET /").await.as_str()), (0.0, expected));
    }
    let spared = dev.call("svc", "GET /").send().await;
    assert_eq!(
        (spared.text(), spared.header("content-type"), svc.count("GET /")),
        (r#"{"items":[]}"#, "application/json", 6)
    );
    assert_eq!(open_breakers().await, 1.0);
}

#[tokio::test]
async fn a_breaker_closes_on_a_good_probe() {
    let (dev, svc) = mocked("breaker: {consecutiveFailures: 1, openFor: 1ms}").await;
    svc.on("GET /", [reply(500), reply(200)]);
    assert_eq!((brief(&dev, "GET /").await.as_str(), dev.metric("sagamesh_open_breakers").await), ("500", 1.0));
    until("a probe gets through", async || brief(&dev, "GET /").await == "200").await;
    assert_eq!((dev.metric("sagamesh_open_breakers").await, svc.count("GET /")), (0.0, 2));
}

#[tokio::test]
async fn only_what_is_safe_to_repeat_is_retried() {
    let routes = "routes: [{name: search, match: {method: POST, pathPrefix: /search}, idempotent: true},
        {name: counter, match: {pathPrefix: /counter}, idempotent: false}]";
    let (dev, svc) = mocked(&format!("retry: {{{QUICK}, budget: {{minPerSecond: 1000}}}}, {routes}")).await;
    for (line, key, deliveries) in [
        ("POST /a", false, 1),
        ("POST /b", true, 1),
        ("PUT /counter", false, 1),
        ("GET /c", false, 3),
        ("PUT /d", false, 3),
        ("POST /search/all", false, 3),
    ] {
        svc.on(line, [reply(503)]);
        let call = dev.call("svc", line).body("body");
        assert_eq!(
            (if key { call.key("not deduplicated") } else { call }.send().await.brief().as_str(), svc.count(line)),
            ("503", deliveries),
            "{line}"
        );
        assert!(svc.all(line).iter().all(|seen| seen.body == "body"));
    }
    svc.on("GET /e", [reply(500)]).on("GET /f", [hang_up(), reply(200)]);
    assert_eq!([brief(&dev, "GET /e").await, brief(&dev, "GET /f").await], ["500", "200"]);
    assert_eq!(svc.count("GET /e"), 1);
}

#[tokio::test]
async fn a_body_is_kept_for_a_retry_up_to_one_mebibyte() {
    let (dev, svc) = mocked(&format!("retry: {{{QUICK}}}")).await;
    for (size, status) in [(1 << 20, 200), ((1 << 20) + 1, 503)] {
        svc.on("PUT /", [reply(503), reply(200)]);
        assert_eq!(dev.call("svc", "PUT /").body("x".repeat(size)).send().await.status, status);
        assert_eq!(svc.seen().last().unwrap().body.len(), size);
    }
}

#[tokio::test]
async fn a_policys_timeouts_end_a_call_with_a_problem_that_leads_to_help() {
    let routes = "routes: [{name: t, match: {pathPrefix: /t}, timeout: 100ms, retry: {attempts: 1}}]";
    let (dev, svc) = mocked(&format!("retry: {{attempts: 1, perTryTimeout: 100ms}}, {routes}")).await;
    svc.on("GET /a", [silence()]).on("GET /t", [silence()]);
    assert_eq!(brief(&dev, "GET /a").await, "504 timeout");
    let problem = dev.call("svc", "GET /t").send().await;
    assert_eq!((problem.header("content-type"), &problem.json()["status"]), ("application/problem+json", &504.into()));
    assert_eq!(problem.json()["type"], "sagamesh:explain/timeout");
    assert_eq!(problem.json()["help"], "sagamesh explain timeout");
    let page = sagamesh_tests::client::Call::new(dev.api, "localhost", "GET /help/timeout").send().await;
    let explained = dev.cli(&["explain", "sagamesh:explain/timeout"]).await.unwrap();
    assert!(page.text().contains("<code>timeout</code>") && explained.contains("`timeout`"), "{explained}");
}

#[tokio::test]
async fn a_policys_budget_caps_retries() {
    let (dev, svc) = mocked(&format!("retry: {{{QUICK}, budget: {{percent: 20, minPerSecond: 0}}}}")).await;
    svc.on("GET /", [reply(503)]);
    for _ in 0..100 {
        brief(&dev, "GET /").await;
    }
    assert!((101..=120).contains(&svc.count("GET /")), "{}", svc.count("GET /"));
}

#[tokio::test]
async fn calls_are_spread_and_a_retry_goes_to_another_endpoint() {
    let (good, other, bad) = (Mock::start().await, Mock::start().await, Mock::start().await);
    let policy = policy("svc", &format!("retry: {{attempts: 2, {QUICK}, budget: {{percent: 100}}}}"));
    let dev = dev(policy).service("svc", &good).service("svc", &other).service("svc", &bad).start().await;
    bad.on("GET /", [reply(503)]);
    for _ in 0..300 {
        assert_eq!(brief(&dev, "GET /").await, "200");
    }
    assert!([&good, &other, &bad].iter().all(|mock| mock.count("GET /") > 0));
}

#[tokio::test]
async fn with_no_policy_a_post_goes_round_an_endpoint_that_never_got_it() {
    let (svc, dead) = (Mock::start().await, private_address());
    let dev = dev("# no policy")
        .service("svc", &svc)
        .at("svc", (dead, 1).into())
        .argument(format!("--plain=svc={dead}:2"))
        .start()
        .await;
    for _ in 0..40 {
        assert_eq!(dev.call("svc", "POST /").body("body").send().await.brief(), "200");
    }
    assert!(svc.count("POST /") == 40 && svc.seen().iter().all(|seen| seen.body == "body"));
}

#[tokio::test]
async fn a_slow_route_opens_its_own_breaker_and_no_other() {
    let breaker = "breaker: {slowCall: {longerThan: 1ns}, minimumCalls: 3, window: 1h, openFor: 1h}";
    let (dev, svc) =
        mocked(&format!("breaker: {{}}, routes: [{{name: slow, match: {{pathPrefix: /slow}}, {breaker}}}]")).await;
    for expected in ["200", "200", "200", "503 circuit-open"] {
        assert_eq!(brief(&dev, "GET /slow").await, expected);
    }
    assert_eq!((brief(&dev, "GET /other").await.as_str(), svc.count("GET /slow")), ("200", 3));
}

#[tokio::test]
async fn a_bulkhead_lets_some_run_some_wait_and_refuses_the_rest() {
    let ((dev, svc), slow) = (mocked("bulkhead: {maxConcurrent: 2, maxWaiting: 1}").await, Gate::default());
    svc.on("GET /", [reply(200).after(&slow)]);
    let release = async {
        until("two are refused", async || dev.metric(r#"sagamesh_errors_total{code="overloaded""#).await == 2.0).await;
        svc.gets("GET /", 2).await;
        assert_eq!(svc.count("GET /"), 2);
        slow.open();
    };
    let (mut responses, ()) = tokio::join!(join_all((0..5).map(|_| brief(&dev, "GET /"))), release);
    responses.sort();
    assert_eq!(responses, ["200", "200", "200", "503 overloaded", "503 overloaded"]);
}

#[tokio::test]
async fn a_write_that_may_have_had_an_effect_never_falls_back() {
    let (svc, backup) = (Mock::start().await, Mock::start().await);
    let dev = dev(policy("svc", "fallback: {service: {name: backup}}"))
        .service("svc", &svc)
        .service("backup", &backup)
        .start()
        .await;
    svc.on("GET /", [reply(500)])
        .on("POST /", [reply(500), reply(503).header("retry-after", "1")])
        .on("GET /gone", [reply(404)]);
    for (line, expected) in
        [("GET /", "200 service"), ("GET /gone", "404"), ("POST /", "500"), ("POST /", "200 service")]
    {
        assert_eq!(brief(&dev, line).await, expected);
    }
    assert_eq!(backup.lines(), ["GET /", "POST /"]);
}

#[tokio::test]
async fn the_last_good_response_is_only_for_the_same_resource_credential_and_variant() {
    let (dev, svc) = mocked(
        "fallback: {lastGood: {maxAge: 1h}}, routes: [{name: b, match: {pathPrefix: \
        /brief}, fallback: {lastGood: {maxAge: 1ms}}}]",
    )
    .await;
    let get = async |path: &str, user, language| {
        dev.call("svc", &format!("GET {path}"))
            .header("authorization", user)
            .header("accept-language", language)
            .send()
            .await
    };
    let good = || reply(200).body("kept");
    svc.on("GET /a", [good().header("vary", "Accept-Language").header("set-cookie", "s=1"), reply(500)]);
    svc.on("GET /private", [good().header("cache-control", "private, no-store"), reply(500)]);
    svc.on("GET /revoked", [good(), reply(403), reply(500)])
        .on("GET /a?x", [reply(500)])
        .on("GET /brief", [good(), reply(500)]);
    for path in ["/brief", "/a", "/private", "/revoked", "/revoked"] {
        get(path, "one", "en").await;
    }
    let recalled = get("/a", "one", "en").await;
    assert_eq!(
        (recalled.brief().as_str(), recalled.text(), recalled.header("set-cookie")),
        ("200 lastGood", "kept", "")
    );
    for (path, user, language) in [
        ("/a", "two", "en"),
        ("/a", "one", "de"),
        ("/a?x", "one", "en"),
        ("/private", "one", "en"),
        ("/revoked", "one", "en"),
        ("/brief", "one", "en"),
    ] {
        assert_eq!(get(path, user, language).await.brief(), "500", "{path} {user} {language}");
    }
}

#[tokio::test]
async fn allow_holds_for_routes_and_against_forged_headers_and_follows_edits() {
    let (mut dev, svc) = mocked(
        "allow: [{namespace: default}], routes: [{name: admin, match: {pathPrefix: \
        /admin}, allow: [{namespace: default, saga: s}]}]",
    )
    .await;
    assert_eq!(brief(&dev, "GET /").await, "200");
    for path in ["/admin", "//admin", "/x/../admin/", "/%61dmin"] {
        let forged = dev.call("svc", &format!("GET {path}")).header("sagamesh-saga", "default/s");
        assert_eq!(forged.send().await.brief(), "403 forbidden", "{path}");
    }
    let mut tunnel =
        open(dev.proxy, "CONNECT svc:80 HTTP/1.1\r\nHost: svc\r\n\r\n\x16\x03\x01GET /admin HTTP/1.1\r\n\r\n").await;
    assert!(read_rest(&mut tunnel).await.ends_with("\r\n\r\n"), "a tunnel, whose routes cannot be seen, is closed");
    assert_eq!(svc.lines(), ["GET /"]);

    dev.edit(&policy("svc", "allow: []")).await;
    until("no one may call", async || brief(&dev, "GET /").await == "403 forbidden").await;
}
