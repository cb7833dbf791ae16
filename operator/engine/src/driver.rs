//! Drives one run: save, then act, until there is nothing to wait for but a time or a signal.

mod relisting;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use relisting::Relisting;
use sagamesh_crds::saga::Rendered;
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::{CallId, Effect, Event, Input, Record, Reply, Run, RunView, Starter, Ticket, to_text};
use sagamesh_store::{self as store, NewRun, RunId, RunName, RunSummary, Started, Update, Version};
use sagamesh_wire::time::Millis;
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use crate::{
    active::{ActiveRun, AdmissionPermit},
    drivers::{Drivers, Loaded, STORE_RETRY},
    evidence::probe_name,
    histories::{locks, summarize},
    metrics::{self, METRICS, NO_LABELS},
    transport::{OutgoingCall, Prepared},
};

/// A run with nothing to do for longer than this leaves memory.
const LINGER: Millis = 2000;

/// What one of the driver's tasks comes back with.
enum Done {
    Prepared(Ticket, Rendered, Prepared),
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
    /// Handled, and not saved yet. Should the save fail, they are handled again on the run as it is stored.
    unsaved: Vec<(Ticket, Input)>,
    /// To be carried out once the run is saved.
    sends: Vec<(Ticket, Prepared)>,
    effects: Vec<(Ticket, Effect)>,
    wake_at: Option<Millis>,
    _permit: AdmissionPermit,
}

impl Driver {
    pub fn new(drivers: Arc<Drivers>, name: RunName, run: Run, permit: AdmissionPermit) -> Self {
        Self {
            drivers,
            name: name.into(),
            run,
            relisting: Relisting::default(),
            work: JoinSet::new(),
            busy: BTreeSet::new(),
            unsaved: Vec::new(),
            sends: Vec::new(),
            effects: Vec::new(),
            wake_at: None,
            _permit: permit,
        }
    }

    fn now(&self) -> Millis {
        self.drivers.clock.now()
    }

    /// Stores a new run. Its start and its first call's intent share one commit.
    pub async fn insert(&mut self, definition: String) -> store::Result<(Started, Arc<RunView>)> {
        self.decide();
        let (records, view) = (self.run.take_unsaved(), Arc::new(self.run.view(&self.name.saga)));
        self.relisting.takes(&view, self.now());
        let Run { plan, start, .. } = &self.run;
        let new = NewRun {
            name: RunName::clone(&self.name),
            uid: start.uid.clone(),
            definition,
            records: to_text(&records),
            run_summary: summarize(&view, None),
            locks: locks(&self.run),
            waits: plan.locks.as_ref().is_none_or(|locks| locks.waits),
            is_declared: start.starter == Some(Starter::SagaRun),
            listens: plan.listens().next().is_some(),
        };
        let started = self.drivers.histories.store.start(new).await?;
        if let Started::New { blocker, .. } = &started {
            self.drivers.histories.observe(&self.name, &self.run.start, &view, &records);
            if blocker.is_none() {
                self.run.locked(self.now());
            }
        }
        Ok((started, view))
    }

