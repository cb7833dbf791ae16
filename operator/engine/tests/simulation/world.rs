//! The paused clock, the dice, and what happens to one run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use sagamesh_crds::{Json, saga::Plan};
use sagamesh_engine::StartOptions;
use sagamesh_saga::{Command, HistoryItem, Record, Run, Starter};
use sagamesh_wire::time::{Clock, Millis, millis};
use tokio::{
    runtime,
    sync::Notify,
    time::{Instant, sleep},
};
use uuid::Uuid;

use crate::{
    pods::Pod,
    replica::{Replica, run_name},
    sagas::{Habits, Saga},
    services::{Truth, earlier_check},
    store::Database,
};

/// After this no new fault is injected, so that whatever can end does.
const CALM: Millis = 180_000;
/// By then nothing that was sent is still on its way.
pub const QUIET: Millis = 900_000;
const END: Millis = 3_600_000;

pub struct World {
    pub plan: Arc<Plan>,
    pub habits: Vec<Habits>,
    pub is_by_event: bool,
    /// Told whenever the database has been written to.
    pub committed: Notify,
    began: Instant,
    rng: Mutex<Rng>,
    /// Scales every fault's chance.
    cruelty: f64,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub database: Database,
    pub replicas: Vec<Arc<Replica>>,
    pub pods: Vec<Pod>,
    pub truths: BTreeMap<(usize, usize), Truth>,
    pub sent_unlocked: bool,
    pub was_repaired: bool,
    pub has_gone_back: bool,
}

impl Clock for World {
    fn now(&self) -> Millis {
        millis(self.began.elapsed())
    }

    fn new_uid(&self) -> Uuid {
        Uuid::from_u128(self.rng().u128(..))
    }
}

pub async fn wait(pause: Millis) {
    sleep(Duration::from_millis(pause.max(0) as u64)).await;
}

/// The world as it is an hour after its run was started.
pub fn play(seed: u64, saga: &Saga) -> Arc<World> {
    // The engine's own backoffs draw on this.
    fastrand::seed(seed);
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Arc::new(World::new(seed, saga));
        world.start_replica();
        world.start_run().await;
        world.schedule();
        wait(END).await;
        // They refer back to the world.
        world.state().replicas.clear();
        world
    })
}

impl World {
    fn new(seed: u64, Saga { plan, habits }: &Saga) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sidecars = *rng.choice(&[[true, true], [true, true], [true, false], [false, false]]).unwrap();
        let mut state = State { pods: sidecars.map(Pod::new).into(), ..State::default() };
        state.database.is_blocked = plan.locks.is_some();
        for (index, (step, habits)) in plan.steps.iter().zip(habits).enumerate() {
            if step.action().is_none() && !habits.is_skipped {
                state.truths.entry((index, 0)).or_default().stands = true;
            }
            // Most probes have been checked by an earlier run. One without a route may have had it then.
            if rng.u8(..4) > 0 {
                state
                    .database
                    .probe_checks
                    .insert(step.name.clone(), earlier_check(!habits.lacks_probe_route || rng.bool()));
            }
        }
        Self {
            plan: plan.clone(),
            habits: habits.clone(),
            is_by_event: rng.u8(..4) == 0,
            committed: Notify::new(),
            began: Instant::now(),
            cruelty: *rng.choice(&[0.3, 1.0, 2.0]).unwrap(),
            rng: rng.into(),
            state: state.into(),
        }
    }

    async fn start_run(&self) {
        let start = async |replica: Arc<Replica>| {
            let options =
                StartOptions { starter: self.is_by_event.then_some(Starter::Event), ..StartOptions::default() };
            replica.runs.begin(&run_name(), &self.plan, Json::null(), options).await
        };
        self.request_until_replied(start).await.unwrap();
    }

    fn schedule(self: &Arc<Self>) {
        self.sometime(1.0, async |world| world.write(Database::end_the_runs_ahead));
        for (step, habits) in self.plan.steps.iter().zip(&self.habits) {
            // A reviewer's signal says nothing of the action.
            if let Some(awaits) = step.awaits().filter(|_| !habits.works_later) {
                let (name, body) = (awaits.signal.clone(), Json::object([("ok", Json::of(&!self.one_in(4)))]));
                self.sometime(0.9, async |world| _ = world.command(Command::Signal { name, body }).await);
            }
        }
        self.sometime(0.2, async |world| _ = world.command(Command::Cancel { note: String::new() }).await);
        for _ in 0..2 {
            self.sometime(0.3, async |world| {
                // The old owner is not told, and goes on until its next write.
                world.write(Database::take_from_its_owner);
                world.start_replica();
            });
            self.sometime(0.3, async |world| world.disturb_a_pod());
        }
        if self.one_in(8) {
            self.sometime(1.0, async |world| world.go_back().await);
        } else {
            self.sometime(0.1, async |world| world.pause().await);
        }
        if self.one_in(2) {
            self.after(QUIET, async |world| {
                // What is resumed needs as long again to come to rest.
                if world.state().has_gone_back {
                    wait(QUIET).await;
                }
                for _ in 0..12 {
                    world.repair().await;
                    wait(100_000).await;
                }
            });
        }
    }

    pub fn after<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        pause: Millis,
        happening: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) {
        let world = self.clone();
        tokio::spawn(async move {
            wait(pause).await;
            happening(world).await;
        });
    }

    fn sometime<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        chance: f64,
        happening: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) {
        let horizon = *self.rng().choice(&[200, 3000, 30_000]).unwrap();
        let pause = self.rng().i64(0..horizon);
        if self.rng().f64() < chance {
            self.after(pause, happening);
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().expect("there is one thread, so a wait for this would never end")
    }

    pub fn rng(&self) -> MutexGuard<'_, Rng> {
        self.rng.try_lock().expect("there is one thread, so a wait for this would never end")
    }

    pub fn one_in(&self, times: u8) -> bool {
        self.rng().u8(..times) == 0
    }

    pub fn up_to(&self, longest: Millis) -> Millis {
        self.rng().i64(1..longest)
    }

    pub fn fault(&self, chance: f64) -> bool {
        self.now() < CALM && self.rng().f64() < chance * self.cruelty
    }

    /// Mostly a moment. Sometimes past a timeout, a sidecar's silence, or all settling.
    pub fn delay(&self) -> Millis {
        let longest = if self.fault(0.06) { *self.rng().choice(&[4000, 15_000, 90_000]).unwrap() } else { 20 };
        self.up_to(longest)
    }

    fn records(&self) -> Vec<Record> {
        self.state()
            .database
            .history()
            .iter()
            .flat_map(|text| serde_json::from_str::<Vec<Record>>(text).unwrap())
            .collect()
    }

    pub fn stored_run(&self) -> Run {
        Run::restore(self.plan.clone(), &self.records()).unwrap()
    }

    pub fn story(&self) -> String {
        let line = |item: HistoryItem| {
            format!("{:>8} {:6} {}\n", item.at.as_millisecond(), item.step.unwrap_or_default(), item.message)
        };
        let timeline: String = self.stored_run().narrate(&self.records()).into_iter().map(line).collect();
        format!("{timeline}{:?}", self.state().truths)
    }
}
