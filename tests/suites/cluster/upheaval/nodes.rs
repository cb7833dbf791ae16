//! The operator's node loses its power, or its network.

use super::*;
use crate::orders;

async fn ready_operators_on(node: &str) -> usize {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let pods = OPERATOR.pods(OPERATORS).await;
    let on_node = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node);
    on_node.filter(|pod| pod["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_ready))).count()
}

/// Deletes one pod, so that its successor goes to the worker.
async fn move_to_worker(namespace: &Namespace, selector: &str, deployment: &str) {
    let pod = name(&namespace.pods(selector).await[0]).to_owned();
    sh("kubectl cordon node; kubectl uncordon worker").await;
    namespace.kubectl(&format!("delete pod {pod}")).await;
    namespace.kubectl(&format!("rollout status deployment {deployment} --timeout=90s")).await;
    sh("kubectl cordon worker; kubectl uncordon node").await;
    assert_eq!(namespace.pods(selector).await.iter().filter(|pod| pod["spec"]["nodeName"] == "worker").count(), 1);
}

async fn lose_worker(how: &str, replicas: usize) {
    worker(how).await;
    let began = Instant::now();
    until("the other node has every operator", async || ready_operators_on("node").await == replicas).await;
    println!("{how}: the operator was replaced after {:.0?}", began.elapsed());
}

#[tokio::test]
async fn on_sqlite_the_operator_comes_back_on_another_node_without_a_person() {
    shop::add_client_on_the_first_node().await;
    move_to_worker(&OPERATOR, OPERATORS, "sagamesh-operator").await;
    operator_is_ready().await;
    SHOP.apply(&[policy("nothing", "timeout: 2s")]).await;
    let power_cut = async {
        let outcomes = SHOP.under_load(&["inventory 'GET /stock/any'"], lose_worker("power-off", 1)).await;
        assert_eq!(kinds(&outcomes[0]), ["200"], "calls that never needed the operator: {outcomes:?}");
        // A connection to the lost pod would not be refused, but hang.
        if let Err(refusal) = SHOP.try_apply(&policy("nothing", "timeout: 1s")).await {
            assert!(!refusal.contains("deadline exceeded"), "{refusal}");
        }
        // Its old pod is still Terminating.
        operator_is_ready().await;
        SHOP.kubectl("rollout restart deployment payments; kubectl -n shop rollout status deployment payments").await;
    };
    assert_eq!(orders::during("power-sqlite", power_cut).await, Vec::<Value>::new());
    worker("power-on").await;
    SHOP.kubectl("delete circuitpolicy nothing").await;
}

#[tokio::test]
async fn on_postgres_a_replica_loses_its_power_and_another_is_cut_off_and_comes_back() {
    let namespace = Namespace::labelled("nodes", "a=b").await;
    namespace.apply(&[postgres(json!({}))]).await;
    OPERATOR
        .kubectl("create secret generic nodes --from-literal=url=postgres://postgres@postgres.nodes/postgres")
        .await;
    helm(CHART, "--set store.postgres.urlFrom.name=nodes --wait-for-jobs").await;
    shop::add_client_on_the_first_node().await;

    move_to_worker(&OPERATOR, OPERATORS, "sagamesh-operator").await;
    assert_eq!(orders::during("power-postgres", lose_worker("power-off", 2)).await, Vec::<Value>::new());
    worker("power-on").await;

    // What is cut off goes on running: a replica that believes in its runs, and a payments pod with calls in hand.
    move_to_worker(&OPERATOR, OPERATORS, "sagamesh-operator").await;
    move_to_worker(&SHOP, "app=payments", "payments").await;
    let partition = async {
        lose_worker("cut", 2).await;
        worker("heal").await;
        until("the old replica has stopped", async || operators().await.len() == 2).await;
    };
    for run in orders::during("partition", partition).await {
        println!("flagged: {} {}", phase(&run), run["reason"]);
    }
    SHOP.kubectl("delete pod -l app=payments --field-selector spec.nodeName=worker").await;
    helm(CHART, "").await;
    resume().await;
    namespace.delete().await;
}
