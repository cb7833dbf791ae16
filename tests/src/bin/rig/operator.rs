//! `rig operator`. A sidecar's token is its pod's address, and a gateway's its ServiceAccount.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use sagamesh_crds::{
    circuit_policy::CircuitPolicySpec,
    events::{Intake, OutboxSpec},
    gateway::{Gateway, SUFFIX},
    saga::{Plan, SecretRef},
};
use sagamesh_engine::{Catalog, Platform, SecretError, Settings, egress::Egress};
use sagamesh_events::Nats;
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{
    drain::termination,
    listener::Listener,
    telemetry::{self, LogFormat},
};
use sagamesh_server::{
    Authenticator, Server, Topology, Unauthenticated, Workload, authority::Authority, policy, topology::Service,
};
use sagamesh_sidecar::pod::{ADMIN_PORT, MESH_PORT};
use sagamesh_store::Store;
use sagamesh_tests::{eventually, layout::Layout};
use sagamesh_wire::{Destination, Endpoint, Identity, Protocol, Served, ServiceName, ServicePort, Sidecar};
use tokio::sync::watch;

#[derive(clap::Args)]
pub struct Options {
    layout: PathBuf,
    address: IpAddr,
}

/// With the Secrets.
struct Fixed(BTreeMap<String, String>);

fn identity() -> Identity {
    Identity::account("default", "default")
}

#[async_trait]
impl Authenticator for Fixed {
    async fn authenticate(&self, token: &str) -> Result<Workload, Unauthenticated> {
        let identity = if token.ends_with(SUFFIX) { Identity::account("default", token) } else { identity() };
        Ok(Workload { identity, pod: token.into() })
    }
}

#[async_trait]
impl Platform for Fixed {
    async fn secret(&self, _: &str, secret: &SecretRef) -> Result<Vec<u8>, SecretError> {
        self.0
            .get(&secret.name)
            .map(|value| value.clone().into())
            .ok_or_else(|| SecretError::NotReadable(secret.name.clone()))
    }

    async fn descriptors(&self, _: &str, wanted: &sagamesh_crds::saga::DescriptorsRef) -> Result<Vec<u8>, String> {
        Err(wanted.missing())
    }

    fn pod_has_ended(&self, _: &str) -> bool {
        false
    }
}

fn topology(layout: &Layout) -> Topology {
    let mut topology = Topology::default();
    for service in &layout.services {
        let port = ServicePort { service: ServiceName::new("default", &service.name), port: 80 };
        let policy = service.policy.clone().map(|mut spec| {
            spec["targetRef"] = serde_json::json!({"kind": "Service", "name": service.name});
            let spec = CircuitPolicySpec::read(&spec).unwrap();
            topology.catalog.add_barriers("default", &spec);
            Arc::new(policy::compile(&spec, &port))
        });
        let mut endpoints = Vec::new();
        for &address in &service.pods {
            let (target_port, policy) = (address.port(), policy.clone());
            let served = Served { port: port.clone(), target_port, protocol: Protocol::Http, policy };
            topology.served.entry(address.ip().to_string()).or_default().push(served);
            let sidecar = Sidecar { address: (address.ip(), MESH_PORT).into(), identity: identity() };
            endpoints.push(Endpoint { address, pod: None, sidecar: service.has_sidecars.then_some(sidecar) });
        }
        let destination = Destination::new(port.clone(), Protocol::Http, endpoints, policy);
        topology.services.insert(port.service, Service { ports: vec![destination.into()], ..Service::default() });
    }
    topology.served.extend(layout.callers.iter().map(|pod| (pod.to_string(), Vec::new())));
    let named = |name: &String| ("default".to_owned(), name.clone());
    topology
        .gateways
        .extend(layout.gateway.iter().map(|spec| (named(&"door".into()), Gateway::read(spec).unwrap().into())));
    let Catalog { sagas, outboxes, subscriptions, .. } = &mut topology.catalog;
    sagas.extend(layout.sagas.iter().map(|(name, spec)| (named(name), Plan::read(spec).unwrap().into())));
    outboxes.extend(layout.outboxes.iter().map(|(name, spec)| (named(name), OutboxSpec::read(spec).unwrap().into())));
    subscriptions
        .extend(layout.subscriptions.iter().map(|(name, spec)| (named(name), Intake::read(spec).unwrap().into())));
    topology
}

pub async fn run(Options { layout, address }: Options) {
    telemetry::log("warn".parse().unwrap(), LogFormat::Text);
    let layout: Layout = serde_json::from_slice(&std::fs::read(layout).unwrap()).unwrap();
    let store = eventually("the store opens", async || {
        Store::open(layout.store.parse().unwrap(), Default::default()).await.ok()
    })
    .await;
    let authority =
        Authority { roots: layout.roots.clone(), leaf_lifetime: Duration::from_hours(24), operator_names: Vec::new() };
    let settings = sagamesh_server::Settings {
        engine: Settings {
            egress: Egress { loopback: true, ..Egress::default() },
            ..Settings::new(OperatorKey::new(b"rig"))
        },
        broker: Nats::connect(sagamesh_events::NatsOptions {
            nats: layout.broker.clone(),
            nats_secret: None,
            nats_prefix: "sagamesh".into(),
        })
        .await
        .unwrap(),
        is_lasting: true,
        topology: watch::channel(topology(&layout).into()).1,
        authority: watch::channel(authority.into()).1,
        api_url: String::new(),
    };
    let fixed = Arc::new(Fixed(layout.secrets));
    let server = Server::launch(store, fixed.clone(), settings).await.unwrap();
    server.accept_sidecars(Listener::bind((address, 7443).into()).unwrap(), fixed);
    server.serve_admin(Listener::bind((address, 7400).into()).unwrap());
    sagamesh_server::api::serve_health(move || Listener::bind((address, ADMIN_PORT).into())).unwrap();
    println!("ready");
    termination().await.unwrap();
    server.stop_engine(Duration::from_secs(20)).await;
}
