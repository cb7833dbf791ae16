//! `aggregate` and `start`.

use super::*;

const ORDER: &str = "routes:
- match: {method: GET, path: '/orders/{id}'}
  aggregate:
    calls:
      - {name: order, url: 'http://old/users/${jwt.sub}/orders/${params.id}'}
      - {name: ads, url: 'http://new/ads', default: [], timeout: 60s}
      - {name: menu, url: 'http://new/menus/${calls.order.body.menu}', default: none, timeout: 60s}
    body: {total: '${calls.order.body.total}', ads: '${calls.ads.body}', menu: '${calls.menu.body}'}";

#[tokio::test]
async fn each_call_starts_as_soon_as_those_that_it_needs_have_ended() {
    let (door, order, ads) = (door(gateway(&format!("{JWT}\n{ORDER}"))).await, Gate::default(), Gate::default());
    door.old.on("GET /users/u1/orders/a%2Fb%3F", [reply(200).body(r#"{"total": 19.90, "menu": "m/1"}"#).after(&order)]);
    door.new.on("GET /ads", [reply(200).body("[1]").after(&ads)]).on("GET /menus/m%2F1", [reply(200).body("soup")]);
    let backends = async {
        door.new.gets("GET /ads", 1).await;
        order.open();
        door.new.gets("GET /menus/m%2F1", 1).await;
        ads.open();
    };
    let (response, ()) = tokio::join!(door.call_as("u1", "GET /orders/a%2Fb%3F").await.send(), backends);
    assert_eq!((response.brief().as_str(), response.text()), ("200", r#"{"ads":[1],"menu":"soup","total":19.90}"#));
    assert_eq!(door.new.seen()[0].headers["x-user"], "u1");
}

#[tokio::test]
async fn an_optional_call_may_be_down_or_slow_and_a_required_one_may_not() {
    let door = door(gateway(&format!("{JWT}\n{}", ORDER.replace("60s", "200ms")))).await;
    door.old.on(
        "GET /users/u1/orders/1",
        [reply(200).body(r#"{"total": 1, "menu": "m"}"#), reply(404), reply(500).body("a secret")],
    );
    door.new.on("GET /ads", [hang_up()]).on("GET /menus/m", [silence()]);
    let get = async || door.call_as("u1", "GET /orders/1").await.send().await;
    let partial = get().await;
    assert_eq!(
        (partial.brief().as_str(), partial.json()),
        ("200 default", json!({"total": 1, "ads": [], "menu": "none"}))
    );
    assert_eq!([get().await.brief(), get().await.brief()], ["404 not-found", "502 upstream-failed"]);
}

#[tokio::test]
async fn an_aggregate_tells_of_a_fallback_inside_it_and_never_says_that_a_sent_call_had_no_effect() {
    let door = door(gateway(&format!("{JWT}\n{ORDER}")) + &policy("new", "fallback: {service: {name: old}}")).await;
    door.old.on("GET /users/u1/orders/1", [reply(200).body(r#"{"total": 1, "menu": "m"}"#), reply(500)]);
    door.old.on("GET /ads", [reply(200).body("[2]")]);
    door.new.on("GET /ads", [reply(503)]);
    let get = async || door.call_as("u1", "GET /orders/1").await.send().await;
    let (stood_in, failed) = (get().await, get().await);
    assert_eq!((stood_in.brief().as_str(), &stood_in.json()["ads"]), ("200 service", &json!([2])));
    assert_eq!((failed.brief().as_str(), failed.header("sagamesh-effect")), ("502 upstream-failed", ""));
}

#[tokio::test]
async fn a_start_runs_once_for_a_subject_and_key_and_only_that_subject_can_follow_it() {
    let route = "routes: [{match: {method: GET, path: '/checkout/{id}'}, backends: [{name: old}]},
  {match: {method: POST, path: /checkout}, start: {saga: buy, input: {cart: '${request.body}', user: '${jwt.sub}'}, wait: 1m, compensatedStatus: 402}}]";
    let buy = "inputSchema: {properties: {cart: {required: [item]}}}
steps:
  - {name: review, when: 'input.cart.item == \"large\"', await: {signal: go}}
  - {name: pay, kind: pivot, action: {url: 'http://new/${input.user}/${input.cart.item}'}}
output: '${input.cart.item}'";
    let door = door(gateway(&format!("{JWT}\n{route}")) + &saga("buy", buy)).await;
    door.new.on("POST /u1/dear", [reply(409)]);
    let post = async |subject, key, item: &str| {
        door.call_as(subject, "POST /checkout").await.key(key).body(json!({"item": item})).send().await
    };

    let (first, repeat, other) =
        (post("u1", "k", "soup").await, post("u1", "k", "soup").await, post("u2", "k", "soup").await);
    assert_eq!(
        (first.status, first.json()),
        (200, json!({"id": repeat.json()["id"], "phase": "Completed", "output": "soup"}))
    );
    assert_eq!((other.status, door.new.lines()), (200, vec!["POST /u1/soup".to_owned(), "POST /u2/soup".to_owned()]));
    assert_eq!(
        [post("u1", "k", "pie").await.brief(), post("u1", "k2", "dear").await.brief()],
        ["422 key-reused", "402"]
    );
    assert_eq!(door.call_as("u1", "POST /checkout").await.send().await.brief(), "422 invalid-input");
    assert_eq!(door.call_as("u1", "POST /checkout").await.body("{").send().await.brief(), "400 bad-request");

    let waiting = post("u1", "k3", "large").await;
    let (follow, id): (_, Value) = (format!("GET {}", waiting.header("location")), waiting.json()["id"].take());
    assert_eq!(
        [waiting.status, door.call_as("u2", &follow).await.send().await.status, door.call(&follow).send().await.status],
        [202, 404, 401]
    );
    door.dev.post(&format!("buy/{}", id.as_str().unwrap()), "signals/go", "").await;
    until("its starter sees its end", async || {
        door.call_as("u1", &follow).await.send().await.json()["output"] == "large"
    })
    .await;
}