    /// Returns when the run sleeps, has ended, or belongs to another replica.
    pub async fn drive(&mut self, id: RunId, mut version: Version, active: &ActiveRun) {
        let mut failures = 0;
        loop {
            self.decide();
            let is_idle = self.busy.is_empty()
                && (self.drivers.drain.has_begun() || self.wake_at.is_none_or(|at| at > self.now() + LINGER));
            let is_fresh = match self.save(id, version, is_idle, active).await {
                Ok(Some(_)) if is_idle => return,
                Ok(Some(saved)) => {
                    (version, failures) = (saved, 0);
                    self.act();
                    self.wait(active).await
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
        let next = self.run.advance(self.now(), &self.busy);
        self.wake_at = next.wake_at;
        if self.drivers.drain.has_begun() {
            self.wake_at = if next.effects.is_empty() { next.wake_at } else { Some(0) };
            return;
        }
        for (ticket, effect) in next.effects {
            self.busy.insert(ticket.call);
            let Effect::SelectEndpoint { request, needs_sidecar } = effect else {
                self.effects.push((ticket, effect));
                continue;
            };
            let (transport, call) = (self.drivers.transport.clone(), self.outgoing(ticket));
            let mut preparing = Box::pin(async move {
                match transport.prepare(call, &request, needs_sidecar).await {
                    Ok(prepared) => Done::Prepared(ticket, request, prepared),
                    Err(error) => Done::Input(ticket, Input::NoEndpoint(error.to_string())),
                }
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
    }

    /// Returns whether the call is still busy.
    fn accept(&mut self, done: Done) -> bool {
        let call = match done {
            Done::Prepared(ticket, request, prepared) => {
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
                self.run.handle(ticket, input.clone(), self.now());
                let is_reply = matches!(input, Input::Replied(_));
                self.unsaved.push((ticket, input));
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
                    self.spawn(async move {
                        investigator.probes.note(probe, agrees.then_some(request)).await;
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
        OutgoingCall { run, plan, start, id: ticket.call, key: self.run.key(ticket), is_probe: false }
    }

    fn spawn(&mut self, task: impl Future<Output = Done> + Send + 'static) {
        self.work.spawn(task.in_current_span());
    }

    async fn save(
        &mut self,
        id: RunId,
        version: Version,
        sleep: bool,
        active: &ActiveRun,
    ) -> store::Result<Option<Version>> {
        let records = self.run.take_unsaved();
        if records.is_empty() && !sleep && self.relisting.due_at().is_none_or(|due| self.now() < due) {
            return Ok(Some(version));
        }
        let view = self.run.view(&self.name.saga);
        let is_relisted = self.relisting.takes(&view, self.now()) || sleep;
        let relist = || RunSummary { sleep: sleep.then_some(self.wake_at), ..summarize(&view, self.run.expires_at()) };
        let update = Update {
            records: (!records.is_empty()).then(|| to_text(&records)),
            run_summary: is_relisted.then(relist),
            unlock: records.iter().any(|record| matches!(record, Record { event: Event::Unlocked, .. })),
        };
        let (unlocks, began) = (update.unlock, Instant::now());
        let saved = self.drivers.histories.store.append(id, version, update).await?;
        METRICS.write_seconds.with_label_values(NO_LABELS).observe(began.elapsed().as_secs_f64());
        if saved.is_some() {
            self.drivers.histories.observe(&self.name, &self.run.start, &view, &records);
            self.unsaved.clear();
            // Nobody waits for a run to do anything but come to rest.
            active.view.send_if_modified(|seen| {
                *seen = view.is_at_rest().then(|| view.into());
                seen.is_some()
            });
            if unlocks {
                self.drivers.histories.made_due.notify_one();
            }
        }
        Ok(saved)
    }

    /// Carries out what was decided. Only once that is on disk.
    pub fn act(&mut self) {
        for (ticket, prepared) in std::mem::take(&mut self.sends) {
            self.spawn(prepared.send.map(move |reply| Done::Input(ticket, Input::Replied(reply))));
        }
        for (ticket, effect) in std::mem::take(&mut self.effects) {
            let (investigator, call) = (self.drivers.investigator.clone(), self.outgoing(ticket));
            self.spawn(async move {
                let input = match effect {
                    Effect::Investigate { ledger, pods } => investigator.investigate(call, ledger, pods).await,
                    Effect::Probe { request, quiet } => investigator.probe(call, request, quiet).await,
                    Effect::SelectEndpoint { .. } => unreachable!("an endpoint is selected before the save"),
                };
                Done::Input(ticket, input)
            });
        }
    }

    /// Returns false if the stored run must be read again.
    async fn wait(&mut self, active: &ActiveRun) -> bool {
        let is_draining = self.drivers.drain.has_begun();
        let wake_at = self.wake_at.filter(|_| !is_draining).into_iter().chain(self.relisting.due_at()).min();
        let pause = wake_at.map(|at| Duration::from_millis((at - self.now()).max(0) as u64));
        let mut joined = tokio::select! {
            biased;
            () = active.changed.notified() => return false,
            Some(joined) = self.work.join_next() => Some(joined),
            () = async { tokio::time::sleep(pause.unwrap_or_default()).await }, if pause.is_some() => None,
            () = self.drivers.drain.begun(), if !is_draining => None,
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
        let Loaded { run, version, .. } = self.drivers.load(id).await?;
        (self.run, self.relisting) = (run, Relisting::default());
        for (ticket, input) in self.unsaved.clone() {
            self.run.handle(ticket, input, self.now());
        }
        Some(version)
    }
}
