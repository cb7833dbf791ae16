//! `sagamesh doctor`. It reads the cluster, and creates pods only as dry runs.

mod admission;
mod installation;
mod nodes;
mod sidecars;

use std::{fmt::Debug, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    client::{Error, Target},
    commands::Report,
    show::printable,
};

const OPERATORS: &str = "app.kubernetes.io/name=sagamesh-operator";

/// For each check. A webhook that cannot be reached takes ten seconds to say so.
const TIMEOUT: Duration = Duration::from_mins(1);
const PAGE: u32 = 500;
const MOST_NAMES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    Fine,
    /// Everything runs, but with a weaker guarantee.
    Warning,
    Problem,
}

#[derive(Debug)]
struct Finding {
    level: Level,
    text: String,
    remedy: String,
}

impl Finding {
    fn fine(text: impl Into<String>) -> Self {
        Self { level: Level::Fine, text: text.into(), remedy: String::new() }
    }

    fn warning(text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { level: Level::Warning, text: text.into(), remedy: remedy.into() }
    }

    fn problem(text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { level: Level::Problem, text: text.into(), remedy: remedy.into() }
    }
}

type Findings = kube::Result<Vec<Finding>>;

fn or_fine(findings: Vec<Finding>, text: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::fine(text)] } else { findings }
}

/// The first few, and how many more there are.
fn some_of(names: impl IntoIterator<Item = String>) -> String {
    let names = Vec::from_iter(names);
    match names.split_at_checked(MOST_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

struct Doctor {
    client: Client,
    operator_namespace: String,
    /// The one namespace that the user asked about.
    namespace: Option<String>,
    /// The pod template of the operator's Deployment, or of the StatefulSet of 0.1.0. Absent before an install.
    operator: Option<Value>,
}

impl Doctor {
    fn api<K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    /// What the chart gave the operator for its sidecars.
    fn sidecar_setting(&self, name: &str) -> Option<String> {
        let arguments = self.operator.as_ref()?["spec"]["containers"][0]["args"].as_array()?;
        let json = arguments.iter().find_map(|argument| argument.as_str()?.strip_prefix("--sidecar="))?;
        Some(serde_json::from_str::<Value>(json).ok()?[name].as_str()?.into())
    }

    async fn operator_pods(&self) -> kube::Result<Vec<Pod>> {
        list(&Api::namespaced(self.client.clone(), &self.operator_namespace), OPERATORS).await
    }

    async fn is_serving(&self) -> kube::Result<bool> {
        Ok(self.operator_pods().await?.iter().any(is_ready))
    }
}

async fn list<K: Clone + Debug + DeserializeOwned>(api: &Api<K>, labels: &str) -> kube::Result<Vec<K>> {
    let (mut all, mut query) = (Vec::new(), ListParams::default().labels(labels).limit(PAGE));
    loop {
        let page = api.list(&query).await?;
        all.extend(page.items);
        query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if query.continue_token.is_none() {
            return Ok(all);
        }
    }
}

fn message(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}

/// A check that cannot be made is a problem, so that a script does not take it for one that passed.
async fn check(name: &'static str, findings: impl Future<Output = Findings>) -> (&'static str, Vec<Finding>) {
    let why = match tokio::time::timeout(TIMEOUT, findings).await {
        Ok(Ok(findings)) => return (name, findings),
        Ok(Err(error)) => message(error),
        Err(_) => "the cluster does not answer".into(),
    };
    (
        name,
        vec![Finding::problem(
            format!("cannot be checked: {why}"),
            "run this again, as an administrator of the cluster",
        )],
    )
}

pub async fn run(target: Target) -> Result<Report, Error> {
    if target.server.is_some() {
        return Err(Error::Usage("doctor checks a cluster, so it takes no --server or SAGAMESH_SERVER".into()));
    }
    let client = target.cluster().await?;
    let found = tokio::time::timeout(TIMEOUT, installation::find(&client, &target.operator_namespace)).await;
    let unreachable = |why: String| Error::Unreachable(format!("cannot read the cluster: {why}"));
    let operator =
        found.map_err(|_| unreachable("it does not answer".into()))?.map_err(|error| unreachable(message(error)))?;
    let doctor =
        Doctor { client, operator_namespace: target.operator_namespace, namespace: target.namespace, operator };
    let checks = tokio::join!(
        check("Version", doctor.version()),
        check("Storage", doctor.storage()),
        check("Operator", doctor.operator()),
        check("Webhook", doctor.webhook()),
        check("Namespaces", doctor.namespaces()),
        check("Redirect", doctor.redirect()),
        check("Load balancing", doctor.load_balancing()),
        check("Called Services", doctor.called_services()),
        check("Sidecars", doctor.sidecars()),
    );
    Ok(report(&<[_; 9]>::from(checks)))
}

fn report(checks: &[(&str, Vec<Finding>)]) -> Report {
    let all = || checks.iter().flat_map(|(name, findings)| findings.iter().map(move |finding| (name, finding)));
    let mut text = String::new();
    for (name, finding) in all() {
        let level = match finding.level {
            Level::Fine => "ok",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        text += &format!("{level:8} {name}: {}\n", printable(finding.text.trim()));
        if finding.level != Level::Fine {
            text += &format!("{:8} Remedy: {}\n", "", printable(&finding.remedy));
        }
    }
    Report { text, succeeded: all().all(|(_, finding)| finding.level != Level::Problem) }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
