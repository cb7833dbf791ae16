//! More work than there is room for. The benchmark has the same loads at full size, under a cap on memory.

use futures::{StreamExt, future::join_all, stream};
use sagamesh_tests::{
    client::open,
    dev::{Dev, dev, phase, policy, saga, tells},
    mock::{Gate, Mock, reply, silence},
    until,
};
use serde_json::json;

const ONE_CALL: &str =
    "steps: [{name: a, kind: retriable, action: {url: 'http://svc/a', timeout: 5m, idempotent: true}}]";

async fn count(dev: &Dev, which: &str) -> usize {
    dev.store.sql(&format!("SELECT count(*) FROM runs WHERE {which}")).await[0].parse().unwrap()
}

async fn until_completed(dev: &Dev, runs: usize) {
    until("all have completed", async || count(dev, "phase = 'Completed'").await == runs).await;
}

#[tokio::test]
async fn a_saga_that_fills_the_backlog_leaves_others_their_share() {
    let svc = Mock::start().await;
    let elsewhere = saga("s", ONE_CALL).replace("{name: s}", "{name: s, namespace: other}");
    let dev = dev(saga("s", ONE_CALL) + &saga("t", ONE_CALL) + &elsewhere)
        .plain("svc", &svc)
        .argument("--backlog=8")
        .start()
        .await;
    svc.on("POST /a", [silence()]);
    let mut admitted = Vec::new();
    for (namespace, saga) in [("default", "s"), ("default", "t"), ("other", "s")] {
        let path = |id| format!("PUT /v1/namespaces/{namespace}/sagas/{saga}/runs/{id}");
        let starts = (0..12).map(|id| sagamesh_tests::client::Call::new(dev.api, "localhost", &path(id)).send());
        admitted.push(join_all(starts).await.iter().filter(|response| response.status == 202).count());
    }
    assert_eq!(admitted, [8, 4, 4]);
}

#[tokio::test]
async fn runs_behind_an_open_breaker_wait_in_the_store() {
    let svc = Mock::start().await;
    let manifests = saga("s", ONE_CALL) + &policy("svc", "breaker: {consecutiveFailures: 1, openFor: 10m}");
    let mut dev = dev(&manifests).plain("svc", &svc).argument("--backlog=10").start().await;
    svc.on("POST /a", [reply(500), reply(200)]);
    dev.begin("s/first", "{}").await;
    dev.when("s/first", |run| tells(run, "waits to be sent")).await;
    for id in 0..30 {
        until("there is room", async || dev.api(&format!("PUT s/runs/{id}")).send().await.status == 202).await;
    }
    assert_eq!(svc.count("POST /a"), 1);
    dev.edit(&saga("s", ONE_CALL)).await;
    until_completed(&dev, 31).await;
}

#[tokio::test]
async fn calls_to_one_destination_are_capped_and_the_wait_uses_up_no_timeout() {
    let (svc, slow) = (Mock::start().await, Gate::default());
    let hasty = "steps: [{name: a, kind: pivot, action: {url: 'http://svc/hasty', timeout: 2s, retry: {attempts: 1}}}]";
    let dev = dev(saga("s", ONE_CALL) + &saga("hasty", hasty)).plain("svc", &svc).start().await;
    svc.on("POST /a", [reply(200).after(&slow)]);
    stream::iter(0..600).for_each_concurrent(50, async |id| dev.begin(&format!("s/{id}"), "{}").await).await;
    dev.begin("hasty/1", "{}").await;
    dev.when("hasty/1", |run| tells(run, "512 calls to svc are in flight")).await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    svc.gets("POST /a", 512).await;
    assert_eq!(svc.seen().len(), 512);
    slow.open();
    until_completed(&dev, 601).await;
}

