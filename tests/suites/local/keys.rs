//! Idempotency keys, through the ledger.

mod barrier;
mod callers;
mod journal;

use base64::prelude::*;
use futures::future::join_all;
use sagamesh_ledger::OperatorKey;
use sagamesh_tests::{
    client::open,
    dev::{Dev, dev, policy},
    mock::{Gate, Mock, hang_up, reply, silence},
    private_address,
    store::TestStore,
    until,
};
use sagamesh_wire::Digest;

async fn keyed(sections: &str) -> (Dev, Mock) {
    let pay = Mock::start().await;
    // One mock behind two sidecars: two replicas that share nothing but the ledger.
    (dev(policy("pay", sections)).service("pay", &pay).service("pay", &pay).start().await, pay)
}

async fn charge(dev: &Dev, key: &str) -> String {
    dev.call("pay", "POST /charge").key(key).body("10").send().await.brief()
}

#[tokio::test]
async fn fifty_at_once_over_two_replicas_charge_once_and_all_get_the_response() {
    let ((mut dev, pay), slow) = (keyed("idempotency: {wait: 100s}").await, Gate::default());
    pay.on("POST /charge", [reply(201).header("x-charge", "ch-1").body("done").after(&slow)]);
    let release = async {
        pay.gets("POST /charge", 1).await;
        slow.open();
    };
    let (responses, ()) =
        tokio::join!(join_all((0..50).map(|_| dev.call("pay", "POST /charge").key("k").body("10").send())), release);
    assert!(
        responses
            .iter()
            .all(|response| (response.status, response.header("x-charge"), response.text()) == (201, "ch-1", "done"))
    );
    assert_eq!(responses.iter().filter(|response| response.brief() == "201 replayed").count(), 49);

    dev.restart("KILL").await;
    assert_eq!(charge(&dev, "\"k\"").await, "201 replayed");
    assert_eq!(pay.count("POST /charge"), 1);
}

#[tokio::test]
async fn a_repeat_gets_what_the_first_response_calls_for() {
    let (dev, pay) = keyed(
        "idempotency: {declinedStatuses: [507]}, routes: [{name: safe, match: {pathPrefix: /safe}, idempotent: true}]",
    )
    .await;
    for (number, (first, told, repeat, if_idempotent)) in [
        (reply(303), "303", "303 replayed", "303 replayed"),
        (reply(402), "402", "402 replayed", "402 replayed"),
        (reply(429), "429", "201", "201"),
        (reply(401), "401", "201", "201"),
        (reply(507), "507", "201", "201"),
        (reply(503).header("retry-after", "1"), "503", "201", "201"),
        (reply(503), "503", "503 replayed", "201"),
        (reply(500), "500", "500 replayed", "201"),
        (hang_up(), "502 upstream-failed", "502 outcome-unknown", "201"),
        (reply(200).body("x".repeat((1 << 20) + 1)), "200", "502 answer-not-stored", "502 answer-not-stored"),
        (reply(200).body("x".repeat(1 << 20)), "200", "200 replayed", "200 replayed"),
    ]
    .into_iter()
    .enumerate()
    {
        for (line, expected) in [("POST /charge", repeat), ("POST /safe", if_idempotent)] {
            pay.on(line, [first.clone(), reply(201)]);
            let call = async || dev.call("pay", line).key(&format!("{number} {line}")).send().await.brief();
            assert_eq!([call().await, call().await], [told, expected], "{line}, case {number}");
        }
    }
}

