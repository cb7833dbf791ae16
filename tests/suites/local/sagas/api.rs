//! The run API.

use futures::future::join_all;
use sagamesh_tests::client::Call;

use super::*;

#[tokio::test]
async fn the_same_id_and_input_find_the_same_run_and_another_input_is_refused() {
    let ((dev, svc), slow) = (meshed("", &[simple("a")]).await, Gate::default());
    svc.on("POST /a", [reply(200).after(&slow)]);
    let start = |input: &str| dev.api("PUT s/runs/a%2Fb%20%E2%82%AC").body(input);
    for first in join_all((0..20).map(|_| start(r#"{"x": 1, "y": 2}"#).send())).await {
        assert_eq!(
            (first.status, first.header("location")),
            (202, "/v1/namespaces/default/sagas/s/runs/a%2Fb%20%E2%82%AC")
        );
    }
    slow.open();
    let again = start("\u{feff}{\"y\":2,\r\n\"x\":1}").header("prefer", "respond-async, wait=100").send().await;
    assert_eq!(
        (again.status, again.header("sagamesh-phase"), &again.json()["id"]),
        (200, "Completed", &json!("a/b €"))
    );
    assert_eq!(start(r#"{"x": 1, "y": 3}"#).send().await.brief(), "409 conflict");
    assert_eq!(svc.count("POST /a"), 1);

    assert_eq!(dev.api("POST s/runs").key("\"k 1\"").send().await.json()["id"], "k 1");
    assert_ne!(dev.api("POST s/runs").send().await.json()["id"], dev.api("POST s/runs").send().await.json()["id"]);
}

#[tokio::test]
async fn bad_requests_are_told_why_and_start_nothing() {
    let (dev, _svc) = meshed("inputSchema: {required: [amount]}", &[simple("a")]).await;
    let good = r#"{"amount": 1}"#;
    for (line, body, expected, cause) in [
        ("PUT s/runs/1", "{}", "422 invalid-input", "amount"),
        ("PUT s/runs/1", "{amount: 1}", "400 bad-request", "line 1 column 2"),
        ("PUT s/runs/1", &"[".repeat(100), "400 bad-request", "nested"),
        ("PUT s/runs/1", &format!("\"{}\"", "x".repeat(1 << 20)), "413 too-large", "1 MiB"),
        (&format!("PUT s/runs/{}", "x".repeat(256)), good, "422 invalid-input", "255"),
        ("PUT s/runs/a%00", good, "400 bad-request", "NUL"),
        ("PUT nothing/runs/1", good, "404 not-found", "no Saga default/nothing"),
        ("GET s/runs/1", "", "404 not-found", "no such run in the namespace default"),
        ("GET s/runs?phase=Done", "", "400 bad-request", "Completed"),
        ("GET s/runs?stuk=true", "", "400 bad-request", "stuk"),
        ("POST s/abandon", "", "400 bad-request", "say which runs"),
    ] {
        let response = dev.api(line).body(body).send().await;
        assert!(
            response.brief() == expected && response.json()["detail"].as_str().unwrap().contains(cause),
            "{line}: {response:?}"
        );
    }
    assert_eq!(dev.api("GET s/runs").send().await.json(), json!({"items": [], "continue": null}));
}

#[tokio::test]
async fn a_page_of_another_site_cannot_use_the_admin_port() {
    let (dev, svc) = meshed("", &[simple("a")]).await;
    let rebound = Call::new(dev.api, "rebound.example:7400", "POST /v1/namespaces/default/sagas/s/runs");
    for call in [rebound, dev.api("POST s/runs").header("origin", "http://other.example")] {
        assert_eq!(call.send().await.brief(), "403 forbidden");
    }
    assert!(svc.lines().is_empty());
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_phase_step_and_page() {
    let (dev, svc) = meshed("", &[simple("a"), "{name: a_b, when: input.waits, await: {signal: go}}".into()]).await;
    for (id, status, waits) in [("1", 200, false), ("2", 400, false), ("3", 200, true), ("4", 200, false)] {
        svc.on("POST /a", [reply(status)]);
        dev.api(&format!("PUT s/runs/{id}")).header("prefer", "wait=100").body(json!({"waits": waits})).send().await;
    }
    let page = async |query: &str| dev.api(&format!("GET s/runs?{query}")).send().await.json();
    let ids = |page: &serde_json::Value| {
        page["items"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect::<String>()
    };
    for (query, expected) in [
        ("phase=&step=&stuck=&limit=&continue=", "4321"),
        ("phase=Completed", "41"),
        ("step=a_b", "3"),
        ("step=a", ""),
        ("stuck=true", ""),
        ("stuck=false&phase=Running", "3"),
    ] {
        assert_eq!(ids(&page(query).await), expected, "{query}");
    }
    let first = page("limit=3").await;
    let second = page(&format!("limit=3&continue={}", first["continue"].as_str().unwrap())).await;
    assert_eq!((ids(&first).as_str(), ids(&second).as_str(), &second["continue"]), ("432", "1", &json!(null)));
}

#[tokio::test]
async fn past_the_backlog_starts_are_refused_while_runs_finish_and_waiting_runs_do_not_count() {
    let (setup, svc) = setup(manifest("", &[simple("a"), "{name: w, await: {signal: go}}".into()]), true).await;
    let (dev, slow) = (setup.argument("--backlog=3").start().await, Gate::default());
    svc.on("POST /a", [reply(200).after(&slow)]);
    for id in 0..3 {
        dev.begin(&format!("s/{id}"), "{}").await;
    }
    let refused = dev.api("PUT s/runs/3").send().await;
    assert_eq!((refused.brief().as_str(), refused.header("retry-after")), ("429 backlog", "1"));
    assert_eq!(dev.api("PUT s/runs/0").send().await.status, 202, "a repeat is no new run");

    slow.open();
    for id in 3..20 {
        until("there is room", async || dev.api(&format!("PUT s/runs/{id}")).send().await.status == 202).await;
    }
    dev.post("s/0", "signals/go", "").await;
    assert_eq!(phase(&dev.ended("s/0").await), "Completed");
}

#[tokio::test]
async fn an_ended_run_goes_with_its_retention_and_a_stuck_one_stays() {
    let (dev, svc) = meshed("retention: 100ms", &[step("a", "", "kind: retriable")]).await;
    svc.on("POST /a", [reply(400), reply(200)]);
    dev.begin("s/stuck", "{}").await;
    dev.stuck("s/stuck").await;
    dev.begin("s/done", "{}").await;
    until("the run is gone", async || dev.api("GET s/runs/done").send().await.status == 404).await;
    for table in ["runs", "ledger", "(SELECT DISTINCT run FROM history) AS runs"] {
        assert_eq!(dev.store.sql(&format!("SELECT count(*) FROM {table}")).await, ["1"], "{table}");
    }
}
