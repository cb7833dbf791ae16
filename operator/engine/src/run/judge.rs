//! Reading a response as one of the four outcomes.

use sagamesh_crds::{Json, expression::Expression, saga};
use sagamesh_sidecar::http::status;

use super::{
    CallId, Reply, Response, Run,
    event::{Doubt, Evidence, Finding, Outcome, Verdict},
};
use crate::ledger::entry::{Activity, Reading};

pub(super) const SUCCESSES: [u16; 4] = [200, 201, 202, 204];
const ANY_FAILURE: u16 = 599;
/// A condition that holds for each of these does not turn on the status.
const ANY_STATUS: [u16; 5] = [200, 201, 202, 204, ANY_FAILURE];

#[derive(PartialEq)]
pub(super) enum Meaning {
    Success,
    Refusal,
    /// The status is left to speak.
    Unstated,
    /// The conditions cannot read the response, or contradict its status.
    Unclear(String),
}

/// Whether a service passes on that one of its own calls is still running.
fn is_in_progress(response: &Response) -> bool {
    let problem = response.body.get("type").and_then(Json::as_scalar);
    response.status == 409
        && (response.headers.get("retry-after").is_some() || problem.is_some_and(|it| it.ends_with("/in-progress.md")))
}

impl Run {
    fn holds(&self, id: CallId, condition: &Expression, response: &Response) -> Result<bool, String> {
        condition.holds(&self.scope(Some(id), Some(("response", Json::object(response.fields())))))
    }

    /// Whether the condition would hold for this response under each of these statuses.
    pub(super) fn holds_under(
        &self,
        id: CallId,
        condition: &Expression,
        response: &Response,
        statuses: &[u16],
    ) -> bool {
        statuses.iter().all(|&status| self.holds(id, condition, &Response { status, ..response.clone() }) == Ok(true))
    }

    /// What the conditions of `spec` make of a response.
    pub(super) fn meaning(&self, id: CallId, spec: &saga::Call, response: &Response) -> Meaning {
        let [rejects, succeeds] = [&spec.reject_when, &spec.succeed_when]
            .map(|condition| condition.as_ref().map(|condition| self.holds(id, condition, response)));
        if response.is_2xx() {
            return match (rejects, succeeds) {
                (Some(Ok(true)), _) => Meaning::Refusal,
                (_, Some(Ok(true))) => Meaning::Success,
                // Taking this for a success would turn a misspelt field into a declined card that ships.
                (Some(Err(why)), _) | (_, Some(Err(why))) => Meaning::Unclear(why),
                (_, Some(Ok(false))) => Meaning::Unclear("succeedWhen is false".into()),
                (_, None) => Meaning::Success,
            };
        }
        // An error's body is seldom the one that a condition was written for, so it counts only if it names the status.
        // A rejection must single a failure out: `response.status != 200` does not mean that a timeout did nothing.
        let names_status = |condition: &Option<Expression>, others: &[u16]| {
            condition.as_ref().is_some_and(|condition| !self.holds_under(id, condition, response, others))
        };
        let others: &[u16] = if status::is_failure(response.status) { &[ANY_FAILURE] } else { &ANY_STATUS };
        match (rejects == Some(Ok(true)), succeeds == Some(Ok(true))) {
            (true, _) if names_status(&spec.reject_when, others) => Meaning::Refusal,
            (_, true) if names_status(&spec.succeed_when, &ANY_STATUS) => Meaning::Success,
            (false, true) if status::refuses(response.status) => Meaning::Unclear("succeedWhen is true".into()),
            _ => Meaning::Unstated,
        }
    }

