//! What an attempt over HTTP leaves for people: a count on the Services page, and a log line if it failed.

use std::time::Duration;

use sagamesh_crds::events::subscription_of;
use sagamesh_saga::Reply;

use super::MeshTransport;
use crate::{
    traffic::{Pair, Party},
    transport::{OutgoingCall, Role},
};

impl MeshTransport {
    pub(super) fn count(&self, call: &OutgoingCall, is_in_mesh: bool, reply: &Reply, took: Duration) {
        let (Some(origin), run) = (call.spec().origin(), &call.run) else { return };
        let (name, namespace) = origin.service().filter(|_| is_in_mesh).unwrap_or((&origin.host, None));
        let callee = Party { namespace: namespace.unwrap_or(&run.namespace).into(), name: name.into() };
        let name = subscription_of(&run.saga)
            .map_or_else(|| format!("Saga {}", run.saga), |name| format!("Subscription {name}"));
        let pair = Pair { callee, caller: Party { namespace: run.namespace.clone(), name } };
        let failure = match reply {
            Reply::Response { response, .. } => {
                (response.status >= 500).then(|| format!("answered {}", response.status))
            }
            Reply::NotDelivered(why) | Reply::Lost(why) | Reply::Spent(why) | Reply::TimedOut(why) => Some(why.clone()),
        };
        if let Some(cause) = &failure
            && let Some(unlogged) = self.failure_lines.admit()
        {
            let caller = format!("{} in {}", pair.caller.name, run.namespace);
            let route = format!("{} of step {}", call.direction(), call.step().name);
            tracing::warn!(caller, service = origin.authority(), route, cause, unlogged, "a call failed");
        }
        self.traffic.count(pair, |calls| {
            calls.note(failure.is_some(), took);
            calls.retries += u64::from(call.role == Role::Own && call.is_retry);
        });
    }
}
