//! A service that always behaves the same, for the tests of one run.

use std::{collections::BTreeSet, ops::Range};

use sagamesh_wire::{Reading, ServiceName, time::Millis};

use crate::{CallId, Effect, Input, Reply, Run, SelectedEndpoint};

pub struct Service {
    /// What the ledger reads, if the service has a sidecar.
    pub ledger: Option<Reading>,
    /// Any other attempt times out.
    pub succeeds: fn(&Run, CallId) -> bool,
}

impl Service {
    pub const SILENT: Self = Self { ledger: None, succeeds: |_, _| false };

    /// Advances the run once a second. Returns how many attempts it made.
    pub fn serve(&self, run: &mut Run, seconds: Range<Millis>) -> usize {
        let mut attempts = 0;
        for now in seconds.map(|second| second * 1000) {
            for (ticket, effect) in run.advance(now, &BTreeSet::new()).effects {
                if let Effect::SelectEndpoint { request, .. } = effect {
                    let reply = match (self.succeeds)(run, ticket.call) {
                        true => Reply::own(200, None),
                        false => Reply::TimedOut("no response".into()),
                    };
                    let ledger = self.ledger.as_ref().map(|_| ServiceName::new("shop", "svc"));
                    let sent =
                        run.record_intent(ticket, &request, SelectedEndpoint { ledger, pod: None }, now).unwrap();
                    run.handle(sent, Input::Replied(reply), now);
                    attempts += 1;
                } else if let Effect::Investigate { .. } = effect {
                    let reading = self.ledger.clone().unwrap_or_default();
                    run.handle(ticket, Input::Investigated { reading, pods_ended: false }, now);
                }
            }
        }
        attempts
    }
}
