//! The clock, the dice and the queue of what is to happen.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fastrand::Rng;
use sagamesh_crds::{
    Json,
    saga::{Lock, Plan},
};
use sagamesh_engine::{
    Millis,
    ledger::entry::{Clock, Entry},
    run::{Command, Record, Run, Start, Starter},
};

use crate::{
    engine::Driver,
    pods::Pod,
    sagas::{Habits, Saga},
    services::Truth,
};

/// After this no new fault is injected, so that whatever can end does.
const CALM: Millis = 180_000;
/// By then nothing that was sent is still on its way.
const QUIET: Millis = 900_000;
const END: Millis = 3_600_000;

type Happening = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: Rng,
    pub now: Millis,
    /// Scales every fault's chance.
    cruelty: f64,
    queue: BTreeMap<(Millis, u64), Happening>,
    scheduled: u64,
    pub plan: Arc<Plan>,
    pub habits: Vec<Habits>,
    /// The store: the history as text, its fencing token, and the driver that owns it.
    pub history: Vec<String>,
    pub version: u64,
    pub owner: usize,
    pub drivers: Vec<Option<Driver>>,
    pub ledger: HashMap<String, Entry>,
    pub listening_since: Millis,
    pub pods: Vec<Pod>,
    pub truths: BTreeMap<(usize, usize), Truth>,
    pub is_by_event: bool,
    /// Whether the runs ahead in the queue have ended, and whether this one has let its locks go in turn.
    pub has_locks: bool,
    pub has_unlocked: bool,
    pub sent_unlocked: bool,
    pub was_repaired: bool,
}

impl World {
    pub fn new(seed: u64, Saga { plan, habits }: &Saga) -> Self {
        let mut rng = Rng::with_seed(seed);
        let is_by_event = rng.u8(..4) == 0;
        let made_before =
            plan.steps.iter().enumerate().filter(|(index, step)| step.action.is_none() && !habits[*index].is_skipped);
        let mut truths = BTreeMap::<_, Truth>::new();
        made_before.for_each(|(index, _)| truths.entry((index, 0)).or_default().stands = true);
        let start = Start {
            id: "run".into(),
            uid: seed.to_string(),
            input: Json::null(),
            locks: Vec::from_iter(plan.locks.iter().map(|_| Lock { key: "k".into(), shared: false })),
            errand: None,
            parent: None,
            starter: is_by_event.then_some(Starter::Event),
        };
        let history = vec![serde_json::to_string(&Run::new(plan.clone(), start, 0).take_unsaved()).unwrap()];
        let sidecars = *rng.choice(&[[true, true], [true, true], [true, false], [false, false]]).unwrap();
        Self {
            cruelty: *rng.choice(&[0.3, 1.0, 2.0]).unwrap(),
            rng,
            now: 0,
            queue: BTreeMap::new(),
            scheduled: 0,
            plan: plan.clone(),
            habits: habits.clone(),
            history,
            version: 0,
            owner: 0,
            drivers: Vec::new(),
            ledger: HashMap::new(),
            listening_since: 0,
            pods: sidecars.map(Pod::new).into(),
            truths,
            is_by_event,
            has_locks: plan.locks.is_none(),
            has_unlocked: false,
            sent_unlocked: false,
            was_repaired: false,
        }
    }

    pub fn play(&mut self) {
        self.take_over();
        self.sometime(1.0, |world| {
            world.has_locks = true;
            world.amend(|run, now| {
                run.locked(now);
                true
            });
        });
        for (step, habits) in self.plan.clone().steps.iter().zip(self.habits.clone()) {
            // A reviewer's signal says nothing of the action.
            if let Some(awaits) = step.awaits.as_ref().filter(|_| !habits.works_later) {
                let (name, body) = (awaits.signal.clone(), Json::object([("ok", Json::of(&(self.rng.u8(..4) > 0)))]));
                self.sometime(0.9, |world| _ = world.command(Command::Signal { name, body }));
            }
        }
        self.sometime(0.2, |world| _ = world.command(Command::Cancel { note: String::new() }));
        for visit in 0..if self.rng.bool() { 12 } else { 0 } {
            self.after(QUIET + visit * 100_000, Self::repair);
        }
        for _ in 0..2 {
            // The old owner is not told, and goes on until its next write.
            self.sometime(0.3, Self::take_over);
            self.sometime(0.3, Self::trouble_a_pod);
        }
        while let Some(((time, _), happening)) = self.queue.pop_first().filter(|((time, _), _)| *time < END) {
            self.now = time;
            happening(self);
        }
    }

    pub fn after(&mut self, delay: Millis, happening: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay.max(0), self.scheduled), Box::new(happening));
    }

    fn sometime(&mut self, chance: f64, happening: impl FnOnce(&mut Self) + 'static) {
        let horizon = *self.rng.choice(&[200, 3000, 30_000]).unwrap();
        let delay = self.rng.i64(0..horizon);
        if self.rng.f64() < chance {
            self.after(delay, happening);
        }
    }

    pub fn fault(&mut self, chance: f64) -> bool {
        self.now < CALM && self.rng.f64() < chance * self.cruelty
    }

    /// Mostly a moment. Sometimes past a timeout, a sidecar's silence, or all settling.
    pub fn delay(&mut self) -> Millis {
        let longest = if self.fault(0.06) { *self.rng.choice(&[4000, 15_000, 90_000]).unwrap() } else { 20 };
        self.rng.i64(1..longest)
    }

    pub fn clock(&self) -> Clock {
        Clock { now: self.now, listening_since: self.listening_since }
    }

    fn records(&self) -> Vec<Record> {
        self.history.iter().flat_map(|text| serde_json::from_str::<Vec<Record>>(text).unwrap()).collect()
    }

    pub fn stored_run(&self) -> Run {
        Run::restore(self.plan.clone(), &self.records()).unwrap()
    }

    pub fn story(&self) -> String {
        let line = |item: sagamesh_engine::run::HistoryItem| {
            format!("{:>8} {:6} {}\n", item.at.as_millisecond(), item.step.unwrap_or_default(), item.message)
        };
        self.stored_run().narrate(&self.records()).into_iter().map(line).collect::<String>()
            + &format!("{:?}", self.truths)
    }
}
