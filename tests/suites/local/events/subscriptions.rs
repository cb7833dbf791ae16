//! From the broker to a consumer.

use super::*;

/// Each event goes to the path that its data names.
fn by_path(further: &str) -> String {
    subscription(further).replace("/events'", "/${event.data}', retry: {attempts: 2, backoff: {initial: 1ms}}")
}

async fn tell(nats: &Nats, events: &[(&str, &str)]) {
    for (key, name) in events {
        nats.publish("news", event(name, "Told", key, json!(name))).await;
    }
}

#[tokio::test]
async fn an_event_that_always_fails_holds_only_its_key_until_it_is_replayed() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /poison", [reply(429).body("too busy")]);
    let mut dev = on(&nats, by_path("")).service("svc", &svc).start().await;
    tell(&nats, &[("a", "poison"), ("a", "later"), ("b", "other")]).await;
    assert!(dev.stuck("subscription:sub/poison@test").await["history"].to_string().contains("too busy"));
    dev.ended("subscription:sub/other@test").await;
    dev.restart("KILL").await;
    assert_eq!(dev.get("subscription:sub/later@test").await["waitsFor"]["id"], "poison@test");
    let status = flow(&dev, "default", "sub", "Ready").await;
    assert_eq!([&status["backlog"], &status["failed"]], [1, 1]);
    assert!(dev.cli(&["events", "sub"]).await.unwrap().contains("ran out of attempts: declined with 429"));
    let page = sagamesh_tests::client::Call::new(dev.api, "localhost", "GET /events").send().await;
    assert!(page.text().contains("1 failed"));

    dev.edit(&by_path("").replace("svc/", "svc/mended/")).await;
    assert!(dev.cli(&["replay", "sub", "--all"]).await.unwrap().contains("delivered again"));
    dev.ended("subscription:sub/later@test").await;
    assert_eq!(svc.lines()[3..], ["POST /mended/poison", "POST /mended/later"]);
    let keys = ["POST /poison", "POST /mended/poison", "POST /other"]
        .map(|line| svc.all(line)[0].headers["idempotency-key"].clone());
    assert!(keys[0] == keys[1] && keys[0] != keys[2]);
}

#[tokio::test]
async fn a_dead_letter_lets_its_key_go_on_and_is_kept() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /poison", [reply(400), reply(200)]);
    let dev = on(&nats, by_path("onFailure: deadLetter")).service("svc", &svc).start().await;
    tell(&nats, &[("a", "poison"), ("a", "later")]).await;
    dev.ended("subscription:sub/later@test").await;
    assert!(dev.cli(&["replay", "sup", "--all"]).await.unwrap_err().contains("no Subscription sup"));
    flow(&dev, "default", "sub", "Ready").await;
    dev.stuck("subscription:sub/poison@test").await;
    dev.cli(&["replay", "subscription:sub", "poison"]).await.unwrap();
    assert_eq!(phase(&dev.ended("subscription:sub/poison@test").await), "Completed");
    assert_eq!(svc.lines(), ["POST /poison", "POST /later", "POST /poison"]);
}

#[tokio::test]
async fn an_event_of_unknown_outcome_is_held_and_replayed_only_by_force() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    svc.on("POST /lost", [hang_up(), reply(200)]);
    let dev = on(&nats, by_path("settleTimeout: 100ms")).service("svc", &svc).start().await;
    tell(&nats, &[("a", "lost"), ("a", "later")]).await;
    assert_eq!(states(&dev.stuck("subscription:sub/lost@test").await), ["Unknown"]);
    assert!(dev.cli(&["replay", "sub", "lost@test"]).await.unwrap_err().contains("may act twice"));
    assert_eq!(svc.lines(), ["POST /lost"]);
    dev.cli(&["replay", "sub", "lost@test", "--force"]).await.unwrap();
    svc.gets("POST /later", 1).await;
    assert_eq!(svc.count("POST /lost"), 2);
}

#[tokio::test]
async fn keys_go_side_by_side_and_repeats_other_types_and_rubbish_are_passed_over() {
    let (nats, svc, slow) = (Nats::start(&[]).await, Mock::start().await, Gate::default());
    svc.on("POST /a1", [reply(200).after(&slow)]);
    let dev = on(&nats, by_path("types: [Told]")).service("svc", &svc).start().await;
    tell(&nats, &[("a", "a1"), ("a", "a2"), ("a", "a1")]).await;
    svc.gets("POST /a1", 1).await;
    for rubbish in
        [json!("text"), json!({"id": "1"}), event("x", "Other", "b", json!("x")), event("a1", "Told", "b", json!("y"))]
    {
        nats.publish("news", rubbish).await;
    }
    tell(&nats, &[("b", "b1")]).await;
    svc.gets("POST /b1", 1).await;
    slow.open();
    dev.ended("subscription:sub/a2@test").await;
    assert_eq!(svc.lines(), ["POST /a1", "POST /b1", "POST /a2"]);
    let skipped = r#"sagamesh_flow_events_total{flow="default/sub",kind="Subscription",outcome="skipped"}"#;
    assert_eq!(dev.metric(skipped).await, 3.0);
}

