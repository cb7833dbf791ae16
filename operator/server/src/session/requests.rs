//! A sidecar's questions to the ledger, and whether it may ask them.

use sagamesh_engine::Error;
use sagamesh_net::{frames::MAX_MESSAGE, http::key};
use sagamesh_sidecar::inbound::Principal;
use sagamesh_wire::{
    Caller, Digest, Enqueue, EntryId, EntryKey, Fallback, Identity, Keys, OperatorReply, OperatorRequest, Policy,
    ServiceName,
};

use super::Session;
use crate::api::{Access, location};

impl Session {
    pub(super) async fn respond(&self, request: OperatorRequest) -> OperatorReply {
        if !self.may(&request) {
            return OperatorReply::Forbidden(
                "this pod does not serve the Service, or its policy does not provide for this".into(),
            );
        }
        let is_record = matches!(request, OperatorRequest::Record { .. });
        self.carry_out(request).await.unwrap_or_else(|error| match error {
            // Its run is set aside, and will want it once it is retried.
            Error::Conflict(why) if is_record => OperatorReply::Unavailable(why),
            Error::Store(error) => OperatorReply::Unavailable(format!("the store failed: {error}")),
            Error::Memory => OperatorReply::Unavailable(error.to_string()),
            refusal => OperatorReply::Forbidden(refusal.to_string()),
        })
    }

    fn may(&self, request: &OperatorRequest) -> bool {
        let topology = self.server.topology();
        let serves = |service: &ServiceName| {
            topology
                .served
                .get(&self.workload.pod)
                .is_some_and(|all| all.iter().any(|served| served.port.service == *service))
        };
        match request {
            OperatorRequest::Claim { entry, .. } => {
                // A gateway keeps its clients' keys under its own name.
                let is_own =
                    || self.workload.identity == Identity::account(&entry.service.namespace, &entry.service.name);
                serves(&entry.service) || (is_own() && self.gateway(&topology).is_some())
            }
            OperatorRequest::Runs(_) => self.gateway(&topology).is_some(),
            // A pod that has left its Service still has to report on what it was given.
            OperatorRequest::Renew { entry, .. } | OperatorRequest::Record { entry, .. } => {
                let Identity::Account { namespace, .. } = &self.workload.identity else { return false };
                *namespace == entry.service.namespace || serves(&entry.service)
            }
            OperatorRequest::Inspect { .. } | OperatorRequest::Identify(_) => true,
            OperatorRequest::Divert { service, to, .. } => {
                let policies = topology
                    .services
                    .get(service)
                    .into_iter()
                    .flat_map(|service| &service.ports)
                    .flat_map(|port| &port.policy);
                policies
                    .flat_map(|policy| policy.all_rules())
                    .any(|rules| rules.fallback == Some(Fallback::Service(to.clone())))
            }
            OperatorRequest::Enqueue(enqueue) => {
                let policy = topology.destination(&enqueue.port).and_then(|destination| destination.policy.as_ref());
                policy.is_some_and(|policy| self.may_enqueue(policy, enqueue))
            }
        }
    }

    /// What the receiving sidecar would refuse must not be accepted for later.
    fn may_enqueue(&self, policy: &Policy, Enqueue { parcel, key, .. }: &Enqueue) -> bool {
        let (Ok(method), Some(path)) = (parcel.method.parse(), parcel.path.split('?').next()) else { return false };
        let (rules, caller) = (policy.rules(&method, path), Caller::Known(self.workload.identity.clone()));
        let needs_key =
            key::applies_to(&method) && rules.idempotency.as_ref().is_some_and(|rule| rule.keys == Keys::Required);
        let principal = Principal::new(&caller, &http::HeaderMap::new());
        rules.fallback == Some(Fallback::Enqueue)
            && method == http::Method::POST
            && (key.is_some() || !needs_key)
            && policy.readings(&method, path).into_iter().all(|rules| principal.may(rules))
    }

    async fn carry_out(&self, request: OperatorRequest) -> Result<OperatorReply, Error> {
        let (runs, ledger) = (&self.server.runs, &self.server.ledger);
        Ok(match request {
            OperatorRequest::Claim { entry, claim } => OperatorReply::Decision(ledger.claim(&entry, claim).await?),
            OperatorRequest::Renew { entry, claim } => {
                ledger.renew(&entry, claim).await.map(|()| OperatorReply::Recorded { replays: false })?
            }
            OperatorRequest::Record { entry, claim, ending, ttl } => {
                OperatorReply::Recorded { replays: runs.record(&entry, claim, ending, ttl).await? }
            }
            OperatorRequest::Inspect { service, key } => {
                OperatorReply::NoEffect(ledger.had_no_effect(&self.own(service, key)).await?)
            }
            OperatorRequest::Divert { service, key, to, ttl } => {
                OperatorReply::NoEffect(ledger.divert(&self.own(service, key), to, ttl).await?)
            }
            OperatorRequest::Enqueue(enqueue) => {
                let run = Box::pin(runs.enqueue(&self.workload.identity, enqueue)).await?;
                OperatorReply::Enqueued { location: format!("{}{}", self.server.api_url, location(&run)) }
            }
            OperatorRequest::Runs(parcel) => {
                let pod = Access::Pod(self.workload.identity.clone());
                OperatorReply::Response(Box::pin(self.server.respond_as(pod, parcel, MAX_MESSAGE / 2)).await?)
            }
            OperatorRequest::Identify(address) => {
                OperatorReply::Identity(self.server.topology().identities.get(&address).cloned())
            }
        })
    }

    fn own(&self, service: ServiceName, key: Digest) -> EntryId {
        EntryId { service, key: EntryKey::Client { caller: Caller::Known(self.workload.identity.clone()), key } }
    }
}
