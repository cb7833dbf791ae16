//! A run's history in plain words.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use sagamesh_crds::{
    Json,
    saga::{Awaited, CallPlan, Lock, MASK, Recipient, Rendered, TrackedOutcome},
};
use sagamesh_wire::{
    time::Millis,
    {Activity, BarrierState},
};

use super::{
    CallId, ChildStatus, Event, HistoryItem, Phase, Record, Response, Run, Stop,
    event::{AwaitEnd, Doubt, Finding, Outcome, Uncertainty, Verdict},
    input::excerpt,
    view::{TOO_LATE, Tone, tell_wish, timestamp},
};

pub const PROBE_SAYS_YES: &str = "the probe shows that it happened:";
pub const PROBE_IS_UNCHECKED: &str =
    "the probe says no, and is not believed until it also finds an action that succeeded";
pub const REMINDER_FAILED: &str = "the reminder";
pub const REMINDS: &str = "sends a reminder";
pub const PROBE_SAYS_NO: &str = "the probe shows that it did not happen";

/// Once the bodies add up to this many bytes, only the start of each is shown.
const WHOLE_BODIES: usize = 2 << 20;

fn tell_uncertainty(why: Uncertainty) -> &'static str {
    match why {
        Uncertainty::UndoneWhileRunning => "is undone while its call might still be running",
        Uncertainty::OnlyAccepted => "is undone after a 202, and nothing has shown that the work has ended",
        Uncertainty::UndoNotFound => {
            "may not be undone: its compensation's status can also mean that there is no such route"
        }
        Uncertainty::CannotBeUndone => "failed and may have had an effect, and there is no compensation to send",
        Uncertainty::OutlivedLocks => "has an attempt that might still land, after the next run has its locks",
        Uncertainty::BuiltFromOldResponse => "was sent with a response as that was before its correction",
        Uncertainty::ResolvedWhileRunning => "was resolved while its call might still be running",
        Uncertainty::RetriedWhileRunning => "was sent again while its call might still be running",
        Uncertainty::MovedInDoubt => "was sent under a new key, after an attempt that may have taken effect",
        Uncertainty::WrittenOffAfterSuccess => {
            "was resolved as rejected, but its call succeeded and nothing undoes that"
        }
        Uncertainty::ChildDisagrees => "has a child that ended otherwise than this run knew, since the store went back",
        Uncertainty::ChildSkippedAStep => {
            "may not be undone: the child that undoes it went on without one of its steps"
        }
        Uncertainty::RefusedAfterAll => "was resolved as succeeded, but was refused, so its work may still be to do",
        Uncertainty::ChildMayBeAtWork => {
            "is undone while a call of its child, such as one that got 202, might still be running"
        }
        Uncertainty::ChildRepeated => "gets a new child, although the old one has not left things as it found them",
        Uncertainty::ChildAbandoned => "has a child that was abandoned, and may have left any part of its work",
    }
}

fn tell_child(status: &ChildStatus) -> String {
    match (status.end, &status.stuck, status.unconfirmed) {
        (_, Some(why), _) => format!("its child is stuck: {why}"),
        (Some(end), _, true) => format!("its child is {end}, and unconfirmed"),
        (Some(end), ..) if status.may_land => format!("its child is {end}, with a call that may still land"),
        (Some(Phase::Compensated), ..) if status.is_partial => {
            "its child is Compensated, with a step that has no compensation, or only a compensation".into()
        }
        (Some(Phase::Compensated), ..) if status.may_be_at_work => {
            "its child is Compensated, with a compensation that may still be running".into()
        }
        (Some(end), ..) => format!("its child is {end}"),
        (None, _, true) => "its child is unconfirmed".into(),
        (None, ..) if status.may_land => "its child has ended, and waits for a call that may still land".into(),
        (None, ..) => "its child goes on".into(),
    }
}

