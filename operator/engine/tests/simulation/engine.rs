//! Drivers that crash between any two things they do, and that lose their run without knowing it.

use std::collections::BTreeSet;

use sagamesh_engine::{
    ledger::entry::Reading,
    run::{CallId, Command, Effect, Event, Input, Placement, Reply, Run, Ticket, Trust},
};
use sagamesh_wire::ServiceName;

use crate::{
    pods::{Request, reply_of},
    world::World,
};

const CRASH: f64 = 0.012;
const TIMEOUT: i64 = 2000;

pub struct Driver {
    run: Run,
    version: u64,
    busy: BTreeSet<CallId>,
    unsaved: Vec<(Ticket, Input)>,
    /// Attempts that have neither been answered nor timed out.
    waiting: Vec<Ticket>,
    alarm: Option<i64>,
}

impl World {
    pub fn take_over(&mut self) {
        self.version += 1;
        self.owner = self.drivers.len();
        let (run, version) = (self.stored_run(), self.version);
        self.drivers.push(Some(Driver {
            run,
            version,
            busy: BTreeSet::new(),
            unsaved: Vec::new(),
            waiting: Vec::new(),
            alarm: None,
        }));
        self.step(self.owner);
    }

    fn crashes(&mut self, driver: usize) -> bool {
        let crashes = self.fault(CRASH);
        if crashes && driver == self.owner {
            let pause = self.rng.i64(1..8000);
            self.after(pause, |world| {
                world.listening_since = world.now;
                world.take_over();
            });
        }
        crashes
    }

    fn save(&mut self, run: &mut Run) -> bool {
        let records = run.take_unsaved();
        if !records.is_empty() {
            self.history.push(serde_json::to_string(&records).unwrap());
            self.version += 1;
            self.has_unlocked |= records.iter().any(|record| matches!(record.event, Event::Unlocked));
        }
        !records.is_empty()
    }

    /// As any replica does it: on the stored run, behind the owner's back.
    pub fn amend(&mut self, change: impl FnOnce(&mut Run, i64) -> bool) {
        let mut run = self.stored_run();
        if change(&mut run, self.now) && self.save(&mut run) {
            let pause = self.rng.i64(0..200);
            self.after(pause, |world| world.step(world.owner));
        }
    }

    /// Returns whether it was accepted.
    pub fn command(&mut self, command: Command) -> bool {
        let (is_repair, mut is_accepted) = (matches!(command, Command::Resolve(_) | Command::Retry { .. }), false);
        self.amend(|run, now| {
            is_accepted = run.obey(command, now).is_ok();
            is_accepted
        });
        self.was_repaired |= is_repair && is_accepted;
        is_accepted
    }

    fn step(&mut self, number: usize) {
        let Some(mut driver) = self.drivers[number].take() else { return };
        if driver.version != self.version {
            if number != self.owner {
                return;
            }
            (driver.run, driver.version) = (self.stored_run(), self.version);
            driver.unsaved.iter().for_each(|(ticket, input)| driver.run.handle(*ticket, input.clone(), self.now));
        }
        let next = driver.run.advance(self.now, &driver.busy);
        if self.crashes(number) {
            return;
        }
        self.save(&mut driver.run);
        (driver.version, driver.unsaved) = (self.version, Vec::new());
        for (ticket, effect) in next.effects {
            if self.crashes(number) {
                return;
            }
            driver.busy.insert(ticket.call);
            let (pause, key) = (self.delay(), driver.run.key(ticket));
            self.after(pause, move |world| world.carry_out(number, ticket, key, effect));
        }
        if let Some(at) = next.wake_at.filter(|&at| driver.alarm != Some(at)) {
            driver.alarm = Some(at);
            self.after(at - self.now, move |world| world.step(number));
        }
        self.drivers[number] = Some(driver);
    }

    /// A driver that has lost its run still closes keys and sends probes.
    fn carry_out(&mut self, driver: usize, ticket: Ticket, key: String, effect: Effect) {
        let input = match effect {
            Effect::Place { request, needs_sidecar } => match self.choose_pod(needs_sidecar) {
                Some(pod) => return self.send(driver, ticket, &request, key, pod),
                None => Input::Unplaced("no pod".into()),
            },
            Effect::Investigate { ledger, pods } => {
                let pods_ended = pods
                    .iter()
                    .all(|pod| pod.as_ref().is_some_and(|pod| self.pods[pod.parse::<usize>().unwrap()].is_known_ended));
                let (clock, entry) = (self.clock(), ledger.map(|_| self.ledger.entry(key).or_default()));
                let reading = entry.map_or_else(Reading::default, |entry| {
                    entry.close();
                    entry.read(clock)
                });
                Input::Investigated { reading, pods_ended }
            }
            Effect::Probe { quiet, .. } => {
                let checked =
                    if self.habits[ticket.call.step].lacks_probe_route { Trust::Denied } else { Trust::Agreed };
                let trust = if self.rng.u8(..4) == 0 { Trust::Unchecked } else { checked };
                Input::Probed { reply: reply_of(Some(&self.answer_probe(ticket.call))), quiet, trust }
            }
        };
        let pause = self.delay();
        self.after(pause, move |world| world.hand(driver, ticket, input));
    }

    fn send(
        &mut self,
        number: usize,
        ticket: Ticket,
        request: &sagamesh_crds::saga::Rendered,
        key: String,
        pod: usize,
    ) {
        let Some(mut driver) = self.drivers[number].take() else { return };
        let ledger = self.pods[pod].has_sidecar.then(|| ServiceName::new("shop", "service"));
        // The fence: an intent is saved only by a driver whose run is as the store has it.
        let placed = (driver.version == self.version)
            .then(|| driver.run.place(ticket, request, Placement { ledger, pod: Some(pod.to_string()) }, self.now));
        let Some(ticket) = placed.flatten() else {
            driver.busy.remove(&ticket.call);
            self.drivers[number] = Some(driver);
            return self.step(number);
        };
        if self.crashes(number) {
            return;
        }
        self.save(&mut driver.run);
        if self.crashes(number) {
            return;
        }
        driver.version = self.version;
        driver.waiting.push(ticket);
        self.drivers[number] = Some(driver);
        self.after(TIMEOUT, move |world| world.reply(number, ticket, Reply::TimedOut("timed out".into())));
        self.sent_unlocked |= !self.has_locks;
        self.transmit(Request { driver: number, ticket, key, pod, path: request.path.clone() });
    }

    pub fn reply(&mut self, number: usize, ticket: Ticket, reply: Reply) {
        if self.drivers[number]
            .as_mut()
            .is_some_and(|driver| driver.waiting.extract_if(.., |it| *it == ticket).count() > 0)
        {
            self.hand(number, ticket, Input::Replied(reply));
        }
    }

    fn hand(&mut self, number: usize, ticket: Ticket, input: Input) {
        if let Some(driver) = &mut self.drivers[number] {
            driver.run.handle(ticket, input.clone(), self.now);
            driver.unsaved.push((ticket, input));
            driver.busy.remove(&ticket.call);
            self.step(number);
        }
    }
}
