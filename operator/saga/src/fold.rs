//! Folding a history's repeated attempts into counts, so that a call that is retried for days does not make it grow.
//!
//! Within a stretch of nothing but attempts, a call keeps its latest attempt, and the first with each endpoint and kind
//! of outcome. The others changed only its counters, and one record says what those came to.

use std::{
    collections::{HashMap, HashSet},
    mem::{Discriminant, discriminant},
    sync::Arc,
};

use sagamesh_crds::saga::Plan;

use super::{CallId, Event, Outcome, Record, Run, SelectedEndpoint, call::Counters, event::Doubt};

/// One call's attempts in the current stretch. The numbers are places in the history.
#[derive(Default)]
struct Attempts {
    kinds: HashSet<(SelectedEndpoint, Discriminant<Outcome>, Option<Doubt>)>,
    /// The records of the attempt that has not ended.
    open: Vec<usize>,
    /// The latest attempt, if the next one makes it needless.
    repeat: Option<Repeat>,
    /// With how many it stands for.
    folded: Option<(usize, u32)>,
}

struct Repeat {
    records: Vec<usize>,
    end: usize,
    counters: Counters,
}

/// A history that restores the same run. `None` if this one cannot be restored.
pub fn fold(plan: Arc<Plan>, history: &[Record]) -> Option<Vec<Record>> {
    let mut run = Run::restore(plan, history.get(..1)?).ok()?;
    let mut kept = Vec::from_iter(history.iter().cloned().map(Some));
    let (mut stretch, mut last_ended) = (HashMap::<CallId, Attempts>::new(), None);
    for (place, record) in history.iter().enumerate().skip(1) {
        let endpoint =
            if let Event::Ended { call, .. } = record.event { run.call(call)?.in_flight.clone() } else { None };
        run.apply(record)?;
        match &record.event {
            Event::Waiting { call, .. } | Event::Sent { call, request: None, .. } => {
                stretch.entry(*call).or_default().open.push(place)
            }
            Event::Ended {
                call,
                outcome: outcome @ (Outcome::Declined { .. } | Outcome::Unsent { .. } | Outcome::Unknown { .. }),
            } => {
                let attempts = stretch.entry(*call).or_default();
                attempts.fold_repeat(*call, history, &mut kept);
                let records = std::mem::take(&mut attempts.open);
                let is_whole =
                    endpoint.is_none() || records.iter().any(|&at| matches!(history[at].event, Event::Sent { .. }));
                let doubt = if let Outcome::Unknown { kind, .. } = outcome { Some(*kind) } else { None };
                let is_first = attempts.kinds.insert((endpoint.unwrap_or_default(), discriminant(outcome), doubt));
                attempts.repeat =
                    (is_whole && !is_first).then(|| Repeat { records, end: place, counters: run[*call].counters });
                last_ended = Some(*call);
            }
            Event::Excerpt(_) => {
                let repeat = last_ended.and_then(|call| stretch.get_mut(&call)?.repeat.as_mut());
                repeat.into_iter().for_each(|repeat| repeat.records.push(place));
            }
            Event::Folded { call, attempts: count, .. } => {
                let attempts = stretch.entry(*call).or_default();
                (attempts.folded, attempts.repeat) = (Some((place, *count)), None);
            }
            _ => stretch.clear(),
        }
    }
    Some(kept.into_iter().flatten().collect())
}

impl Attempts {
    fn fold_repeat(&mut self, call: CallId, history: &[Record], kept: &mut [Option<Record>]) {
        let Some(Repeat { records, end, counters }) = self.repeat.take() else { return };
        let (earlier, count) = self.folded.unzip();
        records.into_iter().chain(earlier).for_each(|place| kept[place] = None);
        let attempts = count.unwrap_or(0) + 1;
        kept[end] = Some(Record { at: history[end].at, event: Event::Folded { call, attempts, counters } });
        self.folded = Some((end, attempts));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sagamesh_crds::Json;
    use sagamesh_wire::ServiceName;
    use serde_json::json;

    use super::*;
    use crate::{Effect, Input, Reply, Response, Start};

    fn any_input(rng: &mut fastrand::Rng, is_in_doubt: bool) -> Input {
        let response = |status, declines| {
            let response = Response { body: Json::of(&"no"), ..Response::bare(status) };
            Input::Replied(Reply::Response { response, declines, retry_after: None })
        };
        match rng.u8(..7) {
            0 => Input::Replied(Reply::NotDelivered("refused".into())),
            1 => Input::Replied(Reply::TimedOut("slow".into())),
            2 => Input::NoEndpoint("no pod".into()),
            3 => Input::Blocked { why: "the breaker is open".into(), is_timed: true },
            4 if is_in_doubt => response(409, false),
            5 => response(500, false),
            _ => response(429, true),
        }
    }

    #[test]
    fn a_history_that_is_folded_again_and_again_stays_short_and_restores_the_same_calls() {
        let action = json!({"url": "http://svc/a", "idempotent": true});
        let step = json!({"name": "a", "kind": "retriable", "forEach": {"items": "${input}", "maxConcurrent": 2}, "action": action});
        let plan = Arc::new(Plan::read(&json!({"steps": [step]})).unwrap());
        for seed in 0..20 {
            let (mut rng, mut history, mut failures) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
            let mut run = Run::new(plan.clone(), Start::of(Json::of(&[1, 2])), 0);
            for now in (0..400).map(|turn| turn * 600_000) {
                let mut out = Vec::new();
                for (ticket, effect) in run.advance(now, &BTreeSet::new()).effects {
                    let Effect::SelectEndpoint { request, .. } = effect else { panic!("it is only ever resent") };
                    let ledger = rng.bool().then(|| ServiceName::new("shop", "svc"));
                    let endpoint = SelectedEndpoint { ledger, pod: Some(rng.u8(..2).to_string()) };
                    out.push(match any_input(&mut rng, run[ticket.call].is_in_doubt()) {
                        reply @ Input::Replied(_) => {
                            (run.record_intent(ticket, &request, endpoint, now).unwrap(), reply)
                        }
                        unsent => (ticket, unsent),
                    });
                }
                failures += out.len();
                out.into_iter().for_each(|(ticket, input)| run.handle(ticket, input, now));
                history.extend(run.take_unsaved());
                if rng.u8(..30) == 0 {
                    let before = Run::restore(plan.clone(), &history).unwrap();
                    history = fold(plan.clone(), &history).unwrap();
                    let after = Run::restore(plan.clone(), &history).unwrap();
                    for id in before.call_ids() {
                        assert_eq!(format!("{:?}", after[id]), format!("{:?}", before[id]), "seed {seed}");
                    }
                }
            }
            let records = fold(plan.clone(), &history).unwrap().len();
            assert!(failures == 800 && records < 200, "seed {seed}: {records} records");
        }
    }
}
