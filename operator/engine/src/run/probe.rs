//! What a probe's response proves about its action.

use sagamesh_crds::{Json, saga::Rendered};

use super::{
    CallId, Reply, Response, Run,
    event::Finding,
    judge::{Meaning, SUCCESSES},
};

enum Says {
    Happened,
    /// It shows a record that the action's own conditions reject.
    Refused,
    Absent,
    Nothing,
}

/// A search that found nothing is a 200 too, and its empty list often comes in an envelope.
fn is_empty_result(body: &Json) -> bool {
    const LISTS: [&str; 10] =
        ["content", "data", "edges", "hits", "items", "records", "result", "results", "rows", "value"];
    let is_hollow = |value: &Json| matches!(value.text(), "0" | "false") || is_empty_result(value);
    match (body.as_list(), body.as_object()) {
        (Some(items), _) => items.is_empty(),
        (_, Some(fields)) if fields.contains_key("id") => false,
        (_, Some(fields)) => {
            fields.values().all(is_hollow) || LISTS.iter().filter_map(|name| fields.get(*name)).any(is_empty_result)
        }
        _ => body.text() == "null",
    }
}

impl Run {
    fn read_probe(&self, id: CallId, response: &Response) -> Says {
        let step = &self.plan.steps[id.step];
        let (Some(probe), Some(action)) = (&step.probe, &step.action) else { return Says::Nothing };
        let body = &response.body;
        let is_null = body.text() == "null";
        let is_empty = !is_null && is_empty_result(body);
        if !response.is_2xx() || probe.conditions().next().is_some() {
            let shows_nothing = response.is_2xx() && (is_empty || (is_null && probe.succeed_when.is_none()));
            return match self.meaning(id, probe, response) {
                Meaning::Success if !shows_nothing => Says::Happened,
                Meaning::Refusal => Says::Absent,
                Meaning::Unstated if response.status == 404 => Says::Absent,
                _ => Says::Nothing,
            };
        }
        // The action's 201 is its probe's 200, so a condition on the status cannot reject.
        let rejects_body = || action.reject_when.iter().all(|it| self.holds_under(id, it, response, &SUCCESSES));
        match self.meaning(id, action, response) {
            _ if is_empty || is_null => Says::Nothing,
            Meaning::Success => Says::Happened,
            Meaning::Refusal if rejects_body() => Says::Refused,
            _ => Says::Nothing,
        }
    }

    /// "It happened" always counts. "It did not" counts only if no delivery could still make it happen: all had ended
    /// before the probe was sent, or the probe shows how the only one ended.
    pub(super) fn judge_probe(&self, id: CallId, reply: Reply, quiet: bool, is_trusted: bool) -> Finding {
        let Reply::Answer { response, .. } = reply else { return Finding::Unclear };
        let was_delivered_once = self[id].generation == 0 && id.spec(&self.plan).is_some_and(|spec| !spec.idempotent);
        match self.read_probe(id, &response) {
            Says::Happened => Finding::Happened(response),
            Says::Nothing => Finding::Unclear,
            _ if !is_trusted => Finding::Distrusted,
            Says::Refused if was_delivered_once && !self[id].is_running() => {
                Finding::Refused { status: response.status }
            }
            _ if !quiet => Finding::Unclear,
            Says::Refused => Finding::Refused { status: response.status },
            Says::Absent => Finding::Nothing,
        }
    }

    /// The probe's request, if this action has just succeeded and the run has not gone on yet.
    pub fn probe_of_success(&self, id: CallId) -> Option<Rendered> {
        let call = self.call(id).filter(|call| !id.undo && call.verdict.is_none() && call.response.is_some())?;
        let probe = self.plan.steps[id.step].probe.as_ref().filter(|_| !call.was_accepted())?;
        probe.render(&self.scope(Some(id), None)).ok()
    }

    /// Whether the probe agrees that such an action happened. `None` where it does not say.
    pub fn probe_agrees(&self, id: CallId, reply: &Reply) -> Option<bool> {
        let Reply::Answer { response, .. } = reply else { return None };
        match self.read_probe(id, response) {
            Says::Happened => Some(true),
            Says::Refused | Says::Absent => Some(false),
            Says::Nothing => None,
        }
    }
}
