//! Watches the cluster, and turns each change into a new topology and new statuses.

use std::{collections::HashMap, fmt::Debug, hash::Hash, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, reflector, watcher},
};
use sagamesh_crds::{
    ValidationErrors,
    circuit_policy::{CircuitPolicy, CircuitPolicySpec},
    events::{Intake, Outbox, OutboxSpec, Subscription, Topic, TopicSpec},
    gateway::{ApiGateway, Gateway},
    namespace::SIDECAR_LABEL,
    saga::{Plan, Saga},
};
use sagamesh_net::task::supervise;
use sagamesh_server::Topology;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    cluster::EndedPods,
    discovery::{self, Compiled, Installation, Observed},
    status::{self, Report},
};

/// Changes that come closer together than this share one rebuild. In a large cluster, the pause is as long as the rebuild.
const PACE: Duration = Duration::from_millis(20);

pub struct Watched {
    pub topology: watch::Receiver<Arc<Topology>>,
    pub reports: watch::Receiver<Arc<Vec<Report>>>,
    pub ended_pods: Arc<EndedPods>,
}

/// Returns once everything has been listed: a topology with a policy missing would let callers past its `allow`.
pub async fn spawn(client: &Client, installation: Installation) -> Watched {
    let (changed, ended_pods) = (Arc::new(Notify::new()), Arc::<EndedPods>::default());
    let everything = watcher::Config::default;
    let services = mirror::<Service>(client, (), everything(), &changed, |_| {});
    let slices = mirror::<EndpointSlice>(client, (), everything(), &changed, |_| {});
    let ended = ended_pods.clone();
    let pods = mirror::<Pod>(client, (), everything().labels(SIDECAR_LABEL), &changed, move |pod| {
        ended.observe(pod);
        discovery::prune(pod);
    });
    let (services, slices, pods) = tokio::join!(services, slices, pods);
    let (mut policies, mut sagas, mut outboxes, mut subscriptions, mut topics, mut gateways) = tokio::join!(
        Compiler::watch::<CircuitPolicy>(client, &changed, CircuitPolicySpec::read),
        Compiler::watch::<Saga>(client, &changed, Plan::read),
        Compiler::watch::<Outbox>(client, &changed, OutboxSpec::read),
        Compiler::watch::<Subscription>(client, &changed, Intake::read),
        Compiler::watch::<Topic>(client, &changed, TopicSpec::read),
        Compiler::watch::<ApiGateway>(client, &changed, Gateway::read),
    );

    let mut rebuild = move || {
        let observed = Observed {
            services: services.state(),
            slices: slices.state(),
            pods: pods.state(),
            policies: policies.compile(),
            sagas: sagas.compile(),
            outboxes: outboxes.compile(),
            subscriptions: subscriptions.compile(),
            topics: topics.compile(),
            gateways: gateways.compile(),
            installation: installation.clone(),
        };
        discovery::discover(&observed)
    };
    let (topology, reports) = rebuild();
    let ((topologies, topology), (reporter, reports)) =
        (watch::channel(Arc::new(topology)), watch::channel(Arc::new(reports)));
    supervise("writing statuses", status::publish_all(client.clone(), reports.clone()));
    supervise("rebuilding the topology", async move {
        loop {
            changed.notified().await;
            let began = Instant::now();
            let (topology, reports) = tokio::task::block_in_place(&mut rebuild);
            topologies.send_replace(topology.into());
            reporter.send_replace(reports.into());
            tokio::time::sleep(PACE.max(began.elapsed())).await;
        }
    });
    Watched { topology, reports, ended_pods }
}

async fn mirror<K>(
    client: &Client,
    kind: K::DynamicType,
    config: watcher::Config,
    changed: &Arc<Notify>,
    mut inspect: impl FnMut(&mut K) + Send + 'static,
) -> reflector::Store<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    let (name, writer) = (K::plural(&kind).into_owned(), reflector::store::Writer::new(kind.clone()));
    let (store, changed) = (writer.as_reader(), changed.clone());
    let events = watcher(Api::<K>::all_with(client.clone(), &kind), config).default_backoff().modify(move |object| {
        object.meta_mut().managed_fields = None;
        inspect(object);
    });
    supervise(
        "a watch",
        events.reflect(writer).for_each(move |event| {
            match event {
                Ok(_) => changed.notify_one(),
                Err(error) => tracing::warn!(%error, "cannot watch {name}"),
            }
            std::future::ready(())
        }),
    );
    drop(store.wait_until_ready().await);
    store
}

type Generation = (Option<String>, Option<i64>);

/// Compiles each generation of a resource once.
struct Compiler<T> {
    objects: reflector::Store<DynamicObject>,
    read: fn(&serde_json::Value) -> Result<T, ValidationErrors>,
    known: HashMap<Generation, Result<Arc<T>, ValidationErrors>>,
}

impl<T> Compiler<T> {
    /// Ours are read as plain JSON, since one that did not fit its type would stop the whole list.
    async fn watch<K: Resource<DynamicType = ()>>(
        client: &Client,
        changed: &Arc<Notify>,
        read: fn(&serde_json::Value) -> Result<T, ValidationErrors>,
    ) -> Self {
        let objects = mirror(client, ApiResource::erase::<K>(&()), watcher::Config::default(), changed, |_| {}).await;
        Self { objects, read, known: HashMap::new() }
    }

    fn compile(&mut self) -> Vec<Compiled<T>> {
        let (objects, mut before) = (self.objects.state(), std::mem::take(&mut self.known));
        let compile = |object: Arc<DynamicObject>| {
            let generation = (object.uid(), object.metadata.generation);
            let spec = before.remove(&generation).unwrap_or_else(|| (self.read)(&object.data["spec"]).map(Arc::new));
            self.known.insert(generation, spec.clone());
            Compiled { object, spec }
        };
        objects.into_iter().map(compile).collect()
    }
}
