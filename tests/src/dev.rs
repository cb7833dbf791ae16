//! `sagamesh dev` as a child process.

use std::{net::SocketAddr, sync::Arc};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    binary,
    client::{Call, metric},
    eventually,
    mock::Mock,
    private_address,
    process::{Process, attempt, command},
    store::TestStore,
};

pub struct Dev {
    pub process: Process,
    pub api: SocketAddr,
    pub proxy: SocketAddr,
    pub store: Arc<TestStore>,
    setup: Setup,
    directory: TempDir,
}

#[derive(Clone, Default)]
pub struct Setup {
    manifests: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    store: Option<Arc<TestStore>>,
    namespaces_of: Option<u32>,
}

/// A Saga of this name, from the YAML of its spec.
pub fn saga(name: &str, spec: &str) -> String {
    resource("Saga", name, spec)
}

/// A CircuitPolicy on the Service of this name, from the YAML of its sections.
pub fn policy(service: &str, sections: &str) -> String {
    resource("CircuitPolicy", service, &format!("{{targetRef: {{name: {service}}}, {sections}}}"))
}

pub fn resource(kind: &str, name: &str, spec: &str) -> String {
    let spec = spec.replace('\n', "\n  ");
    format!("---\napiVersion: sagamesh.io/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n  {spec}\n")
}

/// A Secret that Sagamesh may read, with the key `url`.
pub fn secret(name: &str, url: &str) -> String {
    let metadata = json!({"name": name, "labels": {"sagamesh.io/readable": "true"}});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"url": url}})
    )
}

pub fn dev(manifests: impl Into<String>) -> Setup {
    Setup { manifests: manifests.into(), ..Setup::default() }
}

impl Setup {
    pub fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn service(self, name: &str, mock: &Mock) -> Self {
        self.at(name, mock.address)
    }

    pub fn at(self, name: &str, address: SocketAddr) -> Self {
        self.argument(format!("--service={name}={address}"))
    }

    pub fn plain(self, name: &str, mock: &Mock) -> Self {
        self.argument(format!("--plain={name}={}", mock.address))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn store(self, store: &Arc<TestStore>) -> Self {
        Self { store: Some(store.clone()), ..self }
    }

    /// In the user and mount namespaces of another process.
    pub fn inside(self, holder: &Process) -> Self {
        Self { namespaces_of: Some(holder.id()), ..self }
    }

    pub async fn start(self) -> Dev {
        let store = match self.store.clone() {
            Some(store) => store,
            None => TestStore::new().await.into(),
        };
        let (directory, host) = (tempfile::tempdir().unwrap(), private_address());
        std::fs::write(directory.path().join("all.yaml"), &self.manifests).unwrap();
        let (api, proxy) = ((host, 7400).into(), (host, 7401).into());
        let process = self.launch(&directory, &store, api, proxy).await;
        Dev { process, api, proxy, store, setup: self, directory }
    }

    async fn launch(&self, directory: &TempDir, store: &TestStore, api: SocketAddr, proxy: SocketAddr) -> Process {
        let mut dev = command(self.namespaces_of.map_or_else(|| binary("sagamesh"), |_| "nsenter".into()));
        if let Some(holder) = self.namespaces_of {
            dev.args(["--user", "--mount", "--preserve-credentials", &format!("--target={holder}")])
                .arg(binary("sagamesh"));
        }
        dev.args(["dev", "-f"]).arg(directory.path()).args([format!("--listen={api}"), format!("--proxy={proxy}")]);
        if !self.arguments.iter().any(|argument| argument.starts_with("--store")) {
            dev.args(["--store", &store.location()]);
        }
        let mut process = Process::spawn(dev.args(&self.arguments).envs(self.environment.clone()));
        process.says("store  ").await;
        process
    }
}

impl Dev {
    pub async fn restart(&mut self, signal: &str) {
        self.process.stop(signal).await;
        self.start_again().await;
    }

