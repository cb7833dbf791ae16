//! Reading a response as one of the four outcomes.

use sagamesh_crds::Json;
use sagamesh_wire::{Activity, Reading, status};

use super::{
    CallId, Reply, Response, Run,
    conditions::{Meaning, reads_content},
    event::{Doubt, Evidence, Finding, Outcome, Verdict},
};

/// Whether a service passes on that one of its own calls is still running.
fn is_in_progress(response: &Response) -> bool {
    if response.status != 409 {
        return false;
    }
    let problem = response.body.get("type").and_then(Json::as_scalar);
    // A sidecar of 0.1.0 ends the type with `.md`.
    let is_ours = problem.is_some_and(|kind| kind.trim_end_matches(".md").ends_with("/in-progress"));
    response.headers.get("retry-after").is_some() || is_ours
}

impl Run {
    fn judge(&self, id: CallId, response: Response, declines: bool) -> Outcome {
        let status = response.status;
        let unknown = |why: &str, kind| Outcome::unknown(format!("answered {status}{why}"), kind);
        let undoes_unknown =
            id.undo && matches!(self[id.action()].verdict, Some(Verdict::Unknown(_) | Verdict::Rejected(_)));
        let meaning = id.spec(&self.plan).map_or(Meaning::Unstated, |spec| {
            let is_broad =
                || self.trial(id, &spec.succeed_when, &response).is_some_and(|trial| trial.holds_for_any_refusal());
            if declines && is_broad() { Meaning::Unstated } else { self.meaning(id, spec, &response) }
        });
        match meaning {
            _ if !declines && (status == 408 || is_in_progress(&response)) => unknown("", Doubt::Continuing),
            Meaning::Success => Outcome::Succeeded(response),
            Meaning::Refusal => Outcome::Rejected(response),
            Meaning::Unclear(why) if status == 202 => unknown(&format!(", but {why}"), Doubt::Continuing),
            Meaning::Unclear(why) => unknown(&format!(", but {why}"), Doubt::Responded),
            Meaning::Unstated => match status {
                _ if declines => {
                    Outcome::Declined { why: format!("declined with {status}"), status: None, retry_after: None }
                }
                404 | 410 if undoes_unknown => Outcome::Succeeded(response),
                400..500 => Outcome::Rejected(response),
                _ => unknown("", if status::may_outlive(status) { Doubt::Lost } else { Doubt::Responded }),
            },
        }
    }

    pub(super) fn judge_reply(&self, id: CallId, reply: Reply) -> Outcome {
        let (response, declines, retry_after) = match reply {
            Reply::NotDelivered(why) => return Outcome::Unsent { why },
            Reply::Lost(why) => return Outcome::unknown(why, Doubt::Lost),
            Reply::Spent(why) => return Outcome::unknown(why, Doubt::Spent),
            Reply::TimedOut(why) => return Outcome::unknown(why, Doubt::TimedOut),
            Reply::Response { response, declines, retry_after } => (response, declines, retry_after),
        };
        if response.status == 202 && id.spec(&self.plan).is_some_and(|spec| spec.child().is_some()) {
            return Outcome::ChildStarted;
        }
        let status = Some(response.status);
        // A replay is the first delivery's own result, and asking again would only get it again.
        let is_replay = self[id].is_in_doubt() && response.headers.get("idempotent-replayed").is_some();
        let is_conflict = response.status == 409 && !is_replay;
        let is_idempotent = self.is_idempotent(id);
        let is_resend = self[id].is_in_doubt() && is_idempotent;
        match self.judge(id, response, declines) {
            Outcome::Declined { why, .. } => Outcome::Declined { why, status, retry_after },
            Outcome::Rejected(_) | Outcome::Unknown { .. } if is_conflict && is_resend => Outcome::Unknown {
                why: "answered 409, so it is still working on it".into(),
                kind: Doubt::StillWorking,
                status,
                retry_after,
            },
            Outcome::Unknown { why, kind, .. } if is_replay && !is_idempotent && kind != Doubt::Continuing => {
                Outcome::Unknown { why, kind: Doubt::Spent, status, retry_after: None }
            }
            Outcome::Unknown { why, kind, .. } => Outcome::Unknown { why, kind, status, retry_after },
            outcome => outcome,
        }
    }

    pub(super) fn judge_reading(&self, id: CallId, reading: &Reading, pods_ended: bool) -> Evidence {
        let mut activity = reading.activity;
        let response = |status| reading.response.as_ref().map_or_else(|| Response::bare(status), Response::from);
        let reads_body = || id.spec(&self.plan).is_some_and(|spec| spec.conditions().any(reads_content));
        let finding = match reading.status.map(|status| self.judge(id, response(status), false)) {
            // A condition such as `has(response.body.error)` would take a response that was not kept for good news.
            Some(Outcome::Succeeded(_))
                if reading.response.is_none() && self[id].response.is_none() && reads_body() =>
            {
                Finding::Unclear
            }
            None if !reading.doubt => Finding::Nothing,
            Some(Outcome::Succeeded(response)) => Finding::Happened(response),
            Some(Outcome::Rejected(response)) if !reading.doubt => Finding::refused(response),
            Some(Outcome::Unknown { kind: Doubt::Continuing, .. }) => {
                activity = activity.max(Activity::Possible);
                Finding::Unclear
            }
            _ => Finding::Unclear,
        };
        Evidence { finding, activity, pods_ended, barrier: reading.barrier }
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
