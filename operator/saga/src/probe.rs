//! What a probe's response proves about its action.

use sagamesh_crds::{Json, saga::Rendered};

use super::{
    CallId, Reply, Response, Run,
    conditions::{Meaning, reads_content},
    event::Finding,
};

/// What a probe says of an action that is known to have succeeded.
#[derive(Clone, Debug)]
pub enum Trust {
    /// What the same pod replied about one, a moment after the reply that is being judged.
    Control(Reply),
    Unchecked,
    /// At its latest check it said no.
    Denied,
}

enum Says {
    Happened,
    /// It shows a record that the action's own conditions reject. It is not final where they would reject "pending" too.
    Refused {
        is_final: bool,
    },
    Absent,
    Nothing,
}

/// A search that found nothing is a 200 too, and its empty list often comes in an envelope.
fn is_empty_result(body: &Json) -> bool {
    const LISTS: [&str; 10] =
        ["content", "data", "edges", "hits", "items", "records", "result", "results", "rows", "value"];
    match (body.as_list(), body.as_object()) {
        (Some(items), _) => items.is_empty(),
        (_, Some(fields)) if fields.contains_key("id") => false,
        (_, Some(fields)) => {
            let empty = Vec::from_iter(fields.iter().filter(|(_, value)| is_empty_result(value)));
            empty.len() == fields.len() || empty.iter().any(|(name, _)| LISTS.contains(&name.as_str()))
        }
        _ => matches!(body.text(), "null" | "false" | "0"),
    }
}

impl Run {
    fn read_probe(&self, id: CallId, response: &Response) -> Says {
        let step = id.step_in(&self.plan);
        let (Some(probe), Some(action)) = (step.probe(), step.action()) else { return Says::Nothing };
        let is_page = response
            .headers
            .get("content-type")
            .and_then(Json::as_scalar)
            .is_some_and(|kind| kind.starts_with("text/html"));
        let has_no_body = response.body.text() == "null";
        let shows_nothing = is_page || is_empty_result(&response.body.to_read_once());
        // The action's 201 is its probe's 200, so only a condition on the body can reject.
        let refusal = self
            .trial(id, &action.reject_when, response)
            .filter(|trial| response.status != 202 && trial.holds_for_any_2xx());
        let refusal = refusal.map(|trial| Says::Refused { is_final: trial.names_the_body() });
        if response.is_2xx() && probe.conditions().next().is_none() {
            return match self.meaning(id, action, response) {
                _ if shows_nothing => Says::Nothing,
                Meaning::Success => Says::Happened,
                _ => refusal.unwrap_or(Says::Nothing),
            };
        }
        let is_any_refusal =
            self.trial(id, &probe.succeed_when, response).is_some_and(|trial| trial.holds_for_any_refusal());
        match self.meaning(id, probe, response) {
            Meaning::Success if !response.is_2xx() && is_any_refusal => Says::Nothing,
            Meaning::Success
                if !response.is_2xx() || (!shows_nothing && probe.succeed_when.as_ref().is_some_and(reads_content)) =>
            {
                Says::Happened
            }
            Meaning::Success if has_no_body && probe.succeed_when.is_some() => Says::Happened,
            Meaning::Success if shows_nothing => Says::Nothing,
            // Its own conditions have not looked for a success in the body, so they cannot overrule the action's.
            Meaning::Success => refusal.unwrap_or(Says::Happened),
            Meaning::Refusal => Says::Absent,
            Meaning::Unstated if response.status == 404 => Says::Absent,
            _ => Says::Nothing,
        }
    }

    /// "It happened" always counts. "It did not" counts only if no delivery could still make it happen: all had ended
    /// before the probe was sent, or the probe shows how the only one ended.
    pub(super) fn judge_probe(&self, id: CallId, reply: Reply, quiet: bool, trust: Trust) -> Finding {
        let Reply::Response { response, .. } = reply else { return Finding::Unclear };
        let was_delivered_once = self[id].generation == 0 && id.spec(&self.plan).is_some_and(|spec| !spec.idempotent);
        let finds_control = matches!(&trust, Trust::Control(reply) if self.probe_agrees(id, reply) == Some(true));
        match self.read_probe(id, &response) {
            Says::Happened => Finding::Happened(response),
            Says::Nothing => Finding::Unclear,
            _ if matches!(trust, Trust::Denied) => Finding::Distrusted,
            // A record shows that the probe has a route. Its absence does not.
            Says::Absent if quiet && !finds_control => Finding::Unchecked,
            Says::Refused { is_final: true } if was_delivered_once && !self[id].is_running() => {
                Finding::refused(response)
            }
            // A step that awaits may have got a 202 that was lost, and its work outlives its delivery.
            Says::Refused { is_final: false } if self.plan.steps[id.step].awaits().is_some() => Finding::Unclear,
            _ if !quiet => Finding::Unclear,
            Says::Refused { .. } => Finding::refused(response),
            Says::Absent => Finding::Nothing,
        }
    }

    /// The probe's request, if this action has just succeeded and the run has not gone on yet.
    pub fn probe_of_success(&self, id: CallId) -> Option<Rendered> {
        let call = self.call(id).filter(|call| !id.undo && call.verdict.is_none() && call.response.is_some())?;
        let probe = id.step_in(&self.plan).probe().filter(|_| !call.was_accepted())?;
        probe.render(&self.scope(Some(id), None)).ok()
    }

    /// Whether the probe agrees that such an action happened. `None` where it does not say.
    pub fn probe_agrees(&self, id: CallId, reply: &Reply) -> Option<bool> {
        let Reply::Response { response, .. } = reply else { return None };
        match self.read_probe(id, response) {
            Says::Happened => Some(true),
            Says::Refused { .. } | Says::Absent => Some(false),
            Says::Nothing => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_found_at_any_depth_and_may_have_empty_fields() {
        let is_empty = |text: &str| is_empty_result(&Json::parse(text.as_bytes()).unwrap());
        let nested = |inner: &str| format!("{}{inner}{}", r#"{"data":"#.repeat(60), "}".repeat(60));
        assert!(is_empty(&nested("[]")) && !is_empty(&nested("[1]")));
        assert!(!is_empty(r#"{"id": 0, "items": []}"#) && !is_empty(r#"{"status": "paid", "refunds": []}"#));
    }
}
