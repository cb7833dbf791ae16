//! A step that waits: for a signal, an event, what its poll finds, or a time.
//!
//! A poll that settles nothing is not recorded, so when the next one is due is known only to the run in memory and to its
//! summary. Where both have lost that, the poll is made at once.

use sagamesh_crds::{
    Duration, Json,
    saga::{Await, Awaited, Kind, Repeated},
};
use sagamesh_wire::{
    status,
    time::{Millis, millis},
};

use super::{
    CallId, Effect, Event, Phase, Reply, Response, Run, RunView, Ticket, advance::Pass, conditions::Meaning,
    event::AwaitEnd, input::excerpt,
};

const MAX_REMINDERS: u32 = 1000;
/// A poll's `Retry-After` is obeyed up to this.
const LONGEST_POLL_PAUSE: Millis = 300_000;
/// The history tells of each different result of a step's polls once, and of this many.
const MAX_POLL_RESULTS: usize = 8;

/// When a wait fails, and the words for how long that is.
struct Deadline {
    at: Millis,
    limit: String,
}

fn call_of(step: usize) -> CallId {
    CallId { step, item: 0, undo: false }
}

fn longest_pause(poll: &Repeated) -> Millis {
    millis(poll.every).max(LONGEST_POLL_PAUSE)
}

fn describe(reply: &Reply) -> String {
    match reply {
        Reply::Response { response, .. } => format!("got {}", response.status),
        Reply::NotDelivered(why) => format!("was not sent: {why}"),
        Reply::Lost(_) | Reply::Spent(_) | Reply::TimedOut(_) => "got no response".into(),
    }
}

impl Run {
    pub(super) fn is_awaiting(&self, step: usize) -> bool {
        self.phase == Phase::Running && self.steps[step].is_awaiting(&self.plan.steps[step])
    }

    pub(super) fn wait(&mut self, step: usize, pass: &mut Pass<'_>) {
        let plan = self.plan.clone();
        let Some(awaits) = plan.steps[step].awaits().filter(|_| self.is_awaiting(step)) else { return };
        let end = self.await_end(step).or_else(|| {
            self.wait_for(step, awaits, pass)
                .unwrap_or_else(|why| Some(AwaitEnd::Failed(format!("cannot wait: {why}"))))
        });
        if let Some(end) = end {
            self.record(Event::AwaitEnded { step, end }, pass.now);
        }
    }

    /// How the step's signal or event ends its `await`, if it is waiting and that has come.
    pub(super) fn await_end(&self, step: usize) -> Option<AwaitEnd> {
        let awaits =
            self.plan.steps[step].awaits().filter(|awaits| self.is_awaiting(step) && awaits.poll().is_none())?;
        let scope = self.scope(None, Some((awaits.noun(), self.signals.get(&awaits.signal)?.clone())));
        Some(match awaits.reject_when.as_ref().map(|condition| condition.holds(&scope)) {
            None | Some(Ok(false)) => AwaitEnd::Passed,
            Some(Ok(true)) => AwaitEnd::Rejected,
            Some(Err(why)) => AwaitEnd::Failed(format!("cannot read its {}: {why}", awaits.noun())),
        })
    }

    fn wait_for(&mut self, step: usize, awaits: &Await, pass: &mut Pass<'_>) -> Result<Option<AwaitEnd>, String> {
        let deadline = self.deadline(step, awaits)?;
        match &awaits.awaited {
            Awaited::Sleep(_) => return Ok(pass.reached(self.wakes_at(step)?).then_some(AwaitEnd::Passed)),
            Awaited::Poll(poll) => self.poll(step, poll, deadline.map_or(Millis::MAX, |deadline| deadline.at), pass)?,
            Awaited::Signal | Awaited::Event(_) => {
                if let Some(Deadline { limit, .. }) = deadline.filter(|deadline| pass.reached(deadline.at)) {
                    return Ok(Some(AwaitEnd::Failed(format!("got no {} within {limit}", awaits.noun()))));
                }
                awaits.remind.iter().for_each(|remind| self.remind(step, remind, pass));
            }
        }
        Ok(None)
    }

    fn wakes_at(&self, step: usize) -> Result<Millis, String> {
        match self.plan.steps[step].awaits().map(|awaits| &awaits.awaited) {
            Some(Awaited::Sleep(period)) => period.end(self.steps[step].changed_at, &self.scope(None, None)),
            _ => Err("it does not sleep".into()),
        }
    }

    /// When a step that sleeps goes on, or one that polls asks again.
    pub(super) fn next_at(&self, step: usize) -> Option<Millis> {
        self.is_awaiting(step).then(|| self.steps[step].next_poll.or_else(|| self.wakes_at(step).ok()))?
    }

    fn deadline(&self, step: usize, awaits: &Await) -> Result<Option<Deadline>, String> {
        let (began, spec) = (self.steps[step].changed_at, &self.plan.steps[step]);
        let own = awaits.timeout.as_ref().map(|timeout| timeout.end(began, &self.scope(None, None))).transpose()?;
        let own = own.map(|at| Deadline { at, limit: Duration::millis((at - began).max(1) as u64).to_string() });
        // Any other step's wait ends when the timeout turns the run back. A pivot that has acted prevents that.
        let whole = self.plan.timeout.filter(|_| spec.kind == Kind::Pivot && spec.acts()).zip(self.timed_from());
        let whole = whole.map(|(limit, since)| Deadline {
            at: since + millis(limit),
            limit: format!("the saga's timeout of {}", Duration(limit)),
        });
        Ok(own.into_iter().chain(whole).min_by_key(|deadline| deadline.at))
    }

