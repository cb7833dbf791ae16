//! Drives one run: save, then act, until there is nothing to wait for but a time or a signal.

mod acting;
mod relisting;
mod saving;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use relisting::Relisting;
use sagamesh_crds::saga::Rendered;
use sagamesh_net::{backoff::BackoffExt, memory::Lease};
use sagamesh_saga::{CallId, Effect, Input, Next, Record, Reply, Run, Ticket};
use sagamesh_store::{Pauses, RunId, RunName, RunPauses, Sleep, Version};
use sagamesh_wire::time::Millis;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::{
    LARGE,
    active::ActiveRun,
    backlog::AdmissionPermit,
    drivers::{Drivers, Loaded},
    evidence::probe_name,
    metrics::{self, STORE_RETRY},
    suspects::Suspect,
    transport::{OutgoingCall, PrepareError, Prepared, Role},
};

/// A run with nothing to do for longer than this leaves memory.
const LINGER: Millis = 2000;
/// A run with a timer looks at the time at least this often, since the clock may have been set.
const LONGEST_WAIT: Millis = 5000;
/// How often a run that is held, and has calls out, looks whether it still is.
const HELD_POLL: Millis = 250;
/// After this many failed attempts a run is read again, which folds its history.
const FAILURES_TO_FOLD: usize = 100;
/// What a driver takes, beside its run.
const OVERHEAD: usize = 8 << 10;

/// What one of the driver's tasks comes back with.
enum Done {
    /// With the driver's `reloads` when the request was rendered.
    Prepared(Ticket, u64, Rendered, Result<Prepared, PrepareError>),
    Input(Ticket, Input),
    /// What the probe said of an action that had just succeeded.
    Checked(Ticket, Rendered, Option<Reply>),
    /// Nothing to record: a check is over, or the engine stopped while an endpoint was awaited.
    Nothing(Ticket),
}

pub struct Driver {
    drivers: Arc<Drivers>,
    name: Arc<RunName>,
    run: Run,
    relisting: Relisting,
    work: JoinSet<Done>,
    busy: BTreeSet<CallId>,
    /// Replies that are not saved yet. Should the save fail, they are handled again on the run as it is stored. Evidence
    /// is sought anew, since a store that has gone back may have lost the closing of a key.
    unsaved: Vec<(Ticket, Input)>,
    /// To be carried out once the run is saved.
    sends: Vec<(Ticket, Prepared)>,
    effects: Vec<(Ticket, Effect)>,
    /// Each with its key.
    reminders: Vec<(Ticket, String, Rendered)>,
    wake_at: Option<Millis>,
    /// Why it begins nothing for now, and how it sleeps once its calls are back.
    hold: Option<Sleep>,
    /// Its row in the store. A run that is not stored yet comes after all others.
    row: i64,
    pub folded: Option<Vec<Record>>,
    failed_attempts: usize,
    /// How often the run has been read again.
    reloads: u64,
    pub suspect: Option<Suspect>,
    memory: Lease,
    /// One of [`Drivers::large_runs`].
    as_large_run: Option<Arc<()>>,
    _permit: AdmissionPermit,
}

impl Driver {
    pub fn new(drivers: Arc<Drivers>, name: Arc<RunName>, run: Run, permit: AdmissionPermit) -> Self {
        Self {
            memory: drivers.histories.budget.memory().charge(OVERHEAD),
            drivers,
            name,
            run,
            relisting: Relisting::default(),
            work: JoinSet::new(),
            busy: BTreeSet::new(),
            unsaved: Vec::new(),
            sends: Vec::new(),
            effects: Vec::new(),
            reminders: Vec::new(),
            wake_at: None,
            hold: None,
            row: i64::MAX,
            folded: None,
            failed_attempts: 0,
            reloads: 0,
            suspect: None,
            as_large_run: None,
            _permit: permit,
        }
    }

    fn now(&self) -> Millis {
        self.drivers.clock.now()
    }

