//! `sagamesh store copy`

use std::sync::Arc;

use sagamesh_tests::{
    binary,
    dev::phase,
    mock::Mock,
    process::{attempt, command},
    store::TestStore,
};

use super::replica;

pub async fn copy(from: &str, to: &str) -> Result<String, String> {
    attempt(command(binary("sagamesh")).args(["store", "copy", "--from", from, "--to", to]), "").await
}

#[tokio::test]
async fn runs_and_keys_go_from_sqlite_to_postgres_and_back() {
    let (mut store, svc) = (Arc::new(TestStore::of_kind("sqlite").await), Mock::start().await);
    for (round, kind) in ["postgres", "sqlite", "sqlite"].into_iter().enumerate() {
        let mut dev = replica(&store, &svc).start().await;
        dev.begin(&format!("s/{round}"), r#""waits""#).await;
        dev.when(&format!("s/{round}"), |run| run["steps"][1]["state"] == "Awaiting").await;
        let charge = dev.call("pay", "POST /charge").key("k").send().await.brief();
        assert_eq!(charge, if round == 0 { "200" } else { "200 replayed" });
        if let Some(earlier) = round.checked_sub(1) {
            dev.post(&format!("s/{earlier}"), "signals/go", "").await;
            assert_eq!(phase(&dev.ended(&format!("s/{earlier}")).await), "Completed");
        }
        let next = Arc::new(TestStore::of_kind(kind).await);
        assert!(copy(&store.location(), &next.location()).await.unwrap_err().contains("is using"));
        dev.process.stop("TERM").await;
        let report = copy(&store.location(), &next.location()).await.unwrap();
        assert!(
            report.lines().any(|line| Vec::from_iter(line.split_whitespace()) == ["runs", &(round + 1).to_string()]),
            "{report}"
        );
        assert!(copy(&store.location(), &next.location()).await.unwrap_err().contains("has been used"));
        store = next;
    }
    assert_eq!(["POST /a", "POST /b", "POST /charge"].map(|line| svc.count(line)), [3, 2, 1]);
}

#[tokio::test]
async fn a_copy_that_cannot_be_whole_copies_nothing() {
    let (source, target) = (Arc::new(TestStore::of_kind("sqlite").await), TestStore::of_kind("postgres").await);
    assert!(copy(&source.location(), &target.location()).await.unwrap_err().contains("holds no store"));
    assert!(copy(&target.location(), &source.location()).await.unwrap_err().contains("holds no store"));
    let mut dev = replica(&source, &Mock::start().await).start().await;
    dev.run("s/1", "{}").await;
    dev.process.stop("TERM").await;
    source.sql("UPDATE runs SET wake_at = 'soon'").await;
    let refusal = copy(&source.location(), &target.location()).await.unwrap_err();
    assert!(refusal.contains("the table runs does not read back"), "{refusal}");
    assert_eq!(target.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, ["0"]);
}