    pub async fn start_again(&mut self) {
        self.process = self.setup.launch(&self.directory, &self.store, self.api, self.proxy).await;
    }

    /// Replaces the manifests, and waits until `dev` says these words about it.
    pub async fn write(&mut self, manifests: &str, words: &str) {
        let times = self.process.log().matches(words).count();
        let draft = self.directory.path().join("draft");
        std::fs::write(&draft, manifests).unwrap();
        std::fs::rename(draft, self.directory.path().join("all.yaml")).unwrap();
        self.process.says_again(words, times).await;
    }

    pub async fn edit(&mut self, manifests: &str) {
        self.write(manifests, "reloaded").await;
    }

    /// Through the caller's sidecar.
    pub fn call(&self, service: &str, line: &str) -> Call {
        Call::new(self.proxy, service, line)
    }

    /// To the run API. The path starts with the saga's name.
    pub fn api(&self, line: &str) -> Call {
        Call::new(self.api, "localhost", &line.replacen(' ', " /v1/namespaces/default/sagas/", 1))
    }

    /// Starts a run, named as `saga/id`.
    pub async fn begin(&self, run: &str, input: impl ToString) {
        let response = self.api(&format!("PUT {}", run.replacen('/', "/runs/", 1))).body(input).send().await;
        assert!([200, 202].contains(&response.status), "{response:?}");
    }

    pub async fn get(&self, run: &str) -> Value {
        self.api(&format!("GET {}", run.replacen('/', "/runs/", 1))).send().await.json()
    }

    /// `action` is a verb, or `signals/NAME`.
    pub async fn post(&self, run: &str, action: &str, body: impl ToString) -> String {
        self.api(&format!("POST {}/{action}", run.replacen('/', "/runs/", 1))).body(body).send().await.brief()
    }

    pub async fn when(&self, run: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Last(Value::Null);
        eventually(&format!("{run} is as expected"), async || {
            last.0 = self.get(run).await;
            holds(&last.0).then(|| last.0.take())
        })
        .await
    }

    pub async fn ended(&self, run: &str) -> Value {
        self.when(run, |run| !run["endedAt"].is_null()).await
    }

    pub async fn stuck(&self, run: &str) -> Value {
        self.when(run, |run| !run["stuck"].is_null()).await
    }

    pub async fn run(&self, run: &str, input: impl ToString) -> Value {
        self.begin(run, input).await;
        self.ended(run).await
    }

    pub async fn metrics(&self) -> String {
        Call::new(self.api, "localhost", "GET /metrics").send().await.text().into()
    }

    pub async fn metric(&self, series: &str) -> f64 {
        metric(&self.metrics().await, series)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut cli = command(binary("sagamesh"));
        cli.args(arguments).args(["--server", &format!("http://{}", self.api)]);
        cli
    }

    pub async fn cli(&self, arguments: &[&str]) -> Result<String, String> {
        attempt(&mut self.command(arguments), "").await
    }
}

/// Shows the run that a test gave up waiting for.
struct Last(Value);

impl Drop for Last {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:#}", self.0);
        }
    }
}

/// The phase, with its flags: `Compensated`, `Compensated unconfirmed`, `Running stuck`.
pub fn phase(run: &Value) -> String {
    let flags = [(!run["stuck"].is_null(), " stuck"), (run["unconfirmed"] == true, " unconfirmed")];
    flags
        .iter()
        .filter(|(is_set, _)| *is_set)
        .fold(run["phase"].as_str().unwrap_or("missing").to_owned(), |text, (_, flag)| text + flag)
}

pub fn states(run: &Value) -> Vec<&str> {
    run["steps"].as_array().unwrap().iter().map(|step| step["state"].as_str().unwrap()).collect()
}

/// Whether its history has a line with these words.
pub fn tells(run: &Value, words: &str) -> bool {
    run["history"].as_array().into_iter().flatten().any(|item| item["message"].as_str().unwrap().contains(words))
}
