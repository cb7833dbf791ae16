//! Services as people write them: they do whatever they are sent, and their statuses often mislead.

use std::{collections::HashSet, future::pending, sync::Arc};

use parking_lot::{MappedMutexGuard, MutexGuard};
use sagamesh_crds::{Json, saga::Rendered};
use sagamesh_saga::Command;
use sagamesh_store::ProbeCheck;
use sagamesh_wire::{
    ClaimId, Headers, StoredResponse,
    time::{Clock, Millis},
};
use serde_json::{Value, json};

use crate::{
    family::{Call, ROOT},
    pods::Request,
    world::{World, wait},
};

/// What really became of one item of one step.
#[derive(Default, Debug)]
pub struct Truth {
    pub stands: bool,
    pub times_done: u32,
    pub times_undone: u32,
    pub undo_arrived: bool,
    /// A delivery took effect after the run had let its locks go.
    pub landed_unlocked: bool,
    /// A delivery that was on its way when the store went back took effect. The closing of its key may have been lost.
    pub landed_unguarded: bool,
    /// The service answered 202. Whether it keeps that promise is up to it.
    pub promised: bool,
    /// A person knows how it stands, and has accepted that.
    pub excused: bool,
    /// A person has sent one of its calls again, or given their word on it. A call that lands afterwards must flag the run.
    pub is_at_risk: bool,
    /// When a person last looked at its records, and then gave their word on it.
    pub looked_at: Option<Millis>,
    /// When a person gave their word although they were told that such a request, or an earlier one, might land.
    unheeded: Vec<(Sending, Millis)>,
    landings: Vec<Landing>,
    /// The claims of whose success a sidecar has told the ledger.
    heard: Vec<ClaimId>,
    pub was_sent: bool,
    /// Of the requests that took effect.
    pub paths: Vec<String>,
    pub has_declined: bool,
    /// The keys that are being worked on, and those that have taken effect.
    working: Vec<String>,
    done: HashSet<String>,
}

/// A request that took effect.
#[derive(Debug)]
struct Landing {
    claim: Option<ClaimId>,
    sending: Sending,
    at: Millis,
}

/// A call under one key.
#[derive(Clone, Copy, Debug)]
pub struct Sending {
    pub undo: bool,
    pub generation: u32,
}

impl Truth {
    /// Returns whether it stood before.
    pub fn take_effect(&mut self, undo: bool) -> bool {
        let stood = std::mem::replace(&mut self.stands, !undo);
        self.times_done += u32::from(!undo);
        self.times_undone += u32::from(undo && (stood || self.times_undone > 0));
        stood
    }

    pub fn put_repeats_right(&mut self) {
        (self.times_done, self.times_undone) = (self.times_done.min(1), self.times_undone.min(1));
    }

    pub fn take_word(&mut self, looked_at: Millis, unheeded: impl Iterator<Item = Sending>) {
        (self.is_at_risk, self.looked_at) = (true, Some(looked_at));
        // They have seen what landed late.
        self.landed_unlocked = false;
        self.unheeded.extend(unheeded.map(|sending| (sending, looked_at)));
    }

    pub fn note_success(&mut self, claim: ClaimId) {
        self.heard.push(claim);
    }

    /// The manual's one exception: a person did not wait for a call, and nothing could see it land.
    pub fn has_landed_unseen(&self) -> bool {
        let crossed = |landing: &&Landing| {
            self.unheeded.iter().any(|(last, at)| {
                last.undo == landing.sending.undo && last.generation >= landing.sending.generation && *at <= landing.at
            })
        };
        self.landings.iter().filter(crossed).any(|landing| !self.was_heard(landing))
    }

    fn was_heard(&self, landing: &Landing) -> bool {
        landing.claim.is_some_and(|claim| self.heard.contains(&claim))
    }

    pub fn undone_at(&self) -> Option<Millis> {
        Some(self.landings.iter().rfind(|landing| landing.sending.undo)?.at)
    }

    pub fn has_landed_since(&self, time: Millis) -> bool {
        self.landings.iter().any(|landing| landing.at > time)
    }

    pub fn was_warned(&self) -> bool {
        !self.unheeded.is_empty()
    }

