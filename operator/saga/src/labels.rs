//! What a run is found and grouped by: its labels, and the cause that it is stuck for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use sagamesh_crds::{Json, saga::Sensitive, template::Template};

use super::{
    Event, Record, Run, Stuck,
    command::{ABANDONED, CANCELLED},
};

/// In characters. A longer value is cut.
pub const MAX_LABEL: usize = 256;
const MAX_CAUSE: usize = 200;

/// An event is found by its key, and by its id if it has none.
fn label_of(event: &Json) -> Option<(String, String)> {
    let text = |attribute| Some(format!("{:.MAX_LABEL$}", event.get(attribute)?.as_scalar()?));
    text("partitionkey").map(|key| ("key".into(), key)).or_else(|| Some(("id".into(), text("id")?)))
}

impl Run {
    /// A label is absent for as long as its value cannot be worked out. To label each event would slow all of them down,
    /// so only one that needs a person has any.
    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        if self.plan.is_delivery() && (self.stuck.is_some() || self.is_unconfirmed()) {
            let kind = self.start.input.get("type").and_then(Json::as_scalar);
            let kind = kind.map(|kind| ("type".into(), format!("{kind:.MAX_LABEL$}")));
            return kind.into_iter().chain(label_of(&self.start.input)).collect();
        }
        if self.plan.labels.is_empty() || self.is_erased {
            return BTreeMap::new();
        }
        let (scope, sensitive) = (self.scope(None, None), self.secrets.paths.in_scope(&self.plan, None));
        let label = |(name, value): &(String, Template)| {
            let text = value
                .text(&scope)
                .ok()
                .filter(|text| !text.is_empty() && !sensitive.is_read_by(value.expressions()))?;
            let may_echo = self.is_sensitive() && Sensitive::received().is_read_by(value.expressions());
            let received = if may_echo { Sensitive::whole() } else { Sensitive::default() };
            let masked = self.secrets.mask_sure_echoes(&received, &Json::of(&text));
            Some((name.clone(), format!("{:.MAX_LABEL$}", masked.as_scalar()?)))
        };
        self.plan.labels.iter().filter_map(label).collect()
    }

    /// The labels that a failed delivery would have, of an event that this run has tracked.
    pub fn labels_of_events(&self, history: &[Record]) -> BTreeSet<(String, String)> {
        let label = |record: &Record| match &record.event {
            Event::Correlated { event, .. } => label_of(event.as_ref()?),
            _ => None,
        };
        history.iter().filter_map(label).collect()
    }
}

/// A reason without what may quote the run's data: an expression's error, or a person's note.
pub fn without_values(reason: &str) -> &str {
    let before_note =
        [CANCELLED, ABANDONED].into_iter().filter_map(|words| Some(reason.find(&format!("{words}: "))? + words.len()));
    let before_error = reason.match_indices('`').nth(1).map(|(at, _)| at + 1);
    &reason[..before_note.chain(before_error).min().unwrap_or(reason.len())]
}

impl Stuck {
    /// Its reason without what tells one run from the next: items, children's ids, addresses and values.
    pub fn cause(&self) -> String {
        if let Some(step) = self.step.as_ref().filter(|_| self.reason.starts_with("its child, ")) {
            return format!("the child of step {step} needs a person");
        }
        let reason = without_values(&self.reason);
        let reason = match reason.split_once(" (item ") {
            Some((before, rest)) => format!("{before}{}", rest.split_once(')').map_or("", |(_, after)| after)),
            None => reason.into(),
        };
        let general = |word: &str| match word.trim_end_matches([':', ',', ';']) {
            address if address.parse::<SocketAddr>().is_ok() => word.replace(address, "a pod"),
            _ => word.replace(char::is_control, " "),
        };
        let step = self.step.as_ref().filter(|step| !reason.contains(*step)).map(|step| format!(" in step {step}"));
        format!("{:.MAX_CAUSE$}{}", Vec::from_iter(reason.split(' ').map(general)).join(" "), step.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_the_same_for_runs_that_are_stuck_alike() {
        for (reason, cause) in [
            ("step pay (item 3) was rejected: 404", "step pay was rejected: 404"),
            (
                "no progress for 10m in step pay; last: 10.0.0.7:80: refused",
                "no progress for 10m in step pay; last: a pod: refused",
            ),
            ("step pay cannot be sent: `int(input.n)`: \"7a\" is no number", "step pay cannot be sent: `int(input.n)`"),
            ("its child, run 8812.pay.x of charge, is stuck: late-effect", "the child of step pay needs a person"),
            ("late-effect", "late-effect in step pay"),
        ] {
            let stuck = Stuck { since: Default::default(), step: Some("pay".into()), reason: reason.into() };
            assert_eq!(stuck.cause(), cause);
        }
    }
}
