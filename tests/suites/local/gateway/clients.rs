//! Clients of one gateway are kept apart, and their text is kept whole.

use super::*;

#[tokio::test]
async fn a_public_start_is_bound_to_its_clients_credentials_and_host() {
    let route =
        "routes: [{match: {method: POST, path: /checkout}, start: {saga: buy, input: '${request.body}', wait: 1m}}]";
    let door =
        door(gateway(route) + &saga("buy", "steps: [{name: pay, kind: pivot, action: {url: 'http://new/pay'}}]")).await;
    for (host, cookie, expected) in [
        ("shop.example", "session=one", "200"),
        ("shop.example", "session=two", "409 credential-changed"),
        ("other.example", "session=one", "409 credential-changed"),
        ("shop.example", "session=one", "200"),
    ] {
        let call = Call::new(door.address, host, "POST /checkout").key("k").header("cookie", cookie);
        assert_eq!(call.body("{}").send().await.brief(), expected, "{host} {cookie}");
    }
    assert_eq!(door.new.lines(), ["POST /pay"]);
}

#[tokio::test]
async fn anonymous_clients_with_one_key_share_no_cookie_and_no_other_hosts_response() {
    let door = door(gateway("routes: [{backends: [{name: old}]}]")).await;
    door.old.on("POST /carts", [reply(201).header("set-cookie", "session=one")]);
    for (host, expected) in [
        ("shop.example", ["201", "session=one"]),
        ("shop.example", ["201 replayed", ""]),
        ("other.example", ["409 credential-changed", ""]),
    ] {
        let response = Call::new(door.address, host, "POST /carts").key("k").send().await;
        assert_eq!([&response.brief(), response.header("set-cookie")], expected);
    }
    assert_eq!(door.old.lines(), ["POST /carts"]);
}

#[tokio::test]
async fn a_claim_may_hold_any_letter_and_responses_are_decoded_before_they_are_read() {
    let route = "routes: [{match: {method: GET}, aggregate: {calls: [{name: me, url: 'http://new/me'}], body: '${calls.me.body.city}'}}]";
    let door = door(gateway(&format!("{JWT}\n{route}"))).await;
    let latin =
        reply(200).bytes(&b"{\"city\": \"K\xf6ln\"}"[..]).header("content-type", "application/json;charset=latin1");
    door.new.on("GET /me", [latin.gzipped()]);
    assert_eq!(door.call_as("José", "GET /").await.send().await.text(), "\"Köln\"");
    assert_eq!(door.new.seen()[0].headers["x-user"], "José".as_bytes());
}
