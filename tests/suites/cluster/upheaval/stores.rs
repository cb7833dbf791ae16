//! The store is restored, moved to PostgreSQL, restored there, and taken away.

use sagamesh_tests::{binary, dev::resource, repository};
use tempfile::TempDir;

use super::*;

const MOVING: Namespace = Namespace("moving");
const SAGAS: &str = "http://sagas.sagamesh/v1/namespaces/moving/sagas";
const WITH_BROKER: &str = "--set nats.trial.enabled=true,nats.trial.image=localhost/sagamesh-nats:1";
const ORDER: &str = "locks: {keys: ['${input}'], timeout: 1h}
steps:
  - {name: charge, action: {url: 'http://gate/held/charge-${run.id}'}, compensate: {method: DELETE, url: 'http://gate/held/refund'}}
  - {name: review, await: {signal: go, timeout: 1h}}
  - {name: ship, kind: pivot, action: {url: 'http://gate/held/ship-${run.id}'}}";
const EVENTS: usize = 6;

/// Runs the commands under one heading of the manual, as they are written.
async fn follow(heading: &str, directory: &TempDir, before: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/tasks/back-up.md")).unwrap();
    let section = page.split_once(&format!("# {heading}\n")).expect(heading).1.split("\n## ").next().unwrap();
    let commands = Vec::from_iter(section.split("```sh").skip(1).map(|block| block.split("```").next().unwrap()));
    assert!(!commands.is_empty(), "{heading}");
    let programs = binary("sagamesh").parent().unwrap().display().to_string();
    sh(&format!("PATH={programs}:$PATH; cd {}; {before}\n{}", directory.path().display(), commands.concat())).await
}

async fn arrivals(name: &str) -> Value {
    MOVING.curl(&format!("http://gate/arrived/{name}")).await
}

async fn when(run: &str, holds: impl Fn(&Value) -> bool) {
    MOVING.until_status(&format!("{SAGAS}/{run}"), "200").await;
    until(&format!("{run} is as expected"), async || holds(&MOVING.curl(&format!("{SAGAS}/{run}")).await)).await;
}

