//! One flow's name, and what it reports of itself.

use parking_lot::Mutex;
use sagamesh_crds::{
    events::{TopicRef, deliveries_of},
    template::without_controls,
};
use sagamesh_store::{Skipped, Store};
use sagamesh_wire::{Digest, time::now};

use crate::{Kind, Status, metrics};

pub struct Flow {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub topic: TopicRef,
    status: Mutex<Status>,
    /// Not in the store yet.
    skipped: Mutex<Vec<Skipped>>,
}

impl Flow {
    pub fn new(kind: Kind, namespace: String, name: String, topic: TopicRef) -> Self {
        let status = Mutex::new(Status {
            kind,
            namespace: namespace.clone(),
            name: name.clone(),
            topic: topic.to_string(),
            error: None,
            backlog: None,
            current_to: now(),
            delivering_from: None,
            missing_indexes: Vec::new(),
        });
        Self { kind, namespace, name, topic, status, skipped: Mutex::default() }
    }

    /// Of the runs that its events go to.
    pub fn saga(&self) -> String {
        if self.kind == Kind::Subscription { deliveries_of(&self.name) } else { self.name.clone() }
    }

    /// The name under which the store keeps how far it has come. `purpose` tells a resource's readers of one topic apart.
    pub fn cursor(&self, purpose: &str) -> String {
        let Self { kind, namespace, name, topic, .. } = self;
        format!("{} {namespace}/{name} {} {}", kind.name(), topic.seen_from(namespace), Digest::of([purpose]).0)
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub fn report(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        let before = status.error.clone();
        change(&mut status);
        if let Some(error) = status.error.as_ref().filter(|&current| Some(current) != before.as_ref()) {
            tracing::warn!(
                kind = self.kind.name(),
                namespace = self.namespace,
                name = self.name,
                "events are held up: {error}"
            );
        } else if before.is_some() && status.error.is_none() {
            tracing::info!(
                kind = self.kind.name(),
                namespace = self.namespace,
                name = self.name,
                "events are moving again"
            );
        }
    }

    pub fn count(&self, outcome: &str, events: usize) {
        metrics::count(self.kind, &self.namespace, &self.name, outcome, events);
    }

    /// The event is passed over, and no one will act on it.
    pub fn skip(&self, why: &str) {
        self.skip_many(1, why);
    }

    pub fn skip_many(&self, count: usize, why: &str) {
        self.skipped.lock().push(report_skipped(self.kind, &self.namespace, &self.name, count, why));
    }

    pub async fn save_skipped(&self, store: &Store) -> sagamesh_store::Result<()> {
        let skipped = std::mem::take(&mut *self.skipped.lock());
        store.add_skipped(skipped.clone()).await.inspect_err(|_| self.skipped.lock().extend(skipped))
    }
}

/// Logs and counts events that are passed over, and returns their line for the Events page.
pub fn report_skipped(kind: Kind, namespace: &str, name: &str, count: usize, why: &str) -> Skipped {
    let why = without_controls(&format!("{why:.500}"));
    tracing::error!(kind = kind.name(), namespace, name, count, "skipped an event: {why}");
    metrics::count(kind, namespace, name, "skipped", count);
    Skipped {
        namespace: namespace.into(),
        kind: kind.name().into(),
        name: name.into(),
        at: now(),
        count: count as i64,
        why,
    }
}
