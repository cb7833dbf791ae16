//! A full disk gives refusals, and no corruption. Under SQLite it gives an alert first, and frees itself.

use std::path::Path;

use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, policy, saga},
    eventually,
    mock::{Gate, Mock, reply},
    postgres::{Postgres, unprivileged},
    process::{Process, command, succeed},
    prometheus::Prometheus,
    store::TestStore,
    until,
};
use tokio::process::Command;

use super::STEPS;

/// A small file system with some ballast, in a mount namespace that goes when its holder does. Gives its
/// outside path.
async fn small_disk(mut unshare: Command, directory: &Path, ballast: &str) -> (Process, String) {
    let script =
        "mount -t tmpfs -o size=16m none \"$0\" && head -c \"$1\" /dev/zero >\"$0/ballast\" && mkdir \"$0/tables\" &&
        echo mounted && exec sleep 600";
    let mut holder =
        Process::spawn(unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(directory).arg(ballast));
    holder.says("mounted").await;
    let outside = format!("/proc/{}/root{}", holder.id(), directory.display());
    (holder, outside)
}

fn shop(svc: &Mock, store: &str) -> Setup {
    let manifests = saga("s", STEPS) + &policy("pay", "idempotency: {}");
    dev(manifests).plain("svc", svc).service("pay", svc).argument(format!("--store={store}"))
}

async fn fill_and_free(dev: &Dev, svc: &Mock, cause: &str, remove_ballast: &mut Command) {
    let mut acknowledged = 0;
    let refused = eventually("a start is refused", async || {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
        let response = dev.api(&format!("PUT s/runs/{acknowledged}")).body(format!("{noise:?}")).send().await;
        acknowledged += usize::from(response.status < 300);
        (response.status >= 300).then_some(response)
    })
    .await;
    assert!(
        refused.brief() == "503 store-unavailable" && refused.text().contains(cause) && acknowledged > 0,
        "{refused:?}"
    );

    // Small writes may still fit for a while.
    let (mut keys, mut delivered) = (0, 0);
    until("a key is refused", async || {
        keys += 1;
        let calls = (0..50).map(|number| dev.call("pay", "POST /charge").key(&format!("{keys}-{number}")).send());
        let responses = futures::future::join_all(calls).await;
        delivered += responses.iter().filter(|response| response.status == 200).count();
        responses.iter().any(|response| response.brief() == "503 ledger-unavailable")
    })
    .await;
    assert_eq!((svc.count("POST /charge"), dev.call("pay", "GET /").send().await.status), (delivered, 200));

    succeed(remove_ballast).await;
    for id in 0..acknowledged {
        assert_eq!(phase(&dev.ended(&format!("s/{id}")).await), "Completed");
    }
    assert_eq!([svc.count("POST /a"), svc.count("POST /b")], [acknowledged; 2]);
}

#[tokio::test]
async fn under_sqlite() {
    let (directory, svc) = (tempfile::tempdir().unwrap(), Mock::start().await);
    let (holder, disk) = small_disk(command("unshare"), directory.path(), "11M").await;
    let mut dev = shop(&svc, &format!("{}/store.db", directory.path().display())).inside(&holder).start().await;
    fill_and_free(&dev, &svc, "disk is full", command("rm").arg(format!("{disk}/ballast"))).await;

    dev.process.stop("KILL").await;
    let copy = TestStore::of_kind("sqlite").await;
    for suffix in ["", "-wal"] {
        std::fs::copy(format!("{disk}/store.db{suffix}"), copy.location() + suffix).unwrap();
    }
    assert_eq!(copy.sql("PRAGMA integrity_check").await, ["ok"]);
}

#[tokio::test]
async fn a_volume_that_fills_raises_an_alert_first_lets_runs_end_and_frees_itself() {
    let (directory, svc, slow) = (tempfile::tempdir().unwrap(), Mock::start().await, Gate::default());
    let (holder, _) = small_disk(command("unshare"), directory.path(), "0").await;
    let manifests = |retention| saga("s", &format!("retention: {retention}\n{STEPS}"));
    let setup =
        dev(manifests("24h")).plain("svc", &svc).argument(format!("--store={}/store.db", directory.path().display()));
    let mut dev = setup.inside(&holder).start().await;
    let (prometheus, input) = (Prometheus::watching(&[dev.api]).await, format!("{:?}", "x".repeat(100_000)));
    svc.on("POST /a", [reply(200).after(&slow), reply(200)]);
    dev.begin("s/out", "{}").await;
    svc.gets("POST /a", 1).await;
    let start = async |dev: &Dev| dev.api("POST s/runs").header("prefer", "wait=60").body(&input).send().await.brief();
    for _ in 0..120 {
        assert_eq!(start(&dev).await, "200");
    }
    prometheus.fires("SagameshDiskNearlyFull").await;
    until("it is full", async || start(&dev).await == "503 store-unavailable").await;
    slow.open();
    assert_eq!(phase(&dev.ended("s/out").await), "Completed");
    dev.edit(&manifests("1s")).await;
    until("it has freed itself", async || dev.metric("sagamesh_store_used_bytes").await < 1e6).await;
    assert_eq!(start(&dev).await, "200");
}

#[tokio::test]
async fn under_postgres() {
    let (postgres, svc) = (Postgres::start().await, Mock::start().await);
    let as_server = |program| unprivileged(program, &postgres.directory);
    let (_holder, disk) = small_disk(as_server("unshare"), postgres.directory.path(), "14M").await;
    let space = format!("CREATE TABLESPACE small LOCATION '{disk}/tables'");
    postgres.run("psql", &["-Xc", &space, "-c", "ALTER DATABASE postgres SET default_tablespace = small"]).await;
    let dev = shop(&svc, &postgres.url()).start().await;
    fill_and_free(&dev, &svc, "No space left", as_server("rm").arg(format!("{disk}/ballast"))).await;
}