    /// Whether it stands otherwise than a person has seen. One who was warned answers for what nothing could see land.
    pub fn has_news_since(&self, looked_at: Option<Millis>, was_warned: bool) -> bool {
        let Some(looked_at) = looked_at else { return self.stands };
        self.landings.iter().any(|landing| landing.at > looked_at && (self.was_heard(landing) || !was_warned))
    }
}

fn respond(status: u16, body: Value) -> StoredResponse {
    StoredResponse { status, headers: Headers::default(), body: body.to_string().into(), trailers: None }
}

fn error(status: u16) -> StoredResponse {
    respond(status, json!({"status": status}))
}

pub fn record(status: &str) -> Value {
    json!({"id": "real", "status": status})
}

/// Where a probe finds the action of an earlier run.
const EARLIER: &str = "/earlier";

pub fn earlier_check(agreed: bool) -> ProbeCheck {
    let control = Rendered { path: EARLIER.into(), headers: Vec::new(), body: String::new() };
    ProbeCheck { control: agreed.then(|| sagamesh_saga::to_text(&control)), run: String::new() }
}

impl World {
    pub fn truth(&self, call: Call) -> MappedMutexGuard<'_, Truth> {
        MutexGuard::map(self.state(), |state| state.truths.entry((call.run, call.id.step, call.id.item)).or_default())
    }

    /// `None` is a connection that closed without a response.
    pub async fn serve(self: &Arc<Self>, request: Request) -> Option<StoredResponse> {
        let (call, pod, token) = (request.call, request.pod, request.token);
        let habits = self.habits(call);
        self.truth(call).was_sent = true;
        self.truth(call).undo_arrived |= call.id.undo;
        if call.id.undo && (habits.lacks_undo_route || request.path != "/real") {
            return Some(error(404));
        }
        if !call.id.undo && habits.deduplicates && self.truth(call).working.contains(&request.key) {
            return Some(error(409));
        }
        let refusal = if call.id.undo {
            0.01
        } else if habits.often_refuses {
            0.4
        } else {
            0.06
        };
        let faults = [(0.05, 429), (refusal, 402), (0.04, 500), (0.02, 503), (0.03, 408), (0.01, 409), (0.03, 0)];
        let status = faults.into_iter().find(|(chance, _)| self.fault(*chance)).map_or(200, |(_, status)| status);
        let acts = status == 200 || (!matches!(status, 402 | 429) && self.one_in(2));
        let (working, longer) = (self.delay(), self.up_to(40_000));
        if matches!(status, 408 | 409 | 503) {
            // A timeout handler responds, or the service relays an `in-progress`, and the work goes on.
            tokio::spawn(self.work(request, working + longer, acts));
            let headers = Headers(Vec::from_iter((status == 409).then(|| ("retry-after".into(), "1".into()))));
            return Some(StoredResponse { headers, ..error(status) });
        }
        if status == 200 && habits.works_later && !call.id.undo {
            if !self.insert_token(token) {
                return Some(error(500));
            }
            self.commit(token, 202, record("accepted"));
            self.accept(Request { token: None, ..request }, working + longer / 2);
            return Some(respond(202, record("accepted")));
        }
        let declines =
            !call.id.undo && habits.declines_with_200 && (status == 402 || (!acts && matches!(status, 0 | 500)));
        let found = self.work(request, working, acts).await;
        if !self.is_alive(pod) {
            return pending().await;
        }
        // A conflict with the tombstone, as frameworks report one.
        let Some(found) = found else { return Some(error(if self.one_in(2) { 409 } else { 500 })) };
        self.truth(call).has_declined |= declines;
        match status {
            0 => None,
            402 if declines && self.one_in(2) && self.insert_token(token) => {
                self.commit(token, 200, record("declined"));
                Some(respond(200, record("declined")))
            }
            200 if !found && token.is_none() && !habits.undoes_once_a_key && self.one_in(4) => Some(error(404)),
            200 => Some(respond(200, record("approved"))),
            _ => Some(error(status)),
        }
    }

    /// Only a step that awaits the result can be told that the work was refused after all.
    fn accept(self: &Arc<Self>, request: Request, working: i64) {
        let (world, call, pod) = (self.clone(), request.call, request.pod);
        let plan = self.saga_of(call.run).plan.clone();
        let awaits = plan.steps[call.id.step].awaits();
        let name = awaits.filter(|awaits| awaits.is_for_signal()).map(|awaits| awaits.signal.clone());
        let acts = awaits.is_none() || !self.one_in(4);
        self.truth(call).promised |= awaits.is_none();
        let work = self.work(request, working, acts);
        tokio::spawn(async move {
            work.await;
            world.truth(call).has_declined |= !acts;
            if let Some(name) = name.filter(|_| world.is_alive(pod)) {
                world.command(call.run, Command::Signal { name, body: Json::of(&json!({"ok": acts})) }).await;
            }
        });
    }

    /// Begins at once. The result tells whether a compensation found anything to undo, and is `None` if the barrier stopped it.
    fn work(self: &Arc<Self>, request: Request, time: i64, acts: bool) -> impl Future<Output = Option<bool>> + use<> {
        let (world, before_insert) = (self.clone(), self.up_to(time + 1));
        self.truth(request.call).working.push(request.key.clone());
        async move {
            wait(before_insert).await;
            let holds_token = world.insert_token(request.token);
            wait(time - before_insert).await;
            world.truth(request.call).working.extract_if(.., |key| *key == request.key).next();
            if !holds_token {
                return None;
            }
            if !acts || !world.is_alive(request.pod) {
                world.roll_back(request.token);
                return Some(true);
            }
            world.commit(request.token, 200, record("approved"));
            Some(world.act(&request))
        }
    }

    fn act(&self, request: &Request) -> bool {
        let call = request.call;
        let habits = self.habits(call);
        // Of the network's own doubles the engine can know nothing, and a 202 lets the run go on by design.
        let is_guarded =
            self.saga_of(ROOT).plan.locks.is_some() && self.saga_of(call.run).plan.on_end != Some(call.id.step);
        let is_late = is_guarded && self.state().database.has_unlocked && !request.is_double && !habits.works_later;
        // The ledger has forgotten the claims that would have stopped such a resend, as the manual says.
        let is_unguarded = self.state().has_gone_back && !request.is_after_going_back;
        let mut truth = self.truth(call);
        if is_unguarded && truth.stands != call.id.undo && truth.paths.contains(&request.path) {
            return true;
        }
        let deduplicates = if call.id.undo { habits.undoes_once_a_key } else { habits.deduplicates };
        if deduplicates && !truth.done.insert(request.key.clone()) {
            return true;
        }
        truth.landed_unlocked |= is_late;
        truth.landed_unguarded |= is_unguarded;
        truth.paths.push(request.path.clone());
        let generation = request.key.rsplit('.').next().unwrap().parse().unwrap();
        let sending = Sending { undo: call.id.undo, generation };
        truth.landings.push(Landing { claim: request.claim, sending, at: self.now() });
        truth.take_effect(call.id.undo) || !call.id.undo
    }

    pub fn respond_to_poll(&self, call: Call) -> StoredResponse {
        let fails = self.fault(0.1);
        match &*self.truth(call) {
            _ if fails => error(500),
            Truth { stands: true, .. } => respond(200, record("approved")),
            Truth { working, .. } if !working.is_empty() => respond(200, record("pending")),
            Truth { has_declined: true, .. } => respond(200, record("declined")),
            _ => error(404),
        }
    }

    pub fn take_reminder(&self, key: &str) -> StoredResponse {
        let is_new = self.state().reminders.insert(key.into());
        assert!(is_new || self.state().has_gone_back, "a reminder was sent twice");
        error(if self.fault(0.2) { 500 } else { 200 })
    }

    pub fn respond_to_probe(&self, call: Call, path: &str) -> StoredResponse {
        let (habits, fails, lists) = (self.habits(call), self.fault(0.1), self.one_in(8));
        match &*self.truth(call) {
            _ if habits.lacks_probe_route => error(404),
            _ if fails => error(500),
            _ if path == EARLIER => respond(200, record("approved")),
            Truth { stands: true, .. } => respond(200, record("approved")),
            Truth { has_declined: true, .. } => respond(200, record("declined")),
            Truth { working, .. } if !working.is_empty() && habits.shows_pending => respond(200, record("pending")),
            _ if lists => respond(200, json!([])),
            _ => error(404),
        }
    }
}
