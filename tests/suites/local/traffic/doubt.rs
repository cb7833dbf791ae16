//! Retries and fallbacks neither hide a possible effect nor mix users up.

use super::*;

#[tokio::test]
async fn a_refusal_of_a_resend_does_not_hide_that_the_first_may_have_taken_effect() {
    for sections in ["retry: {}", ""] {
        let (dev, svc) = mocked(sections).await;
        for (line, expected) in [("DELETE /a", "502 upstream-failed"), ("GET /a", "404")] {
            // The first call leaves a connection to be reused.
            let told = sagamesh_tests::eventually("the call is resent", async || {
                svc.on(line, [reply(200), hang_up(), reply(404)]);
                let before = svc.count(line);
                brief(&dev, line).await;
                Some(brief(&dev, line).await).filter(|_| svc.count(line) == before + 3)
            });
            assert_eq!(told.await, expected, "{sections} {line}");
        }
    }
}

#[tokio::test]
async fn attempts_bounds_deliveries_on_connections_that_die() {
    for attempts in [1, 2] {
        let (dev, svc) = mocked(&format!("retry: {{attempts: {attempts}}}")).await;
        svc.on("PUT /a", [hang_up()]);
        brief(&dev, "GET /").await;
        assert_eq!((brief(&dev, "PUT /a").await.as_str(), svc.count("PUT /a")), ("502 upstream-failed", attempts));
    }
}

#[tokio::test]
async fn the_last_good_response_of_one_user_is_never_anothers() {
    let (dev, svc) = mocked("fallback: {lastGood: {}}").await;
    for (header, second) in [("x-user", "503"), ("x-shop", "503"), ("traceparent", "200 lastGood")] {
        svc.on("GET /me", [reply(200).body("mine"), reply(503)]);
        let get = async |value| dev.call("svc", "GET /me").header(header, value).send().await.brief();
        assert_eq!([get("one").await, get("two").await, get("one").await], ["200", second, "200 lastGood"], "{header}");
    }
    assert_eq!(svc.count("GET /me"), 9);
}

#[tokio::test]
async fn a_header_that_the_policy_says_names_a_user_counts_for_the_last_good_response() {
    for list in ["credentialHeaders", "scopeHeaders"] {
        let (dev, svc) =
            mocked(&format!("fallback: {{lastGood: {{}}}}, idempotency: {{{list}: [X-Correlation-Id]}}")).await;
        svc.on("GET /me", [reply(200).body("mine"), reply(503)]);
        let get = async |user| dev.call("svc", "GET /me").header("x-correlation-id", user).send().await.brief();
        assert_eq!([get("one").await, get("two").await, get("one").await], ["200", "503", "200 lastGood"], "{list}");
    }
}
