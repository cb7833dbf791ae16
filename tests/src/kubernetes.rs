//! kubectl and helm, on the test cluster and no other.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    eventually,
    process::{attempt, command, succeed},
    repository, until,
};

pub const TOOLS: &str = "localhost/sagamesh-tools:1";

pub fn cluster(verb: &str) -> Command {
    let mut cluster = command(repository().join("tests/cluster/local"));
    cluster.arg(verb).current_dir(repository());
    cluster
}

/// A shell command, with the cluster's kubeconfig.
pub async fn try_sh(script: &str) -> Result<String, String> {
    attempt(cluster("run").args(["bash", "-euo", "pipefail", "-c", script]), "").await
}

pub async fn sh(script: &str) -> String {
    try_sh(script).await.unwrap_or_else(|output| panic!("{script}\n{output}"))
}

/// Runs a command, with `$id` set to the one process of this program in this pod.
async fn on_process(pod: &str, program: &str, action: &str) -> String {
    let script = format!(
        "for id in $(pgrep -f ^/usr/local/bin/{program}); do grep -qxz HOSTNAME={pod} /proc/$id/environ \
         && exec {action}; done; false"
    );
    succeed(cluster("run").args(["bash", "-c", &script])).await
}

pub async fn kill(pod: &str, program: &str) {
    on_process(pod, program, "kill -9 $id").await;
}

/// Without the program's own pages, which all pods of a node share.
pub async fn private_mib(pod: &str, program: &str) -> f64 {
    status_mib(pod, program, "RssAnon").await
}

pub async fn peak_mib(pod: &str, program: &str) -> f64 {
    status_mib(pod, program, "VmHWM").await
}

async fn status_mib(pod: &str, program: &str, field: &str) -> f64 {
    let kib = on_process(pod, program, &format!("awk '/^{field}/ {{print $2}}' /proc/$id/status")).await;
    kib.trim().parse::<f64>().unwrap() / 1024.0
}

pub async fn helm(chart: &str, settings: &str) {
    let values = format!("--reset-values --set gateway.enabled=false {settings}");
    sh(&format!("helm upgrade --install sagamesh {chart} -n sagamesh --wait {values}")).await;
    operator_is_ready().await;
}

pub async fn operator_is_ready() {
    let probe = "kubectl create --dry-run=server -f examples/checkout/runs.yaml -o name 2>&1 | grep -v -i webhook";
    until("the webhooks answer", async || try_sh(&format!("{{ {probe} || true; }} | grep -q .")).await.is_ok()).await;
}

pub struct Namespace(pub &'static str);

impl Namespace {
    pub async fn injected(name: &'static str) -> Self {
        Self::labelled(name, "sagamesh.io/inject=enabled").await
    }

    pub async fn labelled(name: &'static str, labels: &str) -> Self {
        sh(&format!(
            "kubectl delete namespace {name} --ignore-not-found; kubectl create namespace \
            {name}; kubectl label namespace {name} {labels}"
        ))
        .await;
        let namespace = Self(name);
        until("pods can be created", async || namespace.try_kubectl("get serviceaccount default").await.is_ok()).await;
        namespace
    }

    pub async fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        try_sh(&format!("kubectl -n {} {arguments}", self.0)).await
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        sh(&format!("kubectl -n {} {arguments}", self.0)).await
    }

    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json")).await).unwrap()
    }

    async fn pipe(&self, verb: &[&str], manifests: &str) -> Result<String, String> {
        attempt(cluster("run").args(["kubectl", "-n", self.0]).args(verb).args(["-f", "-"]), manifests).await
    }

    pub async fn try_apply(&self, manifests: &str) -> Result<String, String> {
        self.pipe(&["apply"], manifests).await
    }

    pub async fn try_create(&self, manifests: &str) -> Result<String, String> {
        self.pipe(&["create", "--validate=false"], manifests).await
    }

    /// Puts back an object as it was saved, whether or not there is one of its name.
    pub async fn replace(&self, saved: &str) {
        self.pipe(&["replace", "--force"], saved).await.unwrap();
    }

    /// Also waits until its Deployments have rolled out.
    pub async fn apply(&self, manifests: &[String]) {
        self.try_apply(&manifests.concat()).await.unwrap_or_else(|refusal| panic!("{refusal}"));
        if manifests.concat().contains("Deployment") {
            self.kubectl("rollout status deployment --timeout=150s").await;
        }
    }

    /// Those that are not being deleted.
    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        let all = self.get(&format!("pods -l {selector}")).await;
        all["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .cloned()
            .collect()
    }

    /// The ids of the sidecars' containers, which change when one restarts.
    pub async fn sidecars(&self) -> String {
        self.kubectl("get pods -o jsonpath='{.items[*].status.initContainerStatuses[*].containerID}'").await
    }

    /// `place` is a pod, or `deploy/NAME`.
    pub async fn try_exec(&self, place: &str, script: &str) -> Result<String, String> {
        attempt(cluster("run").args(["kubectl", "-n", self.0, "exec", "-q", place, "--", "sh", "-c", script]), "").await
    }

    pub async fn exec(&self, place: &str, script: &str) -> String {
        self.try_exec(place, script).await.unwrap_or_else(|output| panic!("{script}\n{output}"))
    }

    /// From the Deployment `client`.
    pub async fn curl(&self, arguments: &str) -> Value {
        let text = self.exec("deploy/client", &format!("curl -gsS -m 60 {arguments}")).await;
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("curl {arguments}: {text}"))
    }

    /// The status and Sagamesh's error, if any. `000` is no response.
    pub async fn status_from(&self, place: &str, arguments: &str) -> String {
        let script =
            format!("curl -gs -m 60 -o /dev/null -w '%{{http_code}} %header{{sagamesh-error}}' {arguments}; true");
        self.exec(place, &script).await.trim().into()
    }

    pub async fn status(&self, arguments: &str) -> String {
        self.status_from("deploy/client", arguments).await
    }

    pub async fn until_status(&self, arguments: &str, expected: &str) {
        until(&format!("{arguments} gets {expected}"), async || self.status(arguments).await == expected).await;
    }

    pub async fn load(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.exec("deploy/client", &format!("rig load {arguments}")).await).unwrap()
    }

    /// Keeps calls going, one stream for each set of arguments, from before `work` begins until it has ended.
    pub async fn under_load(&self, streams: &[&str], work: impl Future<Output = ()>) -> Vec<Value> {
        let flag = format!("/tmp/{}", fastrand::u64(..));
        let loads = streams
            .iter()
            .map(async |arguments| self.load(&format!("{arguments} --until {flag}")).await["outcomes"].take());
        let control = async {
            self.exec("deploy/client", &format!("until [ -e {flag}.started ]; do sleep 0.1; done")).await;
            work.await;
            self.exec("deploy/client", &format!("touch {flag}")).await;
        };
        tokio::join!(futures::future::join_all(loads), control).0
    }

    pub async fn condition(&self, what: &str, name: &str, reason: &str) -> Value {
        eventually(&format!("{what} has {name}: {reason}"), async || {
            let object = self.get(what).await;
            let is_it = |condition: &&Value| {
                condition["type"] == name
                    && condition["reason"] == reason
                    && condition["observedGeneration"] == object["metadata"]["generation"]
            };
            object["status"]["conditions"].as_array()?.iter().find(is_it).cloned()
        })
        .await
    }

    pub async fn delete(self) {
        sh(&format!("kubectl delete namespace {} --wait=false", self.0)).await;
    }
}

