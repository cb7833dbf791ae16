//! The installed operator and an injected sidecar, as the test cluster grows.

use futures::future::join_all;
use sagamesh_tests::{
    kubernetes::{self, Namespace, client, document, echo, service},
    process::{attempt, command},
    repository,
};
use serde_json::json;

use crate::stage::Stage;

pub const CLUSTER: &str = "A growing cluster";
pub const FEW: &str = "3 Services";
pub const MANY: &str = "2,003 Services";
pub const SIDECAR: &str = "A sidecar that calls three (private MiB)";
const OPERATOR: &str = "The operator (private MiB)";
const SERVICES: usize = 2000;
const CALLED: [&str; 3] = ["one", "two", "three"];

/// Measures something on a new cluster with the operator installed.
pub async fn on_new_cluster(stage: &Stage, measure: impl AsyncFn(&Stage)) {
    if attempt(&mut kubernetes::cluster("possible"), "").await.is_err() {
        return stage.note_missing("the test cluster");
    }
    let built = std::env::current_exe().unwrap().with_file_name("");
    attempt(command(repository().join("tests/cluster/start")).arg(built), "").await.unwrap();
    kubernetes::helm("charts/sagamesh", "--create-namespace").await;
    measure(stage).await;
    attempt(&mut kubernetes::cluster("down"), "").await.unwrap();
}

pub async fn measure(stage: &Stage) {
    let namespace = Namespace::injected("bench").await;
    let called = CALLED.map(|name| service(name, "echo", json!({}))).concat();
    namespace.apply(&[client(), echo("echo", 1), called]).await;

    sidecar_size(stage, &namespace, FEW).await;
    let batch = |part| Vec::from_iter((part..SERVICES).step_by(8).map(unused_service)).concat();
    for created in join_all((0..8).map(async |part| namespace.try_create(&batch(part)).await)).await {
        created.unwrap();
    }
    sidecar_size(stage, &namespace, MANY).await;
}

/// With three endpoints, at addresses that are set aside for benchmarks and that nothing dials.
fn unused_service(number: usize) -> String {
    let name = format!("unused-{number}");
    let endpoints =
        [0, 1, 2].map(|pod| json!({"addresses": [format!("198.18.{}.{}", number / 80, number % 80 * 3 + pod + 1)]}));
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    service(&name, "", json!({"selector": null}))
        + &document(json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
            "addressType": "IPv4", "ports": [{"name": "http", "port": 8000}], "endpoints": endpoints}))
}

pub async fn first_pod(namespace: &Namespace, selector: &str) -> String {
    namespace.pods(selector).await[0]["metadata"]["name"].as_str().unwrap().into()
}

pub async fn operator_pod() -> String {
    first_pod(&Namespace("sagamesh"), "app.kubernetes.io/name=sagamesh-operator").await
}

async fn sidecar_size(stage: &Stage, namespace: &Namespace, row: &'static str) {
    for _ in 0..stage.options.rounds {
        namespace.kubectl("rollout restart deployment/client").await;
        namespace.kubectl("rollout status deployment/client --timeout=150s").await;
        let pod = first_pod(namespace, "app=client").await;
        for name in CALLED {
            let outcomes = namespace.exec(&pod, &format!("rig load {name} 'GET /' --calls 10")).await;
            assert!(outcomes.contains(r#"{"200":40}"#), "{outcomes}");
        }
        stage.report.record(CLUSTER, row, SIDECAR, kubernetes::private_mib(&pod, "sagamesh-sidecar").await);
    }
    stage.report.record(
        CLUSTER,
        row,
        OPERATOR,
        kubernetes::private_mib(&operator_pod().await, "sagamesh-operator").await,
    );
}