    /// Only a poll that began after the deadline fails the step, since the engine may have been away until then.
    fn poll(&self, step: usize, poll: &Repeated, deadline: Millis, pass: &mut Pass<'_>) -> Result<(), String> {
        let call = call_of(step);
        // The clock may have been set back.
        let due = self.steps[step].next_poll.filter(|&at| at <= pass.now + longest_pause(poll)).unwrap_or(0);
        if !pass.is_busy(call) && pass.reached(due.min(deadline)) {
            let request = poll.call.render(&self.scope(Some(call), None))?;
            pass.add(self.ticket(call), Effect::Poll { request, is_last: pass.now >= deadline });
        }
        Ok(())
    }

    /// Takes back from its summary when its polls are due.
    pub fn recall(&mut self, listed: &RunView) {
        for (step, listed) in listed.steps.iter().enumerate().take(self.steps.len()) {
            if self.plan.steps[step].poll().is_some() {
                self.steps[step].next_poll = listed.next_at.map(jiff::Timestamp::as_millisecond);
            }
        }
    }

    pub(super) fn take_poll(&mut self, step: usize, reply: &Reply, is_last: bool, now: Millis) {
        let plan = self.plan.clone();
        let Some(awaits) = plan.steps[step].awaits().filter(|_| self.is_awaiting(step)) else { return };
        let Some(poll) = awaits.poll() else { return };
        let (mut result, mut body, mut pause) = (describe(reply), Json::null(), millis(poll.every));
        if let Reply::Response { response, declines, retry_after } = reply {
            match self.judge_poll(step, poll, response, *declines) {
                Ok(Some(end)) => {
                    // Only what is final shows that the action's work has ended.
                    let (name, was_kept) = (awaits.signal.clone(), matches!(end, AwaitEnd::Failed(_)));
                    self.record(Event::Signalled { name, body: Json::object(response.fields()), was_kept }, now);
                    return self.record(Event::AwaitEnded { step, end }, now);
                }
                Ok(None) => {}
                Err(why) => result = format!("{result}, but {why}"),
            }
            pause = pause.max(retry_after.unwrap_or(0));
            if response.status != 401 {
                body = excerpt(response.body.clone());
            }
        }
        self.steps[step].next_poll = Some(now + pause.min(longest_pause(poll)));
        let told = &self.steps[step].poll_results;
        if told.len() < MAX_POLL_RESULTS && !told.contains(&result) {
            self.record(Event::Polled { step, result: result.clone(), body }, now);
        }
        if is_last && let Ok(Some(Deadline { limit, .. })) = self.deadline(step, awaits) {
            let end = AwaitEnd::Failed(format!("did not end within {limit}; its last poll {result}"));
            self.record(Event::AwaitEnded { step, end }, now);
        }
    }

    /// A rejection undoes nothing, so it must name what the body says. `!= "paid"` is also true of a payment that is
    /// pending, and a 404 may be a router's: those fail the step, and its action is undone.
    fn judge_poll(
        &self,
        step: usize,
        poll: &Repeated,
        response: &Response,
        declines: bool,
    ) -> Result<Option<AwaitEnd>, String> {
        if declines || status::is_failure(response.status) {
            return Ok(None);
        }
        let trial = |condition| self.trial(call_of(step), condition, response);
        let is_any_refusal = || trial(&poll.call.succeed_when).is_some_and(|trial| trial.holds_for_any_refusal());
        let is_named =
            || response.is_2xx() && trial(&poll.call.reject_when).is_some_and(|trial| trial.names_the_body());
        Ok(match self.meaning(call_of(step), &poll.call, response) {
            Meaning::Success if response.is_2xx() || !is_any_refusal() => Some(AwaitEnd::Passed),
            Meaning::Refusal if is_named() => Some(AwaitEnd::Rejected),
            Meaning::Refusal => {
                Some(AwaitEnd::Failed("was rejected by its poll, which does not show that it came to nothing".into()))
            }
            Meaning::Unclear(why) if why != Meaning::NOT_YET => return Err(why),
            _ => None,
        })
    }

    fn remind(&mut self, step: usize, remind: &Repeated, pass: &mut Pass<'_>) {
        let (call, state) = (call_of(step), &self.steps[step]);
        let due = state.changed_at.max(state.reminded_at.unwrap_or(0)) + millis(remind.every);
        if state.reminders >= MAX_REMINDERS || pass.is_busy(call) || !pass.reached(due) {
            return;
        }
        match remind.call.render(&self.scope(None, None)) {
            Ok(request) => pass.add(self.ticket(call), Effect::Remind { request }),
            Err(why) => {
                self.record(Event::Reminded { step }, pass.now);
                self.end_reminder(step, &Reply::NotDelivered(why), pass.now);
            }
        }
    }

    /// Once that is saved the reminder may go, under the key that this returns.
    pub fn record_reminder(&mut self, ticket: Ticket, now: Millis) -> String {
        let step = ticket.call.step;
        self.record(Event::Reminded { step }, now);
        format!("{}.{}.0.remind.{}", self.start.uid, self.plan.steps[step].name, self.steps[step].reminders)
    }

    pub(super) fn end_reminder(&mut self, step: usize, reply: &Reply, now: Millis) {
        if !matches!(reply, Reply::Response { response, .. } if response.is_2xx()) {
            self.record(Event::ReminderFailed { step, result: describe(reply) }, now);
        }
    }
}
