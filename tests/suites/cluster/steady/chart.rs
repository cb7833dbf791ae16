//! What the chart renders, and what it refuses.

use serde_json::Value;

use super::*;

const RENDER: &str = "helm template sagamesh charts/sagamesh";

#[tokio::test]
async fn it_renders_the_same_each_time_and_on_openshift_names_no_user() {
    let everything = format!("{RENDER} --set nats.trial.enabled=true,prometheus.enabled=true");
    let rendered = sh(&everything).await;
    assert_eq!(sh(&everything).await, rendered);
    assert_eq!(rendered.matches("runAsUser").count(), 3);
    assert!(!sh(&format!("{everything} --api-versions security.openshift.io/v1")).await.contains("runAsUser"));
}

#[tokio::test]
async fn what_would_hang_or_break_is_refused_at_once_with_the_remedy() {
    let namespace = Namespace::labelled("elsewhere", "a=b").await;
    let render = async |arguments: &str| {
        try_sh(&format!("{RENDER} --dry-run=server --set gateway.enabled=true {arguments}")).await
    };
    for (arguments, remedy) in [
        ("-n elsewhere --set store.sqlite.storageClassName=typo", "storageClassName to one of [standard]"),
        ("-n sagamesh --set store.sqlite.size=0.5Ti", "its StorageClass cannot expand it. Set store.sqlite.size back"),
        ("-n sagamesh --set store.sqlite.storageClassName=fast", "Set store.sqlite.storageClassName back"),
    ] {
        let refusal = render(arguments).await.unwrap_err();
        assert!(refusal.contains(remedy), "{refusal}");
    }
    assert!(render("-n sagamesh --set store.sqlite.size=900Mi").await.unwrap().contains(r#"storage: "10Gi""#));
    namespace.kubectl("create quota cpu --hard=limits.cpu=4").await;
    assert!(render("-n elsewhere").await.unwrap_err().contains("Set operator.resources.limits.cpu"));
    render("-n elsewhere --take-ownership --set operator.resources.limits.cpu=1").await.unwrap();
    namespace.delete().await;
}

#[tokio::test]
async fn the_example_network_policy_admits_the_charts_prometheus() {
    let policy = sh("kubectl apply --dry-run=server -o json -f examples/checkout/network-policy.yaml").await;
    let metrics = serde_json::from_str::<Value>(&policy).unwrap()["spec"]["ingress"][1].take();
    let selector = |of: &Value| {
        let labels = of["matchLabels"].as_object().into_iter().flatten();
        Vec::from_iter(labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))).join(",")
    };
    let mut admitted = String::new();
    for peer in metrics["from"].as_array().unwrap() {
        let (namespaces, pods) = (selector(&peer["namespaceSelector"]), selector(&peer["podSelector"]));
        let list = format!(
            "for n in $(kubectl get ns -l '{namespaces}' -o name); do kubectl get pods -n ${{n#*/}} -l '{pods}' -o name; done"
        );
        admitted += &sh(&list).await;
    }
    assert!(metrics["ports"][0]["port"] == 7412 && admitted.starts_with("pod/sagamesh-prometheus-"), "{admitted}");
}
