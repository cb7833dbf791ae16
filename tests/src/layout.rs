//! A mesh of real processes on loopback, with no Kubernetes: each "pod" is an address of its own.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use sagamesh_server::authority::{Authority, Roots};
use sagamesh_sidecar::pod::ADMIN_PORT;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{binary, client::Call, process::command, until};

/// What `rig operator` is told in place of what it would watch.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub store: String,
    pub roots: Roots,
    pub services: Vec<Service>,
    /// Pods with a sidecar that serve nothing.
    pub callers: Vec<IpAddr>,
    pub sagas: BTreeMap<String, Value>,
    pub outboxes: BTreeMap<String, Value>,
    pub subscriptions: BTreeMap<String, Value>,
    pub broker: Option<String>,
    /// The spec of the ApiGateway `door`.
    pub gateway: Option<Value>,
    /// The value of each Secret, under any key.
    pub secrets: BTreeMap<String, String>,
    /// In memory, as in a pod. With `None`, the sidecars keep none.
    #[serde(skip)]
    pub journals: Option<TempDir>,
}

#[derive(Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub pods: Vec<SocketAddr>,
    pub has_sidecars: bool,
    /// The spec of its CircuitPolicy, less the `targetRef`.
    pub policy: Option<Value>,
}

impl Layout {
    pub fn new(store: String) -> Self {
        let roots = Authority::ephemeral().unwrap().roots;
        let (services, callers, sagas, outboxes, subscriptions, broker, gateway, secrets) = Default::default();
        let journals = Some(tempfile::tempdir_in("/dev/shm").unwrap());
        Self { store, roots, services, callers, sagas, outboxes, subscriptions, broker, gateway, secrets, journals }
    }

    pub fn journal(&self, pod: IpAddr) -> Option<PathBuf> {
        Some(self.journals.as_ref()?.path().join(pod.to_string()))
    }

    /// Its run API is on port 7400, and sidecars connect to 7443.
    pub fn operator(&self, directory: &Path, address: IpAddr) -> Command {
        let file = directory.join(format!("{address}-layout.json"));
        std::fs::write(&file, serde_json::to_vec(self).unwrap()).unwrap();
        let mut operator = command(binary("rig"));
        operator.arg("operator").arg(file).arg(address.to_string());
        operator
    }

    /// The shipped gateway.
    pub fn gateway(&self, directory: &Path, pod: IpAddr, operator: IpAddr) -> Command {
        std::fs::write(directory.join("gateway-token"), "door-gateway").unwrap();
        let mut gateway = command(binary("sagamesh-gateway"));
        gateway.args([format!("--bind={pod}"), format!("--operator={operator}:7443")]);
        gateway.arg("--token-file").arg(directory.join("gateway-token")).env("SAGAMESH_ROOTS", self.roots.bundle());
        gateway
    }

    /// The shipped sidecar, in explicit mode.
    pub fn sidecar(&self, directory: &Path, pod: IpAddr, operator: IpAddr) -> Command {
        let [token, state] = ["token", "state"].map(|kind| directory.join(format!("{pod}-{kind}.json")));
        std::fs::write(&token, pod.to_string()).unwrap();
        let mut sidecar = command(binary("sagamesh-sidecar"));
        sidecar.args(["run", "--mode=explicit", &format!("--bind={pod}"), &format!("--operator={operator}:7443")]);
        sidecar
            .arg("--token-file")
            .arg(token)
            .arg("--state-file")
            .arg(state)
            .envs(self.journal(pod).map(|journal| ("SAGAMESH_JOURNAL", journal)))
            .env("SAGAMESH_ROOTS", self.roots.bundle());
        sidecar
    }
}

pub async fn sidecar_is_ready(pod: IpAddr) {
    let request = async || Call::new((pod, ADMIN_PORT).into(), "sidecar", "GET /readyz").try_send().await;
    until("the sidecar is ready", async || request().await.is_ok_and(|response| response.status == 200)).await;
}
