//! The network, the sidecars, and services that do whatever they are sent as often as they are sent it.

use std::{cell::Cell, rc::Rc, time::Duration};

use sagamesh_engine::{
    Millis,
    run::{Reply, Response, Ticket},
};
use sagamesh_sidecar::wire::{Answer, Claim, ClaimId, Decision, Digest, Ending, Fields, Fingerprint};

use crate::world::World;

pub struct Pod {
    pub has_sidecar: bool,
    is_alive: bool,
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
}

/// `None` is a connection that closed without an answer.
fn reply_of(status: Option<u16>) -> Reply {
    let answer =
        |status| Reply::Answer { response: Response::bare(status), declines: status == 429, retry_after: None };
    status.map_or_else(|| Reply::Lost("closed".into()), answer)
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
                    world.serve(request.clone(), move |world, status| world.answer(&request, reply_of(status)))
                }
                &Pod { sidecar, .. } => {
                    world.at_sidecar(request.pod, sidecar, 0, move |world| world.claim(request, sidecar))
                }
            });
        }
    }

    fn answer(&mut self, request: &Request, reply: Reply) {
        let (pause, driver, ticket) = (self.delay(), request.driver, request.ticket);
        if driver != usize::MAX && !self.fault(0.04) {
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
        let fingerprint = Fingerprint { request: Digest(String::new()), credential: None };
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
            Decision::Replay(answer) => return self.answer(&request, reply_of(Some(answer.status))),
            Decision::Running => return self.answer(&request, Reply::Lost("in-progress".into())),
            refusal => return self.answer(&request, Reply::Spent(format!("{refusal:?}"))),
        }
        let is_over = Rc::new(Cell::new(false));
        self.renew(request.clone(), sidecar, id, is_over.clone());
        if self.fault(0.04) {
            self.trouble(pod);
        }
        self.at_sidecar(pod, sidecar, 1, move |world| {
            world.serve(request.clone(), move |world, status| {
                is_over.set(true);
                let answer = |status| {
                    Some(Answer { status, headers: Fields::default(), body: Default::default(), trailers: None })
                };
                let ending = status.map_or(Ending::Died, |status| {
                    if status == 429 { Ending::Released } else { Ending::Answered { status, answer: answer(status) } }
                });
                world.record(&request, sidecar, id, ending);
                world.at_sidecar(pod, sidecar, 20, move |world| world.answer(&request, reply_of(status)));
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

    /// The service. Whatever it answers, only a 4xx promises that nothing happened.
    fn serve(&mut self, request: Request, answer: impl FnOnce(&mut Self, Option<u16>) + 'static) {
        let call = request.ticket.call;
        self.truths.entry((call.step, call.item)).or_default().undo_arrived |= call.undo;
        let faults = [
            (0.06, Some(429)),
            (if call.undo { 0.01 } else { 0.06 }, Some(402)),
            (0.04, Some(500)),
            (0.03, Some(503)),
            (0.03, None),
        ];
        let status = faults.into_iter().find(|(chance, _)| self.fault(*chance)).map_or(Some(200), |(_, status)| status);
        let acts = status == Some(200) || (!matches!(status, Some(400..500)) && self.rng.bool());
        let (working, pod) = (self.delay(), request.pod);
        if status == Some(503) {
            // A timeout handler answers, and the work goes on.
            let working = working + self.rng.i64(0..40_000);
            self.after(working, move |world| _ = acts && world.act(&request));
            return answer(self, status);
        }
        self.after(working, move |world| {
            let found = !acts || world.act(&request);
            if world.pods[pod].is_alive {
                let is_unknown_to_it = !found && status == Some(200) && world.rng.u8(..4) == 0;
                answer(world, if is_unknown_to_it { Some(404) } else { status });
            }
        });
    }

    /// Returns false for a compensation that found nothing to undo.
    fn act(&mut self, request: &Request) -> bool {
        let call = request.ticket.call;
        let deduplicates = call.spec(&self.plan).unwrap().deduplicates;
        let truth = self.truths.entry((call.step, call.item)).or_default();
        if !self.pods[request.pod].is_alive || (deduplicates && !call.undo && !truth.keys.insert(request.key.clone())) {
            return true;
        }
        let stood = std::mem::replace(&mut truth.stands, !call.undo);
        if call.undo {
            truth.times_undone += 1;
        } else {
            truth.times_done += 1;
        }
        stood || !call.undo
    }
}
