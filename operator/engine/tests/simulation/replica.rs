//! Replicas of the operator, each with the real driver and the real ledger. They crash between any two things they do.

use std::{
    future::pending,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use sagamesh_crds::saga::Rendered;
use sagamesh_engine::{
    Budget, Catalog, Dependencies, Error, Runs, Settings, Transport,
    transport::{OutgoingCall, PrepareError, Prepared, Role},
};
use sagamesh_ledger::{Barriers, Ledger, Quota};
use sagamesh_net::drain::Drain;
use sagamesh_saga::{Command, Reply, SelectedEndpoint};
use sagamesh_store::{Obstacle, Pauses};
use tokio::{sync::watch, time::timeout};

use crate::{
    family::Call,
    pods::{Request, reply_of, service},
    world::{World, wait},
};

const CRASH: f64 = 0.004;
/// How long a sidecar or a client waits for the operator.
const ASK_TIMEOUT: Duration = Duration::from_secs(6);

pub struct Replica {
    pub runs: Arc<Runs>,
    pub ledger: Arc<Ledger>,
    process: Arc<Process>,
}

/// A replica's way to the database and to the network. Once it has crashed, nothing that it waits for ever comes.
pub struct Process {
    pub world: Arc<World>,
    pub id: usize,
    has_crashed: AtomicBool,
    runs: OnceLock<Weak<Runs>>,
    /// As far as it has heard of them.
    pub pauses: watch::Sender<Arc<Pauses>>,
}

impl World {
    pub fn start_replica(self: &Arc<Self>) {
        let pauses = watch::Sender::new(self.state().database.pauses().into());
        let process = Arc::new(Process {
            world: self.clone(),
            id: self.state().replicas.len(),
            has_crashed: false.into(),
            runs: OnceLock::new(),
            pauses,
        });
        let key = crate::store::key();
        let barriers = Barriers::new(process.clone(), process.clone()).into();
        let ledger = Arc::new(Ledger::new(
            process.clone(),
            self.clone(),
            key.clone(),
            Quota::new(Settings::QUOTA).into(),
            barriers,
        ));
        let sagas = self.sagas.iter().map(|saga| (("shop".into(), saga.name.clone()), saga.plan.clone())).collect();
        let runs = Arc::new(Runs::new(Dependencies {
            store: process.clone(),
            clock: self.clone(),
            transport: process.clone(),
            ledger: ledger.clone(),
            catalog: watch::channel(Arc::new(Catalog { sagas, ..Catalog::default() })).1,
            key,
            backlog: Settings::BACKLOG,
            budget: Budget::new(usize::MAX).into(),
            exporter: None,
            drain: Drain::default(),
        }));
        process.runs.set(Arc::downgrade(&runs)).unwrap();
        runs.resume();
        self.state().replicas.push(Replica { runs, ledger, process }.into());
    }

    /// Asks any replica that is up. `None` if its store failed or it did not reply, so that the request may have counted.
    pub async fn request<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl FnOnce(Arc<Replica>) -> F,
    ) -> Option<Result<T, Error>> {
        let up = Vec::from_iter(
            self.state().replicas.iter().filter(|replica| !replica.process.has_crashed.load(Relaxed)).cloned(),
        );
        let replica = self.rng().choice(up)?;
        timeout(ASK_TIMEOUT, request(replica)).await.ok().filter(|result| !matches!(result, Err(Error::Store(_))))
    }

    pub async fn request_until_replied<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl Fn(Arc<Replica>) -> F,
    ) -> Result<T, Error> {
        loop {
            match self.request(&request).await {
                Some(result) => return result,
                None => wait(500).await,
            }
        }
    }

    /// As their heartbeats would.
    pub fn tell_replicas_of_pauses(&self) {
        let state = self.state();
        state.replicas.iter().for_each(|replica| replica.process.learn(state.database.pauses()));
    }

    pub async fn command(&self, run: usize, command: Command) {
        let send = |replica: Arc<Replica>| {
            let command = command.clone();
            async move { replica.runs.command(&self.member(run).name, command).await }
        };
        drop(self.request_until_replied(send).await);
    }
}

