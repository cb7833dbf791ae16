//! The paused clock, the dice, and what happens to one run and its children.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use sagamesh_crds::{Json, saga::Step};
use sagamesh_engine::StartOptions;
use sagamesh_saga::{Command, Starter};
use sagamesh_store::{Blocker, Obstacle};
use sagamesh_wire::time::{Clock, Millis, millis};
use tokio::{
    runtime,
    sync::Notify,
    time::{Instant, sleep},
};
use uuid::Uuid;

use crate::{
    barrier::Table,
    family::{Member, ROOT},
    pods::Pod,
    replica::Replica,
    sagas::Saga,
    services::{Truth, earlier_check},
    store::Database,
};

/// After this no new fault is injected, so that whatever can end does.
pub const CALM: Millis = 180_000;
/// By then nothing that was sent is still on its way.
pub const QUIET: Millis = 900_000;
const END: Millis = 3_600_000;

pub struct World {
    pub sagas: Vec<Arc<Saga>>,
    pub is_by_event: bool,
    pub has_barrier: bool,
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
    pub barrier: Table,
    pub has_used_a_journal: bool,
    pub members: Vec<Member>,
    /// By member, step and item.
    pub truths: BTreeMap<(usize, usize, usize), Truth>,
    /// The keys of the reminders that have reached a service.
    pub reminders: BTreeSet<String>,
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
pub fn play(seed: u64, sagas: &[Arc<Saga>]) -> Arc<World> {
    // The engine's own backoffs draw on this.
    fastrand::seed(seed);
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Arc::new(World::new(seed, sagas));
        world.add_member("s", "run", None);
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
    fn new(seed: u64, sagas: &[Arc<Saga>]) -> Self {
        let (mut rng, root) = (Rng::with_seed(seed), sagas.last().unwrap());
        let sidecars = *rng.choice(&[[true, true], [true, true], [true, false], [false, false]]).unwrap();
        let mut state = State { pods: sidecars.map(Pod::new).into(), ..State::default() };
        let lock = root.plan.locks.as_ref().map(|_| Blocker { key: "k".into(), saga: "s".into(), run: "ahead".into() });
        state.database.obstacles = root
            .plan
            .max_concurrent_runs
            .map(|_| Obstacle::Turn { has_its_locks: lock.is_none() })
            .into_iter()
            .chain(lock.map(Obstacle::Lock))
            .collect();
        for saga in sagas {
            let variants = saga
                .plan
                .steps
                .iter()
                .enumerate()
                .flat_map(|(index, step)| step.variants().enumerate().map(move |variant| (index, variant)));
            // Most probes have been checked by an earlier run. One without a route may have had it then.
            for (index, (place, Step { name, .. })) in variants {
                if rng.u8(..4) > 0 {
                    let check = earlier_check(!saga.habits(index, place).lacks_probe_route || rng.bool());
                    state.database.probe_checks.insert((saga.name.clone(), name.clone()), check);
                }
            }
        }
        Self {
            sagas: sagas.into(),
            is_by_event: rng.u8(..4) == 0,
            has_barrier: rng.u8(..4) == 0,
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
            let Member { name, saga, .. } = self.member(ROOT);
            replica.runs.begin(&name, &saga.plan, Json::null(), options).await
        };
        self.request_until_replied(start).await.unwrap();
    }

    fn schedule(self: &Arc<Self>) {
        for _ in 0..2 {
            self.sometime(1.0, async |world| world.write(Database::end_a_run_ahead));
        }
        self.schedule_reviews(ROOT);
        self.sometime(0.2, async |world| world.command(ROOT, Command::Cancel { note: String::new() }).await);
        for _ in 0..2 {
            self.sometime(0.3, async |world| {
                // The old owner is not told, and goes on until its next write.
                world.write(Database::take_from_their_owners);
                world.start_replica();
            });
            self.sometime(0.3, async |world| world.disturb_a_pod());
        }
        self.sometime(0.3, async |world| {
            let until = world.now() + world.up_to(120_000);
            world.state().barrier.away_until = until;
        });
        if self.one_in(8) {
            self.sometime(1.0, async |world| world.go_back().await);
        } else {
            self.sometime(0.1, async |world| world.pause().await);
            if self.sagas.len() > 1 {
                self.sometime(0.4, async |world| world.abandon_a_child().await);
            }
            self.sometime(0.5, async |world| {
                while world.now() < CALM {
                    wait(world.up_to(8000)).await;
                    world.repair_all().await;
                }
            });
        }
        if self.one_in(2) {
            self.after(QUIET, async |world| {
                // What is resumed needs as long again to come to rest.
                if world.state().has_gone_back {
                    wait(QUIET).await;
                }
                for _ in 0..12 {
                    world.repair_all().await;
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

    pub fn sometime<F: Future<Output = ()> + Send>(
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
}
