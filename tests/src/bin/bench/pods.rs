//! The installed operator with ten thousand pods. Kubernetes has each as an object, and checks each one's own token, but no
//! node runs them: `rig streams` stands in for their sidecars.

use std::{
    net::Ipv4Addr,
    path::Path,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use sagamesh_crds::namespace::SIDECAR_LABEL;
use sagamesh_tests::{
    eventually,
    kubernetes::{self, Namespace, client, name, sh, without_sidecar, workload},
    process::{Process, attempt},
};
use serde_json::{Value, json};
use tokio::net::UnixStream;

use crate::{
    cluster::{first_pod, operator_pod},
    stage::Stage,
};

pub const PODS: &str = "10,000 pods";
pub const ROW: &str = "Each watches 10 Services of 100 endpoints";
pub const MEMORY: &str = "The operator's peak memory (MiB)";
pub const CHANGE: &str = "An endpoint change reaches all (ms)";
pub const RESTART: &str = "From deleting the operator's pod until all are served (s)";
const SERVICES: usize = 100;
const ENDPOINTS: usize = 100;
const WATCHED: usize = 10;
const NAMESPACE: &str = "many";
/// kube-proxy leaves the Services with this label alone.
const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";

/// One connection to the API server. kubectl would take minutes for so many requests.
struct Api(SendRequest<Full<Bytes>>);

impl Api {
    async fn connect(socket: &Path) -> Self {
        let stream = eventually("kubectl listens", async || UnixStream::connect(socket).await.ok()).await;
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn send(&mut self, method: &str, resource: &str, body: Value) -> Value {
        let group = if resource.starts_with("endpointslices") { "apis/discovery.k8s.io" } else { "api" };
        let kind = if method == "PATCH" { "application/json-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).header("host", "localhost").header("content-type", kind);
        let request = request.uri(format!("/{group}/v1/namespaces/{NAMESPACE}/{resource}"));
        self.0.ready().await.unwrap();
        let response = self.0.send_request(request.body(body.to_string().into()).unwrap()).await.unwrap();
        let (status, body) = (response.status(), response.collect().await.unwrap().to_bytes());
        assert!(status.is_success(), "{method} {resource}: {}", body.escape_ascii());
        serde_json::from_slice(&body).unwrap()
    }

    /// Returns a token for each of its pods. Their addresses are set aside for benchmarks, and nothing dials them.
    async fn create_service(&mut self, number: usize) -> Vec<String> {
        let (service, mut endpoints, mut tokens) = (format!("service-{number}"), Vec::new(), Vec::new());
        for host in 1..=ENDPOINTS {
            let (name, address) = (format!("{service}-{host}"), Ipv4Addr::new(198, 18, number as u8, host as u8));
            let pod = json!({"metadata": {"name": name, "labels": {"app": service, SIDECAR_LABEL: "redirect"}},
                "spec": {"schedulerName": "none", "containers": [{"name": "app", "image": "none"}]}});
            let uid = self.send("POST", "pods", pod).await["metadata"]["uid"].take();
            let status = json!([{"op": "add", "path": "/status/podIP", "value": address}]);
            self.send("PATCH", &format!("pods/{name}/status"), status).await;
            let bound = json!({"audiences": ["sagamesh"], "boundObjectRef": {"kind": "Pod", "name": name, "uid": uid}});
            let token = self.send("POST", "serviceaccounts/default/token", json!({"spec": bound})).await;
            tokens.push(token["status"]["token"].as_str().unwrap().into());
            let target = json!({"kind": "Pod", "namespace": NAMESPACE, "name": name, "uid": uid});
            endpoints.push(json!({"addresses": [address], "targetRef": target}));
        }
        let labels = json!({"kubernetes.io/service-name": service, OTHER_PROXY: "none"});
        let metadata = json!({"name": service, "labels": labels});
        let ports = |port| json!([{"name": "http", "port": port}]);
        self.send("POST", "services", json!({"metadata": metadata, "spec": {"ports": ports(80)}})).await;
        let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": ports(8080), "endpoints": endpoints});
        self.send("POST", "endpointslices", slice).await;
        tokens
    }
}

/// A line for each pod. All watch the first Service, so that a change to it has to reach every one of them.
async fn create_pods(socket: &Path) -> Vec<String> {
    const CONNECTIONS: usize = 10;
    let create = async |first| {
        let (mut api, mut tokens) = (Api::connect(socket).await, Vec::new());
        for number in (first..SERVICES).step_by(CONNECTIONS) {
            tokens.extend(api.create_service(number).await);
        }
        tokens
    };
    let line = |(pod, token)| {
        let others = (1..WATCHED).map(|other| format!(" service-{}", 1 + (pod + other) % (SERVICES - 1)));
        format!("{token} service-0{}\n", String::from_iter(others))
    };
    join_all((0..CONNECTIONS).map(create)).await.into_iter().flatten().enumerate().map(line).collect()
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// The pods that run `rig streams`. There are two, since one address may have only half of the operator's connections.
struct Sidecars {
    namespace: Namespace,
    pods: Vec<String>,
}

impl Sidecars {
    async fn start(lines: &[String]) -> Self {
        let namespace = Namespace::injected("bench").await;
        namespace.apply(&[client(), workload("streams", 2, json!({"readinessProbe": null}), without_sidecar())]).await;
        let roots = r#"{.spec.initContainers[*].env[?(@.name=="SAGAMESH_ROOTS")].value}"#;
        let injected = first_pod(&namespace, "app=client").await;
        let roots = namespace.kubectl(&format!("get pod {injected} -o jsonpath='{roots}'")).await;
        let pods = Vec::from_iter(namespace.pods("app=streams").await.iter().map(|pod| name(pod).to_owned()));
        let script = format!("cat >/tmp/pods; rig streams --roots='{roots}' /tmp/pods </dev/null >/tmp/log 2>&1 &");
        for (pod, lines) in pods.iter().zip(lines.chunks(lines.len() / 2)) {
            let exec = ["kubectl", "-n", namespace.0, "exec", "-i", pod, "--", "sh", "-c", &script];
            attempt(kubernetes::cluster("run").args(exec), &lines.concat()).await.unwrap();
        }
        Self { namespace, pods }
    }

    /// When the last stream had come to see this many endpoints, after `since`. The nodes share one clock.
    async fn all_see(&self, endpoints: usize, since: f64) -> f64 {
        let newer = format!("awk '$1 == {endpoints} && $2 > {since} {{print $2; exit}}' /tmp/seen 2>/dev/null");
        let script = format!("until {newer} | grep .; do sleep 0.5; done");
        let times = join_all(self.pods.iter().map(|pod| self.namespace.exec(pod, &script))).await;
        times.iter().map(|time| time.trim().parse().unwrap()).fold(since, f64::max)
    }
}

pub async fn measure(stage: &Stage) {
    // Thousands of streams share each address, so new connections would meet what the cluster's node remembers of others to
    // the last operator's pod, and be sent there. Pods that have addresses of their own do not.
    sh("sysctl net.netfilter.nf_conntrack_tcp_timeout_{syn_sent,last_ack}=1").await;
    Namespace::labelled(NAMESPACE, "sagamesh.io/inject=disabled").await;
    let socket = stage.directory().join("api");
    let _proxy = Process::spawn(kubernetes::cluster("run").args(["kubectl", "proxy", "--unix-socket"]).arg(&socket));
    let (sidecars, began) = (Sidecars::start(&create_pods(&socket).await).await, now());
    let record = |figure, value| stage.report.record(PODS, ROW, figure, value);
    record("All are served for the first time (s)", sidecars.all_see(ENDPOINTS, began).await - began);
    for round in 1..=stage.options.rounds as usize {
        let pod = operator_pod().await;
        record(MEMORY, kubernetes::peak_mib(&pod, "sagamesh-operator").await);
        let deleted_at = now();
        Namespace("sagamesh").kubectl(&format!("delete pod {pod} --wait=false")).await;
        record(RESTART, sidecars.all_see(ENDPOINTS + 1 - round, deleted_at).await - deleted_at);

        let (mut api, sent_at) = (Api::connect(&socket).await, now());
        let unready =
            json!([{"op": "add", "path": format!("/endpoints/{round}/conditions"), "value": {"ready": false}}]);
        api.send("PATCH", "endpointslices/service-0", unready).await;
        // Asking the pods takes two kubectls, which would compete with what is measured.
        tokio::time::sleep(Duration::from_secs(2)).await;
        record(CHANGE, (sidecars.all_see(ENDPOINTS - round, sent_at).await - sent_at) * 1e3);
    }
}
