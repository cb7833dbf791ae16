//! The network and the sidecars.

use std::{cell::Cell, rc::Rc, time::Duration};

use sagamesh_engine::{
    Millis,
    run::{Reply, Response, Ticket},
};
use sagamesh_wire::{Answer, Claim, ClaimId, Decision, Digest, Ending, Fingerprint, headers, status};

use crate::world::World;

pub struct Pod {
    pub has_sidecar: bool,
    pub is_alive: bool,
    pub is_known_ended: bool,
    /// Rises when the sidecar crashes, and with that it forgets its claims.
    sidecar: u32,
    frozen_until: Millis,
}

impl Pod {
    pub fn new(has_sidecar: bool) -> Self {
        Self { has_sidecar, is_alive: true, is_known_ended: false, sidecar: 0, frozen_until: 0 }
    }
}

#[derive(Clone)]
pub struct Request {
    pub driver: usize,
    pub ticket: Ticket,
    pub key: String,
    pub pod: usize,
    pub path: String,
}

impl Request {
    pub fn is_double(&self) -> bool {
        self.driver == usize::MAX
    }
}

fn declines(answer: &Answer) -> bool {
    status::declines(answer.status, &answer.headers.to_map(), &[])
}

/// `None` is a connection that closed without an answer.
pub fn reply_of(answer: Option<&Answer>) -> Reply {
    let reply =
        |answer| Reply::Answer { response: Response::from(answer), declines: declines(answer), retry_after: None };
    answer.map_or_else(|| Reply::Lost("closed".into()), reply)
}

impl World {
    pub fn choose_pod(&mut self, needs_sidecar: bool) -> Option<usize> {
        let suits = |pod: &usize| !self.pods[*pod].is_known_ended && (self.pods[*pod].has_sidecar || !needs_sidecar);
        let suitable: Vec<_> = (0..self.pods.len()).filter(suits).collect();
        self.rng.choice(suitable).filter(|_| !self.fault(0.03))
    }

    pub fn trouble_a_pod(&mut self) {
        let pod = self.rng.usize(..self.pods.len());
        self.trouble(pod);
    }

    fn trouble(&mut self, pod: usize) {
        match self.rng.u8(..3) {
            0 => self.pods[pod].sidecar += 1,
            1 => self.pods[pod].frozen_until = self.now + self.rng.i64(1000..60_000),
            _ => {
                self.pods[pod].is_alive = false;
                self.pods.push(Pod::new(self.pods[pod].has_sidecar));
                let pause = self.rng.i64(1..20_000);
                self.after(pause, move |world| world.pods[pod].is_known_ended = true);
            }
        }
    }

    /// Lost, late or doubled. Only a sidecar is sent doubles, since nothing could protect a bare service from them.
    pub fn transmit(&mut self, request: Request) {
        if self.fault(0.05) {
            self.answer(&request, Reply::Lost("the connection broke".into()));
        }
        let copies =
            if self.fault(0.04) { 0 } else { 1 + usize::from(self.pods[request.pod].has_sidecar && self.fault(0.05)) };
        for copy in 0..copies {
            // A double's answer goes nowhere.
            let (pause, request) = (
                self.delay(),
                Request { driver: if copy == 0 { request.driver } else { usize::MAX }, ..request.clone() },
            );
            self.after(pause, move |world| match &world.pods[request.pod] {
                Pod { is_alive: false, .. } => world.answer(&request, Reply::NotDelivered("refused".into())),
                Pod { has_sidecar: false, .. } => {
                    world.serve(request.clone(), move |world, answer| world.answer(&request, reply_of(answer.as_ref())))
                }
                &Pod { sidecar, .. } => {
                    world.at_sidecar(request.pod, sidecar, 0, move |world| world.claim(request, sidecar))
                }
            });
        }
    }

    fn answer(&mut self, request: &Request, reply: Reply) {
        let (pause, driver, ticket) = (self.delay(), request.driver, request.ticket);
        if !request.is_double() && !self.fault(0.04) {
            self.after(pause, move |world| world.reply(driver, ticket, reply));
        }
    }