/// The ways in which the calls of a load ended.
pub fn kinds(outcomes: &Value) -> Vec<&str> {
    outcomes.as_object().unwrap().keys().map(String::as_str).collect()
}

pub fn document(object: Value) -> String {
    format!("---\n{object}\n")
}

/// A pod of `rig echo`. `container` and `pod` are merged over its container and over the whole template.
pub fn template(name: &str, container: Value, pod: Value) -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": "app"}, "periodSeconds": 1, "timeoutSeconds": 5});
    let mut app = json!({"name": "app", "image": TOOLS, "args": ["echo"], "ports": [{"name": "app",
        "containerPort": 8080}], "readinessProbe": probe});
    json_patch::merge(&mut app, &container);
    let mut template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [app]}});
    json_patch::merge(&mut template, &pod);
    template
}

pub fn workload(name: &str, replicas: u32, container: Value, pod: Value) -> String {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}},
        "template": template(name, container, pod)});
    document(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}))
}

pub fn echo(name: &str, replicas: u32) -> String {
    workload(name, replicas, json!({}), json!({}))
}

/// On another node than what it calls.
pub fn client() -> String {
    workload("client", 1, json!({}), on_node("worker"))
}

/// The worker is cordoned, so only such pods go there.
pub fn on_node(name: &str) -> Value {
    let tolerations = [json!({"key": "node.kubernetes.io/unschedulable"})];
    json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": name}, "tolerations": tolerations}})
}

/// `power-off`, `power-on`, `cut` or `heal`.
pub async fn worker(action: &str) {
    succeed(cluster("worker").arg(action)).await;
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// What `sagamesh doctor` prints, as an error if it found a problem.
pub async fn doctor(arguments: &str) -> Result<String, String> {
    try_sh(&format!("{} doctor {arguments}", crate::binary("sagamesh").display())).await
}

pub fn without_sidecar() -> Value {
    json!({"metadata": {"labels": {"sagamesh.io/inject": "disabled"}}})
}

pub fn service(name: &str, app: &str, further: Value) -> String {
    let mut spec = json!({"selector": {"app": app}, "ports": [{"name": "http", "port": 80, "targetPort": "app"}]});
    json_patch::merge(&mut spec, &further);
    document(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))
}

/// A Deployment and a Service, both named `postgres`.
pub fn postgres(pod: Value) -> String {
    postgres_after("true", pod)
}

/// One that takes only TLS, and only from a client that shows the same certificate as it does.
pub fn postgres_with_tls(certificate_and_key: &str, pod: Value) -> String {
    let setup = format!(
        "echo '{certificate_and_key}' >server.key && cp server.key server.crt && \
         printf \"ssl = on\\nssl_ca_file = 'server.crt'\\n\" >>postgresql.conf && \
         printf 'hostssl all all all cert\\nhostnossl all all all reject\\n' >>pg_hba.conf"
    );
    postgres_after(&setup, pod)
}

/// `setup` runs in the data directory. The image lacks LLVM, which a query that looks costly would otherwise load.
fn postgres_after(setup: &str, pod: Value) -> String {
    let programs = crate::postgres::installation().join("bin");
    let script = format!(
        "cd {}; ./initdb --no-sync -A trust -U postgres -E UTF8 --locale=C /tmp/data &&
         (umask 077; cd /tmp/data; {setup}) && echo host all all all trust >>/tmp/data/pg_hba.conf &&
         exec ./postgres -D /tmp/data -h '*' -k /tmp -c jit=off",
        programs.display()
    );
    let container = json!({"image": "localhost/sagamesh-postgres:1", "command": ["sh", "-c", script], "args": null,
        "securityContext": {"runAsUser": 65534}, "ports": [{"name": "app", "containerPort": 5432}],
        "readinessProbe": {"httpGet": null, "exec": {"command": ["psql", "-h/tmp", "-Upostgres", "-cSELECT"]}}});
    workload("postgres", 1, container, pod)
        + &service("postgres", "postgres", json!({"ports": [{"name": "db", "port": 5432}]}))
}
