//! Between a run and what the store keeps of it. Any replica reads and amends any run.

use std::sync::Arc;

use sagamesh_crds::saga::Plan;
use sagamesh_saga::{Event, Phase, Record, Refusal, Run, RunView, Start, Stuck, Unreadable, to_text};
use sagamesh_store::{self as store, Decision, Found, History, RunName, RunStore, RunSummary, Update};
use sagamesh_wire::time::Millis;
use tokio::sync::Notify;

use crate::{
    Error, metrics,
    plans::Plans,
    spans::{Exporter, Span},
};

pub struct Histories {
    pub store: Arc<dyn RunStore>,
    pub plans: Plans,
    pub exporter: Option<Exporter>,
    /// Hurries the search for runs that are due.
    pub made_due: Notify,
}

/// A run as the store has it.
pub struct StoredRun {
    pub found: Found,
    pub decoded: Result<(Run, Vec<Record>), Unreadable>,
}

impl StoredRun {
    pub fn view(&self) -> RunView {
        match &self.decoded {
            Ok((run, _)) => run.view(&self.found.name.saga),
            Err(unreadable) => unreadable_view(&self.found, unreadable),
        }
    }
}

impl Histories {
    pub async fn find(&self, name: &RunName) -> Result<Option<Found>, Error> {
        let is_storable = [&name.namespace, &name.saga, &name.name].iter().all(|part| !part.contains('\0'));
        Ok(if is_storable { self.store.find(name.clone()).await? } else { None })
    }

    pub async fn read(&self, name: &RunName) -> Result<Option<StoredRun>, Error> {
        let Some(found) = self.find(name).await? else { return Ok(None) };
        let Some(history) = self.store.history(found.id).await? else { return Ok(None) };
        let decoded = self.plans.load(&found.definition).await?.and_then(|plan| decode(plan, &history));
        Ok(Some(StoredRun { found, decoded }))
    }

    /// Changes a run behind its owner's back, in one transaction. The owner's next write fails, and it reads the run again.
    pub async fn amend(
        &self,
        found: &Found,
        change: impl Fn(&mut Run) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Result<RunView, Unreadable>, Error> {
        let plan = match self.plans.load(&found.definition).await? {
            Ok(plan) => plan,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let (saga, (decision, decided)) = (found.name.saga.clone(), Decision::new());
        let decide = move |history: &History| {
            let (mut run, _) =
                decode(plan.clone(), history).map_err(|unreadable| decided(Amended::Unreadable(unreadable))).ok()?;
            change(&mut run).map_err(|refusal| decided(Amended::Refused(refusal))).ok()?;
            let (records, view) = (run.take_unsaved(), run.view(&saga));
            // It does not expire before its driver has seen what this changes.
            let update = (!records.is_empty()).then(|| Update {
                records: Some(to_text(&records)),
                run_summary: Some(summarize(&view, None)),
                unlock: false,
            });
            decided(Amended::Changed { start: run.start, view: view.into(), records });
            update
        };
        let exists = self.store.amend(found.id, Box::new(decide)).await?;
        match decision.take().filter(|_| exists).ok_or(Error::NotFound)? {
            Amended::Unreadable(unreadable) => Ok(Err(unreadable)),
            Amended::Refused(refusal) => Err(refusal.into()),
            Amended::Changed { start, view, records } => {
                if !records.is_empty() {
                    self.made_due.notify_one();
                }
                self.observe(&found.name, &start, &view, &records);
                Ok(Ok(*view))
            }
        }
    }

    /// Ends a run whose history cannot be read, and releases its locks.
    pub async fn abandon_unreadable(&self, found: &Found, unreadable: &Unreadable) -> Result<RunView, Error> {
        let reason = Some(unreadable.to_string());
        let view = RunView { phase: Phase::Abandoned, stuck: None, reason, ..unreadable_view(found, unreadable) };
        let summary = summarize(&view, None);
        let decide =
            move |_: &History| Some(Update { records: None, run_summary: Some(summary.clone()), unlock: true });
        self.store.amend(found.id, Box::new(decide)).await?;
        Ok(view)
    }

    /// Tells the metrics, the log and the trace of records that have just been saved.
    pub fn observe(&self, name: &RunName, start: &Start, view: &RunView, records: &[Record]) {
        metrics::observe(name, view, records);
        if let Some(exporter) = &self.exporter
            && records.iter().any(|record| matches!(record.event, Event::Finished { .. }))
            && let Some(span) = Span::of_run(name, start, view)
        {
            exporter.export(span);
        }
    }
}

enum Amended {
    Unreadable(Unreadable),
    Refused(Refusal),
    Changed { start: Arc<Start>, view: Box<RunView>, records: Vec<Record> },
}

pub fn decode(plan: Arc<Plan>, history: &History) -> Result<(Run, Vec<Record>), Unreadable> {
    let mut records = Vec::new();
    for text in &history.records {
        // The parser's own message may quote the run's data.
        let garbled = |error: serde_json::Error| Unreadable(format!("a record is damaged at byte {}", error.column()));
        records.extend(serde_json::from_str::<Vec<Record>>(text).map_err(garbled)?);
    }
    Ok((Run::restore(plan, &records)?, records))
}

pub fn summarize(view: &RunView, expires_at: Option<Millis>) -> RunSummary {
    RunSummary {
        phase: view.phase.to_string(),
        steps: view.current_steps().fold(String::from(" "), |steps, name| steps + name + " "),
        stuck: view.stuck.is_some(),
        unconfirmed: view.unconfirmed,
        summary: if view.output.is_some() { to_text(&RunView { output: None, ..view.clone() }) } else { to_text(view) },
        expires_at,
        sleep: None,
    }
}

pub fn locks(run: &Run) -> Vec<store::Lock> {
    run.start.locks.iter().map(|lock| store::Lock { key: lock.key.clone(), shared: lock.shared }).collect()
}

/// What was last listed of the run, flagged.
pub fn unreadable_view(found: &Found, unreadable: &Unreadable) -> RunView {
    let listed = serde_json::from_str(&found.summary).unwrap_or_else(|_| RunView {
        id: found.name.name.clone(),
        saga: found.name.saga.clone(),
        ..RunView::default()
    });
    let since = listed.stuck.as_ref().map_or_else(jiff::Timestamp::now, |stuck| stuck.since);
    let stuck = (listed.phase != Phase::Abandoned).then(|| Stuck { since, step: None, reason: unreadable.to_string() });
    RunView { stuck, ..listed }
}