fn seconds(span: Millis) -> sagamesh_crds::Duration {
    sagamesh_crds::Duration(Duration::from_secs((span.max(0) as u64).div_ceil(1000)))
}

/// The words before a request's path.
pub(super) fn recipient(call: &CallPlan) -> String {
    match &call.recipient {
        Recipient::Url(url) if url.origin.is_grpc => format!("gRPC {}", url.origin.authority()),
        Recipient::Url(url) => format!("{} {}", call.method, url.origin.authority()),
        Recipient::Topic { topic, kind, .. } => format!("publish {kind} to {topic}"),
        Recipient::Saga { name, .. } | Recipient::Child(name) => name.clone(),
    }
}

/// By its place in the history, where each request went that an earlier definition had built.
pub(super) fn earlier_recipients(history: &[Record]) -> HashMap<usize, &String> {
    let (mut by_call, mut by_place) = (HashMap::new(), HashMap::new());
    for (place, record) in history.iter().enumerate().rev() {
        match &record.event {
            Event::Moved { earlier } => by_call.extend(earlier.iter().map(|(call, recipient)| (call, recipient))),
            Event::Sent { call, .. } => by_place.extend(by_call.get(call).map(|recipient| (place, *recipient))),
            _ => {}
        }
    }
    by_place
}

fn tone(event: &Event) -> Tone {
    use Event::*;
    match event {
        Ended { outcome: Outcome::Succeeded(_), .. }
        | Probed { finding: Finding::Happened(_), .. }
        | AwaitEnded { end: AwaitEnd::Passed, .. }
        | Finished { phase: Phase::Completed, .. }
        | Correlated { reported: TrackedOutcome::Succeeded, .. }
        | Stuck(None) => Tone::Good,
        Investigated { evidence, .. } if matches!(evidence.finding, Finding::Happened(_)) => Tone::Good,
        Ended { outcome: Outcome::ChildStarted, .. } => Tone::Plain,
        ChildReported { report, .. } if report.status.is_flagged() => Tone::Bad,
        ChildReported { report, .. } if report.status.end == Some(Phase::Completed) => Tone::Good,
        ChildReported { .. } | ReminderFailed { .. } => Tone::Doubt,
        Ended { outcome: Outcome::Rejected(_), .. }
        | AwaitEnded { .. }
        | Faulted { .. }
        | Concluded { .. }
        | LateEffect { .. }
        | Correlated { reported: TrackedOutcome::Rejected, .. }
        | Stuck(_) => Tone::Bad,
        Ended { .. } | Unconfirmed { .. } | Aborted { .. } | Finished { .. } => Tone::Doubt,
        _ => Tone::Plain,
    }
}

pub(super) const AWAITS_BARRIER: &str = "waiting for its barrier to settle it";

impl Run {
    /// Leaves out what the lines around it already say, and repeated looks that found nothing new.
    pub fn narrate(&self, history: &[Record]) -> Vec<HistoryItem> {
        let mut items: Vec<HistoryItem> = Vec::new();
        let (mut succeeded, mut shown, mut author) = (BTreeSet::new(), 0, None);
        let (earlier, mut last_step) = (earlier_recipients(history), 0);
        for (place, Record { at, event }) in history.iter().enumerate() {
            last_step = self.step_of(event).unwrap_or(last_step);
            let mut show = |body: Json| {
                shown += body.text().len();
                Some(if shown > WHOLE_BODIES { excerpt(body) } else { body }).filter(|body| body.text() != "null")
            };
            match event {
                Event::Ended { call, outcome: Outcome::Succeeded(_) } => drop(succeeded.insert(call)),
                Event::Investigated { call, .. } if succeeded.contains(call) => continue,
                Event::Excerpt(body) if let Some(attempt) = items.last_mut() => {
                    attempt.body = show(self.mask_body(last_step, body))
                }
                Event::Author(name) => author = Some(name.clone()),
                _ => {}
            }
            let (told, request) = match event {
                Event::Sent { call, request, endpoint } => {
                    let sent = self.tell_sent(
                        *call,
                        request.as_ref(),
                        endpoint.ledger.is_some(),
                        earlier.get(&place).copied(),
                    );
                    sent.map(|(message, request)| ((message, None), request)).unzip()
                }
                _ => (self.tell(event), None),
            };
            let Some((message, body)) = told else { continue };
            let (step, message) = (self.name_of_call(event), self.mask_text(&message));
            let is_look = matches!(event, Event::Investigated { .. } | Event::Probed { .. });
            if !(is_look && items.iter().rev().take(2).any(|item| item.step == step && item.message == message)) {
                items.push(HistoryItem {
                    at: timestamp(*at),
                    step,
                    message,
                    tone: tone(event),
                    body: body.and_then(|body| show(self.mask_body(last_step, &body))),
                    request: request.and_then(show),
                    by: author.take(),
                });
            }
        }
        items
    }