#[tokio::test]
async fn a_broker_that_lost_its_disk_reuses_numbers_and_no_new_event_is_missed() {
    let (mut nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let mut dev = on(&nats, by_path("")).service("svc", &svc).start().await;
    tell(&nats, &[("a", "1"), ("a", "2")]).await;
    dev.ended("subscription:sub/2@test").await;
    until("the cursor is saved", async || dev.store.sql("SELECT place FROM cursors").await.concat().contains("[2,"))
        .await;
    dev.process.stop("KILL").await;
    nats.server.stop("KILL").await;
    std::fs::remove_dir_all(nats.directory.path().join("jetstream")).unwrap();
    nats.start_again().await;
    let _maker_of_the_topic =
        on(&nats, resource("Subscription", "other", "{topic: news, types: [None], deliver: {url: 'http://svc/'}}"))
            .start()
            .await;
    tell(&nats, &[("a", "3"), ("a", "4"), ("a", "5")]).await;
    dev.start_again().await;
    svc.gets("POST /5", 1).await;
    assert_eq!(bodies(&svc), [r#""1""#, r#""2""#, r#""3""#, r#""4""#, r#""5""#]);
}

#[tokio::test]
async fn another_namespace_reads_a_topic_only_once_it_is_shared_and_then_from_its_oldest_event() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let guest = by_path("")
        .replace("{name: sub}", "{name: sub, namespace: guest}")
        .replace("topic: news", "topic: news.default");
    let manifests = by_path("types: [None]") + &guest;
    let mut dev = on(&nats, manifests.clone() + &resource("Topic", "news", "{writers: [guest]}"))
        .service("svc", &svc)
        .start()
        .await;
    tell(&nats, &[("a", "early")]).await;
    flow(&dev, "guest", "sub", "NotShared").await;
    assert_eq!(svc.lines(), [""; 0]);
    dev.edit(&(manifests + &resource("Topic", "news", "{readers: [guest]}"))).await;
    svc.gets("POST /early", 1).await;
}

#[tokio::test]
async fn without_a_broker_or_its_password_the_status_says_so_and_sagas_still_run() {
    let (nats, svc) = (Nats::start(&["--user=mesh", "--pass=p@ss"]).await, Mock::start().await);
    let manifests = subscription("") + &saga("s", "steps: [{name: a, kind: pivot, action: {url: 'http://svc/'}}]");
    let credentials = tempfile::tempdir().unwrap();
    std::fs::write(credentials.path().join("user"), "mesh\r\n").unwrap();
    std::fs::write(credentials.path().join("password"), "p@ss\n").unwrap();
    let store = std::sync::Arc::new(sagamesh_tests::store::TestStore::new().await);
    for (setup, reason) in [
        (dev(&manifests), "NoBroker"),
        (dev(&manifests).argument(format!("--nats=nats://mesh:wrong-one@{}", nats.host)), "BrokerUnavailable"),
        (dev(&manifests).argument(format!("--nats=nats://mesh:p%40ss@{}", nats.host)), "Ready"),
        (on(&nats, &manifests).argument(format!("--nats-secret={}", credentials.path().display())), "Ready"),
    ] {
        let mut dev = setup.service("svc", &svc).store(&store).start().await;
        flow(&dev, "default", "sub", reason).await;
        assert_eq!(phase(&dev.run(&format!("s/{}", dev.api), "{}").await), "Completed");
        assert!(!dev.process.log().contains("wrong-one"));
        dev.process.stop("TERM").await;
    }
}

#[tokio::test]
async fn an_event_starts_one_run_and_waits_for_a_saga_that_is_not_there_yet() {
    let (nats, svc) = (Nats::start(&[]).await, Mock::start().await);
    let starter = resource("Subscription", "sub", "{topic: news, start: {saga: s, id: '${event.data.order}'}}");
    let mut dev = on(&nats, &starter).service("svc", &svc).start().await;
    for (id, amount) in [("1", 5), ("2", 5), ("3", 6)] {
        nats.publish("news", event(id, "Placed", "o", json!({"order": "o", "amount": amount}))).await;
    }
    dev.when("subscription:sub/1@test", |run| tells(run, "there is no Saga s")).await;
    dev.edit(&(starter + &saga("s", "steps: [{name: a, kind: pivot, action: {url: 'http://svc/${input.amount}'}}]")))
        .await;
    assert!(dev.stuck("subscription:sub/3@test").await["history"].to_string().contains("with another input"));
    assert_eq!((phase(&dev.ended("s/o").await), svc.lines()), ("Completed".into(), vec!["POST /5".to_owned()]));
}
