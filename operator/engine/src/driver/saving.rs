//! Writing what a driver has decided.

use std::sync::Arc;

use sagamesh_saga::{Event, Outcome, RunView, Starter};
use sagamesh_store::{self as store, Definition, NewRun, RunId, RunName, RunSummary, Sleep, Started, Update, Version};
use tokio::time::Instant;

use super::{Driver, Run};
use crate::{
    active::ActiveRun,
    histories::{locks, note_obstacle, summarize},
    metrics::{METRICS, NO_LABELS},
};

impl Driver {
    /// Stores a new run. Its start and its first call's intent share one commit.
    pub async fn insert(&mut self, definition: Definition) -> store::Result<(Started, Arc<RunView>)> {
        self.decide();
        let (records, view) = (self.run.take_unsaved(), Arc::new(self.run.view(&self.name.saga)));
        self.relisting.takes(&view, self.now());
        let labels = self.relisting.new_labels(&view, false);
        let Run { plan, start, .. } = &self.run;
        let new = NewRun {
            name: RunName::clone(&self.name),
            uid: start.uid.clone(),
            definition,
            records: self.drivers.histories.encode(&self.run, &records),
            run_summary: RunSummary { labels, ..summarize(&view, None) },
            locks: locks(&self.run),
            waits: plan.locks.as_ref().is_none_or(|locks| locks.waits),
            is_declared: start.starter == Some(Starter::SagaRun),
            listens: plan.listens().next().is_some(),
        };
        let started = self.drivers.histories.store.start(new).await?;
        if let Started::New { id, obstacle, .. } = &started {
            self.row = id.row;
            self.drivers.histories.observe(&self.name, &self.run.start, &view, &records);
            note_obstacle(&mut self.run, obstacle.as_ref(), self.drivers.clock.now());
        }
        Ok((started, view))
    }

    /// `None` if the stored run has moved on.
    pub(super) async fn save(
        &mut self,
        id: RunId,
        version: Version,
        sleeps: bool,
        active: &ActiveRun,
    ) -> store::Result<Option<Version>> {
        let records = self.run.take_unsaved();
        if records.is_empty() && !sleeps && self.relisting.due_at().is_none_or(|due| self.now() < due) {
            return Ok(Some(version));
        }
        let has = |is_it: fn(&Event) -> bool| records.iter().filter(|record| is_it(&record.event)).count();
        let (view, folded) = (self.run.view(&self.name.saga), self.folded.take());
        let is_relisted = self.relisting.takes(&view, self.now()) || sleeps;
        let sleep = sleeps.then(|| self.hold.or(self.wake_at.map(Sleep::Until)).unwrap_or(Sleep::Indefinitely));
        let unlocks = has(|event| matches!(event, Event::Unlocked)) > 0 && !self.run.start.locks.is_empty();
        let written = Vec::from_iter(folded.iter().flatten().chain(&records));
        // A run that is held has not seen what its last records lead to.
        let is_over = sleeps && self.hold.is_none();
        let expires_at = self.run.expires_at().filter(|_| self.hold.is_none());
        let unflags = has(|event| matches!(event, Event::Stuck(None))) > 0;
        let may_have_labels = unflags || !self.run.plan.labels.is_empty();
        let labels = is_relisted.then(|| self.relisting.new_labels(&view, may_have_labels)).flatten();
        let update = Update {
            records: (!written.is_empty()).then(|| self.drivers.histories.encode(&self.run, &written)),
            replaces: folded.is_some(),
            run_summary: is_relisted.then(|| RunSummary { sleep, labels, ..summarize(&view, expires_at) }),
            unlock: unlocks.then(|| locks(&self.run)),
            seals: is_over && self.run.is_done_with_ledger(),
            ..Update::default()
        };
        let histories = &self.drivers.histories;
        let (_memory, began) =
            (histories.budget.charge(update.records.as_ref().map_or(0, String::len)), Instant::now());
        let Some(saved) = histories.store.append(id, version, update).await? else { return Ok(None) };
        METRICS.write_seconds.with_label_values(NO_LABELS).observe(began.elapsed().as_secs_f64());
        histories.observe(&self.name, &self.run.start, &view, &records);
        self.unsaved.clear();
        self.failed_attempts +=
            has(|event| matches!(event, Event::Ended { outcome, .. } if !matches!(outcome, Outcome::Succeeded(_))));
        // Nobody waits for a run to do anything but come to rest.
        active.view.send_if_modified(|seen| {
            *seen = view.is_at_rest(self.now()).then(|| view.into());
            seen.is_some()
        });
        if unlocks {
            histories.made_due.notify_one();
        }
        let has_progressed = has(|event| matches!(event, Event::Concluded { .. })) > 0;
        if let Some(mut suspect) = self.suspect.take_if(|_| has_progressed) {
            suspect.end_trial(true).await;
        }
        Ok(Some(saved))
    }
}
