//! A sidecar's questions to the ledger, and whether it may ask them.

use sagamesh_engine::Error;
use sagamesh_net::http::key;
use sagamesh_sidecar::inbound::Visitor;
use sagamesh_wire::{
    Ask, Caller, Digest, Enqueue, EntryId, EntryKey, Fallback, Identity, Keys, Policy, Reply, ServiceName,
};

use super::Session;
use crate::api::location;

impl Session {
    pub(super) async fn answer(&self, ask: Ask) -> Reply {
        if !self.may(&ask) {
            return Reply::Forbidden(
                "this pod does not serve the Service, or its policy does not provide for this".into(),
            );
        }
        self.carry_out(ask).await.unwrap_or_else(|error| match error {
            Error::Store(error) => Reply::Unavailable(format!("the store failed: {error}")),
            refusal => Reply::Forbidden(refusal.to_string()),
        })
    }

    fn may(&self, ask: &Ask) -> bool {
        let topology = self.server.topology();
        let serves = |service: &ServiceName| {
            topology
                .served
                .get(&self.workload.pod)
                .is_some_and(|all| all.iter().any(|served| served.port.service == *service))
        };
        match ask {
            Ask::Claim { entry, .. } => {
                // A gateway keeps its clients' keys under its own name.
                let is_own =
                    || self.workload.identity == Identity::account(&entry.service.namespace, &entry.service.name);
                serves(&entry.service) || (is_own() && self.gateway(&topology).is_some())
            }
            Ask::Runs(_) => self.gateway(&topology).is_some(),
            // A pod that has left its Service still has to report on what it was given.
            Ask::Renew { entry, .. } | Ask::Record { entry, .. } => {
                let Identity::Account { namespace, .. } = &self.workload.identity else { return false };
                *namespace == entry.service.namespace || serves(&entry.service)
            }
            Ask::Inspect { .. } | Ask::Identify(_) => true,
            Ask::Divert { service, to, .. } => {
                let policies =
                    topology.services.get(service).into_iter().flat_map(|it| &it.ports).flat_map(|it| &it.policy);
                policies
                    .flat_map(|policy| policy.all_rules())
                    .any(|rules| rules.fallback == Some(Fallback::Service(to.clone())))
            }
            Ask::Enqueue(request) => {
                let policy = topology.destination(&request.port).and_then(|destination| destination.policy.as_ref());
                policy.is_some_and(|policy| self.may_enqueue(policy, request))
            }
        }
    }

    /// What the receiving sidecar would refuse must not be accepted for later.
    fn may_enqueue(&self, policy: &Policy, Enqueue { parcel, key, .. }: &Enqueue) -> bool {
        let (Ok(method), Some(path)) = (parcel.method.parse(), parcel.path.split('?').next()) else { return false };
        let (rules, caller) = (policy.rules(&method, path), Caller::Known(self.workload.identity.clone()));
        let needs_key =
            key::applies_to(&method) && rules.idempotency.as_ref().is_some_and(|it| it.keys == Keys::Required);
        let visitor = Visitor::new(&caller, &http::HeaderMap::new());
        rules.fallback == Some(Fallback::Enqueue)
            && method == http::Method::POST
            && (key.is_some() || !needs_key)
            && policy.readings(&method, path).into_iter().all(|rules| visitor.may(rules))
    }

    async fn carry_out(&self, ask: Ask) -> Result<Reply, Error> {
        let (runs, ledger) = (&self.server.runs, &self.server.ledger);
        Ok(match ask {
            Ask::Claim { entry, claim } => Reply::Decision(ledger.claim(&entry, claim).await?),
            Ask::Renew { entry, claim } => {
                ledger.renew(&entry, claim).await.map(|()| Reply::Recorded { replays: false })?
            }
            Ask::Record { entry, claim, ending, ttl } => {
                Reply::Recorded { replays: runs.record(&entry, claim, ending, ttl).await? }
            }
            Ask::Inspect { service, key } => Reply::NoEffect(ledger.had_no_effect(&self.own(service, key)).await?),
            Ask::Divert { service, key, to, ttl } => {
                Reply::NoEffect(ledger.divert(&self.own(service, key), to, ttl).await?)
            }
            Ask::Enqueue(request) => {
                let run = Box::pin(runs.enqueue(&self.workload.identity, request)).await?;
                Reply::Enqueued { location: format!("{}{}", self.server.api_url, location(&run)) }
            }
            Ask::Runs(parcel) => {
                Reply::Answer(Box::pin(self.server.answer_as(self.workload.identity.clone(), parcel)).await?)
            }
            Ask::Identify(address) => Reply::Identity(self.server.topology().identities.get(&address).cloned()),
        })
    }

    fn own(&self, service: ServiceName, key: Digest) -> EntryId {
        EntryId { service, key: EntryKey::Client { caller: Caller::Known(self.workload.identity.clone()), key } }
    }
}
