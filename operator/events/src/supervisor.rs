//! Keeping one task going for each flow. Only the leader does, and no harm is done if two replicas think they lead.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use sagamesh_crds::{
    events::{Intake, OutboxSpec, subscription_of},
    saga::{Listen, Plan},
};
use sagamesh_engine::{Catalog, Runs};
use sagamesh_ledger::Quota;
use sagamesh_net::{backoff::BackoffExt, drain::Drain, task::supervise};
use sagamesh_store::{Group, Store};
use sagamesh_wire::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Broker, FlowError, Kind, Status, flow::Flow, intake, kept, listener::Listener, metrics, outbox::OutboxDatabases,
    relay, topics::Topics,
};

const RETRY: Backoff = Backoff::from_millis(50, 2000);
const LOOK: Duration = Duration::from_millis(500);
/// Between surveys of the definitions that open runs still have.
const SURVEY: Duration = Duration::from_secs(60);

pub struct Dependencies {
    pub store: Arc<Store>,
    pub runs: Arc<Runs>,
    pub quota: Arc<Quota>,
    pub broker: Option<Arc<dyn Broker>>,
    /// Whether the broker is to notice a store that has gone back.
    pub keeps_marks: bool,
    pub outboxes: Arc<dyn OutboxDatabases>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
}

/// Gives the statuses of the flows that this replica runs.
pub fn launch(dependencies: Dependencies, drain: &Drain) -> watch::Receiver<Vec<Status>> {
    let Dependencies { store, runs, quota, broker, keeps_marks, outboxes, catalog } = dependencies;
    drain.supervise("expiring kept events", kept::expire(store.clone()));
    let supervisor =
        Arc::new(Supervisor { store, runs, quota, outboxes, topics: Topics { broker, keeps_marks, catalog } });
    let (reporter, statuses) = watch::channel(Vec::new());
    drain.supervise("starting and stopping event flows", supervisor.follow_catalog(reporter));
    statuses
}

struct Supervisor {
    store: Arc<Store>,
    runs: Arc<Runs>,
    quota: Arc<Quota>,
    outboxes: Arc<dyn OutboxDatabases>,
    topics: Topics,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct FlowId {
    kind: Kind,
    namespace: String,
    name: String,
    /// Changes whenever the work does.
    definition: String,
}

enum Work {
    Relay(Arc<OutboxSpec>),
    Intake(Arc<Intake>),
    Listen { listen: Arc<Listen>, tracks: bool },
}

/// The definitions of the runs that may yet await an event, by namespace and Saga.
type Awaiting = Vec<((String, String), Arc<Plan>)>;

fn wanted(catalog: &Catalog, awaiting: &Awaiting) -> BTreeMap<FlowId, Work> {
    let id = |kind, (namespace, name): &(String, String), definition| FlowId {
        kind,
        namespace: namespace.clone(),
        name: name.clone(),
        definition,
    };
    let mut all = BTreeMap::new();
    for (name, spec) in &catalog.outboxes {
        all.insert(id(Kind::Outbox, name, serde_json::json!(spec).to_string()), Work::Relay(spec.clone()));
    }
    for (name, subscription) in &catalog.subscriptions {
        all.insert(id(Kind::Subscription, name, subscription.plan.source.clone()), Work::Intake(subscription.clone()));
    }
    for (name, plan) in awaiting.iter().map(|(name, plan)| (name, plan)).chain(&catalog.sagas) {
        for listen in plan.listens() {
            let work = Work::Listen { listen: listen.clone(), tracks: plan.is_tracked() };
            all.insert(id(Kind::Saga, name, listen.identity.clone()), work);
        }
    }
    all
}

impl Supervisor {
    async fn follow_catalog(self: Arc<Self>, reporter: watch::Sender<Vec<Status>>) {
        let (mut catalog, mut running) = (self.topics.catalog.clone(), BTreeMap::new());
        let (mut awaiting, mut next_survey, mut is_leader) = (Awaiting::new(), Instant::now(), false);
        loop {
            is_leader = self.store.other_replicas().await.map_or(is_leader, |others| others.is_leader);
            let current = catalog.borrow_and_update().clone();
            let mut all = if is_leader { wanted(&current, &awaiting) } else { BTreeMap::new() };
            let is_due = Instant::now() >= next_survey || running.keys().any(|id| !all.contains_key(id));
            if is_leader
                && is_due
                && self.topics.broker.is_some()
                && let Ok(found) = self.survey().await
            {
                (all, next_survey) = (wanted(&current, &found), Instant::now() + SURVEY);
                awaiting = found;
            }
            running.retain(|id, _| all.contains_key(id));
            for (id, work) in all {
                running.entry(id).or_insert_with_key(|id| self.start(id.clone(), work));
            }
            let statuses = Vec::from_iter(running.values().map(|(flow, _)| flow.status()));
            metrics::show(&statuses);
            reporter.send_replace(statuses);
            if let Ok(Err(_)) = timeout(LOOK, catalog.changed()).await {
                tokio::time::sleep(LOOK).await;
            }
        }
    }

    /// A run keeps the definition that it started with, and so may await what its Saga no longer does.
    async fn survey(&self) -> sagamesh_store::Result<Awaiting> {
        let mut awaiting = Vec::new();
        let may_await = |group: &Group| {
            matches!(group.phase.as_str(), "Pending" | "Running") && subscription_of(&group.saga).is_none()
        };
        for (group, digest) in self.store.definitions_in_use(may_await).await? {
            awaiting.extend(self.runs.stored_plan(&digest).await?.map(|plan| ((group.namespace, group.saga), plan)));
        }
        Ok(awaiting)
    }

    fn start(self: &Arc<Self>, id: FlowId, work: Work) -> (Arc<Flow>, AbortOnDropHandle<()>) {
        let topic = match &work {
            Work::Relay(spec) => spec.topic(),
            Work::Intake(subscription) => subscription.topic.clone(),
            Work::Listen { listen, .. } => listen.topic.clone(),
        };
        let flow = Arc::new(Flow::new(id.kind, id.namespace, id.name, topic));
        (flow.clone(), AbortOnDropHandle::new(supervise("an event flow", self.clone().keep_up(flow, work))))
    }

    async fn keep_up(self: Arc<Self>, flow: Arc<Flow>, work: Work) {
        flow.count("skipped", 0);
        let mut failures = 0;
        loop {
            let Err(error) = self.attempt(&flow, &work).await;
            flow.report(|status| {
                failures = if status.error.is_none() { 1 } else { failures + 1 };
                // Only a relay that has just looked at its table knows how much is waiting.
                status.backlog.take_if(|_| flow.kind != Kind::Outbox || !error.is_of_broker());
                status.error = Some(error);
            });
            RETRY.sleep(failures).await;
        }
    }

    async fn attempt(&self, flow: &Flow, work: &Work) -> Result<Infallible, FlowError> {
        let Self { store, runs, quota, outboxes, topics } = self;
        match work {
            Work::Relay(spec) => relay::run(flow, spec, topics, store, &**outboxes).await,
            Work::Intake(subscription) => intake::run(flow, subscription, topics, store, runs).await,
            Work::Listen { listen, tracks } => {
                let kept = (!tracks).then(|| kept::Kept::new(flow, listen, store, runs, quota));
                Listener { flow, listen, runs, tracked: None, kept }.run(topics, store).await
            }
        }
    }
}