impl Process {
    pub fn learn(&self, pauses: Pauses) {
        if pauses.revision() > self.pauses.borrow().revision() {
            self.pauses.send_replace(pauses.into());
        }
    }

    pub async fn may_crash(&self) {
        if !self.has_crashed.load(Relaxed) && self.world.fault(CRASH) {
            self.has_crashed.store(true, Relaxed);
            let id = self.id;
            self.world.after(self.world.up_to(8000), move |world| async move {
                world.write(|database| database.lapsed_leases.push(id));
                world.start_replica();
            });
        }
        if self.has_crashed.load(Relaxed) {
            pending::<()>().await;
        }
    }

    async fn send(self: Arc<Self>, call: OutgoingCall, pod: usize, path: String, is_after_going_back: bool) -> Reply {
        self.may_crash().await;
        let world = &self.world;
        let exchange = async {
            // Undoing needs no turn, and neither does a child that undoes.
            let is_undoing = call.id.undo || call.start.child_of().is_some_and(|parent| parent.key.contains(".undo."));
            let blocks = |obstacle: &Obstacle| matches!(obstacle, Obstacle::Lock(_)) || !is_undoing;
            let is_blocked = world.state().database.obstacles.iter().any(blocks);
            let own = Call { run: world.place_of(&call.run).unwrap(), id: call.id };
            // A run that leaves the queue unserved still says so.
            world.state().sent_unlocked |= is_blocked && call.plan.on_end != Some(call.id.step);
            if call.role == Role::Own {
                let key = call.key.clone();
                let request = Request {
                    call: own,
                    key,
                    pod,
                    path,
                    claim: None,
                    token: None,
                    is_double: false,
                    is_after_going_back,
                };
                return world.transmit(request).await;
            }
            wait(world.delay()).await;
            let response = match call.role {
                Role::Probe => world.respond_to_probe(own, &path),
                Role::Poll => world.respond_to_poll(own),
                _ => world.take_reminder(&call.key),
            };
            wait(world.delay()).await;
            reply_of(Some(&response))
        };
        let reply =
            timeout(call.spec().timeout, exchange).await.unwrap_or_else(|_| Reply::TimedOut("timed out".into()));
        self.may_crash().await;
        reply
    }
}

#[async_trait]
impl Transport for Process {
    async fn prepare(
        self: Arc<Self>,
        call: OutgoingCall,
        request: &Rendered,
        needs_sidecar: bool,
    ) -> Result<Prepared, PrepareError> {
        if self.world.one_in(2) {
            wait(self.world.delay()).await;
        }
        if let Some(saga) = call.spec().child() {
            let parent = Call { run: self.world.place_of(&call.run).unwrap(), id: call.id };
            self.world.add_member(saga, &request.path, Some(parent)).inspect(|&run| self.world.schedule_reviews(run));
            return self.runs.get().and_then(Weak::upgrade).unwrap().prepare_child(&call, saga, request);
        }
        let pod = self.world.choose_pod(needs_sidecar).ok_or_else(|| match self.world.one_in(2) {
            true => PrepareError::Failed("no pod".into()),
            false => PrepareError::Unavailable("no pod".into()),
        })?;
        if self.world.fault(0.02) {
            return Err(PrepareError::Busy("too many calls".into()));
        }
        let endpoint = SelectedEndpoint {
            ledger: self.world.state().pods[pod].has_sidecar.then(service),
            pod: Some(pod.to_string()),
        };
        let address = Some(([127, 0, 0, 1], pod as u16).into());
        let has_gone_back = self.world.state().has_gone_back;
        Ok(Prepared { endpoint, address, send: Box::pin(self.send(call, pod, request.path.clone(), has_gone_back)) })
    }

    fn pod_has_ended(&self, uid: &str) -> bool {
        self.world.state().pods[uid.parse::<usize>().unwrap()].is_known_ended
    }
}
