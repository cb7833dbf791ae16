use futures::FutureExt;
use sagamesh_wire::{Endpoint, Protocol, ServiceName, ServicePort};

use super::*;
use crate::topology::Service;

const NAMESPACES: [&str; 2] = ["shop", "bank"];
const SERVICES: [&str; 3] = ["one", "two", "three"];

/// Each Service's endpoints, as a port and a pod. One that has no entry does not exist.
type Cluster = HashMap<ServiceName, (Protocol, Vec<(u16, u8)>)>;

fn topology(cluster: &Cluster) -> Arc<Topology> {
    let mut topology = Topology::default();
    for (name, (protocol, pods)) in cluster {
        let endpoint = |&(port, pod): &(u16, u8)| Endpoint {
            address: ([127, 0, 0, 1], port).into(),
            pod: Some(pod.to_string()),
            sidecar: None,
        };
        let port = ServicePort { service: name.clone(), port: 80 };
        let served = Served { port: port.clone(), target_port: 80, protocol: *protocol, policy: None };
        let destination = Destination::new(port, *protocol, pods.iter().map(endpoint).collect(), None);
        topology.services.insert(name.clone(), Service { ports: vec![destination.into()], ..Service::default() });
        topology.served.insert(name.to_string(), vec![served]);
    }
    topology.into()
}

/// Knows only what its stream has told it.
struct Sidecar {
    workload: Workload,
    watcher: Watcher,
    served: Option<Vec<Served>>,
    known: HashMap<Target, Option<Arc<Destination>>>,
}

impl Sidecar {
    fn join(watches: &Arc<Watches>, identity: Identity, pod: &ServiceName) -> Self {
        let workload = Workload { identity, pod: pod.to_string() };
        Self { watcher: watches.join(&workload), workload, served: None, known: HashMap::new() }
    }

    fn reconnect(&mut self, watches: &Arc<Watches>) {
        self.watcher = watches.join(&self.workload);
        for (target, known) in &self.known {
            self.watcher.watch(target.clone(), known.as_ref().map(|destination| destination.digest())).unwrap();
        }
    }

    /// Returns the updates of targets.
    fn read(&mut self) -> Vec<Update> {
        let Updates { served, targets } = self.watcher.updates().now_or_never().unwrap_or_default();
        self.served = served.or(self.served.take());
        for (target, Update { destination, change }) in targets.clone() {
            let changed = change.map(|change| change.apply(self.known[&target].as_ref().unwrap()).into());
            self.known.insert(target, changed.or(destination));
        }
        targets.into_values().collect()
    }
}

fn any_service(rng: &mut fastrand::Rng) -> ServiceName {
    ServiceName::new(rng.choice(NAMESPACES).unwrap(), rng.choice(SERVICES).unwrap())
}

fn disturb(cluster: &mut Cluster, rng: &mut fastrand::Rng) {
    let name = any_service(rng);
    let (protocol, pods) = cluster.entry(name.clone()).or_insert((Protocol::Http, Vec::new()));
    match rng.u8(..20) {
        0 => drop(cluster.remove(&name)),
        1 => *protocol = rng.choice([Protocol::Http, Protocol::Tcp]).unwrap(),
        2 => pods.reverse(),
        3..8 if !pods.is_empty() => _ = pods.remove(rng.usize(..pods.len())),
        _ => {
            let port = rng.u16(1..12);
            pods.retain(|(other, _)| *other != port || rng.u8(..10) == 0);
            pods.push((port, rng.u8(..3)));
            pods.sort_unstable();
        }
    }
}

#[test]
fn a_sidecar_that_has_read_its_stream_knows_what_a_fresh_look_at_the_topology_gives() {
    let mut changes = 0;
    for seed in 0..100 {
        let (rng, mut cluster) = (&mut fastrand::Rng::with_seed(seed), Cluster::new());
        let (latest, topologies) = watch::channel(topology(&cluster));
        let watches = Watches::new(topologies);
        let join = |rng: &mut fastrand::Rng| {
            let pod = any_service(rng);
            let identity =
                if rng.u8(..4) == 0 { Identity::Operator } else { Identity::account(&pod.namespace, &pod.name) };
            Sidecar::join(&watches, identity, &pod)
        };
        let mut sidecars = [(); 4].map(|()| join(rng));
        for _ in 0..400 {
            let (sidecar, service) = (&mut sidecars[rng.usize(..4)], any_service(rng));
            let target = Target::new(&if rng.bool() { service.host() } else { service.name }, 80);
            match rng.u8(..40) {
                0 => *sidecar = join(rng),
                1 | 2 => sidecar.reconnect(&watches),
                3 | 4 => {
                    sidecar.known.remove(&target);
                    sidecar.watcher.unwatch(target);
                }
                5..10 => {
                    sidecar.known.insert(target.clone(), None);
                    sidecar.watcher.watch(target, None).unwrap();
                }
                10..25 => {
                    disturb(&mut cluster, rng);
                    latest.send_replace(topology(&cluster));
                    rng.bool().then(|| watches.with_latest(|_| {}));
                }
                _ => {
                    watches.with_latest(|_| {});
                    changes += sidecar.read().iter().filter(|update| update.change.is_some()).count();
                    let (fresh, Workload { identity, pod }) = (topology(&cluster), &sidecar.workload);
                    for (target, known) in &sidecar.known {
                        assert_eq!(*known, fresh.resolve(identity, target), "seed {seed}: {target}");
                    }
                    assert!(
                        fresh.served.get(pod).is_none_or(|now| Some(now) == sidecar.served.as_ref()),
                        "seed {seed}"
                    );
                }
            }
        }
        drop(sidecars);
        let state = watches.state.lock();
        assert!(state.watched.is_empty() && state.streams.is_empty(), "seed {seed}");
    }
    assert!(changes > 1000, "only {changes} updates were changes");
}

#[test]
fn a_change_wakes_only_its_watchers_and_they_share_one_copy_of_it() {
    let [one, two] = ["one", "two"].map(|name| ServiceName::new("shop", name));
    let mut cluster = Cluster::from([&one, &two].map(|name| (name.clone(), (Protocol::Http, vec![(1, 0), (2, 0)]))));
    let (latest, topologies) = watch::channel(topology(&cluster));
    let watches = Watches::new(topologies);
    let [mut near, mut far, mut other] = [("shop", "one"), ("bank", "one.shop"), ("shop", "two")].map(|(own, host)| {
        let mut sidecar = Sidecar::join(&watches, Identity::account(own, host), &two);
        sidecar.watcher.watch(Target::new(host, 80), None).unwrap();
        sidecar.read();
        sidecar
    });

    cluster.get_mut(&one).unwrap().1.push((3, 0));
    latest.send_replace(topology(&cluster));
    watches.with_latest(|_| {});
    assert!(other.watcher.updates().now_or_never().is_none() && other.read().is_empty());
    let [near, far] = [&mut near, &mut far].map(|sidecar| sidecar.read().remove(0).change.unwrap());
    assert!(Arc::ptr_eq(&near, &far));
    assert_eq!(serde_json::json!(near)["added"].as_array().unwrap().len(), 1);

    other.reconnect(&Watches::new(latest.subscribe()));
    assert!(other.read().is_empty(), "a new operator repeats nothing that is still right");
}
