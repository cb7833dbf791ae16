//! Between a run and what the store keeps of it.

use std::sync::Arc;

use sagamesh_crds::saga::Plan;
use sagamesh_net::backoff::BackoffExt;
use sagamesh_store::{self as store, Found, History, RunId, RunName, Standing, Update, Version};

use super::STORE_RETRY;
use crate::{
    Engine, Millis, events, metrics, now,
    run::{Event, Phase, Record, Run, RunView, Start, Stuck, Unreadable, to_text},
    trace::Span,
};

pub fn encode(records: &[Record]) -> String {
    to_text(&records)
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

pub fn standing(view: &RunView, expires_at: Option<Millis>) -> Standing {
    Standing {
        phase: view.phase.to_string(),
        steps: view.current_steps().fold(String::from(" "), |steps, name| steps + name + " "),
        stuck: view.stuck.is_some(),
        unconfirmed: view.unconfirmed,
        summary: if view.output.is_some() { to_text(&RunView { output: None, ..view.clone() }) } else { to_text(view) },
        expires_at,
        sleep: None,
    }
}

/// What listings show of a run that is being driven.
///
/// Rewriting that costs more than adding to the history, so a run that goes quickly from step to step is listed anew
/// only every so often. A change of phase or of a flag is listed at once.
#[derive(Default)]
pub struct Listing {
    shown: Option<(Phase, bool, bool)>,
    fresh_until: Millis,
    is_behind: bool,
}

impl Listing {
    const LAG: Millis = 250;

    pub fn due_at(&self) -> Option<Millis> {
        self.is_behind.then_some(self.fresh_until)
    }

    /// Whether this view is to be written now. If not, it becomes due.
    pub fn takes(&mut self, view: &RunView, now: Millis) -> bool {
        let shown = Some((view.phase, view.stuck.is_some(), view.unconfirmed));
        self.is_behind = shown == self.shown && now < self.fresh_until;
        if !self.is_behind {
            (self.shown, self.fresh_until) = (shown, now + Self::LAG);
        }
        !self.is_behind
    }
}

pub fn locks(run: &Run) -> Vec<store::Lock> {
    run.start.locks.iter().map(|lock| store::Lock { key: lock.key.clone(), shared: lock.shared }).collect()
}

impl Engine {
    /// Tells the metrics, the log and the trace of records that have just been saved.
    pub(crate) fn observe(&self, name: &RunName, start: &Start, view: &RunView, records: &[Record]) {
        metrics::observe(name, view, records);
        if let Some(exporter) = &self.exporter
            && records.iter().any(|record| matches!(record.event, Event::Finished { .. }))
            && let Some(span) = Span::of_run(name, start, view)
        {
            exporter.export(span);
        }
    }
}

/// Waits for the store. `None` if the run is not this replica's to drive, or cannot be driven.
pub async fn load(engine: &Engine, id: RunId) -> Option<(RunName, Run, Version)> {
    let mut failures = 0;
    loop {
        match try_load(engine, id).await {
            Ok(loaded) => return loaded,
            Err(error) => metrics::store_failed(&error),
        }
        failures += 1;
        STORE_RETRY.sleep(failures).await;
    }
}

async fn try_load(engine: &Engine, id: RunId) -> store::Result<Option<(RunName, Run, Version)>> {
    let (found, history) = futures::try_join!(engine.store.find_by_id(id), engine.store.history(id))?;
    let Some((found, history)) = found.zip(history).filter(|(_, history)| history.is_ours) else { return Ok(None) };
    let mut run = match engine.plans.load(&found.definition).await?.and_then(|plan| decode(plan, &history)) {
        Ok((run, _)) => run,
        Err(unreadable) => return set_aside(engine, &found, history.version, &unreadable).await.map(|()| None),
    };
    events::adopt_current_plan(engine, &found, history.version, &mut run).await?;
    if run.awaits_locks() && engine.store.blocker(id, found.name.namespace.clone(), locks(&run)).await?.is_none() {
        run.locked(now());
    }
    Ok(Some((found.name, run, history.version)))
}

/// The run is stuck, and hinders no other.
async fn set_aside(engine: &Engine, found: &Found, version: Version, unreadable: &Unreadable) -> store::Result<()> {
    tracing::error!(saga = found.name.saga, run = found.name.name, "{unreadable}");
    let view = RunView::unreadable(found, unreadable);
    let standing = Some(Standing { sleep: Some(None), ..standing(&view, None) });
    engine.store.append(found.id, version, Update { standing, ..Update::default() }).await.map(drop)
}

impl RunView {
    /// What was last listed of the run, flagged.
    pub(crate) fn unreadable(found: &Found, unreadable: &Unreadable) -> Self {
        let listed = serde_json::from_str(&found.summary).unwrap_or_else(|_| Self {
            id: found.name.name.clone(),
            saga: found.name.saga.clone(),
            ..Self::default()
        });
        let since = listed.stuck.as_ref().map_or_else(jiff::Timestamp::now, |stuck| stuck.since);
        let stuck =
            (listed.phase != Phase::Abandoned).then(|| Stuck { since, step: None, reason: unreadable.to_string() });
        Self { stuck, ..listed }
    }
}
