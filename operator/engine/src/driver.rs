//! Drives one run: save, then act, until there is nothing to wait for but a time or a signal.

mod saving;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use sagamesh_net::backoff::BackoffExt;
use sagamesh_store::{self as store, NewRun, RunId, RunName, Standing, Started, Update, Version};
use sagamesh_wire::Backoff;
use saving::Listing;
pub(crate) use saving::{decode, encode, locks, standing};
use tokio::{sync::oneshot, task::JoinSet, time::Instant};

use crate::{
    Engine, Millis,
    calls::{Job, Placed},
    metrics::{self, METRICS, NO_LABELS},
    now, probes,
    run::{CallId, Effect, Event, Input, Record, Reply, Run, RunView, Starter, Ticket},
    seats::{Seat, Weight},
};

/// A run with nothing to do for longer than this leaves memory.
const LINGER: Millis = 2000;
const STORE_RETRY: Backoff = Backoff::from_millis(50, 1000);

enum Done {
    Placed(Ticket, Box<Placed>),
    Input(Ticket, Input),
    /// What the probe said of an action that had just succeeded.
    Checked(Ticket, Option<Reply>),
    /// Nothing to record: a check is over, or the engine stopped while an endpoint was awaited.
    Nothing(Ticket),
}

pub struct Driver {
    engine: Arc<Engine>,
    name: Arc<RunName>,
    run: Run,
    listing: Listing,
    work: JoinSet<Done>,
    busy: BTreeSet<CallId>,
    /// Handled, and not saved yet. Should the save fail, they are handled again on the run as it is stored.
    unsaved: Vec<(Ticket, Input)>,
    /// To be carried out once the run is saved.
    sends: Vec<(Ticket, Box<Placed>)>,
    effects: Vec<(Ticket, Effect)>,
    wake_at: Option<Millis>,
    _weight: Weight,
}

/// What a start tells its caller.
pub enum Begun {
    New(Arc<RunView>, Option<Arc<Seat>>),
    Exists,
    Blocked(store::Blocker),
}

impl Driver {
    fn new(engine: Arc<Engine>, name: RunName, run: Run, weight: Weight) -> Self {
        Self {
            engine,
            name: name.into(),
            run,
            listing: Listing::default(),
            work: JoinSet::new(),
            busy: BTreeSet::new(),
            unsaved: Vec::new(),
            sends: Vec::new(),
            effects: Vec::new(),
            wake_at: None,
            _weight: weight,
        }
    }

    /// Goes on whether or not its caller waits. The start and the first call's intent share one commit.
    pub fn begin(
        engine: &Arc<Engine>,
        name: RunName,
        definition: String,
        run: Run,
        weight: Weight,
    ) -> oneshot::Receiver<store::Result<Begun>> {
        let (caller, begun) = oneshot::channel();
        let mut driver = Self::new(engine.clone(), name, run, weight);
        engine.drain.spawn(async move {
            driver.decide();
            let (records, view) = (driver.run.take_unsaved(), Arc::new(driver.run.view(&driver.name.saga)));
            driver.listing.takes(&view, now());
            let new = NewRun {
                name: RunName::clone(&driver.name),
                uid: driver.run.start.uid.clone(),
                definition,
                records: encode(&records),
                standing: standing(&view, None),
                locks: locks(&driver.run),
                waits: driver.run.plan.locks.as_ref().is_none_or(|locks| locks.waits),
                is_declared: driver.run.start.starter == Some(Starter::SagaRun),
                listens: driver.run.plan.listens().next().is_some(),
            };
            let (id, version, blocker) = match driver.engine.store.start(new).await {
                Ok(Started::New { id, version, blocker }) => (id, version, blocker),
                Ok(Started::Exists) => return drop(caller.send(Ok(Begun::Exists))),
                Ok(Started::Blocked(blocker)) => return drop(caller.send(Ok(Begun::Blocked(blocker)))),
                Err(error) => return drop(caller.send(Err(error))),
            };
            driver.engine.observe(&driver.name, &driver.run.start, &view, &records);
            let (engine, seat) = (driver.engine.clone(), driver.engine.seats.take(id));
            drop(caller.send(Ok(Begun::New(view, seat.clone()))));
            if let Some(seat) = seat {
                if blocker.is_none() {
                    driver.run.locked(now());
                }
                driver.act();
                driver.drive(id, version, &seat).await;
                drop(driver);
                if !engine.seats.leave(id, &seat) {
                    Box::pin(Self::attend(engine, id, seat)).await;
                }
            }
        });
        begun
    }

