//! What the run API asks of the engine. Any replica serves any run.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::{
    Json,
    events::CloudEvent,
    saga::{Lock, Plan},
};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_store::{self as store, Declared, Filter, Found, History, RunName, Update};
use sagamesh_wire::{Backoff, ClaimId, Ending, EntryId, EntryKey};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::{
    Engine,
    driver::{self, Begun, Driver},
    now,
    run::{Command, Errand, LockHolder, Phase, Record, Refusal, Run, RunView, Start, Starter, Unreadable},
    seats::Seat,
    trace::Parent,
};

/// In characters.
pub const MAX_ID: usize = 255;
/// Of an input or a signal.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// Between looks at a run that another replica drives, or that sleeps.
const POLL: Backoff = Backoff::from_millis(20, 250);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such run")]
    NotFound,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the lock {} is held by run {} of {}", .0.key, .0.run, .0.saga)]
    Locked(store::Blocker),
    #[error("this key has started a run for a client with other credentials")]
    AnotherClient,
    /// With how it ended, where that is known.
    #[error("a run of this name has run before, and its retention has ended; it is not started again")]
    Expired(Option<Phase>),
    #[error("too many runs are in flight")]
    Backlog,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Conflict(why) => Self::Conflict(why),
            Refusal::Invalid(why) => Self::Invalid(why),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<RunView>,
    /// Where the next page starts, if there is one.
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

/// What a run may start with, beside its input.
#[derive(Default)]
pub struct Opening {
    pub parent: Option<Parent>,
    pub starter: Option<Starter>,
    pub errand: Option<Errand>,
    pub lock: Option<Lock>,
}

type Read = Result<(Run, Vec<Record>), Unreadable>;

impl Engine {
    /// On disk before it returns. The same id and input find the same run, even once its Saga is gone.
    pub async fn start(
        self: &Arc<Self>,
        name: &RunName,
        plan: Option<&Arc<Plan>>,
        input: Json,
        mut opening: Opening,
        wait: Duration,
    ) -> Result<Arc<RunView>, Error> {
        let deadline = Instant::now() + wait;
        if let Some(Starter::Client(credentials)) = &mut opening.starter {
            *credentials = self.secret.blind(credentials);
        }
        let (view, seat) = match plan {
            Some(plan) if plan.is_tracked() => {
                return Err(Error::Conflict(
                    "this Saga tracks a choreography, so only its events start its runs".into(),
                ));
            }
            Some(plan) => self.begin(name, plan, input, opening).await?,
            None => (self.existing(name, &input, opening.starter.as_ref()).await?.ok_or(Error::NotFound)?, None),
        };
        self.watch(name, view, seat, deadline).await
    }

    /// Starts a SagaRun's run, unless one of that name has ever been started so. Without a plan, it only finds the run.
    pub async fn start_declared(
        self: &Arc<Self>,
        name: &RunName,
        plan: Option<&Arc<Plan>>,
        input: Json,
    ) -> Result<Arc<RunView>, Error> {
        let declared = self.store.declared(name.clone()).await?;
        let opening = Opening { starter: Some(Starter::SagaRun), ..Opening::default() };
        match (self.start(name, plan.filter(|_| declared.is_none()), input, opening, Duration::ZERO).await, declared) {
            (Err(Error::NotFound), Some(Declared { phase })) => {
                Err(Error::Expired(Phase::ALL.into_iter().find(|it| Some(it.to_string()) == phase)))
            }
            // The run may have been started over the API.
            (Ok(view), None) => Ok(self.store.declare(name.clone(), None).await.map(|()| view)?),
            (result, _) => result,
        }
    }

    pub(crate) async fn begin(
        self: &Arc<Self>,
        name: &RunName,
        plan: &Arc<Plan>,
        input: Json,
        opening: Opening,
    ) -> Result<(Arc<RunView>, Option<Arc<Seat>>), Error> {
        if !(1..=MAX_ID).contains(&name.name.chars().count()) || name.name.contains('\0') {
            return Err(Error::Invalid(format!("a run's id is from 1 to {MAX_ID} characters, none of them NUL")));
        }
        let starter = opening.starter.clone();
        let size = input.text().len() + opening.errand.as_ref().map_or(0, |errand| errand.sealed.len());
        let refusal =
            match (prepare(name, plan, &input, opening), self.seats.admit(size).filter(|_| !self.drain.has_begun())) {
                (Err(why), _) => Error::Invalid(why),
                (_, None) => Error::Backlog,
                (Ok(start), Some(weight)) => {
                    let run = Run::new(plan.clone(), start, now());
                    let begun = Driver::begin(self, name.clone(), self.plans.save(plan).await?, run, weight).await;
                    match begun.unwrap_or_else(|_| Err(store::Error::Disconnected("the engine is stopping".into())))? {
                        Begun::New(view, seat) => return Ok((view, seat)),
                        Begun::Blocked(blocker) => return Err(Error::Locked(blocker)),
                        Begun::Exists => Error::Conflict("a run with this id has just expired; start it again".into()),
                    }
                }
            };
        // What would be refused as a new run is still good as a repeat.
        Ok((self.existing(name, &input, starter.as_ref()).await?.ok_or(refusal)?, None))
    }