    /// Happens once the sidecar thaws, unless it has crashed by then.
    fn at_sidecar(&mut self, pod: usize, sidecar: u32, pause: Millis, happening: impl FnOnce(&mut Self) + 'static) {
        self.after(pause, move |world| match &world.pods[pod] {
            it if !it.is_alive || it.sidecar != sidecar => {}
            it if it.frozen_until > world.now => world.at_sidecar(pod, sidecar, it.frozen_until - world.now, happening),
            _ => happening(world),
        });
    }

    fn claim(&mut self, request: Request, sidecar: u32) {
        let (id, clock, pod) = (ClaimId(uuid::Uuid::from_u128(self.rng.u128(..))), self.clock(), request.pod);
        let fingerprint = Fingerprint { request: Digest(String::new()), credential: None, context: None };
        let claim = Claim {
            id,
            fingerprint,
            idempotent: request.ticket.call.spec(&self.plan).unwrap().idempotent,
            ttl: Duration::ZERO,
        };
        if self.fault(0.03) {
            // The sidecar hears no decision and gives the claim up. The two reach the ledger in either order.
            let (pause, key) = (self.delay(), request.key.clone());
            self.after(pause, move |world| {
                let clock = world.clock();
                world.ledger.entry(key).or_default().claim(&claim, clock);
            });
            self.record(&request, sidecar, id, Ending::Released);
            return self.answer(&request, Reply::NotDelivered("ledger-unavailable".into()));
        }
        match self.ledger.entry(request.key.clone()).or_default().claim(&claim, clock) {
            Decision::Deliver => {}
            Decision::Replay(mut answer) => {
                answer.headers.0.push((headers::REPLAYED.to_string(), "true".into()));
                return self.answer(&request, reply_of(Some(&answer)));
            }
            Decision::Running => return self.answer(&request, Reply::Lost("in-progress".into())),
            refusal => return self.answer(&request, Reply::Spent(format!("{refusal:?}"))),
        }
        let is_over = Rc::new(Cell::new(false));
        self.renew(request.clone(), sidecar, id, is_over.clone());
        if self.fault(0.04) {
            self.trouble(pod);
        }
        self.at_sidecar(pod, sidecar, 1, move |world| {
            world.serve(request.clone(), move |world, answer| {
                is_over.set(true);
                let ending = match &answer {
                    None => Ending::Died,
                    Some(answer) if declines(answer) => Ending::Released,
                    Some(answer) => {
                        let status = status::for_ledger(answer.status, &answer.headers.to_map());
                        Ending::Answered { status, answer: Some(answer.clone()) }
                    }
                };
                world.record(&request, sidecar, id, ending);
                world.at_sidecar(pod, sidecar, 20, move |world| world.answer(&request, reply_of(answer.as_ref())));
            });
            if world.fault(0.04) {
                world.trouble(pod);
            }
        });
    }

    fn renew(&mut self, request: Request, sidecar: u32, id: ClaimId, is_over: Rc<Cell<bool>>) {
        self.at_sidecar(request.pod, sidecar, 2000, move |world| {
            if !is_over.get() {
                world.ledger.entry(request.key.clone()).or_default().renew(id, world.now);
                world.renew(request, sidecar, id, is_over);
            }
        });
    }

    fn record(&mut self, request: &Request, sidecar: u32, id: ClaimId, ending: Ending) {
        for _ in 0..1 + usize::from(self.fault(0.1)) {
            let (pause, key, ending) = (self.delay(), request.key.clone(), ending.clone());
            self.at_sidecar(request.pod, sidecar, pause, move |world| {
                let (effect, clock) = (matches!(ending, Ending::Answered { status: ..400, .. }), world.clock());
                let entry = world.ledger.entry(key.clone()).or_default();
                entry.record(id, ending);
                if let Some(reading) = entry.is_closed().then(|| entry.read(clock)) {
                    let pause = world.delay();
                    world.after(pause, move |world| {
                        world.amend(|run, now| {
                            run.report(&key, &reading, effect, now);
                            true
                        });
                    });
                }
            });
        }
    }
}
