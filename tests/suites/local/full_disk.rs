//! A full disk gives refusals, and no corruption.

use std::path::Path;

use sagamesh_tests::{
    dev::{Dev, Setup, dev, phase, policy, saga},
    eventually,
    mock::Mock,
    postgres::{Postgres, unprivileged},
    process::{Process, command, succeed},
    store::TestStore,
    until,
};
use tokio::process::Command;

use crate::stores::STEPS;

/// A small file system, most of it ballast, in a mount namespace that goes when its holder does. Gives its
/// outside path.
async fn small_disk(mut unshare: Command, directory: &Path) -> (Process, String) {
    let script =
        "mount -t tmpfs -o size=16m none \"$0\" && head -c 14M /dev/zero >\"$0/ballast\" && mkdir \"$0/tables\" &&
        echo mounted && exec sleep 600";
    let mut holder = Process::spawn(unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(directory));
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
    let (holder, disk) = small_disk(command("unshare"), directory.path()).await;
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
async fn under_postgres() {
    let (postgres, svc) = (Postgres::start().await, Mock::start().await);
    let as_server = |program| unprivileged(program, &postgres.directory);
    let (_holder, disk) = small_disk(as_server("unshare"), postgres.directory.path()).await;
    let space = format!("CREATE TABLESPACE small LOCATION '{disk}/tables'");
    postgres.run("psql", &["-Xc", &space, "-c", "ALTER DATABASE postgres SET default_tablespace = small"]).await;
    let dev = shop(&svc, &postgres.url()).start().await;
    fill_and_free(&dev, &svc, "No space left", as_server("rm").arg(format!("{disk}/ballast"))).await;
}
