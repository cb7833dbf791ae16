//! Callees are replaced while no operator tells their callers.

use super::*;

/// Replaces every pod of the Deployment, while calls that are never resent go to it.
async fn roll_under_load(namespace: &Namespace, deployment: &str, services: &[&str]) {
    let streams = services.iter().flat_map(|name| [format!("{name} 'GET /'"), format!("{name} 'POST /' --body x")]);
    let (streams, selector) =
        (Vec::from_iter(streams.map(|stream| stream + " --clients 2")), format!("app={deployment}"));
    let old = Vec::from_iter(namespace.pods(&selector).await.iter().map(|pod| format!("pod/{}", name(pod)))).join(" ");
    let rollout = async {
        namespace.kubectl(&format!("rollout restart deployment {deployment}")).await;
        namespace.kubectl(&format!("wait --for=delete {old} --timeout=90s")).await;
        namespace.kubectl(&format!("rollout status deployment {deployment}")).await;
    };
    for outcomes in namespace.under_load(&Vec::from_iter(streams.iter().map(String::as_str)), rollout).await {
        let log = namespace.kubectl("logs deploy/client --all-containers --tail=40").await;
        assert_eq!(kinds(&outcomes), ["200"], "{deployment}: {outcomes}\n{log}");
    }
}

#[tokio::test]
async fn a_rollout_fails_no_request_with_the_operator_gone_or_uninstalled() {
    let namespace = Namespace::injected("orphans").await;
    // As any pod needs, to be rolled behind kube-proxy without a failure.
    let lingers = || json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}});
    let raw = json!({"ports": [{"name": "raw", "port": 80, "targetPort": "app"}]});
    namespace
        .apply(&[
            client(),
            workload("bare", 2, lingers(), without_sidecar()),
            workload("meshed", 2, lingers(), json!({})),
            echo("guarded", 1),
            ["bare", "meshed", "guarded"].map(|name| service(name, name, json!({}))).concat(),
            service("raw", "meshed", raw),
            service("idle", "meshed", json!({})),
            policy("meshed", "timeout: 10s, breaker: {}, idempotency: {}"),
            policy("idle", "timeout: 2s"),
            policy("guarded", "allow: [{namespace: orphans}]"),
        ])
        .await;
    for name in ["bare", "meshed", "raw", "idle", "guarded"] {
        namespace.until_status(&format!("http://{name}/"), "200").await;
    }
    let start = "-si -X PUT http://sagas.sagamesh/v1/namespaces/orphans/sagas/s/runs/1";

    let left = Namespace::labelled("left-behind", "a=b").await;
    let sign_in = json!({"apiVersion": "sagamesh.io/v1alpha1", "kind": "SignIn", "metadata": {"name": "unused"},
        "spec": {"secretDigest": "x"}});
    left.apply(&[document(sign_in), broken_saga()]).await;

    scale_operator(0).await;
    sh("kubectl api-resources && kubectl delete namespace left-behind --timeout=80s").await;
    let runs = try_sh(&format!("{} runs", sagamesh_tests::binary("sagamesh").display())).await;
    assert!(runs.unwrap_err().contains("no operator is ready"));
    let refusal = namespace.exec("deploy/client", &format!("curl {start}")).await.to_lowercase();
    assert!(refusal.starts_with("http/1.1 503") && refusal.contains("retry-after: 1"), "{refusal}");
    roll_under_load(&namespace, "bare", &["bare"]).await;
    assert!(doctor("-n orphans").await.unwrap_err().contains("PROBLEM  Operator: it has no pod"));

    uninstall().await;
    roll_under_load(&namespace, "meshed", &["meshed", "raw"]).await;
    assert_eq!(namespace.status("-X POST http://idle/").await, "200", "its pods are gone, and it has not heard");
    // The new pods have no sidecars, so nothing would catch a repeat, or check who is calling.
    assert!(namespace.status("-X POST -H 'Idempotency-Key: k' http://meshed/").await.starts_with("50"));
    assert_eq!(namespace.status("http://guarded/").await, "200");
    namespace.kubectl("delete pod -l app=guarded; kubectl -n orphans rollout status deployment guarded").await;
    assert_eq!(namespace.status("http://guarded/").await, "502 upstream-failed");
    let findings = doctor("-n orphans").await.unwrap();
    assert!(findings.contains("not installed") && findings.contains("a sidecar that no operator serves"), "{findings}");

    let before = namespace.sidecars().await;
    worker("power-off").await;
    worker("power-on").await;
    until("the client is back", async || namespace.try_exec("deploy/client", "curl -sf http://bare/").await.is_ok())
        .await;
    assert_ne!(namespace.sidecars().await, before);

    helm(CHART, "").await;
    namespace.until_status(&start.replace("-si", ""), "404 not-found").await;
    namespace.delete().await;
}

#[tokio::test]
async fn without_the_operator_a_pod_that_is_stopping_still_serves_a_connection_that_passes_as_bytes() {
    let namespace = Namespace::injected("lingering").await;
    let lingers = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 12}}}});
    let raw = json!({"ports": [{"name": "raw", "port": 80, "targetPort": "app"}]});
    let services = service("web", "web", json!({})) + &service("raw", "web", raw);
    namespace.apply(&[client(), workload("web", 1, lingers, json!({})), services]).await;
    namespace.until_status("http://raw/", "200").await;
    scale_operator(0).await;

    // Its requests share one connection.
    let calls =
        "curl -sS --rate 4/s -o /dev/null -w '%{http_code} %{num_connects}\n' 'http://raw/held/x' 'http://raw/?[1-12]'";
    let delete = async {
        until("it has connected", async || namespace.curl("http://web/arrived/x").await == 1).await;
        namespace.curl("http://web/release/x").await;
        namespace.kubectl("delete pod -l app=web --wait=false").await;
    };
    let (said, ()) = tokio::join!(namespace.exec("deploy/client", calls), delete);
    assert_eq!(said.matches("200 0\n").count(), 12, "{said}");
    scale_operator(1).await;
    operator_is_ready().await;
    namespace.delete().await;
}
