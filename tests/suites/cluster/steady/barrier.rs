//! The checkout example with its barrier, in a namespace of its own, and the journal in a real pod.

use sagamesh_tests::{binary, repository};

use super::*;

const TILL: Namespace = Namespace("till");

fn example(file: &str) -> String {
    let text = std::fs::read_to_string(repository().join("examples/checkout").join(file)).unwrap();
    format!("---\n{}", text.replace("namespace: shop", "namespace: till"))
}

async fn barrier_becomes(state: &str) -> serde_json::Value {
    let status = async || Some(TILL.get("circuitpolicy payments").await["status"]["barriers"][0].clone());
    sagamesh_tests::eventually(state, async || status().await.filter(|barrier| barrier["state"] == state)).await
}

#[tokio::test]
async fn payments_dies_before_and_after_its_commit_and_charges_once() {
    Namespace::injected(TILL.0).await;
    TILL.apply(&[example("barrier/policy.yaml")]).await;
    assert!(barrier_becomes("Unavailable").await["message"].as_str().unwrap().contains("no Secret payments-db"));
    TILL.apply(&[postgres(json!({})), client()]).await;
    // The example's other services would only take the node's time.
    let charge = "{name: charge, action: {url: 'http://payments/charges', body: {order: '${run.id}', card: '${run.id}', amount: 2500}},
        compensate: {url: 'http://payments/charges/${steps.charge.body.id}/refund', idempotent: false}}";
    let service = example("manifests/services.yaml")
        .split("---\n")
        .find(|part| part.contains("kind: Service\nmetadata: {name: payments"))
        .map(String::from);
    TILL.apply(&[
        format!("---\n{}", service.unwrap()),
        example("barrier/payments.yaml"),
        saga("pay", &format!("steps: [{charge}]")),
    ])
    .await;
    barrier_becomes("Trusted").await;
    TILL.condition("saga/pay", "ServicesFound", "ServicesFound").await;

    let sagamesh = format!("{} -n till", binary("sagamesh").display());
    for card in ["lossy", "shaky"] {
        let url = format!("http://sagas.sagamesh/v1/namespaces/till/sagas/pay/runs/{card}");
        let run = TILL.curl(&format!("-X PUT -H 'Prefer: wait=50' -d '{{}}' {url}")).await;
        assert_eq!(phase(&run), "Completed", "{}", sh(&format!("{sagamesh} describe pay {card}")).await);
        assert_eq!(TILL.curl(&format!("payments/cards/{card}")).await, json!({"balance": 7500, "charges": 1}));
    }
    let sql = "psql -h/tmp -Upostgres -Atc \"SELECT count(*) > 1 FROM sagamesh_barrier WHERE created_at = 'infinity'\"";
    assert_eq!(TILL.exec("deploy/postgres", sql).await.trim(), "t");
    let logs = TILL.kubectl("logs -l app=payments --all-containers --tail=-1").await;
    assert!(logs.contains("serving") && !logs.contains("cannot open the journal"), "{logs}");

    // A trigger stands in for a release that has lost its INSERT.
    let forget = "CREATE FUNCTION forget() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql;
        CREATE TRIGGER forget BEFORE INSERT ON sagamesh_barrier FOR EACH ROW WHEN (isfinite(NEW.created_at)) EXECUTE FUNCTION forget()";
    TILL.exec("deploy/postgres", &format!("psql -h/tmp -Upostgres -c \"{forget}\"")).await;
    TILL.until_status(
        r#"payments/charges -H 'Idempotency-Key: k' --json '{"order": "k", "card": "k", "amount": 1}'"#,
        "201",
    )
    .await;
    assert!(barrier_becomes("Distrusted").await["message"].as_str().unwrap().contains("left no row"));
    assert!(TILL.kubectl("get circuitpolicies").await.contains("Distrusted"));
    TILL.delete().await;
}
