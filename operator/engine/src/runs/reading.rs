//! Reading a run, and waiting for it.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::{Json, saga::Plan};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::{LockHolder, Phase, RunView};
use sagamesh_store::{self as store, Found, Obstacle, RunName};
use sagamesh_wire::Backoff;
use tokio::time::{Instant, timeout_at};

use super::Runs;
use crate::{Error, active::ActiveRun, histories::show_pause};

/// Between looks at a run that another replica drives, or that sleeps.
const POLL: Backoff = Backoff::from_millis(20, 250);

impl Runs {
    pub async fn find(&self, name: &RunName) -> Result<Option<Found>, Error> {
        self.histories.find(name).await
    }

    /// With its input and its history.
    pub async fn get(&self, name: &RunName, wait: Duration) -> Result<RunView, Error> {
        let mut stored = self.histories.read(name).await?.ok_or(Error::NotFound)?;
        let first = stored.view();
        if !wait.is_zero() && !first.is_at_rest(self.clock.now()) {
            let active = self.drivers.active.get(stored.found.id);
            drop(stored);
            self.watch(name, first.into(), active, Instant::now() + wait).await?;
            stored = self.histories.read(name).await?.ok_or(Error::NotFound)?;
        }
        let mut view = stored.view();
        show_pause(&mut view, &self.histories.pauses.borrow(), &name.namespace, stored.found.id.row);
        view.definition = stored.found.definition.clone();
        let Ok((run, records)) = &stored.decoded else { return Ok(view) };
        let are_readers_paused = self.histories.pauses.borrow().of_reader(&name.namespace, &name.saga).is_some();
        if are_readers_paused && run.is_active() && run.waits_with_older_runs() {
            view.paused.get_or_insert("with the readers of its events".into());
        }
        (view.input, view.history) = (Some(run.masked_input()).filter(|_| !run.is_erased()), run.narrate(records));
        view.event_labels = run.labels_of_events(records);
        let is_traced = run.start.parent.is_some() || self.histories.exporter.is_some();
        (view.trace_id, view.remedies) = (is_traced.then(|| run.start.trace_id().into()), Some(run.remedies()));
        view.children = run.children();
        match if run.awaits_locks() { self.histories.store.obstacle(stored.found.id).await? } else { None } {
            Some(Obstacle::Lock(blocker)) => {
                let ahead = RunName { saga: blocker.saga.clone(), name: blocker.run.clone(), ..name.clone() };
                let listed =
                    self.find(&ahead).await?.and_then(|found| serde_json::from_str::<RunView>(&found.summary).ok());
                let is_waiting = listed.is_some_and(|listed| listed.phase == Phase::Pending);
                view.reason = Some(match is_waiting {
                    true => format!(
                        "run {} of {} is ahead in the queue for the lock {}",
                        blocker.run, blocker.saga, blocker.key
                    ),
                    false => Error::Locked(blocker.clone()).to_string(),
                });
                view.waits_for = Some(LockHolder { key: blocker.key, saga: blocker.saga, id: blocker.run, is_waiting });
            }
            Some(Obstacle::Turn { .. }) => {
                _ = view.reason.get_or_insert("it waits for its turn, under maxConcurrentRuns".into())
            }
            None => {}
        }
        Ok(view)
    }

    /// Whether this signal would let its step pass. Nothing is changed.
    pub async fn try_signal(&self, name: &RunName, signal: &str, body: Json) -> Result<bool, Error> {
        let stored = self.histories.read(name).await?.ok_or(Error::NotFound)?;
        let (run, _) = stored.decoded.map_err(|unreadable| Error::Conflict(unreadable.to_string()))?;
        Ok(run.try_signal(signal, body, self.clock.now())?)
    }

    /// Waits until the run is at rest, or the deadline comes.
    pub(super) async fn watch(
        &self,
        name: &RunName,
        mut view: Arc<RunView>,
        mut active: Option<Arc<ActiveRun>>,
        deadline: Instant,
    ) -> Result<Arc<RunView>, Error> {
        let mut looks = 0;
        while !view.is_at_rest(self.clock.now()) && Instant::now() < deadline && !self.drivers.drain.has_begun() {
            if let Some(mut saved) = active.take().map(|active| active.view.subscribe()) {
                let at_rest = async { saved.wait_for(Option::is_some).await.ok()?.clone() };
                if let Ok(Some(view)) = timeout_at(deadline, at_rest).await {
                    return Ok(view);
                }
            } else {
                looks += 1;
                drop(timeout_at(deadline, POLL.sleep(looks)).await);
            }
            // The run is on disk, and a store that fails now must not make its start look refused.
            let Ok(Some(found)) = self.find(name).await else { break };
            active = self.drivers.active.get(found.id);
            // To read the history at each look could cost more than the run does.
            let listed = serde_json::from_str::<RunView>(&found.summary).ok();
            if listed.is_none_or(|listed| listed.is_at_rest(self.clock.now())) || Instant::now() >= deadline {
                let Ok(Some(stored)) = Box::pin(self.histories.read(name)).await else { break };
                view = stored.view().into();
            }
        }
        Ok(view)
    }

    /// The definition that a run uses.
    pub async fn plan_of(&self, name: &RunName) -> Result<Option<Arc<Plan>>, Error> {
        let Some(found) = self.find(name).await? else { return Ok(None) };
        Ok(self.stored_plan(&found.definition).await?)
    }

    /// `None` if it cannot be read.
    pub async fn stored_plan(&self, digest: &str) -> store::Result<Option<Arc<Plan>>> {
        Ok(self.histories.plans.load(digest).await?.ok())
    }
}
