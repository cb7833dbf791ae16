//! An upgrade from the last release's own chart and images.

use sagamesh_tests::{dev::saga, kubernetes::*};
use serde_json::{Value, json};

use crate::{
    orders,
    shop::{self, SHOP},
};

const OPERATOR: Namespace = Namespace("sagamesh");
const WAITING: &str = "http://sagas.sagamesh/v1/namespaces/shop/sagas/waits/runs/1";

/// `before_upgrade` is what the changelog asks for.
async fn upgrade(store: &str, values: &str, before_upgrade: &str) {
    let released = std::env::var("RELEASED").expect("run tests/images/run upgrade");
    sh(&format!(
        "sed -i 's/checkout:0.1.0/checkout:released/' {released}/examples/checkout/manifests/*
         {released}/scripts/install --set prometheus.enabled=false,operator.image.tag=released,sidecar.image.tag=released {values}"
    ))
    .await;
    shop::add_client().await;
    SHOP.apply(&[saga("waits", "steps: [{name: w, await: {signal: go}}]")]).await;
    SHOP.until_status(&format!("-X PUT {WAITING}"), "202").await;
    let charge =
        r#"-H 'Idempotency-Key: k' --json '{"order": "k", "card": "keyed", "amount": 1}' http://payments/charges"#;
    SHOP.until_status(charge, "201").await;
    let sidecars = SHOP.sidecars().await;

    let upgrade = async {
        sh(before_upgrade).await;
        helm("charts/sagamesh", &format!("--set operator.image.tag=current,sidecar.image.tag=current {values}")).await;
    };
    let with_traffic = async {
        let outcomes = SHOP.under_load(&["inventory 'GET /stock/any'"], upgrade).await;
        assert_eq!(kinds(&outcomes[0]), ["200"], "{outcomes:?}");
    };
    assert_eq!(orders::during(&format!("upgrade-{store}"), with_traffic).await, Vec::<Value>::new());
    assert_eq!(SHOP.sidecars().await, sidecars, "the old sidecars served all that");
    SHOP.until_status(charge, "201").await;
    assert_eq!(shop::card("keyed").await, (9999, 1));
    SHOP.until_status(&format!("-X POST {WAITING}/signals/go"), "202").await;
    assert_eq!(SHOP.curl(&format!("-H 'Prefer: wait=50' {WAITING}")).await["phase"], "Completed");
    let findings = doctor("").await.unwrap();
    assert!(findings.contains("in shop, these pods have a sidecar of another image"), "{findings}");

    // Old and new sidecars side by side. The other services keep their records in memory.
    let restart = async {
        SHOP.kubectl("rollout restart deployment payments; kubectl -n shop rollout status deployment payments").await;
    };
    assert_eq!(orders::during(&format!("mixed-{store}"), restart).await, Vec::<Value>::new());

    sh("kubectl delete namespace shop; helm uninstall sagamesh -n sagamesh --wait; kubectl delete namespace sagamesh
        kubectl get crds -o name | grep sagamesh.io | xargs kubectl delete")
    .await;
}

#[tokio::test]
async fn on_sqlite_no_run_is_lost_and_old_sidecars_go_on() {
    upgrade("sqlite", "", "true").await;
}

#[tokio::test]
async fn on_postgres_no_run_is_lost_and_old_sidecars_go_on() {
    let (database, _) = tokio::join!(Namespace::labelled("database", "a=b"), Namespace::labelled(OPERATOR.0, "a=b"));
    database.apply(&[postgres(json!({}))]).await;
    OPERATOR
        .kubectl("create secret generic store --from-literal=url=postgres://postgres@postgres.database/postgres")
        .await;
    let stop = "kubectl -n sagamesh scale deployment sagamesh-operator --replicas=0
        kubectl -n sagamesh wait --for=delete pod -l app.kubernetes.io/name=sagamesh-operator --timeout=60s";
    upgrade("postgres", "--set store.postgres.urlFrom.name=store", stop).await;
    database.delete().await;
}