    fn judge(&self, id: CallId, response: Response, declines: bool) -> Outcome {
        let status = response.status;
        let unknown = |why: &str, kind| Outcome::Unknown { why: format!("answered {status}{why}"), kind };
        let undoes_unknown =
            id.undo && matches!(self[id.action()].verdict, Some(Verdict::Unknown(_) | Verdict::Rejected(_)));
        match id.spec(&self.plan).map_or(Meaning::Unstated, |spec| self.meaning(id, spec, &response)) {
            Meaning::Success => Outcome::Succeeded(response),
            Meaning::Refusal => Outcome::Rejected(response),
            _ if !declines && (status == 408 || is_in_progress(&response)) => unknown("", Doubt::Continuing),
            Meaning::Unclear(why) => unknown(&format!(", but {why}"), Doubt::Answered),
            Meaning::Unstated => match status {
                _ if declines => Outcome::Declined { why: format!("declined with {status}"), retry_after: None },
                404 | 410 if undoes_unknown => Outcome::Succeeded(response),
                400..500 => Outcome::Rejected(response),
                _ => unknown("", if status::may_outlive(status) { Doubt::Lost } else { Doubt::Answered }),
            },
        }
    }

    pub(super) fn judge_reply(&self, id: CallId, reply: Reply) -> Outcome {
        let (response, declines, retry_after) = match reply {
            Reply::NotDelivered(why) => return Outcome::Unsent { why },
            Reply::Lost(why) => return Outcome::Unknown { why, kind: Doubt::Lost },
            Reply::Spent(why) => return Outcome::Unknown { why, kind: Doubt::Spent },
            Reply::TimedOut(why) => return Outcome::Unknown { why, kind: Doubt::TimedOut },
            Reply::Answer { response, declines, retry_after } => (response, declines, retry_after),
        };
        // A replay is the first delivery's own result, and asking again would only get it again.
        let is_replay = self[id].is_in_doubt() && response.headers.get("idempotent-replayed").is_some();
        let is_conflict = response.status == 409 && !is_replay;
        let is_idempotent = id.spec(&self.plan).is_some_and(|spec| spec.idempotent);
        let is_resend = self[id].is_in_doubt() && is_idempotent;
        match self.judge(id, response, declines) {
            Outcome::Declined { why, .. } => Outcome::Declined { why, retry_after },
            Outcome::Rejected(_) | Outcome::Unknown { .. } if is_conflict && is_resend => {
                Outcome::Unknown { why: "answered 409, so it is still working on it".into(), kind: Doubt::StillWorking }
            }
            Outcome::Unknown { why, kind } if is_replay && !is_idempotent && kind != Doubt::Continuing => {
                Outcome::Unknown { why, kind: Doubt::Spent }
            }
            outcome => outcome,
        }
    }

    pub(super) fn judge_reading(&self, id: CallId, reading: &Reading, pods_ended: bool) -> Evidence {
        let mut activity = reading.activity;
        let response = |status| reading.answer.as_ref().map_or_else(|| Response::bare(status), Response::from);
        let finding = match reading.status.map(|status| self.judge(id, response(status), false)) {
            None if !reading.doubt => Finding::Nothing,
            Some(Outcome::Succeeded(response)) => Finding::Happened(response),
            Some(Outcome::Rejected(response)) if !reading.doubt => Finding::Refused { status: response.status },
            Some(Outcome::Unknown { kind: Doubt::Continuing, .. }) => {
                activity = activity.max(Activity::Possible);
                Finding::Unclear
            }
            _ => Finding::Unclear,
        };
        Evidence { finding, activity, pods_ended }
    }

    /// Whether a compensation passed only on a 404 or 410, which to anything but a DELETE may mean "no such route".
    pub(super) fn may_have_missed_its_route(&self, undo: CallId) -> bool {
        let (Some(spec), Some(response)) = (undo.spec(&self.plan), &self[undo].response) else { return false };
        undo.undo
            && matches!(response.status, 404 | 410)
            && spec.method != http::Method::DELETE
            && !matches!(self[undo.action()].verdict, Some(Verdict::Rejected(_)))
            && self.meaning(undo, spec, response) != Meaning::Success
    }
}
