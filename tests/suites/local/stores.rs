//! What is particular to each store.

pub mod copying;
mod distance;
mod failover;
mod full_disk;

use std::sync::Arc;

use sagamesh_tests::{
    binary,
    dev::{Setup, dev, phase, policy, saga},
    mock::{Gate, Mock, reply, silence},
    postgres::Postgres,
    process::{attempt, command},
    store::TestStore,
    until,
};

pub const STEPS: &str = "steps: [{name: a, kind: retriable, action: {url: 'http://svc/a', idempotent: true}},
    {name: w, kind: retriable, when: input == 'waits', await: {signal: go}}, {name: b, kind: retriable, action: {url: 'http://svc/b', idempotent: true}}]";

fn replica(store: &Arc<TestStore>, svc: &Mock) -> Setup {
    dev(saga("s", STEPS) + &policy("pay", "idempotency: {}")).plain("svc", svc).service("pay", svc).store(store)
}

async fn refusal(store: &str) -> String {
    let arguments = ["dev", "-f", "-", "--listen=127.0.0.1:0", "--proxy=127.0.0.1:0", "--store", store];
    attempt(command(binary("sagamesh")).args(arguments), "").await.unwrap_err()
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_untouched() {
    for kind in ["sqlite", "postgres"] {
        let (store, svc) = (Arc::new(TestStore::of_kind(kind).await), Mock::start().await);
        let mut dev = replica(&store, &svc).start().await;
        dev.run("s/1", "{}").await;
        dev.process.stop("TERM").await;
        store.sql("INSERT INTO format VALUES (99)").await;
        let snapshot = async || match &*store {
            TestStore::Sqlite(_) => std::fs::read(store.location()).unwrap(),
            TestStore::Postgres(postgres) => postgres.run("pg_dump", &["--restrict-key=k"]).await.into(),
        };
        let before = snapshot().await;
        assert!(refusal(&store.location()).await.contains("has format 99"));
        assert!(snapshot().await == before, "{kind}");
    }
}

#[tokio::test]
async fn two_processes_cannot_share_an_sqlite_file() {
    let store = Arc::new(TestStore::of_kind("sqlite").await);
    let _first = replica(&store, &Mock::start().await).start().await;
    assert!(refusal(&store.location()).await.contains("another process is using"));
}

#[tokio::test]
async fn any_replica_serves_any_run_and_any_key() {
    let (store, svc) = (Arc::new(TestStore::of_kind("postgres").await), Mock::start().await);
    let (one, other) = tokio::join!(replica(&store, &svc).start(), replica(&store, &svc).start());
    let slow = Gate::default();
    svc.on("POST /a", [reply(200).after(&slow)]);
    tokio::join!(one.begin("s/1", r#""waits""#), other.begin("s/1", r#""waits""#));
    tokio::join!(one.post("s/1", "signals/go", ""), other.post("s/1", "signals/go", ""));
    slow.open();
    assert_eq!(
        other.api("GET s/runs/1").header("prefer", "wait=100").send().await.header("sagamesh-phase"),
        "Completed"
    );

    let calls = (0..200)
        .map(|number| [&one, &other][number % 2].call("pay", "POST /charge").key(&(number / 10).to_string()).send());
    assert!(futures::future::join_all(calls).await.iter().all(|response| response.status == 200));
    assert_eq!(["POST /a", "POST /b", "POST /charge"].map(|line| svc.count(line)), [1, 1, 20]);
}

#[tokio::test]
async fn a_frozen_replica_loses_its_run_and_adds_nothing_when_it_thaws() {
    let (store, svc) = (Arc::new(TestStore::of_kind("postgres").await), Mock::start().await);
    let (frozen, other) = tokio::join!(replica(&store, &svc).start(), replica(&store, &svc).start());
    let slow = Gate::default();
    svc.on("POST /a", [reply(200).after(&slow), reply(200)]);
    frozen.begin("s/1", "{}").await;
    svc.gets("POST /a", 1).await;
    frozen.process.signal("STOP");
    let ended = other.ended("s/1").await;

    slow.open();
    frozen.process.signal("CONT");
    assert_eq!(phase(&frozen.run("s/2", "{}").await), "Completed");
    assert_eq!((frozen.get("s/1").await, svc.count("POST /b")), (ended, 2));
}

#[tokio::test]
async fn runs_and_keys_ride_out_a_crash_of_postgres() {
    let (mut postgres, svc, slow) = (Postgres::start().await, Mock::start().await, Gate::default());
    let manifests = saga("s", STEPS) + &policy("svc", "idempotency: {wait: 100s}");
    let dev = dev(manifests).service("svc", &svc).argument(format!("--store={}", postgres.url())).start().await;
    svc.on("POST /a", [reply(200).after(&slow)]).on("POST /charge", [reply(201).after(&slow)]);
    dev.begin("s/1", "{}").await;
    let outage = async {
        tokio::join!(svc.gets("POST /a", 1), svc.gets("POST /charge", 1));
        tokio::join!(postgres.crash_and_restart(&[]), async { slow.open() });
    };
    let (first, ()) = tokio::join!(dev.call("svc", "POST /charge").key("k").send(), outage);
    assert_eq!([first.brief(), dev.call("svc", "POST /charge").key("k").send().await.brief()], ["201", "201 replayed"]);
    assert_eq!(phase(&dev.ended("s/1").await), "Completed");
    assert_eq!(["POST /a", "POST /b", "POST /charge"].map(|line| svc.count(line)), [1, 1, 1]);
}

#[tokio::test]
async fn a_backup_that_is_restored_resumes_its_runs_and_knows_its_keys() {
    for kind in ["sqlite", "postgres"] {
        let (store, svc) = (Arc::new(TestStore::of_kind(kind).await), Mock::start().await);
        let (live, restored) = (replica(&store, &svc).start().await, Arc::new(TestStore::of_kind(kind).await));
        svc.on("POST /a", [silence(), reply(200)]);
        live.begin("s/1", "{}").await;
        live.call("pay", "POST /charge").key("k").send().await;
        svc.gets("POST /a", 1).await;
        match (&*store, &*restored) {
            (TestStore::Postgres(from), TestStore::Postgres(to)) => {
                let dump = to.directory.path().join("dump").display().to_string();
                from.run("pg_dump", &["--file", &dump]).await;
                to.run("psql", &["-Xq", "--file", &dump]).await;
            }
            _ => drop(store.sql(&format!("VACUUM INTO '{}'", restored.location())).await),
        }
        drop(live);
        let dev = replica(&restored, &svc).start().await;
        assert_eq!(phase(&dev.ended("s/1").await), "Completed");
        assert_eq!(dev.call("pay", "POST /charge").key("k").send().await.brief(), "200 replayed");
    }
}

#[tokio::test]
async fn a_column_of_the_wrong_type_is_an_error_and_never_a_default() {
    let (store, svc) = (Arc::new(TestStore::of_kind("sqlite").await), Mock::start().await);
    let dev = replica(&store, &svc).start().await;
    assert_eq!(phase(&dev.run("s/1", "{}").await), "Completed");
    store.sql("UPDATE runs SET version = 'seven'").await;
    let refusal = dev.api("GET s/runs/1").send().await;
    assert_eq!(refusal.brief(), "503 store-unavailable");
    assert!(refusal.text().contains("column 3 has the wrong type"), "{refusal:?}");
}

#[tokio::test]
async fn a_run_of_three_ledgered_steps_takes_at_most_2500_bytes() {
    let (store, svc) = (Arc::new(TestStore::of_kind("sqlite").await), Mock::start().await);
    let step = |name| {
        format!("{{name: {name}, kind: retriable, action: {{url: 'http://svc/step', body: {{order: '${{run.id}}'}}}}}}")
    };
    let manifests = saga("checkout", &format!("steps: [{}]", ["reserve", "charge", "ship"].map(step).join(", ")));
    let dev = dev(manifests).service("svc", &svc).store(&store).start().await;
    svc.on("POST /step", [reply(200).body(r#"{"id":1}"#).header("content-type", "application/json")]);
    let size = async || {
        store.sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").await[0]
            .parse::<usize>()
            .unwrap()
    };
    let before = size().await;
    for _ in 0..100 {
        assert_eq!(dev.api("POST checkout/runs").header("prefer", "wait=60").send().await.status, 200);
    }
    let each = (size().await - before) / 100;
    assert!(each <= 2500, "{each}");
}

#[tokio::test]
async fn a_run_is_found_by_its_name_before_postgres_has_any_statistics() {
    let postgres = Postgres::start_with(&["--autovacuum=off"]).await;
    let store = Arc::new(TestStore::Postgres(postgres.into()));
    let mut dev = dev(saga("s", "steps: [{name: a, await: {signal: go, timeout: 1h}}]")).store(&store).start().await;
    dev.begin("s/first", "{}").await;
    dev.process.stop("TERM").await;
    let copies = "INSERT INTO runs (namespace, saga, name, uid, definition, version, phase, stuck, unconfirmed, steps, summary)
        SELECT namespace, saga, n, uid, definition, 0, 'Completed', 0, 0, '', summary FROM runs, generate_series(1, 1000) n";
    store.sql(copies).await;
    let count = async |column| {
        let sql = format!("SELECT {column} FROM pg_stat_user_indexes WHERE indexrelname = 'runs_by_name'");
        store.sql(&sql).await[0].parse::<u64>().unwrap()
    };
    dev.start_again().await;
    for _ in 0..200 {
        assert_eq!(dev.api("GET s/runs/absent").send().await.status, 404);
    }
    // A session hands in its counts when it ends.
    dev.process.stop("TERM").await;
    until("the index of names was used for each", async || count("idx_scan").await >= 200).await;
    assert!(count("idx_tup_read").await < 20_000);
}
