//! The calls that a sidecar reports.

use sagamesh_engine::traffic::{Pair, Party};
use sagamesh_wire::{Calls, Identity, ServiceName};

use super::Session;

impl Session {
    pub(super) fn count_calls(&self, reported: Vec<(ServiceName, Calls)>) {
        let (Identity::Account { namespace, name: account }, topology) =
            (&self.workload.identity, self.server.topology())
        else {
            return;
        };
        // Most pods share their namespace's default account, so the Service that one serves tells more.
        let served = topology.served.get(&self.workload.pod).and_then(|all| all.first());
        let name = match (self.gateway(&topology).and(self.gateway_name()), served) {
            (Some(gateway), _) => format!("ApiGateway {}", gateway.name),
            (_, Some(served)) => served.port.service.name.clone(),
            _ => format!("ServiceAccount {account}"),
        };
        let caller = Party { namespace: namespace.clone(), name };
        for (service, calls) in reported.into_iter().filter(|(service, _)| topology.services.contains_key(service)) {
            let callee = Party { namespace: service.namespace, name: service.name };
            self.server.traffic.count(Pair { callee, caller: caller.clone() }, |all| all.add(&calls));
        }
    }
}
