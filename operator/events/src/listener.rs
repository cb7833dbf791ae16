//! Bringing events to the runs that await them, and to those that track them.

use std::{convert::Infallible, sync::Arc};

use futures::future::try_join_all;
use sagamesh_crds::{
    Json,
    events::CloudEvent,
    saga::{Listen, Plan},
};
use sagamesh_engine::{Error, Runs, StartOptions};
use sagamesh_store::{RunName, Store};
use sagamesh_wire::time::{Millis, now};

use crate::{
    FlowError, broker::Offset, chains::chains, cursor_reader::CursorReader, flow::Flow, kept::Kept, topics::Topics,
};

/// No run awaited anything before its Saga did. This allows for the broker's clock, and for a late start.
const MARGIN: Millis = 3_600_000;

pub struct Listener<'a> {
    pub flow: &'a Flow,
    pub listen: &'a Listen,
    pub runs: &'a Runs,
    /// The Saga as it is now, if it tracks these events.
    pub tracked: Option<Arc<Plan>>,
    /// Where the Saga awaits, and does not track.
    pub kept: Option<Kept<'a>>,
}

impl Listener<'_> {
    pub async fn run(mut self, topics: &Topics, store: &Store) -> Result<Infallible, FlowError> {
        let (flow, listen, tracks) = (self.flow, self.listen, self.kept.is_none());
        let first = if tracks { Offset::Oldest } else { Offset::Time(now() - MARGIN) };
        let mut cursor_reader = CursorReader::open(flow, topics, store, &listen.identity, first).await?;
        loop {
            let events = cursor_reader.next().await?;
            let plan = topics.catalog.borrow().saga(&flow.namespace, &flow.name);
            if let Some((kept, plan)) = self.kept.as_mut().zip(plan.as_ref()) {
                kept.is_sensitive = !plan.sensitive.is_empty();
            }
            // What only older runs listen for starts no new one.
            self.tracked =
                plan.filter(|plan| tracks && plan.listens().any(|current| current.identity == listen.identity));
            if let Some(kept) = &self.kept {
                kept.hand_over_due().await?;
            }
            let addressed = Vec::from_iter(events.into_iter().filter_map(|event| Some((self.run_of(&event)?, event))));
            let chains = chains(addressed, |(run, _)| Some(run.name.clone()));
            try_join_all(chains.into_iter().map(|chain| self.bring_in_order(chain))).await?;
        }
    }

    /// The plan of the run that this event starts, if it is the first of its id.
    fn starts(&self, event: &CloudEvent) -> Option<&Arc<Plan>> {
        self.tracked.as_ref().filter(|plan| plan.tracks(event.kind()))
    }

    /// A tracked Saga reads every type, and only those that it tracks have to name a run.
    fn run_of(&self, event: &CloudEvent) -> Option<RunName> {
        let id = self.listen.run_of(event)?;
        if let (Err(why), true) = (&id, self.kept.is_some() || self.starts(event).is_some()) {
            self.flow.skip(&format!("the runId of {}: {why}", event.identity()[0]));
        }
        Some(RunName { namespace: self.flow.namespace.clone(), saga: self.flow.name.clone(), name: id.ok()? })
    }

    async fn bring_in_order(&self, events: Vec<(RunName, CloudEvent)>) -> Result<(), Error> {
        for (run, event) in events {
            match self.bring(&run, &event).await {
                Ok(()) => self.flow.count("read", 1),
                Err(Error::NotFound) => {}
                Err(Error::Invalid(why)) => self.flow.skip(&format!("{}: {why}", event.identity()[0])),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn bring(&self, run: &RunName, event: &CloudEvent) -> Result<(), Error> {
        let (runs, identity) = (self.runs, &self.listen.identity);
        let mut found = runs.find(run).await?;
        if let (None, Some(plan)) = (&found, self.starts(event)) {
            runs.begin(run, plan, Json::object::<&str>([]), StartOptions::default()).await?;
            found = runs.find(run).await?;
        }
        match (found, &self.kept) {
            (None, Some(kept)) => kept.keep(run, event).await,
            (Some(found), Some(kept)) if found.is_set_aside() => kept.keep(run, event).await,
            (None, None) => Err(Error::NotFound),
            (Some(found), kept) => {
                if let Some(kept) = kept {
                    kept.hand_over(&found).await?;
                }
                runs.correlate(&found, identity, event, false).await
            }
        }
    }
}
