//! Local processes and manifests, in the place of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use async_trait::async_trait;
use sagamesh_crds::{
    circuit_policy::CircuitPolicySpec,
    manifest::{Content, Resource},
    saga::{DescriptorsRef, Plan, SecretRef},
    saga_run::SagaRunSpec,
};
use sagamesh_engine::{Platform, SecretError, egress::Egress};
use sagamesh_net::listener::Listener;
use sagamesh_server::{
    Topology, Workload, policy,
    topology::{DEFAULT_DOMAIN, Service},
};
use sagamesh_store::RunName;
use sagamesh_wire::{Destination, Endpoint, Identity, Protocol, Served, ServiceName, ServicePort, Sidecar};
use tokio::sync::watch;

use super::Services;

/// Every port of a local Service is this one.
const PORT: u16 = 80;

pub struct Process {
    name: String,
    namespace: Option<String>,
    pub address: SocketAddr,
    /// Where its sidecar listens.
    pub sidecar: Option<SocketAddr>,
}

impl Process {
    /// With a listener for each that has a sidecar, in the same order.
    pub fn all(given: &Services) -> io::Result<(Vec<Self>, Vec<Listener>)> {
        let (mut processes, mut listeners) = (Vec::new(), Vec::new());
        for (services, meshed) in [(&given.service, true), (&given.plain, false)] {
            for (service, &address) in
                services.iter().flat_map(|service| service.addresses.iter().map(move |address| (service, address)))
            {
                let listener = meshed.then(|| Listener::bind((Ipv4Addr::LOCALHOST, 0).into())).transpose()?;
                let sidecar = listener.as_ref().map(Listener::address).transpose()?;
                processes.push(Self {
                    name: service.name.clone(),
                    namespace: service.namespace.clone(),
                    address,
                    sidecar,
                });
                listeners.extend(listener);
            }
        }
        Ok((processes, listeners))
    }

    pub fn workload(&self) -> Workload {
        let identity = Identity::account(self.namespace.as_deref().unwrap_or("default"), &self.name);
        Workload { identity, pod: self.sidecar.unwrap_or(self.address).to_string() }
    }
}

/// The data of Secrets or of ConfigMaps, by namespace and name.
type Data = HashMap<(String, String), BTreeMap<String, Vec<u8>>>;

pub struct Local {
    pub processes: Vec<Process>,
    pub topology: watch::Sender<Arc<Topology>>,
    secrets: watch::Sender<Data>,
    config_maps: watch::Sender<Data>,
    pub egress: Egress,
}

impl Local {
    pub fn new(processes: Vec<Process>, egress: Egress) -> Self {
        let (topology, secrets, config_maps) = Default::default();
        Self { processes, topology, secrets, config_maps, egress }
    }

    /// It stays the same from one start to the next, even if the process gets another port.
    pub fn replica_name(&self, process: &Process) -> String {
        let earlier = self.processes.iter().take_while(|other| !std::ptr::eq(*other, process));
        format!("{}.{}", process.name, earlier.filter(|other| other.name == process.name).count())
    }

    /// Puts the resources in force, and returns the SagaRuns among them.
    pub fn load(&self, resources: Vec<Resource>) -> Vec<(RunName, SagaRunSpec)> {
        let mut topology = Topology { cluster_domain: DEFAULT_DOMAIN.into(), ..Topology::default() };
        let (mut secrets, mut config_maps, mut runs) = (Data::new(), Data::new(), Vec::new());
        let mut policies = BTreeMap::<ServiceName, CircuitPolicySpec>::new();
        let mut namespaces = BTreeSet::from(["default".to_owned()]);
        for Resource { namespace, name, content, .. } in resources {
            namespaces.insert(namespace.clone());
            match content {
                Content::Secret(data) => drop(secrets.insert((namespace, name), data)),
                Content::ConfigMap(data) => drop(config_maps.insert((namespace, name), data)),
                Content::SagaRun(run) => runs.push((RunName { namespace, saga: run.saga.clone(), name }, run)),
                Content::CircuitPolicy(spec) => {
                    let service = ServiceName::new(namespace, &spec.target_ref.name);
                    if self.processes.iter().all(|process| process.name != service.name) {
                        tracing::warn!(
                            "the CircuitPolicy {name} is not in force: no --service or \
                            --plain names {}",
                            service.name
                        );
                    } else if policies.contains_key(&service) {
                        tracing::warn!("the CircuitPolicy {name} is not in force: an earlier one holds for {service}");
                    }
                    policies.entry(service).or_insert(*spec);
                }
                Content::Saga(plan) => {
                    namespaces.extend(self.check_calls(&format!("the Saga {name}"), &plan));
                    topology.catalog.sagas.insert((namespace, name), plan);
                }
                Content::Subscription(subscription) => {
                    namespaces.extend(self.check_calls(&format!("the Subscription {name}"), &subscription.plan));
                    topology.catalog.subscriptions.insert((namespace, name), subscription);
                }
                Content::Outbox(outbox) => drop(topology.catalog.outboxes.insert((namespace, name), outbox)),
                Content::ApiGateway(gateway) => drop(topology.gateways.insert((namespace, name), gateway)),
                Content::Topic(topic) => drop(topology.catalog.topics.insert((namespace, name), topic)),
            }
        }
        for ((namespace, name), plan) in &topology.catalog.sagas {
            for child in plan.children().filter(|child| topology.catalog.saga(namespace, child).is_none()) {
                tracing::warn!("the Saga {name} runs the Saga {child}, which is not here");
            }
        }
        for (service, policy) in &policies {
            topology.catalog.add_barriers(&service.namespace, policy);
        }
        self.check_gateways(&topology);
        self.add_services(&mut topology, &namespaces, &policies);
        self.secrets.send_replace(secrets);
        self.config_maps.send_replace(config_maps);
        self.topology.send_replace(topology.into());
        runs
    }

