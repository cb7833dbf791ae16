//! Kernels, resolvers and network plugins that are not the usual ones.

use serde_json::Value;

use super::*;

/// A pod with a sidecar, on a node whose kernel lacks what these programs need.
async fn without(namespace: &Namespace, name: &str, programs: &[&str]) -> String {
    let mut manifest = template(name, json!({}), json!({"spec": {"terminationGracePeriodSeconds": 1}}));
    json_patch::merge(&mut manifest, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
    let injected = namespace.kubectl(&format!("create --dry-run=server -o json -f - <<<'{manifest}'")).await;
    let mut pod: Value = serde_json::from_str(&injected).unwrap();
    let volume = json!({"name": "stubs", "configMap": {"name": name, "defaultMode": 0o755}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    let stubbed = json!({"env": [{"name": "PATH", "value": "/stubs:/usr/local/bin"}], "volumeMounts": [{"name": "stubs", "mountPath": "/stubs"}]});
    json_patch::merge(&mut pod["spec"]["initContainers"][0], &stubbed);
    let stubs = Value::from_iter(
        programs.iter().map(|&program| (program, "#!/bin/sh\necho Operation not supported >&2; exit 1")),
    );
    document(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": stubs}))
        + &document(pod)
}

#[tokio::test]
async fn legacy_iptables_redirects_where_there_is_no_nftables() {
    let namespace = Namespace::injected("legacy").await;
    let services = [service("four", "old", json!({})), service("six", "old", json!({"ipFamilies": ["IPv6"]}))];
    namespace
        .apply(&[
            without(&namespace, "old", &["nft"]).await,
            without(&namespace, "half", &["nft", "ip6tables-legacy-restore"]).await,
            workload("bare", 1, json!({}), without_sidecar()),
            services.concat(),
            policy("four", "allow: [{namespace: legacy}]"),
        ])
        .await;
    namespace.kubectl("wait --for=condition=Ready pod/old --timeout=90s").await;
    // The one passes only through the outgoing rules, and the other is refused only by the incoming ones.
    for url in ["http://four/", "http://six/"] {
        for (caller, expected) in [("old", "200"), ("deploy/bare", "403 forbidden")] {
            until(&format!("{caller} gets {expected} of {url}"), async || {
                namespace.status_from(caller, url).await == expected
            })
            .await;
        }
    }
    // It has an IPv6 address, on which it could be called past `allow`.
    until("doctor names the failure", async || {
        doctor("-n legacy").await.is_err_and(|findings| {
            findings.contains("ip6tables-legacy-restore failed: Operation not supported")
                && findings.contains("sidecar.mode")
        })
    })
    .await;
    namespace.delete().await;
}

#[tokio::test]
async fn a_pod_with_no_search_domains_or_no_cluster_dns_at_all_starts() {
    let namespace = Namespace::injected("resolvers").await;
    let resolver = |server| json!({"spec": {"dnsPolicy": "None", "dnsConfig": {"nameservers": [server]}}});
    namespace
        .apply(&[
            workload("client", 1, json!({}), resolver("10.200.0.1")),
            workload("web", 1, json!({}), resolver("127.0.0.1")),
            service("web", "web", json!({})),
            policy("web", "allow: [{namespace: resolvers}]"),
        ])
        .await;
    namespace.until_status("http://web.resolvers.svc.cluster.test/", "200").await;
    namespace.delete().await;
}

#[tokio::test]
async fn a_policy_applies_where_the_kernel_has_already_chosen_the_pod() {
    let namespace = Namespace::injected("sockets").await;
    namespace
        .apply(&[
            client(),
            echo("web", 2),
            service("web", "web", json!({})),
            policy("web", "routes: [{name: slow, match: {pathPrefix: /sleep}, timeout: 200ms}]"),
        ])
        .await;
    namespace.until_status("http://web/sleep/1", "504 timeout").await;
    let pod = &namespace.pods("app=web").await[0];
    let address = format!("{}:8080", pod["status"]["podIP"].as_str().unwrap());
    // As socket load balancing does to the application's connect().
    let swapped = format!("--connect-to web:80:{address}");
    assert_eq!(namespace.status(&format!("{swapped} http://web/sleep/1")).await, "504 timeout");
    assert_eq!(namespace.status(&format!("http://{address}/sleep/1")).await, "200");
    let responses = namespace.exec("deploy/client", &format!("curl -sS {swapped} 'http://web/?[1-10]'")).await;
    assert_eq!(responses.matches(&format!("\"pod\":\"{}\"", name(pod))).count(), 10, "{responses}");

    let operator = &Namespace("sagamesh").pods("app.kubernetes.io/name=sagamesh-operator").await[0]["status"]["podIP"];
    let runs = format!("--connect-to ::{operator}:7402 http://sagas.sagamesh/v1/namespaces/sockets/runs");
    assert_eq!(namespace.status(&runs).await, "200");
    namespace.delete().await;
}