#[tokio::test]
async fn large_inputs_get_429_before_the_memory_is_gone_and_small_ones_go_on() {
    let (svc, slow) = (Mock::start().await, Gate::default());
    let reads =
        "steps: [{name: a, kind: pivot, action: {url: 'http://svc/a', timeout: 5m, body: '${size(input.items)}'}}]";
    let dev = dev(saga("s", reads)).plain("svc", &svc).argument("--memory-limit-mib=128").start().await;
    svc.on("POST /a", [reply(200).after(&slow)]);
    let input = json!({"items": vec![json!({"n": 1}); 12_000]});
    let starts = join_all((0..40).map(|id| dev.api(&format!("PUT s/runs/{id}")).body(&input).send())).await;
    let admitted = starts.iter().filter(|response| response.status == 202).count();
    assert_eq!(starts.iter().filter(|response| response.brief() == "429 busy").count(), 40 - admitted);
    until("a large start is refused", async || dev.api("PUT s/runs/0").body(&input).send().await.status == 429).await;
    assert!(svc.count("POST /a") < 10, "each takes 10 MB once it is parsed");
    dev.begin("s/small", r#"{"items": []}"#).await;
    slow.open();
    until_completed(&dev, admitted + 1).await;
    until("all is given back", async || dev.metric("sagamesh_memory_bytes").await < 100_000.0).await;
}

#[tokio::test]
async fn uploads_that_have_not_arrived_count_too() {
    let dev =
        dev(saga("s", ONE_CALL)).plain("svc", &Mock::start().await).argument("--memory-limit-mib=64").start().await;
    let head =
        "PUT /v1/namespaces/default/sagas/s/runs/slow HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n";
    let uploads = join_all((0..10).map(|_| open(dev.api, head))).await;
    let start = async || dev.api("POST s/runs").body(json!("x".repeat(40_000))).send().await.status;
    until("there is no room", async || start().await == 429).await;
    drop(uploads);
    until("there is room", async || start().await == 202).await;
}

#[tokio::test]
async fn a_run_that_outgrows_its_limit_is_undone_and_shown_in_excerpts() {
    let svc = Mock::start().await;
    let each = "steps: [{name: a, forEach: {items: '${input}'}, action: {url: 'http://svc/a'}, compensate: {method: DELETE, url: 'http://svc/a'}}]";
    // It is also larger than the whole budget.
    let dev = dev(saga("s", each)).plain("svc", &svc).argument("--memory-limit-mib=32").start().await;
    svc.on("POST /a", [reply(200).body(json!("x".repeat(1_000_000)))]);
    dev.begin("s/1", json!(vec![0; 400])).await;
    until("it has ended", async || count(&dev, "phase = 'Compensated'").await == 1).await;
    let shown = dev.api("GET s/runs/1").send().await;
    assert!(shown.body.len() < 3 << 20 && shown.text().contains("over the limit of 32 MiB"));
    assert_eq!((svc.count("POST /a"), svc.count("DELETE /a")), (34, 34));
}

#[tokio::test]
async fn an_expression_that_would_fill_the_memory_fails_its_step_and_names_the_limit() {
    let (svc, body) = (Mock::start().await, r#""${input.template.replace('{n}', input.name)}""#);
    let dev =
        dev(saga("s", &format!("steps: [{{name: a, kind: pivot, action: {{url: 'http://svc/a', body: {body}}}}}]")))
            .plain("svc", &svc)
            .start()
            .await;
    let run = dev.run("s/1", json!({"template": "{n}".repeat(21_000), "name": "x".repeat(65_000)})).await;
    assert!(
        phase(&run) == "Compensated" && run["reason"].to_string().contains("over the limit of 32 MiB"),
        "{}",
        run["reason"]
    );
}

#[tokio::test]
async fn repeated_attempts_fold_into_a_count_and_a_signal_gets_through_between_them() {
    let svc = Mock::start().await;
    let steps = "steps: [{name: a, kind: retriable, action: {url: 'http://svc/a', retry: {backoff: {initial: 1ms, max: 1ms}}}}, {name: w, kind: retriable, await: {signal: go}}]";
    let dev = dev(saga("s", steps)).plain("svc", &svc).start().await;
    svc.on("POST /a", [reply(429).body("later")]);
    dev.begin("s/1", "{}").await;
    svc.gets("POST /a", 500).await;
    assert_eq!(dev.post("s/1", "signals/go", "").await, "202");
    svc.gets("POST /a", 1000).await;
    svc.on("POST /a", [reply(200)]);
    let run = dev.ended("s/1").await;
    assert_eq!((phase(&run).as_str(), &run["steps"][0]["attempts"]), ("Completed", &json!(svc.count("POST /a"))));
    assert!(tells(&run, "further tries ended like those above") && count(&dev, "bytes < 60000").await == 1);
}

#[tokio::test]
async fn a_run_is_set_aside_at_the_second_death_in_its_turn_and_not_before() {
    let svc = Mock::start().await;
    let mut dev = dev(saga("s", ONE_CALL)).plain("svc", &svc).start().await;
    svc.on("POST /a", [silence()]);
    tokio::join!(dev.begin("s/guilty", "{}"), dev.begin("s/innocent", "{}"));
    for deaths in 0..3 {
        svc.gets("POST /a", 2 * (deaths + 1)).await;
        until("no trial is on", async || count(&dev, &format!("crashes = {deaths}")).await == 2).await;
        dev.process.stop("KILL").await;
        if deaths == 2 {
            // As a second death in its turn leaves it, and a first.
            dev.store.sql("UPDATE runs SET crashes = CASE name WHEN 'guilty' THEN 5 ELSE 3 END").await;
            svc.on("POST /a", [reply(200)]);
        }
        dev.start_again().await;
    }
    assert_eq!(phase(&dev.ended("s/innocent").await), "Completed");
    until("it is listed", async || count(&dev, "stuck = 1 AND owner IS NULL").await == 1).await;
    assert!(dev.get("s/guilty").await["stuck"]["reason"].to_string().contains("kept dying"));
    assert_eq!((svc.count("POST /a"), dev.post("s/guilty", "retry", "").await.as_str()), (7, "202"));
    assert_eq!(phase(&dev.ended("s/guilty").await), "Completed");
}
