//! The alerts, and traces. The cluster suite runs the dashboards' queries.

use sagamesh_tests::{
    dev::{dev, saga},
    eventually,
    mock::{Mock, reply},
    process::{command, succeed},
    repository,
};
use serde_json::Value;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const STARTER: &str = "b7ad6b7169203331";
const SAGA: &str = "steps:
  - {name: stock, action: {url: 'http://svc/stock'}, compensate: {method: DELETE, url: 'http://svc/stock'}}
  - {name: charge, kind: pivot, action: {url: 'http://svc/charge'}}";

#[tokio::test]
async fn every_alert_fires_and_clears_and_has_a_runbook() {
    let [rules, tests] = ["charts/sagamesh/alerts.yaml", "tests/suites/local/monitoring/alerts.yaml"];
    for arguments in [["check", "rules", rules], ["test", "rules", tests]] {
        succeed(command("promtool").args(arguments).current_dir(repository())).await;
    }
    let [rules, tests] = [rules, tests].map(|file| std::fs::read_to_string(repository().join(file)).unwrap());
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).map(|rule| (rule.lines().next().unwrap(), rule)).collect();
    assert!(alerts.len() > 10);
    for (name, rule) in alerts {
        assert!(tests.contains(&format!("name: {name}\n")), "{name}");
        let (_, runbook) = rule.split_once("runbook: sagamesh ").expect(name);
        let explained =
            succeed(command(sagamesh_tests::binary("sagamesh")).args(runbook.lines().next().unwrap().split(' '))).await;
        assert!(explained.starts_with(name) && explained.len() > 100, "{explained}");
    }
}

fn context(svc: &Mock, line: &str, header: &str) -> Option<String> {
    Some(svc.all(line).pop()?.headers.get(header)?.to_str().unwrap().into())
}

#[tokio::test]
async fn a_run_is_one_trace_under_its_starter_also_across_a_restart() {
    let (svc, collector) = (Mock::start().await, Mock::start().await);
    svc.on("POST /charge", [reply(402)]);
    let paused = SAGA.replace("  - {name: charge", "  - {name: pause, await: {signal: go}}\n  - {name: charge");
    let setup = dev(saga("s", &paused)).service("svc", &svc).argument(format!("--otlp=http://{}", collector.address));
    let mut dev = setup.start().await;
    let start = dev.api("PUT s/runs/1").header("traceparent", &format!("00-{TRACE}-{STARTER}-01"));
    start.header("tracestate", "shop=7").header("prefer", "wait=60").send().await;
    collector.gets("POST /v1/traces", 1).await;
    dev.restart("KILL").await;
    dev.post("s/1", "signals/go", "").await;
    assert_eq!(dev.ended("s/1").await["traceId"], TRACE);

    let spans = eventually("all four spans have come", async || {
        let batch = |seen: &sagamesh_tests::mock::Seen| {
            let mut body: Value = serde_json::from_str(&seen.body).unwrap();
            body["resourceSpans"][0]["scopeSpans"][0]["spans"].take().as_array().unwrap().clone()
        };
        Some(Vec::from_iter(collector.seen().iter().flat_map(batch))).filter(|spans| spans.len() == 4)
    })
    .await;
    let names: Vec<_> =
        spans.iter().map(|span| (span["name"].as_str().unwrap(), span["status"]["code"] == 2)).collect();
    assert_eq!(
        names,
        [("action stock", false), ("action charge", true), ("compensate stock", false), ("saga s", true)]
    );
    assert_eq!([&spans[3]["traceId"], &spans[3]["parentSpanId"]], [TRACE, STARTER]);
    for (span, line) in spans.iter().zip(["POST /stock", "POST /charge", "DELETE /stock"]) {
        assert_eq!([&span["traceId"], &span["parentSpanId"]], [&spans[3]["traceId"], &spans[3]["spanId"]]);
        let expected = format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap());
        assert_eq!(context(&svc, line, "traceparent"), Some(expected));
        assert_eq!(context(&svc, line, "tracestate").unwrap(), "shop=7");
    }
}

#[tokio::test]
async fn without_a_collector_the_starters_context_is_passed_on_and_none_is_made_up() {
    let svc = Mock::start().await;
    let dev = dev(saga("s", SAGA)).service("svc", &svc).start().await;
    dev.run("s/1", "{}").await;
    assert_eq!(context(&svc, "POST /charge", "traceparent"), None);

    let unsampled = format!("00-{TRACE}-{STARTER}-00");
    dev.api("PUT s/runs/2").header("traceparent", &unsampled).header("prefer", "wait=60").send().await;
    dev.call("svc", "GET /").header("traceparent", &unsampled).send().await;
    for line in ["POST /charge", "GET /"] {
        assert_eq!(context(&svc, line, "traceparent").unwrap(), unsampled);
    }
}

#[tokio::test]
async fn a_collector_that_fails_costs_spans_and_no_run() {
    let (svc, collector) = (Mock::start().await, Mock::start().await);
    collector.on("POST /v1/traces", [reply(500)]);
    let setup = dev(saga("s", SAGA)).service("svc", &svc).argument(format!("--otlp=http://{}/", collector.address));
    let dev = setup.start().await;
    assert_eq!(dev.run("s/1", "{}").await["phase"], "Completed");
    let dropped = r#"sagamesh_trace_spans_total{outcome="dropped"}"#;
    sagamesh_tests::until("three spans are dropped", async || dev.metric(dropped).await == 3.0).await;
}

#[tokio::test]
async fn a_log_filter_names_modules_and_a_line_tells_of_its_run() {
    let svc = Mock::start().await;
    let steps = "steps: [{name: a, kind: pivot, action: {url: 'http://svc/a'}}]";
    let mut dev =
        dev(saga("s", steps)).service("svc", &svc).argument("--log=error,sagamesh_engine=debug").start().await;
    dev.run("s/order-7", "{}").await;
    dev.process.says("a run ended").await;
    let log = dev.process.log();
    assert!(
        log.contains(r#"run{namespace="default" saga="s" id="order-7"}"#) && !log.contains("connected to the operator"),
        "{log}"
    );
    assert!(dev.cli(&["dev", "--log=inof"]).await.unwrap_err().contains("MODULE=LEVEL"));
}
