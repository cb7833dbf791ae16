//! Reading an answer as one of the four outcomes.

use sagamesh_crds::{Json, saga};
use sagamesh_sidecar::http::status;

use super::{
    CallId, Reply, Response, Run,
    event::{Doubt, Finding, Outcome, Verdict},
};
use crate::ledger::entry::Reading;

enum Meaning {
    Success,
    Refusal,
    /// The status is left to speak.
    Unstated,
    /// A 2xx that the conditions do not accept, or cannot read.
    Unclear(String),
}

impl Run {
    /// What the call's conditions make of an answer.
    fn meaning(&self, id: CallId, spec: &saga::Call, response: &Response) -> Meaning {
        let is_2xx = (200..300).contains(&response.status);
        if spec.reject_when.is_none() && spec.succeed_when.is_none() {
            return if is_2xx { Meaning::Success } else { Meaning::Unstated };
        }
        let scope = self.scope(Some(id), Some(("response", Json::object(response.fields()))));
        let [rejects, succeeds] =
            [&spec.reject_when, &spec.succeed_when].map(|it| it.as_ref().map(|it| it.holds(&scope)));
        match (rejects, succeeds) {
            (Some(Ok(true)), _) => Meaning::Refusal,
            (_, Some(Ok(true))) => Meaning::Success,
            _ if !is_2xx => Meaning::Unstated,
            // Taking this for a success would turn a misspelt field into a declined card that ships.
            (Some(Err(why)), _) | (_, Some(Err(why))) => Meaning::Unclear(why),
            (_, Some(Ok(false))) => Meaning::Unclear("succeedWhen is false".into()),
            (_, None) => Meaning::Success,
        }
    }

    fn judge(&self, id: CallId, response: Response, declines: bool) -> Outcome {
        let status = response.status;
        let undoes_unknown = id.undo
            && matches!(self[CallId { undo: false, ..id }].verdict, Some(Verdict::Unknown(_) | Verdict::Rejected(_)));
        match id.spec(&self.plan).map_or(Meaning::Unstated, |spec| self.meaning(id, spec, &response)) {
            Meaning::Success => Outcome::Succeeded(response),
            Meaning::Refusal => Outcome::Rejected(response),
            Meaning::Unclear(why) => {
                Outcome::Unknown { why: format!("answered {status}, but {why}"), kind: Doubt::Answered }
            }
            Meaning::Unstated => match status {
                _ if declines => Outcome::Declined { why: format!("declined with {status}"), retry_after: None },
                404 | 410 if undoes_unknown => Outcome::Succeeded(response),
                400..500 => Outcome::Rejected(response),
                _ => {
                    let kind = if status::may_outlive(status) { Doubt::Lost } else { Doubt::Answered };
                    Outcome::Unknown { why: format!("answered {status}"), kind }
                }
            },
        }
    }

    pub(super) fn judge_reply(&self, id: CallId, reply: Reply) -> Outcome {
        match reply {
            Reply::NotDelivered(why) => Outcome::Declined { why, retry_after: None },
            Reply::Lost(why) => Outcome::Unknown { why, kind: Doubt::Lost },
            Reply::Spent(why) => Outcome::Unknown { why, kind: Doubt::Spent },
            Reply::TimedOut(why) => Outcome::Unknown { why, kind: Doubt::TimedOut },
            Reply::Answer { response, declines, retry_after } => match self.judge(id, response, declines) {
                Outcome::Declined { why, .. } => Outcome::Declined { why, retry_after },
                outcome => outcome,
            },
        }
    }

    pub(super) fn judge_reading(&self, id: CallId, reading: &Reading) -> Finding {
        let Some(status) = reading.status else {
            return if reading.doubt { Finding::Unclear } else { Finding::Nothing };
        };
        match self.judge(id, reading.answer.as_ref().map_or_else(|| Response::bare(status), Response::from), false) {
            Outcome::Succeeded(response) => Finding::Happened(response),
            Outcome::Rejected(_) if !reading.doubt => Finding::Refused { status },
            _ => Finding::Unclear,
        }
    }

    /// "It happened" always counts. "It did not" counts only if no delivery could still make it happen.
    pub(super) fn judge_probe(&self, id: CallId, reply: Reply, quiet: bool) -> Finding {
        let (Some(probe), Reply::Answer { response, .. }) = (&self.plan.steps[id.step].probe, reply) else {
            return Finding::Unclear;
        };
        match self.meaning(id, probe, &response) {
            Meaning::Success => Finding::Happened(response),
            _ if !quiet => Finding::Unclear,
            Meaning::Refusal => Finding::Nothing,
            Meaning::Unstated if response.status == 404 => Finding::Nothing,
            Meaning::Unstated | Meaning::Unclear(_) => Finding::Unclear,
        }
    }
}
