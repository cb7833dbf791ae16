//! Installs that could hang.

use sagamesh_tests::dev::resource;

use super::*;

#[tokio::test]
async fn without_gateways_the_operator_has_no_right_to_deployments() {
    let namespace = Namespace::labelled("gateless", "a=b").await;
    let may_patch = async || {
        try_sh(
            "kubectl auth can-i patch deployments -n kube-system --as=system:serviceaccount:sagamesh:sagamesh-operator",
        )
        .await
        .is_ok()
    };
    helm(CHART, "--set gateway.enabled=true").await;
    namespace.kubectl("create pdb own --selector=sagamesh.io/gateway=front --min-available=1").await;
    namespace.apply(&[resource("ApiGateway", "front", "{replicas: 1, routes: [{backends: [{name: web}]}]}")]).await;
    namespace.condition("apigateway/front", "Ready", "Serving").await;
    assert!(may_patch().await);
    assert_eq!(namespace.kubectl("get pdb -o name").await.trim(), "poddisruptionbudget.policy/own");
    let refusal = try_sh(&format!("helm upgrade sagamesh {CHART} -n sagamesh --reset-values")).await.unwrap_err();
    assert!(refusal.contains("is in service. Set gateway.enabled=true"), "{refusal}");

    helm(CHART, "").await;
    namespace.condition("apigateway/front", "Ready", "GatewaysOff").await;
    assert!(!may_patch().await);
    namespace.delete().await;
}

#[tokio::test]
async fn a_first_install_comes_up_or_names_its_remedy() {
    let default = |value| {
        format!(
            "kubectl annotate --overwrite storageclass standard storageclass.kubernetes.io/is-default-class={value}"
        )
    };
    sh(&default(false)).await;
    let refusal =
        try_sh(&format!("helm template s {CHART} -n default --dry-run=server --set gateway.enabled=false")).await;
    let findings = doctor("--operator-namespace default").await;
    sh(&default(true)).await;
    assert!(
        refusal
            .unwrap_err()
            .contains("no default StorageClass. Set store.sqlite.storageClassName to one of [standard]")
    );
    assert!(findings.unwrap_err().contains("PROBLEM  Storage: there is no default StorageClass"));

    // Kubernetes leaves the owner of a hostPath as it is.
    let directory = tempfile::tempdir().unwrap();
    let spec = json!({"storageClassName": "by-hand", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": directory.path()}});
    OPERATOR
        .apply(&[document(
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "roots"}, "spec": spec}),
        )])
        .await;
    let usual = start_afresh().await;
    let by_hand = "--set store.sqlite.storageClassName=by-hand";
    sh(&format!("helm install sagamesh {CHART} -n sagamesh --set gateway.enabled=false {by_hand}")).await;
    until("doctor has the operator's last words", async || {
        doctor("").await.is_err_and(|findings| findings.contains("set the chart's store.sqlite.takeOwnership to true"))
    })
    .await;
    helm(CHART, &format!("{by_hand},store.sqlite.takeOwnership=true")).await;
    assert!(directory.path().join("sagamesh.db").exists());

    start_afresh().await;
    a_first_install_on_a_database_with_a_sidecar_comes_up().await;
    uninstall().await;
    sh(&format!(
        r#"kubectl delete pv roots; kubectl patch pv {usual} -p '{{"spec": {{"claimRef": {{"uid": null}}}}}}'"#
    ))
    .await;
    helm(CHART, "").await;
    resume().await;
}

/// Gives the name of the volume that the store had.
async fn start_afresh() -> String {
    let volume = OPERATOR.kubectl("get pvc store-sagamesh-operator-0 -o jsonpath={.spec.volumeName}").await;
    uninstall().await;
    OPERATOR.kubectl("delete pvc/store-sagamesh-operator-0 configmap/sagamesh-store").await;
    volume
}

/// The database's pod cannot be created until the operator serves.
async fn a_first_install_on_a_database_with_a_sidecar_comes_up() {
    let namespace = Namespace::injected("cold").await;
    OPERATOR.kubectl("create secret generic cold --from-literal=url=postgres://postgres@postgres.cold/postgres").await;
    helm(CHART, "--set store.postgres.urlFrom.name=cold").await;
    assert!(doctor("-n cold").await.unwrap_err().contains("the operator cannot read its PostgreSQL"));
    namespace.apply(&[postgres(json!({})), client(), saga("s", "steps: [{name: w, await: {signal: go}}]")]).await;
    namespace.until_status("-X PUT http://sagas.sagamesh/v1/namespaces/cold/sagas/s/runs/1", "202").await;
    assert!(doctor("-n cold").await.unwrap().contains("the operator reaches its PostgreSQL"));
    namespace.delete().await;
}
