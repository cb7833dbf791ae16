//! Sagamesh as it is measured: the shipped sidecar, and the operator's server and engine with a fixed topology.

use std::net::{IpAddr, SocketAddr};

use sagamesh_sidecar::pod::PROXY_PORT;
use sagamesh_tests::{
    layout::{Layout, Service, sidecar_is_ready},
    private_address,
    process::Process,
    store::TestStore,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::stage::{Stage, listening, pinned};

pub struct Mesh {
    pub operator: Process,
    /// The caller's, and the service's.
    pub sidecars: Vec<Process>,
    layout: Layout,
    address: IpAddr,
    directory: TempDir,
}

#[derive(Default)]
pub struct Shape {
    /// A pod whose calls go through a sidecar.
    pub caller: bool,
    /// A sidecar in front of the service.
    pub callee: bool,
    pub sidecar_core: Option<u8>,
}

fn steps() -> Vec<Value> {
    let step = |name: &str| {
        let call = |path| json!({"url": format!("http://service/step/{path}"), "body": {"order": "${run.id}"}});
        let mut step = json!({"name": name, "action": call(name), "compensate": call("undo")});
        step["compensate"]["idempotent"] = json!(true);
        step
    };
    ["reserve", "charge", "ship"].map(step).into()
}

impl Mesh {
    pub async fn start(stage: &Stage, store: &TestStore, shape: Shape) -> Self {
        Self::start_on(stage, store.location(), shape, |_| {}).await
    }

    pub async fn start_on(stage: &Stage, store: String, shape: Shape, add: impl FnOnce(&mut Layout)) -> Self {
        let mut layout = Layout::new(store);
        let policy = json!({"timeout": "10s", "retry": {}, "breaker": {}, "idempotency": {}});
        let service = |(name, port): (&str, u16)| Service {
            name: name.into(),
            pods: vec![(stage.upstream, port).into()],
            has_sidecars: shape.callee,
            policy: Some(policy.clone()),
        };
        layout.services = [("service", 8080), ("grpc", 8081)].map(service).into();
        layout.callers.extend(shape.caller.then(private_address));
        let review = json!({"name": "review", "await": {"signal": "reviewed", "timeout": "24h"}});
        layout.sagas.insert("checkout".into(), json!({"steps": steps()}));
        layout.sagas.insert("reviewed".into(), json!({"steps": [steps()[0], review, steps()[2]]}));

        layout.gateway = Some(
            json!({"routes": [{"match": {"pathPrefix": "/bench.Echo"}, "backends": [{"name": "grpc"}]}, {"backends": [{"name": "service"}]}]}),
        );
        add(&mut layout);
        let (directory, address) = (tempfile::tempdir().unwrap(), private_address());
        let operator = Process::spawn(&mut layout.operator(directory.path(), address));
        let mut mesh = Self { operator, sidecars: Vec::new(), layout, address, directory };
        mesh.operator.says("ready").await;
        for pod in mesh.layout.callers.iter().copied().chain(shape.callee.then_some(stage.upstream)) {
            let sidecar = mesh.layout.sidecar(mesh.directory.path(), pod, address);
            let mut sidecar = shape.sidecar_core.map(|core| pinned(core, &sidecar)).unwrap_or(sidecar);
            mesh.sidecars.push(Process::spawn(&mut sidecar));
            sidecar_is_ready(pod).await;
        }
        mesh
    }

    /// On the second core.
    pub async fn start_gateway(&self) -> (SocketAddr, Process) {
        let address = SocketAddr::new(private_address(), 8080);
        let gateway =
            Process::spawn(&mut pinned(1, &self.layout.gateway(self.directory.path(), address.ip(), self.address)));
        listening(address).await;
        (address, gateway)
    }

    pub fn api(&self) -> SocketAddr {
        (self.address, 7400).into()
    }

    pub fn proxy(&self) -> SocketAddr {
        (self.layout.callers[0], PROXY_PORT).into()
    }

    pub fn start_operator_again(&mut self) {
        self.operator = Process::spawn(&mut self.layout.operator(self.directory.path(), self.address));
    }

    /// The service's address is free again once this returns.
    pub async fn stop(mut self) {
        for process in self.sidecars.iter_mut().chain([&mut self.operator]) {
            process.stop("KILL").await;
        }
    }
}