    async fn existing(
        &self,
        name: &RunName,
        input: &Json,
        starter: Option<&Starter>,
    ) -> Result<Option<Arc<RunView>>, Error> {
        let is_by_another_client = |run: &Run| matches!((&run.start.starter, starter), (Some(Starter::Client(first)), Some(Starter::Client(this))) if first != this);
        Ok(match Box::pin(self.read(name)).await? {
            None => None,
            Some((_, Ok((run, _)))) if is_by_another_client(&run) => return Err(Error::AnotherClient),
            Some((_, Ok((run, _)))) if run.start.input != *input => {
                return Err(Error::Conflict("a run with this id was started with another input".into()));
            }
            Some((found, read)) => Some(view(&found, &read).into()),
        })
    }

    async fn read(&self, name: &RunName) -> Result<Option<(Found, Read)>, Error> {
        let Some(found) = self.find(name).await? else { return Ok(None) };
        let Some(history) = self.store.history(found.id).await? else { return Ok(None) };
        let read = self.plans.load(&found.definition).await?.and_then(|plan| driver::decode(plan, &history));
        Ok(Some((found, read)))
    }

    pub(crate) async fn find(&self, name: &RunName) -> Result<Option<Found>, Error> {
        let is_storable = [&name.namespace, &name.saga, &name.name].iter().all(|part| !part.contains('\0'));
        Ok(if is_storable { self.store.find(name.clone()).await? } else { None })
    }

    /// Waits until the run is at rest, or the deadline comes.
    async fn watch(
        &self,
        name: &RunName,
        mut view: Arc<RunView>,
        mut seat: Option<Arc<Seat>>,
        deadline: Instant,
    ) -> Result<Arc<RunView>, Error> {
        let mut looks = 0;
        while !view.is_at_rest() && Instant::now() < deadline && !self.drain.has_begun() {
            if let Some(mut saved) = seat.take().map(|seat| seat.view.subscribe()) {
                let at_rest = saved.wait_for(Option::is_some);
                if let Ok(Ok(Some(view))) = timeout_at(deadline, at_rest).await.map(|it| it.map(|view| view.clone())) {
                    return Ok(view);
                }
            } else {
                looks += 1;
                drop(timeout_at(deadline, POLL.sleep(looks)).await);
            }
            // The run is on disk, and a store that fails now must not make its start look refused.
            let Ok(Some((found, read))) = Box::pin(self.read(name)).await else { break };
            (view, seat) = (self::view(&found, &read).into(), self.seats.get(found.id));
        }
        Ok(view)
    }

    /// With its input and its history.
    pub async fn get(&self, name: &RunName, wait: Duration) -> Result<RunView, Error> {
        let (mut found, mut read) = self.read(name).await?.ok_or(Error::NotFound)?;
        let first = view(&found, &read);
        if !wait.is_zero() && !first.is_at_rest() {
            self.watch(name, first.into(), self.seats.get(found.id), Instant::now() + wait).await?;
            (found, read) = self.read(name).await?.ok_or(Error::NotFound)?;
        }
        let mut view = view(&found, &read);
        if let Ok((run, records)) = read {
            (view.input, view.history) = (Some(run.start.input.clone()), run.narrate(&records));
            let is_traced = run.start.parent.is_some() || self.exporter.is_some();
            (view.trace_id, view.remedies) = (is_traced.then(|| run.start.trace_id().into()), Some(run.remedies()));
            if run.awaits_locks()
                && let Some(blocker) = self.store.blocker(found.id, name.namespace.clone(), driver::locks(&run)).await?
            {
                view.reason = Some(Error::Locked(blocker.clone()).to_string());
                view.waits_for = Some(LockHolder { key: blocker.key, saga: blocker.saga, id: blocker.run });
            }
        }
        Ok(view)
    }

    pub async fn list(&self, filter: Filter) -> Result<Page, Error> {
        let limit = filter.limit;
        let mut listed = self.store.list(Filter { limit: limit + 1, ..filter }).await?;
        let has_more = listed.drain(limit.min(listed.len())..).count() > 0;
        let next = listed.last().filter(|_| has_more).map(|last| last.id.0.to_string());
        Ok(Page { items: listed.iter().filter_map(|run| serde_json::from_str(&run.summary).ok()).collect(), next })
    }

    /// The runs of any namespace whose ids start with this text, each with its namespace.
    pub async fn search(&self, prefix: &str) -> Result<Vec<(String, RunView)>, Error> {
        let found = self.store.search(prefix.replace('\0', ""), 50).await?.into_iter();
        Ok(found.filter_map(|(namespace, run)| Some((namespace, serde_json::from_str(&run.summary).ok()?))).collect())
    }