    /// The step that a record tells of, or gives a value to.
    pub(super) fn step_of(&self, event: &Event) -> Option<usize> {
        match event {
            Event::Signalled { name, .. } => {
                self.plan.steps.iter().position(|step| step.awaits().is_some_and(|awaits| awaits.signal == *name))
            }
            Event::Vouched { call, .. } => Some(call.step),
            _ => event.step_and_item().map(|(step, _)| step),
        }
    }

    fn name_of_call(&self, event: &Event) -> Option<String> {
        let (step, item) = event.step_and_item()?;
        let spec = &self.plan.steps[step];
        Some(match item {
            Some(item) if self.steps[step].items.is_some() => format!("{}[{item}]", spec.name),
            Some(item) => spec.of(item).name.clone(),
            None => spec.name.clone(),
        })
    }

    fn tell(&self, event: &Event) -> Option<(String, Option<Json>)> {
        let with_response = |words: &str, response: &Response| {
            Some((format!("{words} {}", response.status), Some(response.body.clone())))
        };
        let received =
            |event: &Json| Some((format!("heard {}", event.get("type")?.as_scalar()?), event.get("data").cloned()));
        let message = match event {
            Event::Started(start) => {
                let parent = start.child_of().map(|parent| format!(" by run {} of {}", parent.id, parent.saga));
                let keys = Vec::from_iter(
                    start.locks.iter().filter(|lock| lock.capacity.is_none()).map(|lock| Lock::shown(&lock.key)),
                );
                let locks = (!keys.is_empty()).then(|| format!("; needs the locks {}", keys.join(", ")));
                format!("started{}{}", parent.unwrap_or_default(), locks.unwrap_or_default())
            }
            Event::Locked | Event::Unlocked if self.start.locks.iter().any(|lock| lock.capacity.is_none()) => {
                if matches!(event, Event::Locked) { "took its locks" } else { "released its locks" }.into()
            }
            Event::Admitted | Event::Locked => "its turn has come".into(),
            Event::Polled { result, body, .. } => {
                return Some((format!("keeps polling; a poll {result}"), Some(body.clone())));
            }
            Event::Reminded { .. } => REMINDS.into(),
            Event::ReminderFailed { result, .. } => format!("{REMINDER_FAILED} {result}"),
            Event::FellThrough { .. } => "tries the next alternative".into(),
            Event::ChildReported { report, .. } => return Some((tell_child(&report.status), report.output.clone())),
            Event::ChildStopped { stop: Stop::Cancel, .. } => "asked its child to undo its work".into(),
            Event::ChildStopped { stop: Stop::Abandon, .. } => "abandoned its child".into(),
            Event::Begun { step, .. } if self.sleeps(*step) => "sleeps".into(),
            Event::AwaitEnded { step, end: AwaitEnd::Passed } if self.sleeps(*step) => "woke up".into(),
            Event::Signalled { name, body, .. } if name.starts_with("poll:") => {
                return Some((format!("its poll got {}", body.get("status")?.text()), body.get("body").cloned()));
            }
            Event::Paused { from, to, .. } => format!("was paused for {}", seconds(to - from)),
            Event::ClockSetBack { by } => format!("the clock was set back by about {}", seconds(*by)),
            Event::Waiting { why, .. } => format!("waits to be sent: {why}"),
            Event::Folded { attempts, .. } => format!("{attempts} further tries ended like those above"),
            Event::Skipped { .. } => "skipped".into(),
            Event::Begun { items, .. } => format!("items: {}", items.as_ref()?.as_list()?.len()),
            Event::Faulted { why, .. } => format!("cannot be evaluated: {why}"),
            Event::Signalled { name, body, .. } if name.starts_with("event:") && body.get("type").is_some() => {
                return received(body);
            }
            Event::Correlated { event, .. } => return received(event.as_ref()?),
            Event::Signalled { name, body, .. } => return Some((format!("got the signal {name}"), Some(body.clone()))),
            Event::AwaitEnded { end: AwaitEnd::Passed, .. } => "went on with what it awaited".into(),
            Event::AwaitEnded { end: AwaitEnd::Rejected, .. } => "was rejected by what it awaited".into(),
            Event::AwaitEnded { end: AwaitEnd::Failed(why), .. } => why.clone(),
            Event::Ended { outcome, .. } => match outcome {
                Outcome::Succeeded(response) if response.headers.get("idempotent-replayed").is_some() => {
                    return with_response("not delivered twice; the ledger replayed", response);
                }
                Outcome::Succeeded(response) => return with_response("succeeded:", response),
                Outcome::ChildStarted => return None,
                Outcome::Rejected(response) => return with_response("rejected:", response),
                Outcome::Declined { why, .. } | Outcome::Unsent { why } => format!("had no effect: {why}"),
                Outcome::Unknown { kind: Doubt::Spent, status: Some(status), .. } => {
                    format!("not delivered twice; the ledger replayed {status}")
                }
                Outcome::Unknown { why, .. } => format!("outcome unknown: {why}"),
            },
            Event::Investigated { call, .. } if self[*call].ledger.is_none() => return None,
            Event::Investigated { evidence, .. } => match &evidence.finding {
                Finding::Happened(response) => return with_response("the ledger shows that it succeeded:", response),
                Finding::Refused { status, .. } => {
                    format!("key closed; the ledger shows that it was rejected, with {status}")
                }
                Finding::Nothing if evidence.barrier == BarrierState::Settled => {
                    "key closed; the barrier shows that nothing was committed, and nothing can be".into()
                }
                Finding::Nothing => "key closed; the ledger shows no delivery".into(),
                Finding::Unclear if evidence.activity == Activity::Running => {
                    "key closed; the service is still working on it".into()
                }
                Finding::Unclear if evidence.barrier == BarrierState::Awaited => {
                    format!("key closed; {AWAITS_BARRIER}")
                }
                Finding::Unclear if evidence.barrier == BarrierState::Settled => {
                    "key closed; it has ended, but its response, or its row in the barrier, does not tell the outcome"
                        .into()
                }
                Finding::Unclear | Finding::Distrusted | Finding::Unchecked => {
                    "key closed; the ledger cannot tell what became of it".into()
                }
            },
            Event::Probed { finding: Finding::Happened(response), .. } => {
                return with_response(PROBE_SAYS_YES, response);
            }
            Event::Probed { finding: Finding::Nothing, .. } => PROBE_SAYS_NO.into(),
            Event::Probed { finding: Finding::Refused { .. }, .. } => format!("{PROBE_SAYS_NO}: it was rejected"),
            Event::Probed { finding: Finding::Distrusted, .. } => {
                "the probe says no, and is not believed: it also says so of an action that succeeded".into()
            }
            Event::Probed { finding: Finding::Unchecked, .. } => PROBE_IS_UNCHECKED.into(),
            Event::Probed { .. } => "the probe proves nothing yet".into(),
            Event::Concluded { verdict: verdict @ (Verdict::Unsendable(_) | Verdict::Unknown(_)), .. } => {
                verdict.failure()?
            }
            Event::Renewed { .. } => "starts over under a new key".into(),
            Event::Unconfirmed { why, .. } => tell_uncertainty(*why).into(),
            Event::Confirmed { .. } => "has been looked into".into(),
            Event::Forgone { .. } if self.keeps_failed_calls() => "the repair gives up the event".into(),
            Event::Forgone { .. } => "the repair skips the call".into(),
            Event::LateEffect { call } if call.spec(&self.plan).is_some_and(|spec| spec.child().is_some()) => {
                "had a child in which a call ended after the run had gone on; that child's timeline says how".into()
            }
            Event::Landed { .. } => "had an attempt that succeeded after the run had ended".into(),
            Event::LateEffect { .. } => "succeeded after the run had gone on without it".into(),
            Event::Aborted { reason, step: None } if self.is_committed() => tell_wish(reason, TOO_LATE),
            Event::Moved { .. } => "took up its Saga's current definition".into(),
            Event::Erased { note } if note.is_empty() => "its data was erased".into(),
            Event::Erased { note } => format!("its data was erased: {note}"),
            Event::Aborted { reason, .. } => format!("must be undone: {reason}"),
            Event::Stuck(Some(stuck)) => format!("stuck: {}", stuck.reason),
            Event::Stuck(None) => "no longer stuck".into(),
            Event::Repaired { how, note } if note.is_empty() => format!("repair: {how}"),
            Event::Repaired { how, note } => format!("repair: {how}: {note}"),
            Event::Waived { .. } => "is passed over".into(),
            Event::Finished { phase, .. } => phase.to_string(),
            Event::Concluded { .. }
            | Event::Overtaken { .. }
            | Event::Excerpt(_)
            | Event::Author(_)
            | Event::Sent { .. }
            | Event::Undoing
            | Event::Unlocked
            | Event::Reporting(_)
            | Event::Reported
            | Event::Turned { .. }
            | Event::Hurried { .. }
            | Event::Vouched { .. }
            | Event::Reopened { .. }
            | Event::Acknowledged { .. } => return None,
        };
        Some((message, None))
    }