async fn begin_order(id: &str, lock: &str, state: &str) {
    MOVING.exec("deploy/client", &format!("curl -s gate/release/charge-{id} gate/release/ship-{id}")).await;
    MOVING.until_status(&format!(r#"-X PUT -d '"{lock}"' {SAGAS}/order/runs/{id}"#), "202").await;
    when(&format!("order/runs/{id}"), |run| run["steps"][1]["state"] == state).await;
}

async fn finish_order(id: &str) {
    MOVING.until_status(&format!("-X POST {SAGAS}/order/runs/{id}/signals/go"), "202").await;
    when(&format!("order/runs/{id}"), |run| phase(run) == "Completed").await;
}

/// One order ships after the backup, and another is still where the backup has it.
async fn back_up_and_restore(kind: &str, before: &str) {
    let (directory, [shipped, waiting]) =
        (tempfile::tempdir().unwrap(), ["shipped", "waiting"].map(|id| format!("{id}-{kind}")));
    for id in [&shipped, &waiting] {
        begin_order(id, id, "Awaiting").await;
    }
    follow("Back up and restore", &directory, "").await;
    follow(&format!("Back up {kind}"), &directory, before).await;
    finish_order(&shipped).await;
    follow(&format!("Restore {kind}"), &directory, before).await;

    when(&format!("order/runs/{shipped}"), |run| run["paused"] == "because the store has gone back").await;
    MOVING.until_status(&format!("-X POST {SAGAS}/order/runs/{waiting}/signals/go"), "202").await;
    let new = format!("new-{kind}");
    begin_order(&new, &new, "Awaiting").await;
    finish_order(&new).await;
    assert_eq!(arrivals(&format!("ship-{waiting}")).await, 0);

    let shown = follow("Check and resume", &directory, &format!("NAMESPACE=moving SAGA=order ID={shipped}")).await;
    assert!(shown.lines().any(|line| line.contains(&waiting) && line.contains("(paused)")), "{shown}");
    when(&format!("order/runs/{waiting}"), |run| phase(run) == "Completed").await;
    for call in ["charge", "ship"].iter().flat_map(|step| [&shipped, &waiting].map(|id| format!("{step}-{id}"))) {
        assert_eq!(arrivals(&call).await, 1, "{call}");
    }
}

/// Between the loss of the volume and the restore, the operator runs on an empty store while clients repeat their starts.
async fn lose_the_volume_and_restore() {
    let directory = tempfile::tempdir().unwrap();
    begin_order("repeated", "repeated", "Awaiting").await;
    finish_order("repeated").await;
    MOVING.exec("deploy/client", "curl -s gate/release/charge-declared gate/release/ship-declared").await;
    MOVING.apply(&[resource("SagaRun", "declared", "{saga: order, input: declared}")]).await;
    when("order/runs/declared", |run| run["steps"][1]["state"] == "Awaiting").await;
    MOVING.condition("sagarun/declared", "Ready", "Started").await;
    follow("Back up SQLite", &directory, "").await;

    let volume = OPERATOR.get("pvc store-sagamesh-operator-0").await["spec"]["volumeName"].as_str().unwrap().to_owned();
    follow("Replace the volume", &directory, &format!("cp -r {} .", repository().join("charts").display())).await;
    MOVING.until_status(&format!(r#"-X PUT -d '"repeated"' {SAGAS}/order/runs/repeated"#), "202").await;
    when("order/runs/repeated", |run| run["paused"] == "because the store has gone back").await;
    MOVING.condition("sagarun/declared", "Ready", "RunNotFound").await;

    follow("Restore SQLite", &directory, "").await;
    resume().await;
    finish_order("declared").await;
    MOVING.kubectl("wait sagarun/declared --for=condition=Complete --timeout=60s").await;
    assert_eq!([arrivals("charge-repeated").await, arrivals("charge-declared").await], [1, 1]);
    sh(&format!("kubectl delete pv {volume}")).await;
}

async fn carry_over() {
    begin_order("awaiting", "shared", "Awaiting").await;
    begin_order("queued", "shared", "Pending").await;
    MOVING.until_status(&format!("-X PUT {SAGAS}/stuck/runs/1"), "202").await;
    when("stuck/runs/1", |run| phase(run) == "Running stuck").await;
    let keyed = "-X POST -H 'Idempotency-Key: before' http://gate/held/keyed";
    MOVING.exec("deploy/client", "curl -s gate/release/keyed gate/release/event-0 gate/release/event-1").await;
    MOVING.until_status(keyed, "200").await;
    let events = json!(Vec::from_iter(0..EVENTS));
    MOVING.curl(&format!("-X PUT -H 'Prefer: wait=50' -d '{events}' {SAGAS}/announce/runs/1")).await;
    until("the third event is out", async || arrivals("event-2").await == 1).await;

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "moved"},
        "stringData": {"url": "postgres://postgres@postgres.moving/postgres"}});
    OPERATOR.apply(&[document(secret)]).await;
    let operator = the_operator().await;
    let release_the_rest = async {
        until_draining(&operator).await;
        MOVING.exec("deploy/client", &format!("curl -s 'gate/release/event-[2-{EVENTS}]'")).await;
    };
    let settings = format!("{WITH_BROKER} --set store.postgres.urlFrom.name=moved --wait-for-jobs");
    tokio::join!(helm(CHART, &settings), release_the_rest);

    when("order/runs/queued", |run| run["waitsFor"]["id"] == "awaiting").await;
    when("stuck/runs/1", |run| phase(run) == "Running stuck" && run["paused"].is_null()).await;
    for id in ["awaiting", "queued"] {
        finish_order(id).await;
    }
    MOVING.until_status(keyed, "200").await;
    until("the last event has come", async || arrivals(&format!("event-{}", EVENTS - 1)).await == 1).await;
    let calls = ["keyed", "charge-awaiting", "ship-awaiting", "charge-queued", "ship-queued"].map(String::from);
    for call in (0..EVENTS).map(|number| format!("event-{number}")).chain(calls) {
        assert_eq!(arrivals(&call).await, 1, "{call}");
    }
}

/// As when a rollout changes the store, and an old replica stops after the new one has started.
#[tokio::test]
async fn an_idle_operator_notices_that_another_store_has_been_in_use() {
    let operator = the_operator().await;
    let mark = async || OPERATOR.kubectl("get configmap sagamesh-store -o jsonpath={.data.mark}").await;
    let before = mark().await;
    sh(&format!("{} pause", binary("sagamesh").display())).await;
    until("the last write has been noted", async || mark().await != before).await;
    let patch = json!({"data": {"mark": format!("1/{}", sagamesh_wire::time::now() * 1000)}});
    until("it has noticed", async || {
        OPERATOR.kubectl(&format!("patch configmap sagamesh-store -p '{patch}'")).await;
        OPERATOR.exec(&operator, "wget -qO- http://localhost:7400/v1/pauses").await.contains("went-back")
    })
    .await;
    resume().await;
}

#[tokio::test]
async fn the_store_is_restored_as_the_manual_says_and_moves_to_postgres_whole() {
    helm(CHART, WITH_BROKER).await;
    resume().await;
    let namespace = Namespace::injected(MOVING.0).await;
    let publish = "{publish: {topic: news, type: News, key: k, data: '${item}'}}";
    namespace
        .apply(&[
            postgres(without_sidecar()),
            client(),
            gate(),
            policy("gate", "idempotency: {}"),
            saga("order", ORDER),
            saga("stuck", "steps: [{name: a, kind: retriable, action: {url: 'http://gate/missing'}}]"),
            saga(
                "announce",
                &format!("steps: [{{name: a, kind: retriable, forEach: {{items: '${{input}}'}}, action: {publish}}}]"),
            ),
            resource(
                "Subscription",
                "sub",
                "{topic: news, deliver: {url: 'http://gate/held/event-${event.data}', timeout: 5m}}",
            ),
        ])
        .await;
    back_up_and_restore("SQLite", "").await;
    lose_the_volume_and_restore().await;
    carry_over().await;
    let forward = "kubectl -n moving port-forward deploy/postgres :5432 >port & trap \"kill $!\" EXIT
        until port=$(grep -om1 '127.0.0.1:[0-9]*' port); do sleep 0.1; done
        DATABASE_URL=postgres://postgres@$port/postgres?sslmode=disable";
    back_up_and_restore("PostgreSQL", &format!(": >port; {forward}")).await;
    assert_eq!(arrivals("refund").await, 0);

    // Without its database, an operator that starts anew still injects a pod, certifies it and tells of its endpoints.
    namespace.kubectl("delete deployment postgres --cascade=foreground").await;
    OPERATOR.kubectl(&format!("delete pod -l {OPERATORS}")).await;
    OPERATOR.kubectl("rollout status deployment sagamesh-operator --timeout=80s").await;
    operator_is_ready().await;
    namespace
        .apply(&[echo("late", 1), service("late", "late", json!({})), policy("late", "allow: [{namespace: moving}]")])
        .await;
    namespace.until_status("http://late/", "200").await;
    namespace.until_status(&format!("-X PUT {SAGAS}/stuck/runs/2"), "503 store-unavailable").await;

    namespace.delete().await;
    helm(CHART, "").await;
    resume().await;
}
