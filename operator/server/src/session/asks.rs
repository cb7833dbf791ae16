//! A sidecar's questions to the ledger, and whether it may ask them.

use sagamesh_engine::Error;
use sagamesh_sidecar::wire::{Ask, Caller, Digest, Enqueue, EntryId, EntryKey, Fallback, Identity, Reply, ServiceName};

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
            Ask::Claim { entry, .. } => serves(&entry.service),
            // A pod that has left its Service still has to report on what it was given.
            Ask::Renew { entry, .. } | Ask::Record { entry, .. } => {
                matches!(&self.workload.identity, Identity::Account { namespace, .. } if *namespace == entry.service.namespace)
                    || serves(&entry.service)
            }
            Ask::Inspect { .. } | Ask::Identify(_) => true,
            Ask::Divert { service, to, .. } => {
                let policies =
                    topology.services.get(service).into_iter().flat_map(|it| &it.ports).flat_map(|it| &it.policy);
                policies
                    .flat_map(|policy| policy.all_rules())
                    .any(|rules| rules.fallback == Some(Fallback::Service(to.clone())))
            }
            Ask::Enqueue(Enqueue { port, parcel, .. }) => {
                let policy = topology.destination(port).and_then(|destination| destination.policy.as_ref());
                let path = parcel.path.split('?').next().unwrap_or_default();
                let rules = policy.zip(parcel.method.parse().ok()).map(|(policy, method)| policy.rules(&method, path));
                rules.is_some_and(|rules| rules.fallback == Some(Fallback::Enqueue))
            }
        }
    }

    async fn carry_out(&self, ask: Ask) -> Result<Reply, Error> {
        let (engine, ledger) = (&self.server.engine, &self.server.engine.ledger);
        Ok(match ask {
            Ask::Claim { entry, claim } => Reply::Decision(ledger.claim(&entry, claim).await?),
            Ask::Renew { entry, claim } => {
                ledger.renew(&entry, claim).await.map(|()| Reply::Recorded { replays: false })?
            }
            Ask::Record { entry, claim, ending, ttl } => {
                Reply::Recorded { replays: engine.record(&entry, claim, ending, ttl).await? }
            }
            Ask::Inspect { service, key } => Reply::NoEffect(ledger.had_no_effect(&self.own(service, key)).await?),
            Ask::Divert { service, key, to, ttl } => {
                Reply::NoEffect(ledger.divert(&self.own(service, key), to, ttl).await?)
            }
            Ask::Enqueue(request) => {
                let run = engine.enqueue(&self.workload.identity, request).await?;
                Reply::Enqueued { location: format!("{}{}", self.server.api_url, location(&run)) }
            }
            Ask::Identify(address) => Reply::Identity(self.server.topology().identities.get(&address).cloned()),
        })
    }

    fn own(&self, service: ServiceName, key: Digest) -> EntryId {
        EntryId { service, key: EntryKey::Client { caller: Caller::Known(self.workload.identity.clone()), key } }
    }
}
