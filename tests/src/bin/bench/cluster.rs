//! The installed operator and an injected sidecar, as the test cluster grows.

use futures::future::join_all;
use sagamesh_tests::{
    kubernetes::{self, Namespace, client, document, echo, service, sh, without_sidecar, workload},
    process::{attempt, command},
    repository,
};
use serde_json::json;

use crate::stage::Stage;

pub const CLUSTER: &str = "A growing cluster";
pub const FEW: &str = "3 Services";
pub const MANY: &str = "2,003 Services";
pub const SIDECAR: &str = "A sidecar that calls three (private MiB)";
const STREAMS: &str = "2,003 Services and 1,000 sidecar streams";
const OPERATOR: &str = "The operator (private MiB)";
const SERVICES: usize = 2000;
const CALLED: [&str; 3] = ["one", "two", "three"];

pub async fn measure(stage: &Stage) {
    if attempt(&mut kubernetes::cluster("possible"), "").await.is_err() {
        return stage.note_missing("the test cluster");
    }
    let built = std::env::current_exe().unwrap().with_file_name("");
    attempt(command(repository().join("tests/cluster/start")).arg(built), "").await.unwrap();
    kubernetes::helm("charts/sagamesh", "--create-namespace").await;
    let namespace = Namespace::injected("bench").await;
    let called = CALLED.map(|name| service(name, "echo", json!({}))).concat();
    namespace.apply(&[client(), echo("echo", 1), called, workload("streams", 1, json!({}), without_sidecar())]).await;

    sidecar_size(stage, &namespace, FEW).await;
    let batch = |part| Vec::from_iter((part..SERVICES).step_by(8).map(unused_service)).concat();
    for created in join_all((0..8).map(async |part| namespace.try_create(&batch(part)).await)).await {
        created.unwrap();
    }
    sidecar_size(stage, &namespace, MANY).await;
    streams(stage, &namespace).await;
    attempt(&mut kubernetes::cluster("down"), "").await.unwrap();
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

async fn first_pod(namespace: &Namespace, selector: &str) -> String {
    namespace.pods(selector).await[0]["metadata"]["name"].as_str().unwrap().into()
}

async fn operator_size() -> f64 {
    let pod = first_pod(&Namespace("sagamesh"), "app.kubernetes.io/name=sagamesh-operator").await;
    kubernetes::private_mib(&pod, "sagamesh-operator").await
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
    stage.report.record(CLUSTER, row, OPERATOR, operator_size().await);
}

/// Times each change from before its request to the API server until the last stream has it. There is one node, and so
/// one clock.
async fn streams(stage: &Stage, namespace: &Namespace) {
    let (pod, rounds) = (first_pod(namespace, "app=streams").await, stage.options.rounds);
    let token = format!("create token default --audience sagamesh --bound-object-kind Pod --bound-object-name {pod}");
    let token = namespace.kubectl(&token).await;
    let roots = r#"{.items[0].spec.initContainers[*].env[?(@.name=="SAGAMESH_ROOTS")].value}"#;
    let roots = namespace.kubectl(&format!("get pods -l app=client -o jsonpath='{roots}'")).await;
    let follow = format!("rig streams --token {} --roots='{roots}' --count 1000", token.trim());
    let follow = format!("{follow} unused-0 unused-1 unused-2");
    let seen = async |port: u32| -> f64 {
        let script = format!("until [ -s /tmp/{port} ]; do sleep 0.5; done; cat /tmp/{port}");
        namespace.exec(&pod, &script).await.parse().unwrap()
    };
    let change = async {
        seen(8000).await;
        for port in 8001..=8000 + rounds {
            let patch = json!({"ports": [{"name": "http", "port": port}]});
            let script = format!(
                "socket=$(mktemp -u); kubectl proxy --unix-socket $socket >/dev/null & trap 'kill $!' EXIT
                 api() {{ curl -fs -o /dev/null --unix-socket $socket localhost/apis/discovery.k8s.io/v1/\"$@\"; }}
                 until api ''; do sleep 0.1; done; date +%s.%N
                 api namespaces/bench/endpointslices/unused-0 -XPATCH -HContent-Type:application/merge-patch+json \
                   -d '{patch}'; sleep 1"
            );
            let sent: f64 = sh(&script).await.trim().parse().unwrap();
            stage.report.record(CLUSTER, STREAMS, OPERATOR, operator_size().await);
            stage.report.record(
                CLUSTER,
                STREAMS,
                "An endpoint change reaches all (ms)",
                (seen(port).await - sent) * 1e3,
            );
        }
        namespace.exec(&pod, "touch /tmp/enough").await;
    };
    tokio::join!(namespace.exec(&pod, &follow), change);
}