    /// Warns of calls that lead nowhere, and returns the namespaces that the calls name.
    fn check_calls(&self, caller: &str, plan: &Plan) -> Vec<String> {
        let inside = plan.origins().map(|(_, _, origin)| origin).filter(|origin| !self.egress.reaches(origin));
        let called: BTreeSet<_> = inside.map(|origin| (&origin.host, origin.service())).collect();
        for (host, service) in &called {
            if !service.is_some_and(|(service, _)| self.processes.iter().any(|process| process.name == service)) {
                tracing::warn!("{caller} calls {host}, which no --service, --plain or --egress names");
            }
        }
        called.iter().filter_map(|(_, service)| Some(service.as_ref()?.1?.into())).collect()
    }

    fn check_gateways(&self, topology: &Topology) {
        for ((namespace, name), gateway) in &topology.gateways {
            for route in &gateway.spec.routes {
                let backends = route
                    .backends
                    .iter()
                    .flatten()
                    .map(|backend| &backend.name)
                    .chain(route.mirror.iter().map(|mirror| &mirror.name));
                for backend in backends.filter(|backend| self.processes.iter().all(|process| process.name != **backend))
                {
                    tracing::warn!("the ApiGateway {name} calls {backend}, which no --service or --plain names");
                }
                let sagas =
                    route.start.iter().map(|start| &start.saga).chain(route.signal.iter().map(|signal| &signal.saga));
                for saga in sagas.filter(|saga| topology.catalog.saga(namespace, saga).is_none()) {
                    tracing::warn!("the ApiGateway {name} uses the Saga {saga}, which is not here");
                }
            }
        }
    }

    fn add_services(
        &self,
        topology: &mut Topology,
        namespaces: &BTreeSet<String>,
        policies: &BTreeMap<ServiceName, CircuitPolicySpec>,
    ) {
        for process in &self.processes {
            let is_claimed = |namespace: &String| {
                self.processes
                    .iter()
                    .any(|other| other.name == process.name && other.namespace.as_ref() == Some(namespace))
            };
            let own = process.namespace.as_ref().map_or_else(
                || namespaces.iter().filter(|namespace| !is_claimed(namespace)).collect(),
                |own| vec![own],
            );
            let Workload { identity, pod } = process.workload();
            for namespace in own {
                let port = ServicePort { service: ServiceName::new(namespace, &process.name), port: PORT };
                let policy = policies.get(&port.service).map(|spec| Arc::new(policy::compile(spec, &port)));
                let served = Served {
                    port: port.clone(),
                    target_port: process.address.port(),
                    protocol: Protocol::Http,
                    policy: policy.clone(),
                };
                topology.served.entry(pod.clone()).or_default().push(served);
                let destination = Destination::new(port.clone(), Protocol::Http, Vec::new(), policy);
                let service = topology
                    .services
                    .entry(port.service)
                    .or_insert_with(|| Service { ports: vec![destination.into()], ..Service::default() });
                let sidecar = process.sidecar.map(|address| Sidecar { address, identity: identity.clone() });
                Arc::make_mut(&mut service.ports[0]).endpoints.push(Endpoint {
                    address: process.address,
                    pod: None,
                    sidecar,
                });
            }
        }
        // A bare name means the Service that has a policy, and failing that the one in `default`.
        let mut services: Vec<_> = topology.services.keys().collect();
        services.sort_by_key(|service| {
            std::cmp::Reverse((!policies.contains_key(service), service.namespace != "default", *service))
        });
        topology.homes =
            services.into_iter().map(|service| (service.name.clone(), service.namespace.clone())).collect();
    }
}

#[async_trait]
impl Platform for Local {
    async fn secret(&self, namespace: &str, secret: &SecretRef) -> Result<Vec<u8>, SecretError> {
        let all = self.secrets.borrow();
        let data = all
            .get(&(namespace.into(), secret.name.clone()))
            .ok_or_else(|| SecretError::NotReadable(secret.name.clone()))?;
        data.get(&secret.key).cloned().ok_or_else(|| SecretError::NoKey(secret.clone()))
    }

    async fn descriptors(&self, namespace: &str, wanted: &DescriptorsRef) -> Result<Vec<u8>, String> {
        let all = self.config_maps.borrow();
        let data = all.get(&(namespace.into(), wanted.config_map.clone())).and_then(|data| data.get(&wanted.key));
        data.cloned().ok_or_else(|| wanted.missing())
    }

    fn pod_has_ended(&self, _: &str) -> bool {
        false
    }
}
