//! What the world replies to a run's effects.

use sagamesh_crds::{Json, saga::Rendered};
use sagamesh_wire::{
    Reading,
    time::{Millis, millis},
};

use super::{
    CallId, Event, Phase, Response, Run, SelectedEndpoint, Stop, Trust,
    call::Move,
    event::{Outcome, Uncertainty, Verdict},
};

const EXCERPT: usize = 300;
const SHORTEST_NAP: Millis = 2100;
const LONGEST_NAP: Millis = 10_000;

/// A body as it is if it is short, and otherwise a string with its start.
pub(super) fn excerpt(body: Json) -> Json {
    if body.text().len() <= EXCERPT {
        return body;
    }
    let text = if body.text().starts_with('"') { body.as_scalar() } else { None };
    Json::of(&format!("{:.EXCERPT$}…", text.unwrap_or(body.text())))
}

/// A call at one moment. An input whose call has moved on since is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub call: CallId,
    pub generation: u32,
    serial: u32,
}

impl Ticket {
    /// For an effect that belongs to no call.
    pub(super) fn of_run() -> Self {
        Self { call: CallId { step: usize::MAX, item: 0, undo: false }, generation: 0, serial: 0 }
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    /// The request can never be sent as it is.
    Unsendable(String),
    /// No attempt could be made.
    NoEndpoint(String),
    /// None can be made for now. With `is_timed`, it is as good as none once that has lasted for the call's timeout.
    Blocked {
        why: String,
        is_timed: bool,
    },
    Replied(Reply),
    Investigated {
        reading: Reading,
        pods_ended: bool,
    },
    Probed {
        reply: Reply,
        quiet: bool,
        trust: Trust,
    },
    Polled {
        reply: Reply,
        is_last: bool,
    },
    Reminded(Reply),
    ChildStopped(Stop),
    /// The parent has the report of this number.
    Reported(u32),
    /// The parent or the child cannot be read for now.
    RelativeAway,
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The service's own response.
    Response {
        response: Response,
        declines: bool,
        retry_after: Option<Millis>,
    },
    NotDelivered(String),
    Lost(String),
    /// The sidecar says that it will not deliver this key again.
    Spent(String),
    TimedOut(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LateRecord {
    NoSuccess,
    Success,
    /// Of a delivery that its barrier had ruled out.
    SuccessPastBarrier,
}

impl Reply {
    /// From the engine itself, or from the broker.
    pub fn own(status: u16, detail: Option<String>) -> Self {
        let response = Response { body: Json::of(&detail), ..Response::bare(status) };
        Self::Response { response, declines: false, retry_after: None }
    }
}

impl Run {
    pub(super) fn ticket(&self, call: CallId) -> Ticket {
        Ticket { call, generation: self[call].generation, serial: self[call].counters.serial }
    }

    pub fn has_tried(&self, call: CallId) -> bool {
        self.call(call).is_some_and(|call| call.counters.total_attempts > 0)
    }

    fn is_current(&self, ticket: Ticket) -> bool {
        self.call(ticket.call).is_some() && self.ticket(ticket.call) == ticket
    }

    /// The run may have been cancelled, or repaired, while an endpoint was being chosen.
    fn wants_sent(&self, ticket: Ticket) -> bool {
        self.is_current(ticket)
            && self.phase.is_end() == self.is_notice(ticket.call)
            && self[ticket.call].verdict.is_none()
            && !self.is_held_back(ticket.call)
            && (!ticket.call.undo || self.may_undo(ticket.call))
            && self
                .terms(&self.plan, ticket.call)
                .is_some_and(|terms| matches!(self[ticket.call].next(&terms), Move::Send { .. }))
    }

    /// Records the intent to send. Once that is saved the request may go, and its reply takes the returned ticket.
    pub fn record_intent(
        &mut self,
        ticket: Ticket,
        request: &Rendered,
        endpoint: SelectedEndpoint,
        now: Millis,
    ) -> Option<Ticket> {
        let id = self.wants_sent(ticket).then_some(ticket.call)?;
        if id.undo {
            self.flag_if_exposed(id.action(), now);
        }
        let request = self[id].request.is_none().then(|| request.clone());
        self.record(Event::Sent { call: id, request, endpoint }, now);
        Some(self.ticket(id))
    }

    pub fn handle(&mut self, ticket: Ticket, input: Input, now: Millis) {
        let call = ticket.call;
        let event = match input {
            Input::Reported(number) if number == self.report.number => Event::Reported,
            Input::Reported(_) => return,
            Input::RelativeAway => return self.put_off_relatives(now),
            Input::Unsendable(why) if self.wants_sent(ticket) && !self[call].is_in_doubt() => {
                Event::Concluded { call, verdict: Verdict::Unsendable(why) }
            }
            Input::NoEndpoint(why) | Input::Unsendable(why) if self.wants_sent(ticket) => {
                Event::Ended { call, outcome: Outcome::Unsent { why } }
            }
            Input::Blocked { why, is_timed } if self.wants_sent(ticket) => {
                return self.wait_to_send(call, why, is_timed, now);
            }
            Input::NoEndpoint(_) | Input::Unsendable(_) | Input::Blocked { .. } => return,
            _ if !self.is_current(ticket) => return,
            Input::Replied(reply) => return self.end_attempt(call, reply, now),
            Input::Polled { reply, is_last } => return self.take_poll(call.step, &reply, is_last, now),
            Input::Reminded(reply) => return self.end_reminder(call.step, &reply, now),
            Input::ChildStopped(stop) => Event::ChildStopped { call, stop },
            Input::Probed { reply, quiet, trust } => {
                Event::Probed { call, finding: self.judge_probe(call, reply, quiet, trust) }
            }
            Input::Investigated { reading, pods_ended } => return self.take_reading(call, &reading, pods_ended, now),
        };
        self.record(event, now);
    }

    /// The longer a call has waited, the less often it looks, and in between its run leaves memory.
    fn wait_to_send(&mut self, call: CallId, why: String, is_timed: bool, now: Millis) {
        let (Some(terms), waiting) = (self.terms(&self.plan, call), self[call].waiting) else { return };
        let since = waiting.filter(|waiting| waiting.is_timed == is_timed).map(|waiting| waiting.since);
        let deadline = if is_timed { since.unwrap_or(now) + millis(terms.spec.timeout) } else { Millis::MAX };
        let nap =
            ((now - since.unwrap_or(now)) / 4).clamp(SHORTEST_NAP, LONGEST_NAP) as f64 * (1.0 + terms.jitter / 2.0);
        if now >= deadline {
            return self.record(Event::Ended { call, outcome: Outcome::Unsent { why } }, now);
        } else if since.is_none() {
            self.record(Event::Waiting { call, why, is_timed }, now);
        }
        if let Some(waiting) = self.call_mut(call).and_then(|state| state.waiting.as_mut()) {
            waiting.until = deadline.min(now + nap as Millis);
        }
    }

    /// The run may read a late success before it is [told](Self::report) of it, and must not let go of its locks then.
    fn take_reading(&mut self, call: CallId, reading: &Reading, pods_ended: bool, now: Millis) {
        let has_succeeded = matches!(self[call].last, Some(Outcome::Succeeded(_)));
        let is_unexamined = self.was_cut_short(call) && self[call].has_open_key() && !has_succeeded;
        let was_running = self[call].is_running() || is_unexamined;
        self.record_reading(call, reading, pods_ended, now);
        let has_landed = was_running && !self[call].is_running() && reading.status.is_some_and(|status| status < 400);
        if has_landed && self[call].overtaken {
            self.note_late_effect(call, now);
        }
    }

    fn record_reading(&mut self, call: CallId, reading: &Reading, pods_ended: bool, now: Millis) {
        // A word on a call that was still being tried says that its work was done by hand, which no refusal contradicts.
        let may_be_news = self[call].is_key_closed() && !self[call].was_refused_after_all();
        self.record(Event::Investigated { call, evidence: self.judge_reading(call, reading, pods_ended) }, now);
        if may_be_news && self[call].was_refused_after_all() && self.phase != Phase::Abandoned {
            self.record(Event::Unconfirmed { call, why: Uncertainty::RefusedAfterAll }, now);
        }
    }

    fn end_attempt(&mut self, call: CallId, reply: Reply, now: Millis) {
        let body = match &reply {
            // A refusal of a credential tends to quote it, and not always in a form that could be overwritten.
            Reply::Response { response, .. } if response.status != 401 => Some(response.body.clone()),
            _ => None,
        };
        let outcome = self.judge_reply(call, reply);
        let body = body.filter(|body| {
            matches!(outcome, Outcome::Declined { .. } | Outcome::Unknown { .. }) && body.text() != "null"
        });
        self.record_end(call, outcome, now);
        if let Some(body) = body {
            self.record(Event::Excerpt(excerpt(body)), now);
        }
    }

    /// The ledger got a record for a key that was already closed.
    pub fn report(&mut self, key: &str, reading: &Reading, record: LateRecord, now: Millis) {
        let is_ours = |(call, _): &(CallId, u32)| self.call(*call).is_some() && call.spec(&self.plan).is_some();
        let Some((call, generation)) = CallId::of_key(&self.plan, key).filter(is_ours) else { return };
        let is_current = generation == self[call].generation;
        let reading = &Reading { response: reading.response.clone().filter(|_| !self.is_erased), ..*reading };
        if is_current && self[call].in_flight.is_none() {
            self.record_reading(call, reading, false, now);
        }
        let was_passed_over = if is_current { self[call].overtaken } else { self[call].retried_in_doubt };
        if record == LateRecord::SuccessPastBarrier || (record == LateRecord::Success && was_passed_over) {
            self.note_late_effect(call, now);
        } else if record == LateRecord::Success && self.child_of().is_some() && self.phase.is_end() {
            self.record(Event::Landed { call }, now);
        }
    }
}
