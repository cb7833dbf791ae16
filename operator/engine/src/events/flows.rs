//! Keeping one task going for each flow. Only the first replica does, and no harm is done if two think they are.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sagamesh_crds::{
    events::{DELIVERIES, Intake, OutboxSpec, TopicRef},
    saga::{Listen, Plan},
    template::without_controls,
};
use sagamesh_net::{backoff::BackoffExt, task::supervise};
use sagamesh_store::Skipped;
use sagamesh_wire::Backoff;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Kind, Status, Trouble, intake, listener, relay};
use crate::{Catalog, Engine, metrics, now};

const RETRY: Backoff = Backoff::from_millis(50, 2000);
const LOOK: Duration = Duration::from_millis(500);
/// Between surveys of the definitions that open runs still have.
const SURVEY: Duration = Duration::from_secs(60);

/// The last part changes whenever the work does.
type Id = (Kind, String, String, String);

enum Work {
    Relay(Arc<OutboxSpec>),
    Intake(Arc<Intake>),
    Listen { listen: Arc<Listen>, tracks: bool },
}

pub struct Flow {
    pub engine: Arc<Engine>,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub topic: TopicRef,
    status: Mutex<Status>,
    /// Not in the store yet.
    skipped: Mutex<Vec<Skipped>>,
}

impl Flow {
    pub fn report(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        let before = status.trouble.clone();
        change(&mut status);
        if let Some(trouble) = status.trouble.as_ref().filter(|&it| Some(it) != before.as_ref()) {
            tracing::warn!(kind = ?self.kind, namespace = self.namespace, name = self.name, "events are held up: {trouble}"
            );
        } else if before.is_some() && status.trouble.is_none() {
            tracing::info!(kind = ?self.kind, namespace = self.namespace, name = self.name, "events are moving again");
        }
    }

    pub fn count(&self, outcome: &str, events: usize) {
        metrics::moved(self.kind, &self.namespace, &self.name, outcome, events);
    }

    /// The event is passed over, and no one will act on it.
    pub fn skip(&self, why: &str) {
        self.skip_many(1, why);
    }

    pub fn skip_many(&self, count: usize, why: &str) {
        self.skipped.lock().push(report_skipped(self.kind, &self.namespace, &self.name, count, why));
    }

    pub async fn save_skipped(&self) -> sagamesh_store::Result<()> {
        let skipped = std::mem::take(&mut *self.skipped.lock());
        self.engine.store.add_skipped(skipped.clone()).await.inspect_err(|_| self.skipped.lock().extend(skipped))
    }

    async fn attempt(&self, work: &Work) -> Result<Infallible, Trouble> {
        match work {
            Work::Relay(spec) => relay::run(self, spec).await,
            Work::Intake(subscription) => intake::run(self, subscription).await,
            Work::Listen { listen, tracks } => listener::run(self, listen, *tracks).await,
        }
    }

    async fn keep_up(self: Arc<Self>, work: Work) {
        self.count("skipped", 0);
        let mut failures = 0;
        loop {
            let Err(trouble) = self.attempt(&work).await;
            self.report(|status| {
                failures = if status.trouble.is_none() { 1 } else { failures + 1 };
                status.trouble = Some(trouble);
            });
            RETRY.sleep(failures).await;
        }
    }
}

/// Logs and counts events that are passed over, and returns their line for the Events page.
pub fn report_skipped(kind: Kind, namespace: &str, name: &str, count: usize, why: &str) -> Skipped {
    let why = without_controls(&format!("{why:.500}"));
    tracing::error!(?kind, namespace, name, count, "skipped an event: {why}");
    metrics::moved(kind, namespace, name, "skipped", count);
    Skipped {
        namespace: namespace.into(),
        kind: format!("{kind:?}"),
        name: name.into(),
        at: now(),
        count: count as i64,
        why,
    }
}

fn start(engine: &Arc<Engine>, (kind, namespace, name, _): Id, work: Work) -> (Arc<Flow>, AbortOnDropHandle<()>) {
    let topic = match &work {
        Work::Relay(spec) => spec.topic(),
        Work::Intake(subscription) => subscription.topic.clone(),
        Work::Listen { listen, .. } => listen.topic.clone(),
    };
    let status = Mutex::new(Status {
        kind,
        namespace: namespace.clone(),
        name: name.clone(),
        topic: topic.to_string(),
        trouble: None,
        backlog: None,
        current_to: now(),
        delivering_from: None,
    });
    let flow =
        Arc::new(Flow { engine: engine.clone(), kind, namespace, name, topic, status, skipped: Mutex::default() });
    (flow.clone(), AbortOnDropHandle::new(supervise("an event flow", flow.keep_up(work))))
}

type Awaiting = Vec<((String, String), Arc<Plan>)>;

fn wanted(catalog: &Catalog, awaiting: &Awaiting) -> BTreeMap<Id, Work> {
    let id = |kind, (namespace, name): &(String, String), work: String| (kind, namespace.clone(), name.clone(), work);
    let mut all = BTreeMap::new();
    for (name, spec) in &catalog.outboxes {
        all.insert(id(Kind::Outbox, name, format!("{spec:?}")), Work::Relay(spec.clone()));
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

/// A run keeps the definition that it started with, and so may await what its Saga no longer does.
async fn survey(engine: &Engine) -> sagamesh_store::Result<Awaiting> {
    let mut awaiting = Vec::new();
    let may_await = |group: &sagamesh_store::Group| {
        matches!(group.phase.as_str(), "Pending" | "Running") && !group.saga.starts_with(DELIVERIES)
    };
    for (group, digest) in engine.store.definitions_in_use(may_await).await? {
        awaiting.extend(engine.plans.load(&digest).await?.map(|plan| ((group.namespace, group.saga), plan)));
    }
    Ok(awaiting)
}

pub async fn keep_going(engine: Arc<Engine>) {
    let (mut catalog, mut running) = (engine.events.catalog.clone(), BTreeMap::new());
    let (mut awaiting, mut next_survey, mut is_first) = (Awaiting::new(), Instant::now(), false);
    loop {
        is_first = engine.store.other_replicas().await.map_or(is_first, |others| others.is_first);
        let current = catalog.borrow_and_update().clone();
        let mut all = if is_first { wanted(&current, &awaiting) } else { BTreeMap::new() };
        let is_due = Instant::now() >= next_survey || running.keys().any(|id| !all.contains_key(id));
        if is_first
            && is_due
            && engine.events.broker.is_some()
            && let Ok(found) = survey(&engine).await
        {
            (all, next_survey) = (wanted(&current, &found), Instant::now() + SURVEY);
            awaiting = found;
        }
        running.retain(|id, _| all.contains_key(id));
        for (id, work) in all {
            running.entry(id).or_insert_with_key(|id| start(&engine, id.clone(), work));
        }
        let statuses = Vec::from_iter(running.values().map(|(flow, _)| flow.status.lock().clone()));
        metrics::flowing(&statuses);
        engine.events.statuses.send_replace(statuses);
        if let Ok(Err(_)) = timeout(LOOK, catalog.changed()).await {
            tokio::time::sleep(LOOK).await;
        }
    }
}
