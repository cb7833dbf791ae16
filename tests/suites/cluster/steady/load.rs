//! Under steady load.

use super::*;

#[tokio::test]
async fn a_rolling_update_that_also_moves_the_port_fails_no_request() {
    let namespace = Namespace::injected("rolling").await;
    let ports = json!({"ports": [{"name": "web", "port": 80, "targetPort": "app", "appProtocol": "http"}]});
    namespace.apply(&[client(), echo("web", 3), service("web", "web", ports)]).await;
    let moved = json!({"args": ["echo", "--listen=[::]:9090"], "ports": [{"name": "app", "containerPort": 9090}]});
    let rollout = async {
        namespace.apply(&[workload("web", 3, moved, json!({}))]).await;
        until("the old pods are gone", async || {
            namespace.kubectl("get pods -l app=web -o name").await.lines().count() == 3
        })
        .await;
    };
    // With no policy and no key, nothing here is ever retried once it was sent.
    for outcomes in namespace.under_load(&["web 'GET /'", "web 'POST /' --body x"], rollout).await {
        assert_eq!(kinds(&outcomes), ["200"], "{outcomes}");
    }
    assert_eq!(namespace.curl("http://web/").await["port"], 9090);
    namespace.delete().await;
}

#[tokio::test]
async fn one_failing_pod_is_hidden_and_three_get_no_more_than_the_budget() {
    let namespace = Namespace::injected("failing").await;
    let retry = "retry: {statuses: [500], backoff: {initial: 5ms}}";
    namespace
        .apply(&[
            client(),
            echo("web", 3),
            service("web", "web", json!({})),
            policy("web", &format!("{retry}, breaker: {{}}")),
        ])
        .await;
    let pods: Vec<_> = namespace
        .pods("app=web")
        .await
        .iter()
        .map(|pod| format!("http://{}:8080", pod["status"]["podIP"].as_str().unwrap()))
        .collect();
    let count = async |pod: &String| namespace.curl(&format!("{pod}/count")).await.as_f64().unwrap();

    namespace.status(&format!("{}/status/500", pods[0])).await;
    assert_eq!(namespace.load("web 'GET /' --calls 100").await["outcomes"], json!({"200": 400}));
    assert!(count(&pods[0]).await > 0.0);

    // Without the breaker, only the budget stands between the service and three times its load.
    namespace.apply(&[policy("web", &format!("{retry}, timeout: 1s"))]).await;
    namespace.until_status("http://web/sleep/2", "504 timeout").await;
    let mut before = 0.0;
    for pod in &pods {
        namespace.status(&format!("{pod}/status/500")).await;
        before += count(pod).await;
    }
    let load = namespace.load("web 'GET /' --clients 8 --calls 100").await;
    let retries = count(&pods[0]).await + count(&pods[1]).await + count(&pods[2]).await - before - 800.0;
    let budget = 0.2 * 801.0 + 10.0 * (load["seconds"].as_f64().unwrap() + 1.0);
    println!("800 failing calls made {retries} retries, of a budget of {budget:.0}");
    assert!(0.0 < retries && retries <= budget, "{load}");
    namespace.delete().await;
}
