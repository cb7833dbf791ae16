//! The bank example, on the chart's own broker.

use sagamesh_tests::{dev::resource, kubernetes::postgres};

use super::*;

#[tokio::test]
async fn a_transfer_is_heard_by_three_services_and_a_returned_debit_is_reversed_once() {
    let (bank, audit) = (Namespace("bank"), Namespace("audit"));
    sh("cd examples/bank/manifests; kubectl apply -f 00-namespaces.yaml -f events.yaml").await;
    bank.condition("outbox/accounts", "Ready", "DatabaseUnavailable").await;
    bank.apply(&[postgres(json!({})), client()]).await;
    bank.condition("outbox/accounts", "Ready", "TableNotFound").await;
    sh("kubectl apply -f examples/bank/manifests/services.yaml; kubectl -n bank rollout status deployment").await;
    bank.condition("outbox/accounts", "Ready", "Flowing").await;

    for (request, status) in [
        (r#"-X PUT accounts/accounts/a1/movements/debit-1 --json '{"amount": 5000}'"#, "200"),
        (r#"-X PUT accounts/transfers/too-much --json '{"from": "a1", "to": "a2", "amount": 9000}'"#, "422"),
        (r#"-X PUT accounts/transfers/rent --json '{"from": "a1", "to": "a2", "amount": 2000}'"#, "200"),
        ("-X POST accounts/accounts/a1/movements/debit-1/return", "200"),
        ("-X POST accounts/accounts/a1/movements/debit-1/return", "200"),
    ] {
        bank.until_status(request, status).await;
    }
    until("compliance has all eight", async || {
        audit.try_kubectl("rollout status deployment").await.is_ok()
            && bank.curl("compliance.audit").await.as_object().unwrap().len() == 8
    })
    .await;
    until("all is delivered", async || {
        bank.curl("notifications").await["a1"].as_array().is_some_and(|messages| messages.len() >= 5)
            && bank.curl("fraud").await == json!({"a1": 7300, "a2": 0})
    })
    .await;
    let mut messages: Vec<String> = serde_json::from_value(bank.curl("notifications").await["a1"].take()).unwrap();
    // The Saga's own event and the Outbox's come from two publishers, and so in either order.
    messages.retain(|message| message != "The direct debit debit-1 was returned");
    assert_eq!(
        messages,
        ["+5000 for debit-1", "-2000 for rent", "-5000 for return-of-debit-1", "-300 for fee-for-debit-1"]
    );
    assert_eq!(bank.curl("accounts/accounts/a1").await, -2300);
    until("kubectl shows no backlog", async || {
        let row = audit.kubectl("get subscriptions.sagamesh.io --no-headers").await;
        Vec::from_iter(row.split_whitespace()).join(" ").starts_with("compliance accounts.bank 0 0 True Flowing")
    })
    .await;

    bank.kubectl("delete topic accounts").await;
    audit.condition("subscription/compliance", "Ready", "NotShared").await;
    audit
        .apply(&[saga(
            "forger",
            "{steps: [{name: forge, kind: pivot, action: {publish: {topic: accounts.bank, type: T}}}]}",
        )])
        .await;
    audit.condition("saga/forger", "Ready", "NotShared").await;
    let refusal = audit.try_apply(&resource("Subscription", "empty", "{topic: accounts}")).await.unwrap_err();
    assert!(refusal.contains("needs either deliver or start"), "{refusal}");
    let stranger = "printf 'CONNECT {}\\r\\nPING\\r\\n' | nc -w 5 sagamesh-nats.sagamesh 4222; true";
    assert!(bank.exec("deploy/client", stranger).await.contains("Authorization Violation"));
    tokio::join!(bank.delete(), audit.delete());
}
