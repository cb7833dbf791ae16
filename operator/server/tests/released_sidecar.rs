//! A sidecar of the released wire format, on the stream of this operator.

use std::sync::Arc;

use async_trait::async_trait;
use sagamesh_crds::saga::SecretRef;
use sagamesh_engine::{Platform, SecretError};
use sagamesh_ledger::OperatorKey;
use sagamesh_net::{frames, tls::Credentials};
use sagamesh_server::{Server, Settings, Topology, Workload, authority::Authority, topology::Service};
use sagamesh_store::{Location, Store};
use sagamesh_wire::{
    Destination, Endpoint, Fallback, Idempotency, Identity, Keys, Policy, Protocol, Route, Rules, Served, ServiceName,
    ServicePort,
};
use serde_json::{Value, json};
use tokio::sync::watch;

/// The enums of a policy as 0.1.0 has them. It drops any message that does not fit.
mod released {
    use serde::{Deserialize, de::IgnoredAny};

    #[derive(Deserialize)]
    pub struct Policy {
        pub routes: Vec<Route>,
        pub otherwise: Rules,
    }

    #[derive(Deserialize)]
    pub struct Route {
        pub rules: Rules,
    }

    #[derive(Deserialize)]
    pub struct Rules {
        pub idempotency: Option<Idempotency>,
        pub fallback: Option<Fallback>,
    }

    #[derive(Deserialize)]
    pub struct Idempotency {
        pub keys: Keys,
    }

    #[derive(Deserialize)]
    pub enum Keys {
        Optional,
        Required,
        Generate,
    }

    #[derive(Deserialize)]
    pub enum Fallback {
        Respond(IgnoredAny),
        Service(IgnoredAny),
        LastGood(IgnoredAny),
        Enqueue,
    }
}

struct Nowhere;

#[async_trait]
impl Platform for Nowhere {
    async fn secret(&self, _: &str, secret: &SecretRef) -> Result<Vec<u8>, SecretError> {
        Err(SecretError::NotReadable(secret.name.clone()))
    }

    async fn descriptors(&self, _: &str, wanted: &sagamesh_crds::saga::DescriptorsRef) -> Result<Vec<u8>, String> {
        Err(wanted.missing())
    }

    fn pod_has_ended(&self, _: &str) -> bool {
        false
    }
}

/// One Service, whose policy has variants from after 0.1.0 beside a route that has none.
fn topology(pods: u8) -> Topology {
    let newer = Rules {
        fallback: Some(Fallback::Unknown(json!({"Hedge": {"after": 1}}))),
        idempotency: Some(Idempotency { keys: Keys::Unknown, ..Idempotency::default() }),
        ..Rules::NONE
    };
    let known = Route {
        method: None,
        path_prefix: "/a".into(),
        rules: Rules { fallback: Some(Fallback::Enqueue), ..Rules::NONE },
    };
    let policy = Some(Arc::new(Policy { routes: vec![known], otherwise: newer }));
    let (port, protocol) = (ServicePort { service: ServiceName::new("shop", "pay"), port: 80 }, Protocol::Http);
    let endpoints = (1..=pods)
        .map(|host| Endpoint { address: ([127, 0, 0, host], 8080).into(), pod: None, sidecar: None })
        .collect();
    let destination = Destination::new(port.clone(), protocol, endpoints, policy.clone());
    let mut topology = Topology::default();
    topology.services.insert(port.service.clone(), Service { ports: vec![destination.into()], ..Service::default() });
    topology.served.insert("pod".into(), vec![Served { port, target_port: 8080, protocol, policy }]);
    topology
}

#[tokio::test]
async fn it_gets_its_endpoints_and_all_that_it_knows_of_a_policy_with_newer_variants() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(Location::Sqlite(directory.path().join("store.db")), Default::default()).await.unwrap();
    let (latest, topologies) = watch::channel(topology(1).into());
    let settings = Settings {
        engine: sagamesh_engine::Settings::new(OperatorKey::new(b"test")),
        broker: None,
        is_lasting: false,
        topology: topologies,
        authority: watch::channel(Authority::ephemeral().unwrap().into()).1,
        api_url: String::new(),
    };
    let server = Server::launch(store, Arc::new(Nowhere), settings).await.unwrap();
    let mut stream = server.connect(Workload { identity: Identity::account("shop", "pay"), pod: "pod".into() }).stream;
    let signing_request = Credentials::generate().unwrap().signing_request().unwrap();
    frames::write(&mut stream, &json!({"Hello": {"token": "", "signing_request": signing_request}})).await.unwrap();
    frames::write(&mut stream, &json!({"Watch": {"Name": {"host": "pay", "port": 80}}})).await.unwrap();

    let mut told = serde_json::Map::new();
    while !(told.contains_key("Served") && told.contains_key("Resolved")) {
        told.extend(frames::read::<serde_json::Map<String, Value>>(&mut stream, frames::MAX_MESSAGE).await.unwrap());
    }
    let destination = &told["Resolved"]["destination"];
    assert_eq!(destination["endpoints"][0]["address"], "127.0.0.1:8080");
    for policy in [&destination["policy"], &told["Served"][0]["policy"]] {
        let released::Policy { routes, otherwise } = serde_json::from_value(policy.clone()).unwrap();
        assert!(
            otherwise.fallback.is_none() && matches!(otherwise.idempotency.unwrap().keys, released::Keys::Optional)
        );
        assert!(matches!(routes[0].rules.fallback, Some(released::Fallback::Enqueue)));
    }

    latest.send_replace(topology(2).into());
    let next: Value = frames::read(&mut stream, frames::MAX_MESSAGE).await.unwrap();
    assert_eq!(next["Resolved"]["destination"]["endpoints"][1]["address"], "127.0.0.2:8080", "{next}");
}
