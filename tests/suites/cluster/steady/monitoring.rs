//! The chart's own Prometheus, while the example is under load and has faults.

use sagamesh_tests::{dev::resource, eventually, repository};
use serde_json::Value;

use super::*;
use crate::shop::{self, SHOP};

const PROMETHEUS: &str = "http://sagamesh-prometheus.sagamesh:9090/api/v1";

/// As Grafana would send them, with "All" chosen.
fn queries() -> Vec<String> {
    let mut queries = Vec::new();
    for file in std::fs::read_dir(repository().join("charts/sagamesh/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        let variable = &dashboard["templating"]["list"][1];
        let (name, source) = (variable["name"].as_str().unwrap(), variable["query"].as_str().unwrap());
        queries.push(format!("count by ({name}) ({}{{{name}!=\"\"}})", source.split(['(', ',']).nth(1).unwrap()));
        for target in
            dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
        {
            let query = target["expr"].as_str().unwrap().replace(&format!("${name}"), ".*");
            queries.push(query.replace("$__rate_interval", "2m").replace("$__range", "1h"));
        }
    }
    queries
}

async fn without_data(queries: &[String]) -> Vec<String> {
    let script: String = queries
        .iter()
        .map(|query| format!("curl -sS {PROMETHEUS}/query --data-urlencode 'query={query}'; echo;"))
        .collect();
    let responses = SHOP.exec("deploy/client", &script).await;
    let has_data = |response: &str| {
        let response: Value = serde_json::from_str(response).unwrap();
        response["data"]["result"]
            .as_array()
            .unwrap_or_else(|| panic!("{response}"))
            .iter()
            .any(|series| series["value"][1] != "NaN")
    };
    assert_eq!(responses.lines().count(), queries.len());
    queries
        .iter()
        .zip(responses.lines())
        .filter(|(_, response)| !has_data(response))
        .map(|(query, _)| query.clone())
        .collect()
}

#[tokio::test]
async fn every_query_of_every_dashboard_has_data_and_kubectl_shows_the_counters() {
    shop::add_client().await;
    let namespace = Namespace::injected("watched").await;
    let locking = "{locks: {keys: ['${run.id}']}, steps: [{name: lose, kind: retriable, action: {url: 'http://orders.shop/none'}}]}";
    let telling = "{steps: [{name: tell, kind: pivot, action: {publish: {topic: news, type: Told}}}]}";
    let heard = resource("Subscription", "heard", "{topic: news, deliver: {url: 'http://orders.shop/none'}}");
    let sections = "retry: {statuses: [500]}, breaker: {consecutiveFailures: 5, openFor: 1h}";
    let failing = echo("failing", 1) + &service("failing", "failing", json!({})) + &policy("failing", sections);
    let gateway = resource("ApiGateway", "front", "{replicas: 1, routes: [{backends: [{name: web}]}]}")
        + &service("web", "failing", json!({}));
    namespace.apply(&[client(), failing, saga("locking", locking), heard, saga("telling", telling), gateway]).await;
    namespace.condition("saga/locking", "Ready", "Accepted").await;
    namespace.status("http://failing/status/500").await;
    namespace.condition("apigateway/front", "Ready", "Serving").await;
    namespace.curl("-X POST http://sagas.sagamesh/v1/namespaces/watched/sagas/telling/runs").await;

    let (mut missing, mut round) = (queries(), 0);
    assert!(missing.len() > 30);
    // A counter shows a rate only once it has risen between two scrapes, so the faults go on until all are seen.
    until("every query has data", async || {
        round += 1;
        for card in ["watched", "declined-watched", "lossy-watched"] {
            shop::check_out(&format!("{card}-{round}"), &format!("{card}-{round}"), 20).await;
        }
        let charge = json!({"order": "watched", "card": "watched", "amount": 1});
        SHOP.load(&format!("payments 'POST /charges' --calls 2 --key watched-{round} --body '{charge}'")).await;
        SHOP.status("-X PUT http://courier/outage").await;
        SHOP.load("courier 'GET /estimate' --calls 3").await;
        SHOP.status("-X DELETE http://courier/outage").await;
        namespace.status("http://failing/").await;
        namespace.status("http://front-gateway/").await;
        namespace
            .curl("-X POST -H 'Prefer: wait=20' http://sagas.sagamesh/v1/namespaces/watched/sagas/locking/runs")
            .await;
        missing = without_data(&missing).await;
        eprintln!("no data yet: {missing:?}");
        missing.is_empty()
    })
    .await;

    namespace.until_status("http://failing/", "503 circuit-open").await;
    for (kind, expected) in
        [("sagas", format!("locking {round} {round} True")), ("circuitpolicies", "failing failing 1 1 True".into())]
    {
        until(&format!("kubectl shows {expected}"), async || {
            let row = namespace.kubectl(&format!("get {kind} --no-headers")).await;
            Vec::from_iter(row.split_whitespace()).join(" ").starts_with(&expected)
        })
        .await;
    }
    let alert = eventually("the alert is pending", async || {
        let alerts = SHOP.curl(&format!("{PROMETHEUS}/alerts")).await;
        alerts["data"]["alerts"].as_array()?.iter().find(|alert| alert["labels"]["saga"] == "watched/locking").cloned()
    });
    assert_eq!(alert.await["labels"]["alertname"], "SagameshRunsStuck");

    for (namespace, selector) in
        [(Namespace("sagamesh"), "app.kubernetes.io/name=sagamesh-operator"), (SHOP, "app=client")]
    {
        let pod = &namespace.pods(selector).await[0];
        let port = pod["metadata"]["annotations"]["prometheus.io/port"].as_str().unwrap();
        let page =
            format!("kubectl -n watched exec -q deploy/client -- curl -sS {}:{port}/metrics", pod["status"]["podIP"]);
        sh(&format!("{page} | promtool check metrics")).await;
        let counts_reconciles = sh(&page).await.contains(r#"sagamesh_reconciles_total{kind="Saga",result="ok"}"#);
        assert_eq!(counts_reconciles, namespace.0 == "sagamesh");
    }
    namespace.delete().await;
}

#[tokio::test]
async fn the_chart_renders_the_prometheus_operators_resources() {
    let settings = "--set monitoring.podMonitor=true,monitoring.prometheusRule=true,monitoring.labels.release=ours";
    let render = format!(
        "helm template s charts/sagamesh {settings},monitoring.runbooks=http://wiki/r -s templates/monitoring.yaml"
    );
    let rendered = sh(&render).await;
    assert_eq!(
        ["kind: PodMonitor", "kind: ConfigMap", r#""release":"ours""#].map(|text| rendered.matches(text).count()),
        [3, 3, 7]
    );
    assert!(rendered.contains("runbook_url: http://wiki/r#sagameshrunsstuck"));
    sh(&format!("{render} | sed -n '/^  groups:/,/^---/{{/^---/!p}}' | promtool check rules /dev/stdin")).await;
}
