//! A real standby is promoted.

use std::time::Duration;

use futures::future::join_all;
use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, saga, tells},
    mock::{Gate, Mock, reply},
    postgres::Postgres,
    prometheus::Prometheus,
    until,
};
use serde_json::json;

const CHECKOUT: &str = "steps:
  - {name: charge, kind: pivot, action: {url: 'http://svc/charge/${run.id}', timeout: 10m}}
  - {name: ship, kind: retriable, action: {url: 'http://svc/ship/${run.id}', body: {charge: '${steps.charge.body}'}}}";
const LATER: &str = "steps: [{name: w, await: {signal: go}}]";
const WENT_BACK: &str = r#"sagamesh_pauses{cause="went-back"}"#;

fn replica(hosts: [&Postgres; 2], svc: &Mock) -> Setup {
    let url = format!("postgres://postgres@{},{}/postgres", hosts[0].host, hosts[1].host);
    dev(saga("s", CHECKOUT) + &saga("later", LATER)).plain("svc", svc).argument(format!("--store={url}"))
}

/// Returns once each run's charge is out. It is answered when the gate opens.
async fn begin_all(dev: &Dev, svc: &Mock, group: &str, runs: usize, gate: &Gate) -> Vec<String> {
    let ids = Vec::from_iter((0..runs).map(|number| format!("{group}-{number}")));
    for id in &ids {
        svc.on(&format!("POST /charge/{id}"), [reply(200).body(id).after(gate)]);
        until("it has started", async || dev.api(&format!("PUT s/runs/{id}")).send().await.status == 202).await;
        svc.gets(&format!("POST /charge/{id}"), 1).await;
    }
    ids
}

#[tokio::test]
async fn after_a_lagging_standby_is_promoted_no_run_gets_anothers_response_and_the_older_runs_wait() {
    let (mut primary, svc) = (Postgres::start().await, Mock::start().await);
    let (standby, replication) = primary.standby().await;
    // The standby is listed first.
    let (mut one, other) =
        tokio::join!(replica([&standby, &primary], &svc).start(), replica([&standby, &primary], &svc).start());
    let (prometheus, slow, has_failed_over) =
        (Prometheus::watching(&[one.api, other.api]).await, Gate::default(), Gate::default());
    let mut older = begin_all(&one, &svc, "older", 3, &slow).await;
    older.extend(begin_all(&other, &svc, "others", 3, &slow).await);
    standby.catch_up_with(&primary).await;

    replication.cut();
    let lost = begin_all(&one, &svc, "lost", 40, &slow).await;
    one.begin("later/lost", "{}").await;
    let load = async |client: usize| {
        for number in (0..2000).take_while(|_| !has_failed_over.is_open()) {
            let id = format!("load-{client}-{number}");
            svc.on(&format!("POST /charge/{id}"), [reply(200).body(&id)]);
            one.api(&format!("PUT s/runs/{id}")).header("prefer", "wait=1").send().await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let failover = async {
        svc.gets("POST /ship/load-0-3", 1).await;
        primary.crash().await;
        standby.promote().await;
        let new = begin_all(&one, &svc, "new", 5, &slow).await;
        has_failed_over.open();
        new
    };
    let (new, _) = tokio::join!(failover, join_all((0..4).map(load)));
    slow.open();

    for id in &new {
        assert_eq!(phase(&other.ended(&format!("s/{id}")).await), "Completed");
    }
    prometheus.fires("SagameshStoreWentBack").await;
    for id in &older {
        let run = other.when(&format!("s/{id}"), |run| tells(run, "succeeded: 200")).await;
        assert_eq!(run["paused"], "because the store has gone back");
    }
    until("they sleep", async || standby.sql("SELECT count(*) FROM runs WHERE owner IS NOT NULL").await == "0").await;
    for id in older.iter().chain(&lost) {
        assert_eq!(svc.count(&format!("POST /ship/{id}")), 0, "{id}");
    }

    // The failover lost this Saga's definition too.
    one.begin("later/new", "{}").await;
    one.restart("KILL").await;
    one.post("later/new", "signals/go", "").await;
    assert_eq!(phase(&one.ended("later/new").await), "Completed");

    one.cli(&["resume"]).await.unwrap();
    for id in &older {
        assert_eq!(phase(&other.ended(&format!("s/{id}")).await), "Completed");
    }
    for seen in svc.seen() {
        let own_charge = seen.line.strip_prefix("POST /ship/").map(|id| json!({"charge": id}).to_string());
        assert!(own_charge.is_none_or(|charge| charge == seen.body) && svc.count(&seen.line) == 1, "{seen:?}");
    }
    until("the alert's cause is gone", async || other.metric(WENT_BACK).await == 0.0).await;
}

#[tokio::test]
async fn a_primary_that_turns_read_only_is_left_for_the_writer_and_nothing_is_paused() {
    let (primary, svc, slow) = (Postgres::start().await, Mock::start().await, Gate::default());
    let (standby, _replication) = primary.standby().await;
    let dev = replica([&primary, &standby], &svc).start().await;
    begin_all(&dev, &svc, "older", 1, &slow).await;
    primary.sql("ALTER SYSTEM SET default_transaction_read_only = on").await;
    primary.sql("SELECT pg_reload_conf()").await;
    until("it refuses writes", async || dev.api("PUT later/runs/x").send().await.status == 503).await;
    standby.catch_up_with(&primary).await;
    standby.promote().await;

    begin_all(&dev, &svc, "new", 1, &slow).await;
    slow.open();
    for id in ["s/older-0", "s/new-0"] {
        assert_eq!(phase(&dev.ended(id).await), "Completed");
    }
    assert_eq!((dev.metric(WENT_BACK).await, svc.seen().len()), (0.0, 4));
}

#[tokio::test]
async fn a_dump_that_is_restored_under_running_replicas_is_noticed_by_both_and_ends_no_pause() {
    let (postgres, svc) = (Postgres::start().await, Mock::start().await);
    let (one, other) = tokio::join!(replica([&postgres; 2], &svc).start(), replica([&postgres; 2], &svc).start());
    one.begin("later/1", "{}").await;
    let dump = postgres.directory.path().join("dump").display().to_string();
    postgres.run("pg_dump", &["--clean", "--file", &dump]).await;
    other.run("s/lost", "{}").await;
    one.cli(&["pause", "later"]).await.unwrap();
    // So that it is the first that notices.
    other.process.signal("STOP");
    let restore = ["-Xq", "-1", "-vON_ERROR_STOP=1", "--file", &dump];
    // It may lose a deadlock with a replica.
    until("it is restored", async || postgres.try_run("psql", &restore).await.is_ok()).await;
    until("it is noticed", async || one.metric(WENT_BACK).await == 1.0).await;
    other.process.signal("CONT");
    until("the other has heard", async || other.metric(WENT_BACK).await == 1.0).await;

    until("it has started", async || other.api("PUT s/runs/new").send().await.status < 300).await;
    assert_eq!(phase(&one.ended("s/new").await), "Completed");
    assert_eq!(postgres.sql("SELECT count(*) FROM definitions").await, "2");
    one.begin("later/2", "{}").await;
    let causes = [one.get("later/1").await["paused"].take(), one.get("later/2").await["paused"].take()];
    assert_eq!(causes, ["because the store has gone back", "by `sagamesh pause`"]);
}
