//! The example, and the resources as kubectl shows them.

use sagamesh_tests::{binary, client::metric};

use super::*;
use crate::shop::{self, SHOP};

#[tokio::test]
async fn a_good_and_a_declined_checkout_started_by_saga_runs() {
    shop::add_client().await;
    sh("kubectl apply -f examples/checkout/runs.yaml").await;
    SHOP.kubectl("wait --for=condition=Complete sagarun/good-order --timeout=90s").await;
    SHOP.kubectl("wait --for=condition=Failed sagarun/declined-order --timeout=90s").await;

    assert_eq!((shop::card("card-1").await, shop::card("declined-1").await), ((7500, 1), (10_000, 0)));
    assert_eq!(shop::stock("kettle").await, 98);
    assert_eq!(SHOP.curl("http://coupons/coupons/SPRING").await, json!({"usedBy": null}));
    let tracking = &SHOP.get("sagarun good-order").await["status"]["output"]["tracking"];
    assert_eq!(
        SHOP.curl("http://orders/orders/good-order").await,
        json!({"status": "confirmed", "details": {"tracking": tracking}})
    );
    assert_eq!(SHOP.curl("http://orders/orders/declined-order").await["status"], "cancelled");

    assert!(SHOP.kubectl("get sagamesh").await.contains("Compensated   step charge was rejected: 402"));
    until("there is an Event", async || {
        SHOP.kubectl("events --for sagarun/declined-order").await.contains("Compensated")
    })
    .await;
    let described = sh(&format!("{} describe checkout good-order -n shop", binary("sagamesh").display())).await;
    assert!(described.contains("POST payments/charges") && !described.contains("no sidecar"), "{described}");
    let edit = SHOP.try_kubectl(r#"patch sagarun good-order --type=merge -p '{"spec": {"saga": "other"}}'"#).await;
    assert!(edit.unwrap_err().contains("its spec cannot change"));
}

#[tokio::test]
async fn a_good_and_a_declined_checkout_started_over_http() {
    shop::add_client().await;
    for (id, card, phase, money, stock) in
        [("lamp", "card-2", "Completed", (7500, 1), 98), ("vase", "declined-2", "Compensated", (10_000, 0), 100)]
    {
        assert_eq!(shop::check_out(id, card, 50).await["phase"], phase);
        assert_eq!((shop::card(card).await, shop::stock(id).await), (money, json!(stock)));
    }
}

#[tokio::test]
async fn one_key_sent_fifty_times_at_once_over_both_replicas_charges_once() {
    shop::add_client().await;
    let charge = json!({"order": "gift", "card": "slow-50", "amount": 100});
    let outcomes = &SHOP
        .load(&format!("payments 'POST /charges' --clients 50 --calls 1 --key gift --body '{charge}'"))
        .await["outcomes"];
    assert_eq!((outcomes, shop::card("slow-50").await), (&json!({"201": 1, "201 replayed": 49}), (9900, 1)));

    let replicas = SHOP.pods("app=payments").await;
    assert_eq!(replicas.len(), 2);
    for replica in replicas {
        let metrics =
            SHOP.exec("deploy/client", &format!("curl -sS {}:7412/metrics", replica["status"]["podIP"])).await;
        assert!(
            metric(&metrics, r#"sagamesh_keyed_requests_total{destination="shop/payments",outcome="replayed""#) > 0.0,
            "{metrics}"
        );
    }
}

#[tokio::test]
async fn kubectl_apply_refuses_what_check_refuses() {
    let namespace = Namespace::injected("refusals").await;
    for (manifest, expected) in [
        (
            saga("s", "steps: [{name: charge, action: {url: 'http://payments/charges'}}]"),
            "step \"charge\": changes something and has no compensate; add one",
        ),
        (
            saga("s", "steps: [{name: mail, kind: pivot, action: {url: 'https://mail.example/'}}]"),
            "add it to the chart's egress.allow",
        ),
        (saga("s", "steps: [{name: a, kind: pivot, action: {url: 'http://a/', retries: 3}}]"), "unknown field"),
        (saga("s", "steps:\n- name: a\n  when: !has(input.a)\n  await: {signal: s}"), "step \"a\""),
        (resource("CircuitPolicy", "p", "targetRef: {name: a}\nretry:"), "{} for a section's defaults"),
        (policy("a", "timeout: 10 seconds"), "is not a duration"),
    ] {
        let refusal = namespace.try_apply(&manifest).await.expect_err(&manifest);
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert!(sh("kubectl explain saga.spec.steps.probe").await.contains("whether the action happened"));
    namespace.delete().await;
}

#[tokio::test]
async fn statuses_say_what_is_missing_and_a_saga_run_waits_for_its_saga() {
    let namespace = Namespace::injected("statuses").await;
    let second = resource("CircuitPolicy", "younger", "targetRef: {name: a}");
    let run = |name, input| resource("SagaRun", name, &format!("{{saga: s, input: {input}}}"));
    namespace
        .apply(&[policy("a", ""), second, policy("sticky", ""), run("early", "{id: 1}"), run("wrong", "{}")])
        .await;
    namespace.condition("circuitpolicy/a", "Ready", "ServiceNotFound").await;
    namespace.condition("sagarun/early", "Ready", "SagaNotFound").await;

    let steps = "{inputSchema: {required: [id]}, retention: 1s, steps: [{name: a, when: 'false', kind: \
        pivot, action: {url: 'http://typo/'}}]}";
    namespace
        .apply(&[
            service("a", "a", json!({})),
            service("sticky", "a", json!({"sessionAffinity": "ClientIP"})),
            saga("s", steps),
        ])
        .await;
    assert_eq!(namespace.condition("circuitpolicy/a", "Ready", "Accepted").await["status"], "True");
    assert!(
        namespace.condition("circuitpolicy/younger", "Ready", "Conflict").await["message"]
            .as_str()
            .unwrap()
            .contains("CircuitPolicy a")
    );
    namespace.condition("circuitpolicy/sticky", "Ready", "LeftToKubeProxy").await;
    namespace.condition("saga/s", "ServicesFound", "ServiceNotFound").await;
    namespace.condition("sagarun/early", "Complete", "Completed").await;
    namespace.condition("sagarun/wrong", "Failed", "InvalidInput").await;
    namespace.delete().await;
}