    /// Returns when the run sleeps, has ended, or belongs to another replica.
    pub async fn drive(&mut self, id: RunId, mut version: Version, active: &ActiveRun) {
        let mut failures = 0;
        self.row = id.row;
        loop {
            self.decide();
            let is_idle = self.busy.is_empty()
                && (self.drivers.drain.has_begun()
                    || self.hold.is_some()
                    || self.wake_at.is_none_or(|at| at > self.now() + LINGER));
            let is_fresh = match self.save(id, version, is_idle, active).await {
                Ok(Some(_)) if is_idle => return,
                Ok(Some(saved)) => {
                    (version, failures) = (saved, 0);
                    self.act();
                    self.failed_attempts < FAILURES_TO_FOLD && self.wait(active).await
                }
                Ok(None) => false,
                Err(error) => {
                    failures += 1;
                    metrics::wait_for_store(&error, failures).await;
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
        self.hold = self.reason_to_hold();
        let next = match self.hold {
            Some(_) => {
                Next { wake_at: Some(self.now() + HELD_POLL), ..self.run.advance_while_held(self.now(), &self.busy) }
            }
            None => self.run.advance(self.now(), &self.busy),
        };
        self.wake_at = next.wake_at;
        if self.drivers.drain.has_begun() {
            self.wake_at = if next.effects.is_empty() { next.wake_at } else { Some(0) };
            return;
        }
        for (ticket, effect) in next.effects {
            self.busy.insert(ticket.call);
            let (request, needs_sidecar) = match effect {
                Effect::SelectEndpoint { request, needs_sidecar } => (request, needs_sidecar),
                Effect::Remind { request } => {
                    let key = self.run.record_reminder(ticket, self.now());
                    self.reminders.push((ticket, key, request));
                    continue;
                }
                _ => {
                    self.effects.push((ticket, effect));
                    continue;
                }
            };
            let call =
                OutgoingCall { sensitive: self.run.sensitive_in_input(ticket.call, &request), ..self.outgoing(ticket) };
            let (transport, reloads) = (self.drivers.transport.clone(), self.reloads);
            let mut preparing = Box::pin(async move {
                let prepared = transport.prepare(call, &request, needs_sidecar).await;
                Done::Prepared(ticket, reloads, request, prepared)
            });
            let Some(done) = (&mut preparing).now_or_never() else {
                let drain = self.drivers.drain.clone();
                self.spawn(async move {
                    tokio::select! {
                        biased;
                        () = drain.begun() => Done::Nothing(ticket),
                        done = preparing => done,
                    }
                });
                continue;
            };
            if !self.accept(done) {
                self.wake_at = Some(0);
            }
        }
        self.memory.resize(OVERHEAD + self.run.footprint());
    }

    /// A pause, or a want of memory. The only large run in memory always goes on, or one that fills the budget by itself
    /// would never end.
    fn reason_to_hold(&mut self) -> Option<Sleep> {
        let pauses = self.drivers.histories.pauses.borrow().clone();
        let own = self.own_pauses(&pauses);
        if own.now.is_some() && self.run.is_active() {
            return Some(Sleep::Paused(pauses.revision()));
        }
        self.run.allow_for_pauses(&own.past, self.now());
        if self.run.bytes() <= LARGE {
            return None;
        }
        let large_runs = self.as_large_run.get_or_insert_with(|| self.drivers.large_runs.clone());
        let is_alone = Arc::strong_count(large_runs) == 2;
        (self.drivers.histories.budget.is_short() && !is_alone).then(|| Sleep::Until(self.now()))
    }

    fn is_paused(&self) -> bool {
        self.own_pauses(&self.drivers.histories.pauses.borrow()).now.is_some()
    }

    fn own_pauses(&self, pauses: &Pauses) -> RunPauses {
        let row = if self.run.waits_with_older_runs() { Pauses::READER } else { self.row };
        pauses.of_run(&self.name.namespace, &self.name.saga, row)
    }

    /// Returns whether the call is still busy.
    fn accept(&mut self, done: Done) -> bool {
        let call = match done {
            // It may have been rendered from a decision that was never saved, or from what has since been corrected or moved.
            Done::Prepared(ticket, reloads, ..) if reloads != self.reloads => ticket.call,
            Done::Prepared(ticket, _, _, Err(error)) => return self.accept(Done::Input(ticket, error.into())),
            Done::Prepared(ticket, ..) if self.is_paused() => ticket.call,
            Done::Prepared(ticket, _, request, Ok(prepared)) => {
                match self.run.record_intent(ticket, &request, prepared.endpoint.clone(), self.now()) {
                    Some(sent) => {
                        self.sends.push((sent, prepared));
                        return true;
                    }
                    None => ticket.call,
                }
            }
            Done::Nothing(ticket) => ticket.call,
            Done::Input(ticket, input) => {
                let is_reply = matches!(input, Input::Replied(_));
                self.unsaved.extend(is_reply.then(|| (ticket, input.clone())));
                self.run.handle(ticket, input, self.now());
                if is_reply && self.check_probe(ticket) {
                    return true;
                }
                ticket.call
            }
            Done::Checked(ticket, request, reply) => match reply
                .and_then(|reply| self.run.probe_agrees(ticket.call, &reply))
            {
                Some(agrees) => {
                    let (investigator, probe) = (self.drivers.investigator.clone(), probe_name(&self.outgoing(ticket)));
                    let run = self.run.start.uid.clone();
                    self.spawn(async move {
                        investigator.probes.note(probe, run, agrees.then_some(request)).await;
                        Done::Nothing(ticket)
                    });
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
        let (investigator, call) = (self.drivers.investigator.clone(), self.outgoing(ticket));
        let is_due = investigator.probes.take_turn(&probe_name(&call));
        if is_due {
            self.spawn(async move {
                let reply = investigator.check_probe(call, &request).await;
                Done::Checked(ticket, request, reply)
            });
        }
        is_due
    }

    fn outgoing(&self, ticket: Ticket) -> OutgoingCall {
        let (run, plan, start) = (self.name.clone(), self.run.plan.clone(), self.run.start.clone());
        OutgoingCall {
            run,
            plan,
            start,
            id: ticket.call,
            key: self.run.key(ticket),
            role: Role::Own,
            holds_locks: self.run.holds_locks(),
            is_retry: self.run.has_tried(ticket.call),
            sensitive: Default::default(),
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Done> + Send + 'static) {
        self.work.spawn(task.in_current_span());
    }

    /// Returns false if the stored run must be read again.
    async fn wait(&mut self, active: &ActiveRun) -> bool {
        if let Some(suspect) = &mut self.suspect {
            suspect.end_trial(false).await;
        }
        let is_draining = self.drivers.drain.has_begun();
        let wake_at = self.wake_at.filter(|_| !is_draining).into_iter().chain(self.relisting.due_at()).min();
        let pause = wake_at.map(|at| Duration::from_millis((at - self.now()).clamp(0, LONGEST_WAIT) as u64));
        let mut joined = tokio::select! {
            biased;
            () = active.changed.notified() => return false,
            Some(joined) = self.work.join_next() => Some(joined),
            () = async { tokio::time::sleep(pause.unwrap_or_default()).await }, if pause.is_some() => None,
            () = self.drivers.drain.begun(), if !is_draining => None,
        };
        if let Some(suspect) = &mut self.suspect {
            suspect.begin_trial().await;
        }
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
        for ticket in unbegun.chain(self.reminders.drain(..).map(|(ticket, ..)| ticket)) {
            self.busy.remove(&ticket.call);
        }
        let _memory = self.drivers.histories.budget.charge(self.run.bytes());
        let Loaded { run, version, folded } = self.drivers.load(id).await?;
        (self.run, self.folded, self.failed_attempts, self.relisting) = (run, folded, 0, Relisting::default());
        self.reloads += 1;
        for (ticket, input) in self.unsaved.clone() {
            self.run.handle(ticket, input, self.now());
        }
        Some(version)
    }
}
