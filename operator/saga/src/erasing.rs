//! Taking the data out of an ended run's history.
//!
//! Every record stays, without its values and its free text. So the run still shows what happened, when, and who stepped
//! in, and a call that takes effect late still flags it.

use sagamesh_crds::{
    Json,
    saga::{Lock, Rendered},
};
use sagamesh_wire::time::Millis;

use super::{
    ChildStatus, Event, Record, Refusal, Relative, Response, Run, Start, Starter,
    command::{ABANDONED, CANCELLED, conflict},
    event::{AwaitEnd, Finding, Outcome, Verdict},
    narrate::earlier_recipients,
};

const ERASED: &str = "(erased)";

/// Keeps only the words that are ours.
fn erase_text(text: &mut String) {
    let own = [CANCELLED, ABANDONED, "the run timed out"].into_iter().find(|words| text.starts_with(words));
    *text = own.unwrap_or(ERASED).into();
}

fn erase_locks(locks: &mut [Lock]) {
    locks.iter_mut().for_each(|lock| lock.key = ERASED.into());
}

fn erase_start(start: &mut Start) {
    start.input = Json::null();
    erase_locks(&mut start.locks);
    start.enqueued.iter_mut().for_each(|request| request.sealed.clear());
    if let Some(Starter::Parent(parent)) = &mut start.starter {
        erase_locks(&mut parent.locks);
    }
}

fn erase_status(status: &mut ChildStatus) {
    status.reason.iter_mut().chain(&mut status.stuck).for_each(erase_text);
}

fn erase_finding(finding: &mut Finding) {
    match finding {
        Finding::Happened(response) => *response = Response::bare(response.status),
        Finding::Refused { body, .. } => *body = None,
        Finding::Nothing | Finding::Distrusted | Finding::Unchecked | Finding::Unclear => {}
    }
}

impl Run {
    pub fn is_erased(&self) -> bool {
        self.is_erased
    }

    /// The history that is to take the place of this one. Its last records are new.
    pub fn erase(&self, history: &[Record], by: &str, note: &str, now: Millis) -> Result<Vec<Record>, Refusal> {
        if !self.phase.is_end() {
            return conflict(format!("the run is {}; let it end, or cancel or abandon it", self.phase));
        } else if self.stuck.is_some() || self.is_unconfirmed() {
            return conflict("the run is flagged, and its repair may need its data; repair it first");
        } else if self.expires_at().is_none() {
            return conflict("the run still has a call or a report to finish; try again in a moment");
        }
        let mut erased = history.to_vec();
        erased.iter_mut().for_each(|record| self.erase_event(&mut record.event));
        erased.extend(
            [Event::Author(by.into()), Event::Erased { note: note.into() }].map(|event| Record { at: now, event }),
        );
        Ok(erased)
    }

    /// Of every generation of its calls, also those that never began.
    pub fn all_children(&self, history: &[Record]) -> Vec<Relative> {
        let earlier = earlier_recipients(history);
        let child = |(place, record): (usize, &Record)| {
            let Event::Sent { call, request: Some(request), .. } = &record.event else { return None };
            let current = call.spec(&self.plan)?.child()?;
            Some(Relative { saga: earlier.get(&place).map_or(current, |saga| saga).into(), id: request.path.clone() })
        };
        history.iter().enumerate().filter_map(child).collect()
    }

    /// What reaches a run after its erasure may hold the same data again.
    pub(super) fn erase_if_late(&self, event: &mut Event) {
        if self.is_erased
            && matches!(event, Event::Correlated { .. } | Event::Investigated { .. } | Event::Probed { .. })
        {
            self.erase_event(event);
        }
    }

    fn erase_event(&self, event: &mut Event) {
        use Event::*;
        match event {
            Started(start) => erase_start(std::sync::Arc::make_mut(start)),
            Begun { items, .. } => {
                *items =
                    items.as_ref().and_then(Json::as_list).map(|items| Json::list(items.iter().map(|_| Json::null())))
            }
            Signalled { body, .. } | Excerpt(body) => *body = Json::null(),
            Polled { result, body, .. } => (*result, *body) = (ERASED.into(), Json::null()),
            Correlated { event, .. } => {
                *event = event.as_ref().and_then(|event| Some(Json::object([("type", event.get("type")?.clone())])))
            }
            ChildReported { report, .. } => {
                report.output = None;
                erase_status(&mut report.status);
            }
            Reporting(status) => erase_status(status),
            Sent { call, request: Some(request), .. } => {
                let is_child_id = call.spec(&self.plan).is_some_and(|spec| spec.child().is_some());
                let path = if is_child_id { request.path.clone() } else { String::new() };
                *request = Rendered { path, headers: Vec::new(), body: String::new() };
            }
            Ended { outcome: Outcome::Succeeded(response) | Outcome::Rejected(response), .. }
            | Vouched { response: Some(response), .. } => *response = Response::bare(response.status),
            Investigated { evidence, .. } => erase_finding(&mut evidence.finding),
            Probed { finding, .. } => erase_finding(finding),
            Faulted { why, .. }
            | AwaitEnded { end: AwaitEnd::Failed(why), .. }
            | ReminderFailed { result: why, .. }
            | Waiting { why, .. }
            | Ended {
                outcome: Outcome::Declined { why, .. } | Outcome::Unsent { why } | Outcome::Unknown { why, .. },
                ..
            }
            | Concluded {
                verdict: Verdict::Rejected(why) | Verdict::Unsendable(why) | Verdict::Unknown(why), ..
            }
            | Aborted { reason: why, .. }
            | Stuck(Some(super::Stuck { reason: why, .. })) => erase_text(why),
            Repaired { note, .. } | Erased { note } => note.clear(),
            Finished { output, remark, .. } => {
                *output = None;
                remark.iter_mut().for_each(erase_text);
            }
            Admitted
            | Locked
            | Unlocked
            | Paused { .. }
            | ClockSetBack { .. }
            | Skipped { .. }
            | AwaitEnded { end: AwaitEnd::Passed | AwaitEnd::Rejected, .. }
            | Reminded { .. }
            | FellThrough { .. }
            | ChildStopped { .. }
            | Reported
            | Folded { .. }
            | Sent { request: None, .. }
            | Ended { outcome: Outcome::ChildStarted, .. }
            | Concluded { verdict: Verdict::Succeeded | Verdict::Overdue, .. }
            | Renewed { .. }
            | Unconfirmed { .. }
            | Confirmed { .. }
            | Overtaken { .. }
            | Landed { .. }
            | LateEffect { .. }
            | Undoing
            | Stuck(None)
            | Author(_)
            | Moved { .. }
            | Hurried { .. }
            | Vouched { response: None, .. }
            | Reopened { .. }
            | Waived { .. }
            | Forgone { .. }
            | Acknowledged { .. }
            | Turned { .. } => {}
        }
    }
}