    /// The definition that a run started with.
    pub async fn plan_of(&self, name: &RunName) -> Result<Option<Arc<Plan>>, Error> {
        let Some(found) = self.find(name).await? else { return Ok(None) };
        Ok(self.plans.load(&found.definition).await?.ok())
    }

    /// Recorded before it returns. Whichever replica owns the run takes it from there.
    pub async fn command(&self, name: &RunName, command: Command) -> Result<RunView, Error> {
        let found = self.find(name).await?.ok_or(Error::NotFound)?;
        let abandons = matches!(command, Command::Abandon { .. });
        match self.amend(&found, move |run| run.obey(command.clone(), now())).await? {
            Ok(view) => Ok(view),
            Err(unreadable) if abandons => {
                let view = RunView {
                    phase: Phase::Abandoned,
                    stuck: None,
                    reason: Some(unreadable.to_string()),
                    ..RunView::unreadable(&found, &unreadable)
                };
                let standing = driver::standing(&view, None);
                let update = move |_: &History| {
                    (Some(Update { standing: Some(standing.clone()), unlock: true, ..Update::default() }), ())
                };
                self.store.amend(found.id, update).await?;
                Ok(view)
            }
            Err(unreadable) => Err(Error::Conflict(format!("{unreadable}; it can only be abandoned"))),
        }
    }

    /// Recorded before it returns. `listen` is the identity of what found the run.
    pub(crate) async fn hear(
        &self,
        found: &Found,
        listen: &str,
        event: &CloudEvent,
        was_kept: bool,
    ) -> Result<(), Error> {
        let (listen, event) = (listen.to_owned(), event.clone());
        let heard = self.amend(found, move |run| run.hear(&listen, &event, was_kept, now())).await?;
        heard.map(drop).map_err(|unreadable| Error::Invalid(format!("run {}: {unreadable}", found.name.name)))
    }

    async fn amend(
        &self,
        found: &Found,
        change: impl Fn(&mut Run) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<Result<RunView, Unreadable>, Error> {
        let plan = match self.plans.load(&found.definition).await? {
            Ok(plan) => plan,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let saga = found.name.saga.clone();
        let decide = move |history: &History| {
            let mut run = match driver::decode(plan.clone(), history) {
                Ok((run, _)) => run,
                Err(unreadable) => return (None, Ok(Err(unreadable))),
            };
            if let Err(refusal) = change(&mut run) {
                return (None, Err(refusal));
            }
            let (records, view) = (run.take_unsaved(), run.view(&saga));
            // It does not expire before its driver has seen what this changes.
            let update = Update {
                records: Some(driver::encode(&records)),
                standing: Some(driver::standing(&view, None)),
                ..Update::default()
            };
            ((!records.is_empty()).then_some(update), Ok(Ok((run.start, view, records))))
        };
        let amended = self.store.amend(found.id, decide).await?.ok_or(Error::NotFound)??;
        Ok(amended.map(|(start, view, records)| {
            if !records.is_empty() {
                self.stirred.notify_one();
            }
            self.observe(&found.name, &start, &view, &records);
            view
        }))
    }

    /// A sidecar's record of a claim. Returns whether repeats get its answer.
    ///
    /// The sidecar sends it until this succeeds, so a run hears of a late one at least once.
    pub async fn record(&self, entry: &EntryId, claim: ClaimId, ending: Ending, ttl: Duration) -> Result<bool, Error> {
        let effect = matches!(ending, Ending::Answered { status: ..400, .. });
        let recorded = self.ledger.record(entry, claim, ending, ttl).await?;
        if let (EntryKey::Saga(key), Some((run, reading))) = (entry.key.clone(), recorded.late)
            && let Some(found) = Box::pin(self.store.find(run)).await?
        {
            let report = move |run: &mut Run| {
                run.report(&key, &reading, effect, now());
                Ok(())
            };
            drop(Box::pin(self.amend(&found, report)).await?);
        }
        Ok(recorded.replays)
    }
}

fn prepare(name: &RunName, plan: &Plan, input: &Json, opening: Opening) -> Result<Start, String> {
    let Opening { parent, starter, errand, lock } = opening;
    if input.text().len() > MAX_PAYLOAD {
        return Err("the input is over the limit of 1 MiB".into());
    }
    plan.check_input(input)?;
    let scope = || Json::object([("input", input.clone()), ("run", Json::object([("id", Json::of(&name.name))]))]);
    let locks =
        plan.locks.as_ref().map(|locks| locks.render(&scope())).transpose().map_err(|why| format!("locks: {why}"))?;
    // Uids rise with time, so a run's ledger entries are written near those of the last one.
    let uid = uuid::Uuid::now_v7().simple().to_string();
    Ok(Start {
        id: name.name.clone(),
        uid,
        input: input.clone(),
        locks: locks.into_iter().flatten().chain(lock).collect(),
        errand,
        parent,
        starter,
    })
}

fn view(found: &Found, read: &Read) -> RunView {
    match read {
        Ok((run, _)) => run.view(&found.name.saga),
        Err(unreadable) => RunView::unreadable(found, unreadable),
    }
}
