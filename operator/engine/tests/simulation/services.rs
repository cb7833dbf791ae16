//! Services as people write them: they do whatever they are sent, and their statuses often mislead.

use std::collections::HashSet;

use sagamesh_crds::Json;
use sagamesh_engine::run::{CallId, Command};
use sagamesh_wire::{Answer, Fields};
use serde_json::{Value, json};

use crate::{pods::Request, world::World};

/// What really became of one item of one step.
#[derive(Default, Debug)]
pub struct Truth {
    pub stands: bool,
    pub times_done: u32,
    pub times_undone: u32,
    pub undo_arrived: bool,
    /// A delivery took effect after the run had let its locks go.
    pub landed_unlocked: bool,
    /// The service answered 202. Whether it keeps that promise is up to it.
    pub promised: bool,
    /// A person knows how it stands, and has accepted that.
    pub excused: bool,
    has_declined: bool,
    /// The keys that are being worked on, and those that have taken effect.
    working: Vec<String>,
    done: HashSet<String>,
}

fn answer(status: u16, body: Value) -> Answer {
    Answer { status, headers: Fields::default(), body: body.to_string().into(), trailers: None }
}

fn error(status: u16) -> Answer {
    answer(status, json!({"status": status}))
}

pub fn record(status: &str) -> Value {
    json!({"id": "real", "status": status})
}

impl World {
    pub fn truth(&mut self, call: CallId) -> &mut Truth {
        self.truths.entry((call.step, call.item)).or_default()
    }

    /// `None` is a connection that closed without an answer.
    pub fn serve(&mut self, request: Request, reply: impl FnOnce(&mut Self, Option<Answer>) + 'static) {
        let (call, pod) = (request.ticket.call, request.pod);
        let habits = self.habits[call.step];
        self.truth(call).undo_arrived |= call.undo;
        if call.undo && (habits.lacks_undo_route || request.path != "/real") {
            return reply(self, Some(error(404)));
        }
        if !call.undo && habits.deduplicates && self.truth(call).working.contains(&request.key) {
            return reply(self, Some(error(409)));
        }
        let refusal = if call.undo { 0.01 } else { 0.06 };
        let faults = [(0.05, 429), (refusal, 402), (0.04, 500), (0.02, 503), (0.03, 408), (0.01, 409), (0.03, 0)];
        let status = faults.into_iter().find(|(chance, _)| self.fault(*chance)).map_or(200, |(_, status)| status);
        let acts = status == 200 || (!matches!(status, 402 | 429) && self.rng.bool());
        let (working, longer) = (self.delay(), self.rng.i64(0..40_000));
        if matches!(status, 408 | 409 | 503) {
            // A timeout handler answers, or the service relays an `in-progress`, and the work goes on.
            self.work(request, working + longer, acts, |_, _| {});
            let headers = Fields(Vec::from_iter((status == 409).then(|| ("retry-after".into(), "1".into()))));
            return reply(self, Some(Answer { headers, ..error(status) }));
        }
        if status == 200 && habits.works_later && !call.undo {
            self.accept(request, working + longer / 2);
            return reply(self, Some(answer(202, record("accepted"))));
        }
        let declines =
            !call.undo && habits.declines_with_200 && (status == 402 || (!acts && matches!(status, 0 | 500)));
        self.work(request, working, acts, move |world, found| {
            if !world.pods[pod].is_alive {
                return;
            }
            world.truth(call).has_declined |= declines;
            let given = match status {
                0 => None,
                402 if declines && world.rng.bool() => Some(answer(200, record("declined"))),
                200 if !found && world.rng.u8(..4) == 0 => Some(error(404)),
                200 => Some(answer(200, record("approved"))),
                _ => Some(error(status)),
            };
            reply(world, given);
        });
    }

    /// Only a step that awaits the result can be told that the work was refused after all.
    fn accept(&mut self, request: Request, working: i64) {
        let (call, pod) = (request.ticket.call, request.pod);
        let name = self.plan.steps[call.step].awaits.as_ref().map(|awaits| awaits.signal.clone());
        let acts = name.is_none() || self.rng.u8(..4) > 0;
        self.truth(call).promised |= name.is_none();
        self.work(request, working, acts, move |world, _| {
            if let Some(name) = name.filter(|_| world.pods[pod].is_alive) {
                world.command(Command::Signal { name, body: Json::of(&json!({"ok": acts})) });
            }
        });
    }

    /// `then` is told whether a compensation found anything to undo.
    fn work(&mut self, request: Request, time: i64, acts: bool, then: impl FnOnce(&mut Self, bool) + 'static) {
        let call = request.ticket.call;
        self.truth(call).working.push(request.key.clone());
        self.after(time, move |world| {
            let working = &mut world.truth(call).working;
            working.swap_remove(working.iter().position(|key| *key == request.key).unwrap());
            let found = !acts || !world.pods[request.pod].is_alive || world.act(&request);
            then(world, found);
        });
    }

    fn act(&mut self, request: &Request) -> bool {
        let call = request.ticket.call;
        let habits = self.habits[call.step];
        // Of the network's own doubles the engine can know nothing, and a 202 lets the run go on by design.
        let is_late = self.has_unlocked && !request.is_double() && !habits.works_later;
        let truth = self.truth(call);
        if habits.deduplicates && !call.undo && !truth.done.insert(request.key.clone()) {
            return true;
        }
        truth.landed_unlocked |= is_late;
        let stood = std::mem::replace(&mut truth.stands, !call.undo);
        truth.times_done += u32::from(!call.undo);
        truth.times_undone += u32::from(call.undo && (stood || truth.times_undone > 0));
        stood || !call.undo
    }

    pub fn answer_probe(&mut self, call: CallId) -> Answer {
        let (habits, fails, lists) = (self.habits[call.step], self.fault(0.1), self.rng.u8(..8) == 0);
        match self.truth(call) {
            _ if habits.lacks_probe_route => error(404),
            _ if fails => error(500),
            Truth { stands: true, .. } => answer(200, record("approved")),
            Truth { has_declined: true, .. } => answer(200, record("declined")),
            Truth { working, .. } if !working.is_empty() && habits.shows_pending => answer(200, record("pending")),
            _ if lists => answer(200, json!([])),
            _ => error(404),
        }
    }
}