    /// Drives a run that this replica has come to own, or has its driver read it again.
    pub fn resume(engine: &Arc<Engine>, id: RunId) {
        if let Some(seat) = engine.seats.take(id) {
            engine.drain.spawn(Self::attend(engine.clone(), id, seat));
        }
    }

    async fn attend(engine: Arc<Engine>, id: RunId, seat: Arc<Seat>) {
        loop {
            let loading = engine.seats.weigh(0);
            if let Some((name, run, version)) = saving::load(&engine, id).await {
                let weight = engine.seats.weigh(run.start.input.text().len());
                drop(loading);
                Self::new(engine.clone(), name, run, weight).drive(id, version, &seat).await;
            }
            if engine.seats.leave(id, &seat) {
                return;
            }
        }
    }

    /// Returns when the run sleeps, has ended, or belongs to another replica.
    async fn drive(&mut self, id: RunId, mut version: Version, seat: &Seat) {
        let mut failures = 0;
        loop {
            self.decide();
            let is_idle = self.busy.is_empty()
                && (self.engine.drain.has_begun() || self.wake_at.is_none_or(|at| at > now() + LINGER));
            let is_fresh = match self.save(id, version, is_idle, seat).await {
                Ok(Some(_)) if is_idle => return,
                Ok(Some(saved)) => {
                    (version, failures) = (saved, 0);
                    self.act();
                    self.wait(seat).await
                }
                Ok(None) => false,
                Err(error) => {
                    failures += 1;
                    metrics::store_failed(&error);
                    STORE_RETRY.sleep(failures).await;
                    false
                }
            };
            if !is_fresh {
                let Some(reloaded) = Box::pin(self.reload(id)).await else { return };
                version = reloaded;
            }
        }
    }

    /// Advances the run. Where an endpoint can be chosen at once, the intent to call it goes into the same commit.
    fn decide(&mut self) {
        let next = self.run.advance(now(), &self.busy);
        self.wake_at = next.wake_at;
        if self.engine.drain.has_begun() {
            self.wake_at = if next.effects.is_empty() { next.wake_at } else { Some(0) };
            return;
        }
        for (ticket, effect) in next.effects {
            self.busy.insert(ticket.call);
            let Effect::Place { request, needs_sidecar } = effect else {
                self.effects.push((ticket, effect));
                continue;
            };
            let mut placing =
                Box::pin(self.job(ticket).place(request, needs_sidecar).map(move |placed| match placed {
                    Ok(placed) => Done::Placed(ticket, placed.into()),
                    Err(why) => Done::Input(ticket, Input::Unplaced(why)),
                }));
            let Some(done) = (&mut placing).now_or_never() else {
                let drain = self.engine.drain.clone();
                self.work.spawn(async move {
                    tokio::select! {
                        done = placing => done,
                        () = drain.begun() => Done::Nothing(ticket),
                    }
                });
                continue;
            };
            if !self.accept(done) {
                self.wake_at = Some(0);
            }
        }
    }

    /// Returns whether the call is still busy.
    fn accept(&mut self, done: Done) -> bool {
        let call = match done {
            Done::Placed(ticket, placed) => {
                match self.run.place(ticket, &placed.request, placed.placement.clone(), now()) {
                    Some(sent) => {
                        self.sends.push((sent, placed));
                        return true;
                    }
                    None => ticket.call,
                }
            }
            Done::Nothing(ticket) => ticket.call,
            Done::Input(ticket, input) => {
                self.run.handle(ticket, input.clone(), now());
                let is_reply = matches!(input, Input::Replied(_));
                self.unsaved.push((ticket, input));
                if is_reply && self.check_probe(ticket) {
                    return true;
                }
                ticket.call
            }
            Done::Checked(ticket, reply) => match reply.and_then(|reply| self.run.probe_agrees(ticket.call, &reply)) {
                Some(agrees) => {
                    let (engine, probe) = (self.engine.clone(), self.job(ticket).probe_name());
                    self.work
                        .spawn(async move { engine.probes.note(probe, agrees).map(|()| Done::Nothing(ticket)).await });
                    return true;
                }
                None => ticket.call,
            },
        };
        !self.busy.remove(&call)
    }

