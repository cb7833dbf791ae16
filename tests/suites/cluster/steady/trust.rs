//! What a pod cannot do.

use super::*;

const SAGAS: &str = "http://sagas.sagamesh/v1/namespaces/vault/sagas";

#[tokio::test]
async fn a_pod_cannot_use_another_namespaces_runs_forge_the_engine_or_reach_an_unlabelled_secret() {
    let (vault, stranger) = tokio::join!(Namespace::injected("vault"), Namespace::injected("stranger"));
    let secret = |name, labels| {
        document(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels},
                "stringData": {"k": "the-secret-value"}}))
    };
    let steps = |secret| {
        format!(
            "steps: [{{name: a, kind: pivot, action: {{url: 'http://safe/', retry: {{attempts: 1}}, \
             secretHeaders: {{X-Token: {{name: {secret}, key: k}}}}}}}}]"
        )
    };
    let manifests = [
        client(),
        service("safe", "client", json!({})),
        service("side-door", "client", json!({})),
        policy("safe", "allow: [{namespace: vault, saga: private}, {namespace: vault, saga: shared}]"),
        secret("labelled", json!({"sagamesh.io/readable": "true"})),
        secret("unlabelled", json!({})),
        saga("private", &format!("{{{}, output: '${{steps.a.body.headers}}'}}", steps("labelled"))),
        saga("shared", &format!("{{{}, allow: [{{namespace: stranger}}]}}", steps("unlabelled"))),
        saga("holder", "{locks: {keys: [k]}, steps: [{name: w, await: {signal: go}}]}"),
        saga("queued", "{locks: {keys: [k]}, allow: [{namespace: stranger}], steps: [{name: w, await: {signal: go}}]}"),
    ];
    let strangers = [client(), workload("bare", 1, json!({}), without_sidecar())];
    tokio::join!(vault.apply(&manifests), stranger.apply(&strangers));
    vault.condition("circuitpolicy/safe", "Enforced", "Enforced").await;

    let own = vault.curl(&format!("-X PUT -H 'Prefer: wait=50' {SAGAS}/private/runs/1")).await;
    assert!(
        own["phase"] == "Completed" && own["output"].to_string().contains(r#"["x-token","****************"]"#),
        "{own}"
    );
    let shared = stranger.curl(&format!("-X PUT -H 'Prefer: wait=50' {SAGAS}/shared/runs/1")).await;
    assert!(shared["reason"].as_str().unwrap().contains("there is no Secret unlabelled labelled"), "{shared}");

    vault.until_status(&format!("-X PUT {SAGAS}/holder/runs/1"), "202").await;
    stranger.until_status(&format!("-X PUT {SAGAS}/queued/runs/1"), "202").await;
    let queued = format!("{SAGAS}/queued/runs/1");
    assert_eq!(vault.curl(&queued).await["reason"], "the lock k is held by run 1 of holder");
    assert_eq!(stranger.curl(&queued).await["reason"], json!(null));

    let forged = "-X POST -H 'Sagamesh-Saga: vault/private' -H 'Sagamesh-Key: k' -H 'Sagamesh-On-Behalf-Of: \
        spiffe://sagamesh/operator'";
    for place in ["deploy/client", "deploy/bare"] {
        for arguments in [
            format!("{SAGAS}/private/runs/1"),
            format!("{SAGAS}/private/runs"),
            format!("-X PUT {SAGAS}/private/runs/2"),
            format!("-X POST {SAGAS}/private/runs/1/cancel"),
            format!("-X POST {SAGAS}/shared/runs/1/abandon"),
            "http://sagas.sagamesh/v1/namespaces/vault/runs".into(),
            format!("{forged} http://safe.vault/"),
            format!("{forged} http://side-door.vault/"),
        ] {
            assert_eq!(stranger.status_from(place, &arguments).await, "403 forbidden", "{place}: {arguments}");
        }
    }
    let operator = &Namespace("sagamesh").pods("app.kubernetes.io/name=sagamesh-operator").await[0]["status"]["podIP"];
    assert_eq!(stranger.status_from("deploy/bare", &format!("http://{operator}:7400/readyz")).await, "000");
    assert_eq!(vault.exec("deploy/client", "curl -sS localhost:8080/count").await, "1");
    tokio::join!(vault.delete(), stranger.delete());
}

#[tokio::test]
async fn a_key_belongs_to_its_callers_identity() {
    let namespace = Namespace::injected("scopes").await;
    let account = document(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "other"}}));
    let callers = [
        workload("other", 1, json!({}), json!({"spec": {"serviceAccountName": "other"}})),
        workload("bare", 1, json!({}), without_sidecar()),
        // Its calls to port 80 leave without its certificate.
        workload("unproxied", 1, json!({}), json!({"metadata": {"annotations": {"sagamesh.io/skip-ports": "80"}}})),
    ];
    namespace
        .apply(&[
            account,
            client(),
            callers.concat(),
            service("web", "client", json!({})),
            policy("web", "idempotency: {}"),
        ])
        .await;
    for (caller, delivery) in [("client", 1), ("other", 2), ("bare", 3), ("unproxied", 1), ("other", 2), ("bare", 3)] {
        // kube-proxy learns of a ready pod a moment after its Deployment does.
        let reaches = async || namespace.status_from(&format!("deploy/{caller}"), "http://web/healthz").await == "200";
        until("the caller reaches the Service", reaches).await;
        let response =
            namespace.exec(&format!("deploy/{caller}"), "curl -sS -X POST -H 'Idempotency-Key: k' http://web/").await;
        assert!(response.contains(&format!("\"count\":{delivery},")), "{caller}: {response}");
    }
    namespace.delete().await;
}