#[tokio::test]
async fn a_call_that_never_reached_the_service_is_delivered_later() {
    let address = (private_address(), 8080).into();
    let dev = dev(policy("pay", "idempotency: {}")).at("pay", address).start().await;
    let refused = dev.call("pay", "POST /charge").key("k").body("10").send().await;
    assert_eq!((refused.brief().as_str(), refused.header("sagamesh-effect")), ("502 upstream-failed", "none"));
    Mock::start_at(address).await;
    assert_eq!(charge(&dev, "k").await, "200");
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_nothing_and_a_late_response_replaces_unknown() {
    let ((dev, pay), slow) = (keyed("idempotency: {wait: 50ms, maxRun: 3s}").await, Gate::default());
    pay.on("POST /charge", [reply(201).after(&slow)]);
    let caller =
        open(dev.proxy, "POST /charge HTTP/1.1\r\nHost: pay\r\nIdempotency-Key: k\r\nContent-Length: 2\r\n\r\n10")
            .await;
    pay.gets("POST /charge", 1).await;
    drop(caller);
    assert!(["409 in-progress", "502 outcome-unknown"].contains(&charge(&dev, "k").await.as_str()));
    until("it has outlived maxRun", async || charge(&dev, "k").await == "502 outcome-unknown").await;
    slow.open();
    until("the late response is replayed", async || charge(&dev, "k").await == "201 replayed").await;
    assert_eq!(pay.count("POST /charge"), 1);
}

#[tokio::test]
async fn a_key_whose_sidecar_was_lost_with_its_journal_is_running_and_then_unknown() {
    let (mut dev, pay) = keyed("idempotency: {wait: 50ms}").await;
    pay.on("POST /charge", [reply(201).after(&Gate::default())]);
    let _caller =
        open(dev.proxy, "POST /charge HTTP/1.1\r\nHost: pay\r\nIdempotency-Key: k\r\nContent-Length: 2\r\n\r\n10")
            .await;
    pay.gets("POST /charge", 1).await;
    dev.process.stop("KILL").await;
    if let TestStore::Sqlite(directory) = &*dev.store {
        std::fs::remove_dir_all(directory.path().join("store.db.journals")).unwrap();
    }
    dev.start_again().await;
    assert_eq!(charge(&dev, "k").await, "409 in-progress");
    until("the sidecar counts as silent", async || charge(&dev, "k").await == "502 outcome-unknown").await;
    assert_eq!(pay.count("POST /charge"), 1);
}

#[tokio::test]
async fn another_request_or_credential_runs_nothing_and_sees_nothing() {
    let (dev, pay) = keyed("idempotency: {scopeHeaders: [X-Tenant]}").await;
    let call = async |line, body, header: (&str, &str)| {
        dev.call("pay", line).key("k").header(header.0, header.1).body(body).send().await.brief()
    };
    let first = ("authorization", "Bearer first-credential");
    assert_eq!(call("POST /charge", "card-number", first).await, "200");
    for (line, body) in [("PATCH /charge", "card-number"), ("POST /charge?x", "card-number"), ("POST /charge", "other")]
    {
        assert_eq!(call(line, body, first).await, "422 key-reused");
    }
    assert_eq!(call("POST /charge", "card-number", ("authorization", "Bearer second")).await, "409 credential-changed");
    assert_eq!(pay.lines().len(), 1);
    assert_eq!(call("POST /charge", "other", ("x-tenant", "2")).await, "200");
    let stored = dev.store.contents().await;
    assert!(!stored.contains("first-credential") && !stored.contains("card-number"), "{stored}");
    // Whoever had a copy of the store could find a card's number by trying them all against a plain hash.
    let request = Digest::of(["POST", "/charge", "card-number"]);
    for plain in [request, Digest::of([first.1, "\n", "\n", "\n"])] {
        let [ours, theirs] = ["dev", "other"].map(|key| OperatorKey::new(key.as_bytes()).blind(&plain).0);
        assert!(stored.contains(&ours) && !stored.contains(&theirs) && !stored.contains(&plain.0), "{stored}");
    }
}

#[tokio::test]
async fn keys_can_be_required_generated_or_left_alone() {
    let routes = "routes: [{name: g, match: {pathPrefix: /generated}, idempotency: {keys: generate}, retry: {}}]";
    let (dev, pay) = keyed(&format!("idempotency: {{keys: required}}, {routes}")).await;
    assert_eq!(dev.call("pay", "POST /charge").send().await.brief(), "400 key-missing");
    assert_eq!(charge(&dev, &"k".repeat(256)).await, "400 key-invalid");
    assert_eq!(
        dev.call("pay", "POST /charge").key("big").body("x".repeat((4 << 20) + 1)).send().await.brief(),
        "413 too-large"
    );
    assert_eq!(dev.call("pay", "POST /charge").key("fits").body("x".repeat(4 << 20)).send().await.brief(), "200");
    for _ in 0..2 {
        assert_eq!(dev.call("pay", "PUT /charge").key("k").send().await.brief(), "200");
    }
    assert_eq!(pay.lines(), ["POST /charge", "PUT /charge", "PUT /charge"]);

    pay.on("POST /generated", [reply(429), reply(201)]);
    assert_eq!(dev.call("pay", "POST /generated").body("10").send().await.brief(), "201");
    let [first, second] = &pay.all("POST /generated")[..] else { panic!() };
    assert_eq!((&first.headers["idempotency-key"], &first.body), (&second.headers["idempotency-key"], &second.body));
}

#[tokio::test]
async fn a_key_is_new_again_after_its_ttl_and_its_entry_is_deleted() {
    let (dev, pay) = keyed("idempotency: {ttl: 300ms}").await;
    charge(&dev, "k").await;
    until("the entry is gone", async || dev.store.sql("SELECT key FROM ledger").await.is_empty()).await;
    assert_eq!((charge(&dev, "k").await.as_str(), pay.count("POST /charge")), ("200", 2));
}

#[tokio::test]
async fn at_quota_responses_go_first_then_new_keys_are_refused_and_runs_still_finish() {
    let pay = Mock::start().await;
    let manifests = policy("pay", "idempotency: {}")
        + &sagamesh_tests::dev::saga("s", "steps: [{name: a, kind: pivot, action: {url: 'http://pay/step'}}]");
    let mut dev = dev(manifests).service("pay", &pay).argument("--ledger-quota-mib=1").start().await;
    pay.on(
        "POST /charge",
        [reply(200).body("x".repeat(600 << 10)), reply(200).body("x".repeat(600 << 10)), reply(200)],
    );
    assert_eq!([charge(&dev, "old").await, charge(&dev, "new").await], ["200", "200"]);
    until("a response is dropped", async || {
        dev.store.sql("SELECT key FROM ledger WHERE answer IS NULL").await.len() == 1
    })
    .await;
    dev.restart("TERM").await;
    assert_eq!([charge(&dev, "old").await, charge(&dev, "new").await], ["502 answer-not-stored", "200 replayed"]);

    let mut round = 0;
    until("new keys are refused", async || {
        round += 1;
        let responses = join_all((0..200).map(async |number| charge(&dev, &format!("{round}-{number}")).await)).await;
        responses.contains(&"503 ledger-unavailable".into())
    })
    .await;
    assert_eq!(charge(&dev, "old").await, "502 answer-not-stored");
    assert_eq!(dev.run("s/1", "{}").await["phase"], "Completed");
}

#[tokio::test]
async fn a_keyed_call_gets_a_fixed_response_only_when_the_ledger_shows_no_effect() {
    let (dev, pay) =
        keyed("idempotency: {}, fallback: {respond: {status: 202}}, breaker: {consecutiveFailures: 1, openFor: 1h}")
            .await;
    pay.on("POST /charge", [reply(500), reply(503).header("retry-after", "1")]);
    assert_eq!(charge(&dev, "doubtful").await, "500");
    assert_eq!(charge(&dev, "declined").await, "202 respond");
    assert_eq!([charge(&dev, "doubtful").await, charge(&dev, "unsent").await], ["503 circuit-open", "202 respond"]);
}

#[tokio::test]
async fn a_key_that_went_to_the_backup_stays_there() {
    let (pay, backup) = (Mock::start().await, Mock::start().await);
    let policies =
        policy("pay", "idempotency: {}, fallback: {service: {name: backup}}") + &policy("backup", "idempotency: {}");
    let dev = dev(policies).service("pay", &pay).service("backup", &backup).start().await;
    pay.on("POST /charge", [reply(500), reply(503).header("retry-after", "1"), reply(200)]);
    assert_eq!(charge(&dev, "doubtful").await, "500");
    assert_eq!([charge(&dev, "k").await, charge(&dev, "k").await], ["200 service", "200 service replayed"]);
    assert_eq!(
        (pay.count("POST /charge"), backup.all("POST /charge").iter().map(|seen| seen.body.as_str()).collect()),
        (2, vec!["10"])
    );
}

#[tokio::test]
async fn an_enqueued_call_is_delivered_later_under_its_callers_key_and_identity() {
    let address = (private_address(), 8080).into();
    let sections = "idempotency: {}, fallback: {enqueue: {}}, allow: [{namespace: default, serviceAccount: default}]";
    let mut dev = dev(policy("pay", sections)).at("pay", address).start().await;
    let call = |dev: &Dev| {
        dev.call("pay", "POST /charge?a=1").key("k").header("authorization", "Bearer the-credential").body("10").send()
    };
    let (first, second) = (call(&dev).await, call(&dev).await);
    assert_eq!((first.brief().as_str(), first.header("location")), ("202 enqueue", second.header("location")));
    let stored = dev.store.contents().await;
    let sealed = stored.split(r#""sealed":""#).nth(1).unwrap().split('"').next().unwrap();
    let shows_credential = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("the-credential");
    assert!(!shows_credential(stored.as_bytes()) && !shows_credential(&BASE64_STANDARD.decode(sealed).unwrap()));
    assert!(shows_credential(&OperatorKey::new(b"dev").unseal(sealed).unwrap()));
    assert_eq!(OperatorKey::new(b"other").unseal(sealed), None);

    dev.restart("TERM").await;
    let pay = Mock::start_at(address).await;
    let run = first.header("location").split_once("/sagas/").unwrap().1.replace("/runs/", "/");
    assert_eq!(dev.ended(&run).await["phase"], "Completed");
    assert_eq!(call(&dev).await.brief(), "200 replayed");
    let [seen] = &pay.seen()[..] else { panic!("{:?}", pay.lines()) };
    assert_eq!(
        [&seen.line, &seen.body, seen.headers["authorization"].to_str().unwrap()],
        ["POST /charge?a=1", "10", "Bearer the-credential"]
    );
}

#[tokio::test]
async fn enqueueing_after_a_possible_effect_never_delivers_twice() {
    let (dev, pay) = keyed("idempotency: {}, fallback: {enqueue: {}}").await;
    pay.on("POST /charge", [reply(500)]);
    assert_eq!(dev.call("pay", "POST /charge").send().await.brief(), "500", "without a key there is no safe way");
    let response = dev.call("pay", "POST /charge").key("k").send().await;
    dev.stuck(&response.header("location").split_once("/sagas/").unwrap().1.replace("/runs/", "/")).await;
    assert_eq!(pay.count("POST /charge"), 2);
}

#[tokio::test]
async fn a_key_is_not_sent_to_a_backup_that_would_take_each_repeat_for_a_new_call() {
    let (pay, backup) = (Mock::start().await, Mock::start().await);
    let policy = policy("pay", "idempotency: {}, fallback: {service: {name: backup}}");
    let dev = dev(policy).service("pay", &pay).service("backup", &backup).start().await;
    pay.on("POST /charge", [reply(503).header("retry-after", "1")]);
    assert_eq!((charge(&dev, "k").await.as_str(), backup.count("POST /charge")), ("503", 0));
}

#[tokio::test]
async fn what_would_be_refused_is_not_enqueued_and_a_key_lives_until_its_delivery() {
    let pay = Mock::start().await;
    let routes = "routes: [{name: admin, match: {pathPrefix: /admin}, allow: []}]";
    let sections = format!(
        "idempotency: {{keys: required}}, fallback: {{enqueue: {{}}}}, breaker: {{consecutiveFailures: \
         1, openFor: 1h}}, {routes}"
    );
    let dev = dev(policy("pay", &sections)).service("pay", &pay).start().await;
    assert_eq!(charge(&dev, "k").await, "200");
    let expiry = async || dev.store.sql("SELECT max(expires_at) FROM ledger").await;
    let first_expiry = expiry().await;
    pay.on("GET /", [reply(500)]);
    dev.call("pay", "GET /").send().await;

    assert_eq!(charge(&dev, "k").await, "202 enqueue");
    assert!(expiry().await > first_expiry);
    let other_user = dev.call("pay", "POST /charge").key("k").body("10").header("authorization", "other");
    let other_tenant = dev.call("pay", "POST /charge").key("k").body("10").header("x-tenant", "other");
    for call in [other_user, other_tenant, dev.call("pay", "POST /charge"), dev.call("pay", "POST /admin").key("other")]
    {
        assert_eq!(call.send().await.brief(), "503 circuit-open");
    }
    assert_eq!(pay.count("POST /charge"), 1);
}