    fn sleeps(&self, step: usize) -> bool {
        self.plan.steps[step].awaits().is_some_and(|awaits| matches!(awaits.awaited, Awaited::Sleep(_)))
    }

    /// With the body that was sent. `earlier` is its recipient, if a definition that the run has left had another call
    /// here. Nothing then tells what its request was built from.
    fn tell_sent(
        &self,
        call: CallId,
        request: Option<&Rendered>,
        ledgered: bool,
        earlier: Option<&String>,
    ) -> Option<(String, Json)> {
        let spec = call.spec(&self.plan)?;
        let (path, body) = match request {
            Some(request) if earlier.is_none() || !self.is_sensitive() => self.mask_request(call, request)?,
            Some(_) => (format!("/{MASK}"), Json::of(&MASK)),
            None => (String::new(), Json::null()),
        };
        let recipient = earlier.cloned().unwrap_or_else(|| recipient(spec));
        let request = match &spec.recipient {
            _ if request.is_none() => "sent again with the same key".into(),
            Recipient::Url(url) if self.start.enqueued.is_some() => format!("sent to {}", url.origin.authority()),
            Recipient::Url(_) => recipient + &path,
            Recipient::Topic { .. } => recipient,
            Recipient::Saga { .. } | Recipient::Child(_) => format!("start run {path} of {recipient}"),
        };
        let could_be_ledgered =
            spec.origin().is_some() && spec.method != http::Method::GET && self.start.enqueued.is_none();
        let unledgered = if could_be_ledgered && !ledgered { " (no sidecar)" } else { "" };
        Some((format!("{}{request}{unledgered}", if call.undo { "undo: " } else { "" }), body))
    }
}
