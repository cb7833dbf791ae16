//! The network and the sidecars.

use std::{borrow::Cow, collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use sagamesh_saga::{Reply, Response};
use sagamesh_sidecar::inbound::journal::{self, Note};
use sagamesh_wire::{
    BarrierUse, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey, Fingerprint, OperatorRequest, ServiceName,
    StoredResponse, headers, status,
    time::{Clock, Millis},
};
use uuid::Uuid;

use crate::{
    family::Call,
    replica::Replica,
    world::{World, wait},
};

pub struct Pod {
    pub has_sidecar: bool,
    pub is_alive: bool,
    pub is_known_ended: bool,
    /// Rises when the sidecar crashes, and with that it forgets all that is not in its journal.
    sidecar: u32,
    /// The lines of each claim's page.
    journal: BTreeMap<Uuid, Vec<Vec<u8>>>,
    /// Rises when its machine goes down, which loses the ends of pages.
    boot: u32,
    frozen_until: Millis,
}

impl Pod {
    pub fn new(has_sidecar: bool) -> Self {
        Self {
            has_sidecar,
            is_alive: true,
            is_known_ended: false,
            sidecar: 0,
            journal: BTreeMap::new(),
            boot: 0,
            frozen_until: 0,
        }
    }
}

#[derive(Clone)]
pub struct Request {
    pub call: Call,
    pub key: String,
    pub pod: usize,
    pub path: String,
    /// Set by a sidecar.
    pub claim: Option<ClaimId>,
    /// For the barrier.
    pub token: Option<ClaimId>,
    /// A copy that the network made, whose response goes nowhere.
    pub is_double: bool,
    /// Whether the store had gone back when its endpoint was selected. If not, its intent may be in the part that was lost.
    pub is_after_going_back: bool,
}

pub fn service() -> ServiceName {
    ServiceName::new("shop", "service")
}

fn declines(response: &StoredResponse) -> bool {
    status::declines(response.status, &response.headers.to_map(), &[])
}

/// `None` is a connection that closed without a response.
pub fn reply_of(stored: Option<&StoredResponse>) -> Reply {
    let reply =
        |stored| Reply::Response { response: Response::from(stored), declines: declines(stored), retry_after: None };
    stored.map_or_else(|| Reply::Lost("closed".into()), reply)
}

impl World {
    pub fn choose_pod(&self, needs_sidecar: bool) -> Option<usize> {
        let suits = |pod: &Pod| !pod.is_known_ended && (pod.has_sidecar || !needs_sidecar);
        let suitable =
            Vec::from_iter(self.state().pods.iter().enumerate().filter(|(_, pod)| suits(pod)).map(|(at, _)| at));
        let chosen = self.rng().choice(suitable);
        chosen.filter(|_| !self.fault(0.03))
    }

    pub fn is_alive(&self, pod: usize) -> bool {
        self.state().pods[pod].is_alive
    }

    pub fn disturb_a_pod(self: &Arc<Self>) {
        let pod = self.rng().usize(..self.state().pods.len());
        self.disturb(pod);
    }

    fn disturb(self: &Arc<Self>, pod: usize) {
        let (pods, fate) = (&mut self.state().pods, self.rng().u8(..3));
        match fate {
            0 => {
                let (owed, sidecar) = (self.crash_sidecar(&mut pods[pod]), pods[pod].sidecar);
                self.after(self.up_to(12_000), move |world| async move { world.hand_in(owed, pod, sidecar) });
            }
            1 => pods[pod].frozen_until = self.now() + 1000 + self.up_to(59_000),
            _ => {
                pods[pod].is_alive = false;
                pods.push(Pod::new(pods[pod].has_sidecar));
                self.after(
                    self.up_to(20_000),
                    move |world| async move { world.state().pods[pod].is_known_ended = true },
                );
            }
        }
    }

    /// Returns what the next one finds in the journal.
    fn crash_sidecar(&self, pod: &mut Pod) -> Vec<OperatorRequest> {
        pod.sidecar += 1;
        if self.one_in(5) {
            pod.journal.clear();
        } else if self.one_in(3) {
            pod.boot += 1;
            pod.journal.values_mut().for_each(|lines| lines.truncate(self.rng().usize(1..=lines.len())));
        }
        let boot = pod.boot.to_string();
        pod.journal.values().filter_map(|lines| journal::recover(&lines.concat(), Some(&boot))).collect()
    }

    fn hand_in(self: Arc<Self>, owed: Vec<OperatorRequest>, pod: usize, sidecar: u32) {
        for record in owed {
            let OperatorRequest::Record { entry, claim, ending, .. } = record else { unreachable!() };
            self.state().has_used_a_journal = true;
            Delivery { world: self.clone(), pod, sidecar, entry, claim }.record(ending);
        }
    }

    /// Lost, late or doubled. Only a sidecar is sent doubles, since nothing could protect a bare service from them.
    pub async fn transmit(self: &Arc<Self>, request: Request) -> Reply {
        let has_sidecar = self.state().pods[request.pod].has_sidecar;
        if has_sidecar && self.fault(0.05) {
            tokio::spawn(self.clone().arrive(Request { is_double: true, ..request.clone() }));
        }
        // A task of its own, since the work goes on when its caller has given up.
        let delivery = (!self.fault(0.04)).then(|| tokio::spawn(self.clone().arrive(request)));
        let reply = match delivery {
            _ if self.fault(0.05) => Reply::Lost("the connection broke".into()),
            Some(delivery) if !self.fault(0.04) => delivery.await.unwrap(),
            _ => pending().await,
        };
        wait(self.delay()).await;
        reply
    }

    async fn arrive(self: Arc<Self>, request: Request) -> Reply {
        wait(self.delay()).await;
        let Pod { is_alive, has_sidecar, sidecar, .. } = self.state().pods[request.pod];
        if !is_alive {
            Reply::NotDelivered("refused".into())
        } else if has_sidecar {
            let entry = EntryId { service: service(), key: EntryKey::Saga(request.key.clone()) };
            let claim = ClaimId(self.new_uid());
            Delivery { world: self, pod: request.pod, sidecar, entry, claim }.run(request).await
        } else {
            reply_of(self.serve(request).await.as_ref())
        }
    }
}

/// One request at a sidecar.
#[derive(Clone)]
struct Delivery {
    world: Arc<World>,
    pod: usize,
    sidecar: u32,
    entry: EntryId,
    claim: ClaimId,
}

impl Delivery {
    /// Ends once the sidecar has thawed, and never if it has crashed.
    async fn pause(&self, pause: Millis) {
        wait(pause).await;
        loop {
            let Pod { is_alive, sidecar, frozen_until, .. } = self.world.state().pods[self.pod];
            match frozen_until - self.world.now() {
                _ if !is_alive || sidecar != self.sidecar => pending().await,
                ..=0 => return,
                frozen => wait(frozen).await,
            }
        }
    }

    /// Does nothing once the sidecar has crashed.
    fn with_pod(&self, change: impl FnOnce(&mut Pod)) {
        let pod = &mut self.world.state().pods[self.pod];
        if pod.sidecar == self.sidecar {
            change(pod);
        }
    }

    fn note(&self, note: &Note<'_>) {
        self.with_pod(|pod| pod.journal.entry(self.claim.0).or_default().push(note.to_line()));
    }

    fn clear_page(&self) {
        self.with_pod(|pod| drop(pod.journal.remove(&self.claim.0)));
    }

    fn may_be_disturbed(&self) {
        if self.world.fault(0.04) {
            self.world.disturb(self.pod);
        }
    }

    async fn run(self, request: Request) -> Reply {
        self.pause(0).await;
        let boot = Some(self.world.state().pods[self.pod].boot.to_string().into());
        self.note(&Note::Asking { entry: Cow::Borrowed(&self.entry), claim: self.claim, ttl: Duration::ZERO, boot });
        let decision = self.claim(request.call).await;
        if decision.as_ref().is_some_and(|decision| *decision != Decision::Deliver) {
            self.clear_page();
        }
        match decision {
            Some(Decision::Deliver) => {}
            Some(Decision::Replay(mut stored)) => {
                stored.headers.0.push((headers::REPLAYED.to_string(), "true".into()));
                return reply_of(Some(&stored));
            }
            Some(Decision::Running) => return Reply::Lost("in-progress".into()),
            Some(refusal) => return Reply::Spent(format!("{refusal:?}")),
            None => {
                // The claim may stand, or may yet arrive. It and its release reach the ledger in either order.
                self.record(Ending::Released);
                return Reply::NotDelivered("ledger-unavailable".into());
            }
        }
        let renewals = tokio::spawn(self.clone().renew());
        self.may_be_disturbed();
        self.pause(1).await;
        self.note(&Note::Leaving);
        self.may_be_disturbed();
        let response = self
            .world
            .serve(Request { claim: Some(self.claim), token: self.world.has_barrier.then_some(self.claim), ..request })
            .await;
        renewals.abort();
        let ending = match &response {
            None => Ending::Died,
            Some(response) if declines(response) && self.world.has_barrier => {
                Ending::Declined { status: response.status }
            }
            Some(response) if declines(response) => Ending::Released,
            Some(response) => {
                let status = status::for_ledger(response.status, &response.headers.to_map());
                Ending::Responded { status, response: Some(response.clone()) }
            }
        };
        self.note(&Note::Ended(Cow::Borrowed(&ending)));
        self.may_be_disturbed();
        self.record(ending);
        self.pause(20).await;
        reply_of(response.as_ref())
    }

    async fn claim(&self, call: Call) -> Option<Decision> {
        let fingerprint = Fingerprint { request: Digest(String::new()), parts: None, credential: None, context: None };
        let idempotent = call.id.spec(&self.world.saga_of(call.run).plan).unwrap().idempotent;
        let barrier = self.world.has_barrier.then(|| BarrierUse { id: Digest(String::new()), is_grpc: false });
        let claim = Claim { id: self.claim, fingerprint, idempotent, ttl: Duration::ZERO, barrier, settled_at: None };
        let asked = self.world.request(|replica| async move { Ok(replica.ledger.claim(&self.entry, claim).await?) });
        asked.await.map(Result::unwrap)
    }

    async fn renew(self) {
        loop {
            self.pause(2000).await;
            let entry = &self.entry;
            self.world.request(|replica| async move { Ok(replica.ledger.renew(entry, self.claim).await?) }).await;
        }
    }

    /// In the background, until the ledger has it. Sometimes twice.
    fn record(&self, ending: Ending) {
        for _ in 0..1 + usize::from(self.world.fault(0.1)) {
            let (Self { world, entry, claim, .. }, delivery, ending) = (self.clone(), self.clone(), ending.clone());
            tokio::spawn(async move {
                let record = |replica: Arc<Replica>| {
                    let (entry, ending) = (entry.clone(), ending.clone());
                    async move { replica.runs.record(&entry, claim, ending, Duration::ZERO).await }
                };
                delivery.pause(world.delay()).await;
                while world.request(&record).await.is_none() {
                    delivery.pause(500).await;
                }
                if matches!(ending, Ending::Responded { status: 200, .. }) {
                    world.state().truths.values_mut().for_each(|truth| truth.note_success(claim));
                }
                delivery.clear_page();
            });
        }
    }
}