    /// The call stays busy meanwhile, so that no later step or compensation changes what the probe sees.
    fn check_probe(&mut self, ticket: Ticket) -> bool {
        let Some(request) = self.run.probe_of_success(ticket.call) else { return false };
        let job = self.job(ticket);
        let is_due = self.engine.probes.take_turn(&job.probe_name());
        if is_due {
            let asking = tokio::time::timeout(probes::CHECK_TIMEOUT, Box::pin(job.probe(request)));
            self.work.spawn(asking.map(move |reply| Done::Checked(ticket, reply.ok().and_then(Result::ok))));
        }
        is_due
    }

    fn job(&self, ticket: Ticket) -> Job {
        let (engine, name) = (self.engine.clone(), self.name.clone());
        Job {
            engine,
            name,
            plan: self.run.plan.clone(),
            start: self.run.start.clone(),
            call: ticket.call,
            key: self.run.key(ticket),
            is_probe: false,
        }
    }

    async fn save(&mut self, id: RunId, version: Version, sleep: bool, seat: &Seat) -> store::Result<Option<Version>> {
        let records = self.run.take_unsaved();
        if records.is_empty() && !sleep && self.listing.due_at().is_none_or(|due| now() < due) {
            return Ok(Some(version));
        }
        let view = self.run.view(&self.name.saga);
        let relist = || Standing { sleep: sleep.then_some(self.wake_at), ..standing(&view, self.run.expires_at()) };
        let update = Update {
            records: (!records.is_empty()).then(|| encode(&records)),
            standing: (self.listing.takes(&view, now()) || sleep).then(relist),
            unlock: records.iter().any(|record| matches!(record, Record { event: Event::Unlocked, .. })),
        };
        let (unlocks, began) = (update.unlock, Instant::now());
        let saved = self.engine.store.append(id, version, update).await?;
        METRICS.write_seconds.with_label_values(NO_LABELS).observe(began.elapsed().as_secs_f64());
        if saved.is_some() {
            self.engine.observe(&self.name, &self.run.start, &view, &records);
            self.unsaved.clear();
            // Nobody waits for a run to do anything but come to rest.
            seat.view.send_if_modified(|seen| {
                *seen = view.is_at_rest().then(|| view.into());
                seen.is_some()
            });
            if unlocks {
                self.engine.stirred.notify_one();
            }
        }
        Ok(saved)
    }

    fn act(&mut self) {
        for (ticket, placed) in self.sends.drain(..) {
            self.work.spawn(placed.send().map(move |reply| Done::Input(ticket, Input::Replied(reply))));
        }
        for (ticket, effect) in std::mem::take(&mut self.effects) {
            self.work.spawn(self.job(ticket).seek_evidence(effect).map(move |input| Done::Input(ticket, input)));
        }
    }

    /// Returns false if the stored run must be read again.
    async fn wait(&mut self, seat: &Seat) -> bool {
        let is_draining = self.engine.drain.has_begun();
        let wake_at = self.wake_at.filter(|_| !is_draining).into_iter().chain(self.listing.due_at()).min();
        let pause = wake_at.map(|at| Duration::from_millis((at - now()).max(0) as u64));
        let mut joined = tokio::select! {
            biased;
            () = seat.nudge.notified() => return false,
            Some(joined) = self.work.join_next() => Some(joined),
            () = async { tokio::time::sleep(pause.unwrap_or_default()).await }, if pause.is_some() => None,
            () = self.engine.drain.begun(), if !is_draining => None,
        };
        while let Some(result) = joined {
            match result {
                Ok(done) => drop(self.accept(done)),
                Err(error) => {
                    // Which call it was is lost, so all of them are recovered as after a crash.
                    tracing::error!(%error, "a call's task failed");
                    (self.work, self.busy) = Default::default();
                    STORE_RETRY.sleep(u32::MAX).await;
                    return false;
                }
            }
            joined = self.work.try_join_next();
        }
        true
    }

    /// Whatever was not begun is forgotten, and whatever is out stays out. `None` if the run is no longer ours.
    async fn reload(&mut self, id: RunId) -> Option<Version> {
        let unbegun =
            self.sends.drain(..).map(|(ticket, _)| ticket).chain(self.effects.drain(..).map(|(ticket, _)| ticket));
        for ticket in unbegun {
            self.busy.remove(&ticket.call);
        }
        let (_, run, version) = saving::load(&self.engine, id).await?;
        (self.run, self.listing) = (run, Listing::default());
        for (ticket, input) in self.unsaved.clone() {
            self.run.handle(ticket, input, now());
        }
        Some(version)
    }
}
