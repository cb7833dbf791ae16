//! A caller is told the truth about its own call, and nothing about another's.

use super::*;

#[tokio::test]
async fn a_408_is_not_taken_for_leave_to_deliver_again() {
    let (dev, pay) = keyed("idempotency: {}").await;
    pay.on("POST /charge", [reply(408)]);
    assert_eq!([charge(&dev, "k").await, charge(&dev, "k").await], ["408", "408 replayed"]);
    assert_eq!(pay.count("POST /charge"), 1);
}

#[tokio::test]
async fn in_progress_is_a_409_only_for_the_callers_own_repeat() {
    let routes = "routes: [{name: r, match: {pathPrefix: /retried}, retry: {perTryTimeout: 1s, attempts: 2}}]";
    let (dev, pay) = keyed(&format!("idempotency: {{wait: 1ms}}, {routes}")).await;
    pay.on("POST /charge", [silence()]).on("POST /retried", [silence()]);
    let _first =
        open(dev.proxy, "POST /charge HTTP/1.1\r\nHost: pay\r\nIdempotency-Key: k\r\nContent-Length: 0\r\n\r\n").await;
    pay.gets("POST /charge", 1).await;
    let repeat = dev.call("pay", "POST /charge").key("k").send().await;
    assert_eq!((repeat.brief().as_str(), repeat.header("retry-after")), ("409 in-progress", "1"));
    assert!(dev.call("pay", "POST /retried").key("other").send().await.status >= 500);
    assert_eq!(pay.lines(), ["POST /charge", "POST /retried"]);
}

#[tokio::test]
async fn two_users_with_one_key_and_body_do_not_share_a_receipt() {
    let routes = "routes: [{name: r, match: {pathPrefix: /listed}, idempotency: {credentialHeaders: [X-Who]}}]";
    let (dev, pay) = keyed(&format!("idempotency: {{}}, {routes}")).await;
    for (path, header, second) in [
        ("charge", "x-user", "409 credential-changed"),
        ("charge", "x-tenant-id", "409 credential-changed"),
        ("charge", "apikey", "409 credential-changed"),
        ("charge", "user-agent", "200 replayed"),
        ("charge", "x-request-id", "200 replayed"),
        ("listed", "x-who", "409 credential-changed"),
        ("listed", "x-session", "200 replayed"),
    ] {
        let call = async |user| {
            dev.call("pay", &format!("POST /{path}")).key(header).header(header, user).send().await.brief()
        };
        assert_eq!(
            [call("one").await, call("two").await, call("one").await],
            ["200", second, "200 replayed"],
            "{header}"
        );
    }
    assert_eq!(pay.lines().len(), 7);
}

#[tokio::test]
async fn a_cookie_is_replayed_only_to_a_caller_that_showed_a_credential() {
    let (dev, pay) = keyed("idempotency: {}").await;
    pay.on("POST /", [reply(200).header("set-cookie", "session=1")]);
    for (header, replayed) in [("accept", ""), ("x-tenant-id", ""), ("authorization", "session=1")] {
        for cookie in ["session=1", replayed, replayed, replayed] {
            assert_eq!(
                dev.call("pay", "POST /").key(header).header(header, "x").send().await.header("set-cookie"),
                cookie
            );
        }
    }
    assert_eq!(pay.lines().len(), 3);
}

#[tokio::test]
async fn an_upload_that_is_repeated_with_a_new_boundary_is_enqueued_once() {
    let sections = "idempotency: {}, fallback: {enqueue: {}}";
    let dev = dev(policy("pay", sections)).at("pay", (private_address(), 8080).into()).start().await;
    for (boundary, amount, is_enqueued) in [("A", 1, true), ("B", 1, true), ("C", 2, false)] {
        let upload = dev.call("pay", "POST /upload").key("k");
        let upload = upload.header("content-type", &format!("multipart/form-data; boundary={boundary}"));
        let response = upload.body(format!("--{boundary}\r\n\r\n{amount}\r\n--{boundary}--")).send().await;
        assert_eq!(response.brief() == "202 enqueue", is_enqueued, "{response:?}");
    }
    assert_eq!(dev.store.sql("SELECT name FROM runs").await.len(), 1);
}

#[tokio::test]
async fn the_store_has_no_digest_by_which_a_guess_at_an_upload_could_be_checked() {
    let ((dev, pay), kind) = (keyed("idempotency: {}").await, "multipart/form-data; boundary=A");
    let body = "--A\r\n\r\n1234\r\n--A--";
    dev.call("pay", "POST /pin").key("k").header("content-type", kind).body(body).send().await;
    assert_eq!(pay.count("POST /pin"), 1);
    let (head, ()) = http::Request::post("/pin").header("content-type", kind).body(()).unwrap().into_parts();
    let (whole, parts) = sagamesh_net::http::key::of_request(&head, body.as_bytes());
    let stored = dev.store.contents().await;
    assert!(stored.contains("parts") && !stored.contains(&whole.0) && !stored.contains(&parts.unwrap().0), "{stored}");
}

#[tokio::test]
async fn a_write_that_could_overwrite_a_newer_one_is_not_enqueued() {
    let address = (private_address(), 8080).into();
    let dev = dev(policy("pay", "fallback: {enqueue: {}}")).at("pay", address).start().await;
    for method in ["PUT", "PATCH", "DELETE", "GET"] {
        assert_eq!(dev.call("pay", &format!("{method} /record")).send().await.brief(), "502 upstream-failed");
    }
    assert_eq!(dev.call("pay", "POST /record").send().await.brief(), "202 enqueue");
    let pay = Mock::start_at(address).await;
    pay.gets("POST /record", 1).await;
    assert_eq!((pay.lines().len(), dev.store.sql("SELECT name FROM runs").await.len()), (1, 1));
}
