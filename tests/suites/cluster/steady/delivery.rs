//! The food-delivery example.

use sagamesh_tests::{client::metric, dev::resource};

use super::*;

const DELIVERY: Namespace = Namespace("delivery");

/// The sum over the customers' gateway's pods.
async fn counted(series: &str) -> f64 {
    let mut sum = 0.0;
    for pod in DELIVERY.pods("sagamesh.io/gateway=customers").await {
        sum += metric(
            &DELIVERY.exec("deploy/client", &format!("curl -sS {}:7412/metrics", pod["status"]["podIP"])).await,
            series,
        );
    }
    sum
}

#[tokio::test]
async fn notifications_move_out_and_back_under_load_and_the_mirror_finds_the_planted_bug() {
    sh("kubectl apply -f examples/delivery/manifests").await;
    DELIVERY.apply(&[client()]).await;
    DELIVERY.condition("apigateway/customers", "Ready", "Serving").await;
    assert_eq!(
        DELIVERY.get("apigateway/customers").await["status"]["address"],
        "http://customers-gateway.delivery.svc"
    );
    let bearer = async |path: &str| {
        DELIVERY.until_status(&format!("customers-gateway/tokens/{path}"), "200").await;
        format!(
            "Authorization: Bearer {}",
            DELIVERY.exec("deploy/client", &format!("curl -sS customers-gateway/tokens/{path}")).await
        )
    };
    let (customer, courier) = (bearer("customers/c1").await, bearer("couriers/r1").await);

    let cart = r#"--json '{"menu": "lunch", "dishes": ["d1", "d2"]}'"#;
    let checkout = format!("customers-gateway/checkout -H '{customer}' -H 'Idempotency-Key: k' {cart}");
    DELIVERY.until_status(&checkout, "200").await;
    let run = DELIVERY.curl(&checkout).await;
    let id = run["id"].as_str().unwrap();
    assert_eq!(run["output"]["amount"], 1850);
    assert_eq!(DELIVERY.status(&format!("couriers-gateway/deliveries -H '{customer}'")).await, "401");
    assert_eq!(DELIVERY.status(&format!("-X PUT couriers-gateway/deliveries/{id} -H '{courier}'")).await, "200");
    assert_eq!(DELIVERY.status("monolith/deliveries").await, "403 forbidden");
    let order = DELIVERY.curl(&format!("customers-gateway/orders/{id} -H '{customer}'")).await;
    assert_eq!(order, json!({"courier": "r1", "dishes": ["Lentil soup", "Mushroom pie"]}));

    // The new service shouts, which tells who answered.
    let moved = async || {
        let script = "for n in $(seq 60); do curl -sS customers-gateway/notifications -H \"Authorization: Bearer $(curl -sS customers-gateway/tokens/customers/c$n)\"; done";
        DELIVERY.exec("deploy/client", script).await.matches("PLACED").count()
    };
    let script = format!(
        "for n in $(seq 2 60); do curl -sS customers-gateway/checkout {cart} -H \"Authorization: Bearer $(curl -sS customers-gateway/tokens/customers/c$n)\"; done"
    );
    DELIVERY.exec("deploy/client", &script).await;
    let pods = DELIVERY.kubectl("get pods -l sagamesh.io/gateway -o name").await;
    let stream = format!("customers-gateway 'GET /notifications' --header '{customer}'");
    let moves = async {
        until("the mirror has found it", async || {
            counted(r#"sagamesh_gateway_mirrored_total{gateway="delivery/customers",outcome="different""#).await > 0.0
        })
        .await;
        for (percent, expected) in [(0, 0..=0), (10, 1..=15), (100, 60..=60), (0, 0..=0)] {
            sh(&format!("examples/delivery/strangle {percent}")).await;
            until(&format!("{percent}% have moved"), async || expected.contains(&moved().await)).await;
        }
        assert!(
            DELIVERY
                .kubectl("logs -l sagamesh.io/gateway=customers --tail=-1")
                .await
                .contains(r#""difference":"body[0]""#)
        );
        assert_eq!(DELIVERY.kubectl("get pods -l sagamesh.io/gateway -o name").await, pods);
        DELIVERY.kubectl("rollout restart deployment/customers-gateway; kubectl -n delivery rollout status deployment/customers-gateway").await;
    };
    let outcomes = DELIVERY.under_load(&[&stream], moves).await;
    eprintln!("requests while notifications moved: {}", outcomes[0]);
    assert_eq!(kinds(&outcomes[0]), ["200"]);

    let routes = "routes: [{backends: [{name: catalog}]}]";
    DELIVERY.apply(&[service("taken-gateway", "catalog", json!({})), resource("ApiGateway", "taken", routes)]).await;
    DELIVERY.condition("apigateway/taken", "Ready", "NameTaken").await;
    DELIVERY.kubectl("delete apigateway couriers").await;
    until("what it owned is gone", async || {
        DELIVERY
            .kubectl("get deployments,services,serviceaccounts -l sagamesh.io/gateway=couriers -o name")
            .await
            .is_empty()
    })
    .await;
    DELIVERY.delete().await;
}
