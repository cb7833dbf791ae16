//! `sagamesh doctor`. The tests of what it finds elsewhere call it too.

use super::*;

#[tokio::test]
async fn it_names_services_without_sidecars_old_sidecars_and_socket_load_balancing() {
    let namespace = Namespace::injected("examined").await;
    let steps = "steps: [{name: a, kind: pivot, action: {url: 'http://bare/'}}]";
    namespace.apply(&[client(), service("bare", "client", json!({})), saga("pay", steps)]).await;
    let findings = doctor("-n examined").await.unwrap();
    assert_eq!(findings.lines().filter(|line| line.starts_with("ok ")).count(), 9, "{findings}");

    namespace.apply(&[workload("bare", 1, json!({}), without_sidecar()), service("bare", "bare", json!({}))]).await;
    let pod = name(&namespace.pods("app=client").await[0]).to_owned();
    namespace.kubectl(&format!("set image pod/{pod} sagamesh=localhost/sagamesh-sidecar:older")).await;
    sh("kubectl -n kube-system create configmap cilium-config --from-literal=kube-proxy-replacement=true").await;
    let findings = doctor("-n examined").await;
    sh("kubectl -n kube-system delete configmap cilium-config").await;
    let findings = findings.unwrap();
    for words in [
        "warning  Called Services: examined/bare, called by pay, has pods without a sidecar",
        &format!("of another image than localhost/sagamesh-sidecar:{}: {pod}", env!("CARGO_PKG_VERSION")),
        "Remedy: kubectl -n examined rollout restart",
        "Remedy: set socketLB.hostNamespaceOnly=true",
    ] {
        assert!(findings.contains(words), "{words}:\n{findings}");
    }
    namespace.delete().await;
}
