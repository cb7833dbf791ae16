//! Awaited events that came before their run, and are kept for it.

use sagamesh_crds::{events::CloudEvent, saga::Listen};
use sagamesh_store::{Found, KeptEvent, RunName, kept_events_owner};
use sagamesh_wire::Digest;

use super::{
    Kind,
    broker::RETENTION,
    flows::{Flow, report_skipped},
};
use crate::{Engine, Error, MAX_ID, millis, now};

pub struct Kept<'a> {
    flow: &'a Flow,
    listen: &'a Listen,
    listener: String,
}

impl<'a> Kept<'a> {
    pub fn new(flow: &'a Flow, listen: &'a Listen) -> Self {
        Self { flow, listen, listener: Digest::of([&listen.identity]).0 }
    }

    pub async fn keep(&self, run: &RunName, event: &CloudEvent) -> Result<(), Error> {
        if !(1..=MAX_ID).contains(&run.name.chars().count()) || run.name.contains('\0') {
            return Err(Error::Invalid("no run can have the id that it names".into()));
        }
        let engine = &self.flow.engine;
        if engine.ledger.is_over_quota(&kept_events_owner(&run.namespace)) {
            let why = format!("run {} has not started, and the quota for events that wait is used up", run.name);
            return Err(Error::Invalid(why));
        }
        let kept = KeptEvent {
            run: run.clone(),
            listener: self.listener.clone(),
            identity: Digest::of(event.identity()).0,
            event: event.json().text().into(),
            expires_at: now() + millis(RETENTION),
        };
        Ok(engine.store.keep_event(kept, now()).await?)
    }

    /// Hands over what is kept for the runs that have started since.
    pub async fn hand_over_due(&self) -> Result<(), Error> {
        let Flow { engine, namespace, name, .. } = self.flow;
        for run in
            engine.store.runs_with_kept_events(namespace.clone(), name.clone(), self.listener.clone(), now()).await?
        {
            if let Some(found) = engine.find(&run).await? {
                self.hand_over(&found).await?;
            }
        }
        Ok(())
    }

    /// In the order in which they came. One that is handed over twice is known for a repeat.
    pub async fn hand_over(&self, run: &Found) -> Result<(), Error> {
        let engine = &self.flow.engine;
        while let Some((id, text)) = engine.store.first_kept_event(run.name.clone(), self.listener.clone()).await? {
            let event = CloudEvent::parse(text.as_bytes()).map_err(Error::Invalid)?;
            match engine.hear(run, &self.listen.identity, &event, true).await {
                Err(Error::Invalid(why)) => self.flow.skip(&format!("{}: {why}", event.identity()[0])),
                Err(Error::NotFound) => break,
                heard => heard?,
            }
            self.flow.save_skipped().await?;
            engine.store.forget_kept_event(id).await?;
        }
        Ok(())
    }
}

/// Gives up the events whose runs never started.
pub async fn expire_kept(engine: &Engine) -> sagamesh_store::Result<()> {
    loop {
        let expired = engine.store.expire_kept_events(now()).await?;
        if expired.is_empty() {
            return engine.store.expire_skipped(now() - millis(RETENTION)).await;
        }
        let line = |run: &RunName| {
            report_skipped(Kind::Saga, &run.namespace, &run.saga, 1, &format!("run {} never started", run.name))
        };
        engine.store.add_skipped(expired.iter().map(line).collect()).await?;
    }
}
