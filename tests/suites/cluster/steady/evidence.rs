//! What only a cluster can get wrong about whether a call happened.

use sagamesh_tests::{binary, eventually};

use super::*;

const CHARGE: &str = "{retention: 1s, steps: [{name: charge, kind: retriable, action: {url: 'http://bank/'}, probe: {url: 'http://bank/typo'}}]}";

/// A Service whose port has neither a name nor an `appProtocol`, and that has no policy.
async fn with_bank(name: &'static str) -> Namespace {
    let namespace = Namespace::injected(name).await;
    let bank = service("bank", "bank", json!({"ports": [{"port": 80, "targetPort": 8080}]}));
    namespace.apply(&[echo("bank", 1), bank, client()]).await;
    namespace.until_status("http://bank/count", "200").await;
    namespace
}

#[tokio::test]
async fn a_step_is_ledgered_on_a_port_that_does_not_say_that_it_is_http() {
    let namespace = with_bank("unnamed").await;
    let slow = "steps: [{name: a, kind: pivot, action: {url: 'http://bank/sleep/2', timeout: 1s}}, {name: b, kind: retriable, action: {url: 'http://bank/'}}]";
    namespace.apply(&[saga("s", slow), resource("SagaRun", "one", "{saga: s}")]).await;
    namespace.condition("sagarun/one", "Complete", "Completed").await;
    let described = sh(&format!("{} describe s one -n unnamed", binary("sagamesh").display())).await;
    assert!(described.contains("the ledger") && !described.contains("no sidecar"), "{described}");
    assert_eq!(namespace.curl("http://bank/count").await, 1);
    namespace.delete().await;
}

#[tokio::test]
async fn a_saga_run_that_is_made_again_never_runs_twice_and_a_wrong_probe_is_named() {
    let namespace = with_bank("again").await;
    let applied = sh(&format!("kubectl -n again apply -f - 2>&1 <<'END'\n{}\nEND", saga("s", CHARGE))).await;
    assert!(applied.contains("Warning: ") && applied.contains("idempotent: true"), "{applied}");
    let run = [resource("SagaRun", "order-1", "{saga: s}")];
    namespace.apply(&run).await;
    namespace.condition("sagarun/order-1", "Complete", "Completed").await;
    let describe = format!("{} describe s order-1 -n again", binary("sagamesh").display());
    until("the run has expired", async || try_sh(&describe).await.is_err_and(|why| why.contains("no such run"))).await;

    namespace.kubectl("delete sagarun/order-1").await;
    namespace.apply(&run).await;
    let again = namespace.condition("sagarun/order-1", "Complete", "Completed").await;
    assert!(again["message"].as_str().unwrap().contains("has run before"), "{again}");
    assert_eq!(namespace.curl("http://bank/count").await, 1);

    let named = async || namespace.get("saga s").await["status"].get("distrustedProbes").cloned();
    assert_eq!(eventually("the status names the probe", named).await, json!(["charge"]));
    let managers = namespace.kubectl("get saga s --show-managed-fields -o jsonpath='{.metadata.managedFields[?(@.operation==\"Apply\")].manager}'").await;
    assert!(managers.contains("sagamesh-operator") && managers.contains("sagamesh-counters"), "{managers}");
    // As an earlier version could have left it, under a manager of its own.
    namespace.kubectl(r#"patch sagarun order-1 --subresource=status --type=merge -p '{"status": {"conditions": [], "output": "stale"}}'"#).await;
    until("a field that no longer holds is gone", async || {
        namespace.get("sagarun order-1").await["status"].get("output").is_none()
    })
    .await;
    namespace.delete().await;
}

#[tokio::test]
async fn a_finished_saga_run_is_deleted_in_the_end_and_one_that_needs_a_person_is_not() {
    let namespace = with_bank("tidy").await;
    let call = |path| {
        format!(
            "{{retention: 1s, inputSchema: {{required: [a]}}, steps: [{{name: a, kind: retriable, action: {{url: 'http://bank/{path}'}}}}]}}"
        )
    };
    let run = |name, spec| resource("SagaRun", name, spec);
    let done = run("done", "{saga: good, input: {a: 1}}");
    let others = [
        run("young", "{saga: good, input: {a: 1}}"),
        run("stuck", "{saga: bad, input: {a: 1}}"),
        run("refused", "{saga: good}"),
    ];
    namespace.apply(&[saga("good", &call("")), saga("bad", &call("missing")), others.concat(), done.clone()]).await;
    for (name, condition, reason) in [
        ("young", "Complete", "Completed"),
        ("stuck", "Stuck", "Stuck"),
        ("refused", "Failed", "InvalidInput"),
        ("done", "Complete", "Completed"),
    ] {
        namespace.condition(&format!("sagarun/{name}"), condition, reason).await;
        let long_ago = r#"[{"op": "replace", "path": "/status/conditions/1/lastTransitionTime", "value": "2020-01-01T00:00:00Z"}]"#;
        let describe = format!("{} describe good {name} -n tidy", binary("sagamesh").display());
        until("its run has expired", async || try_sh(&describe).await.is_err()).await;
        if name != "young" {
            namespace.kubectl(&format!("patch sagarun {name} --subresource=status --type=json -p '{long_ago}'")).await;
        }
    }
    let left = async || namespace.kubectl("get sagaruns -o jsonpath='{.items[*].metadata.name}'").await;
    until("the old one is gone", async || left().await == "refused stuck young").await;
    namespace.apply(&[done]).await;
    namespace.condition("sagarun/done", "Complete", "Completed").await;
    assert_eq!(
        (namespace.curl("http://bank/count").await, left().await.as_str()),
        (json!(2), "done refused stuck young")
    );
    namespace.delete().await;
}
