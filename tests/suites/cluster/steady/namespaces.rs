//! Namespaces that have rules of their own.

use sagamesh_tests::dev::resource;
use serde_json::Value;

use super::*;

fn object(kind: &str, spec: Value) -> String {
    document(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule"}, "spec": spec}))
}

/// The pod as it would be created, or why it would not be.
async fn dry_run(namespace: &Namespace, pod: Value) -> Result<Value, String> {
    let mut manifest = template("pod", json!({}), pod);
    json_patch::merge(&mut manifest, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}));
    let created = namespace.try_kubectl(&format!("create --dry-run=server -o json -f - <<<'{manifest}'")).await?;
    Ok(serde_json::from_str(&created).unwrap())
}

#[tokio::test]
async fn under_pod_security_the_refusal_names_the_mode_and_the_namespace_can_choose_it() {
    let labels = "sagamesh.io/inject=enabled pod-security.kubernetes.io/enforce=baseline";
    let namespace = Namespace::labelled("baseline", labels).await;
    let refusal = dry_run(&namespace, json!({})).await.unwrap_err();
    assert!(refusal.contains("annotate the namespace or the pod with sagamesh.io/mode: explicit"), "{refusal}");

    let findings = doctor("-n baseline").await.unwrap_err();
    let remedy =
        findings.lines().find_map(|line| line.trim().strip_prefix("Remedy: kubectl annotate")).expect(&findings);
    // As OpenShift would.
    sh(&format!("kubectl annotate{remedy} openshift.io/sa.scc.uid-range=1000660000/10000")).await;
    let findings = doctor("-n baseline").await.unwrap_or_else(|output| output);
    assert!(findings.contains("ok       Namespaces"), "{findings}");
    namespace
        .apply(&[client(), service("web", "client", json!({})), policy("web", "allow: [{namespace: baseline}]")])
        .await;
    namespace.condition("circuitpolicy/web", "Enforced", "ExplicitMode").await;
    namespace.until_status("http://web/", "200").await;
    let pod = &namespace.pods("app=client").await[0]["spec"];
    assert_eq!(pod["initContainers"][0]["securityContext"]["runAsUser"], 1_000_660_000);
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "for-sidecars"}]));
    namespace.delete().await;
}

#[tokio::test]
async fn a_pod_for_windows_gets_no_sidecar() {
    let namespace = Namespace::injected("windows").await;
    for (spec, is_injected) in [
        (json!({"os": {"name": "windows"}}), false),
        (json!({"nodeSelector": {"kubernetes.io/os": "windows"}}), false),
        (json!({"os": {"name": "linux"}, "nodeSelector": {"disk": "fast"}}), true),
    ] {
        let pod = dry_run(&namespace, json!({"spec": spec})).await.unwrap();
        assert_eq!(pod["spec"]["initContainers"].is_array(), is_injected, "{spec}");
    }
    namespace.delete().await;
}

#[tokio::test]
async fn sidecars_and_gateways_fit_quotas_and_limit_ranges_and_a_gateway_can_be_autoscaled() {
    let namespace = Namespace::injected("bounded").await;
    let quota = |cpu| object("ResourceQuota", json!({"hard": {"limits.cpu": cpu}}));
    let range = object("LimitRange", json!({"limits": [{"type": "Container", "min": {"memory": "64Mi"}}]}));
    let has_quota = async |cpu: &str| namespace.get("quota rule").await["status"]["hard"]["limits.cpu"] == cpu;
    namespace.apply(&[quota("100m"), range]).await;
    until("the quota holds", async || has_quota("100m").await).await;
    let gateway = resource("ApiGateway", "front", "routes: [{backends: [{name: web}]}]");
    namespace.apply(&[gateway]).await;
    let refused = namespace.condition("apigateway/front", "Ready", "PodsRefused").await["message"].to_string();
    assert!(refused.contains("gateway.resources") && refused.contains("exceeded quota"), "{refused}");
    let findings = doctor("-n bounded").await.unwrap_err();
    assert!(findings.contains("exceeded quota") && findings.contains("sidecar.resources"), "{findings}");

    namespace.apply(&[quota("8")]).await;
    until("the quota holds", async || has_quota("8").await).await;
    let sized = json!({"resources": {"requests": {"cpu": "1m"}, "limits": {"cpu": "500m"}}});
    namespace.apply(&[workload("client", 1, sized, on_node("worker")), service("web", "client", json!({}))]).await;
    namespace.until_status("http://front-gateway/", "200").await;
    let pod = &namespace.pods("sagamesh.io/gateway").await[0]["spec"];
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "for-gateways"}]));
    assert_eq!(namespace.get("pdb front-gateway").await["spec"]["maxUnavailable"], 1);

    // With no metrics to go by, it still keeps its minimum.
    namespace.kubectl("autoscale deployment front-gateway --min=3 --max=4").await;
    let replicas = async || namespace.get("deployment front-gateway").await["spec"]["replicas"].take();
    until("it has scaled", async || replicas().await == 3).await;
    namespace.kubectl("delete hpa front-gateway").await;
    namespace.apply(&[resource("ApiGateway", "front", "{trustedHops: 1, routes: [{backends: [{name: web}]}]}")]).await;
    namespace.condition("apigateway/front", "Ready", "Serving").await;
    assert_eq!(replicas().await, 3);
    namespace.delete().await;
}

#[tokio::test]
async fn whoever_may_view_a_namespace_may_list_its_sagas() {
    let namespace = Namespace::labelled("viewed", "a=b").await;
    namespace.kubectl("create rolebinding viewer --clusterrole=view --user=viewer").await;
    until("they may list", async || namespace.try_kubectl("get sagamesh --as=viewer").await.is_ok()).await;
    assert!(namespace.try_kubectl("auth can-i create sagaruns --as=viewer").await.is_err());
    namespace.delete().await;
}
