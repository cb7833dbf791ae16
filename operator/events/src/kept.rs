//! Awaited events that came before their run, or while it was set aside, and are kept for it.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::{events::CloudEvent, saga::Listen};
use sagamesh_engine::{Error, Runs, check_id};
use sagamesh_ledger::Quota;
use sagamesh_store::{Found, KeptEvent, RunName, Store, kept_events_owner};
use sagamesh_wire::{
    Digest,
    time::{millis, now},
};

use crate::{
    Kind,
    broker::RETENTION,
    flow::{Flow, report_skipped},
};

pub struct Kept<'a> {
    flow: &'a Flow,
    listen: &'a Listen,
    listener: String,
    store: &'a Store,
    runs: &'a Runs,
    quota: &'a Quota,
    /// Whether its Saga, as that is now, has anything sensitive.
    pub is_sensitive: bool,
}

impl<'a> Kept<'a> {
    pub fn new(flow: &'a Flow, listen: &'a Listen, store: &'a Store, runs: &'a Runs, quota: &'a Quota) -> Self {
        Self { flow, listen, listener: Digest::of([&listen.identity]).0, store, runs, quota, is_sensitive: false }
    }

    pub async fn keep(&self, run: &RunName, event: &CloudEvent) -> Result<(), Error> {
        check_id(&run.name).map_err(|_| Error::Invalid("no run can have the id that it names".into()))?;
        if self.quota.is_used_up(&kept_events_owner(&run.namespace)) {
            let why = format!("run {} has not started, and the quota for events that wait is used up", run.name);
            return Err(Error::Invalid(why));
        }
        let text = event.json().text();
        let kept = KeptEvent {
            run: run.clone(),
            listener: self.listener.clone(),
            identity: Digest::of(event.identity()).0,
            event: if self.is_sensitive { self.runs.key().seal(text.into()) } else { text.into() },
            expires_at: now() + millis(RETENTION),
        };
        Ok(self.store.keep_event(kept, now()).await?)
    }

    /// Hands over what is kept for the runs that have started since.
    pub async fn hand_over_due(&self) -> Result<(), Error> {
        let Flow { namespace, name, .. } = self.flow;
        for run in
            self.store.runs_with_kept_events(namespace.clone(), name.clone(), self.listener.clone(), now()).await?
        {
            if let Some(found) = self.runs.find(&run).await?.filter(|found| !found.is_set_aside()) {
                self.hand_over(&found).await?;
            }
        }
        Ok(())
    }

    /// In the order in which they came. One that is handed over twice is known for a repeat.
    pub async fn hand_over(&self, run: &Found) -> Result<(), Error> {
        while let Some((identity, text)) = self.store.first_kept_event(run.name.clone(), self.listener.clone()).await? {
            if let Some(text) = self.runs.key().open_json(&text) {
                let event = CloudEvent::parse(text.as_bytes()).map_err(Error::Invalid)?;
                match self.runs.correlate(run, &self.listen.identity, &event, true).await {
                    Err(Error::Invalid(why)) => self.flow.skip(&format!("{}: {why}", event.identity()[0])),
                    Err(Error::NotFound) => break,
                    correlated => correlated?,
                }
            } else {
                self.flow.skip(&format!("an event for run {} was encrypted with another key", run.name.name));
            }
            self.flow.save_skipped(self.store).await?;
            self.store.forget_kept_event(run.name.clone(), self.listener.clone(), identity).await?;
        }
        Ok(())
    }
}

/// Keeps giving up the events whose runs never started.
pub async fn expire(store: Arc<Store>) {
    loop {
        drop(expire_once(&store).await.inspect_err(sagamesh_engine::metrics::store_failed));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn expire_once(store: &Store) -> sagamesh_store::Result<()> {
    loop {
        let expired = store.expire_kept_events(now()).await?;
        if expired.is_empty() {
            return store.expire_skipped(now() - millis(RETENTION)).await;
        }
        let line = |run: &RunName| {
            report_skipped(Kind::Saga, &run.namespace, &run.saga, 1, &format!("run {} never started", run.name))
        };
        store.add_skipped(expired.iter().map(line).collect()).await?;
    }
}
