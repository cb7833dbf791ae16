//! Keeps one sidecar's certificate and configuration current. It is sent only what it uses, and only when that changes.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use sagamesh_wire::{Destination, Digest, Policy, Target, ToSidecar};
use tokio::time::MissedTickBehavior;

use super::Session;
use crate::{
    authority,
    watches::{Update, Updates, Watcher},
};

const MAX_HOST: usize = 253;
/// Certificates expire by the wall clock, which jumps when a machine wakes from sleep. A timer would not notice.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(1);

impl Session {
    pub(super) async fn publish(&self, signing_request: &str, watcher: &Watcher) -> io::Result<Infallible> {
        // So that a pod can tell an absent operator from a broken network, also on its first call.
        for target in self.server.topology().run_api.clone() {
            let destination = self.server.topology().resolve(&self.workload.identity, &target);
            self.send_destination(target, destination).await?;
        }
        let (mut authority, mut looks) = (self.server.authority.clone(), tokio::time::interval(LOOK_AT_CLOCK));
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let now = authority::now();
            let issued = authority.borrow_and_update().issue(&self.workload.identity, signing_request, now);
            let (certificate, renew_in) = issued.map_err(io::Error::other)?;
            self.send(ToSidecar::Certificate(certificate)).await?;
            let fresh = now..now + renew_in.as_secs();
            loop {
                tokio::select! {
                    _ = looks.tick() => if !fresh.contains(&authority::now()) { break },
                    Ok(()) = authority.changed() => break,
                    updates = watcher.updates() => self.tell(updates).await?,
                }
            }
        }
    }

    pub(super) async fn watch(&self, watcher: &Watcher, target: Target, known: Option<Digest>) -> io::Result<()> {
        if matches!(&target, Target::Name { host, .. } if host.len() > MAX_HOST) {
            return self.send_destination(target, None).await;
        }
        watcher.watch(target, known).map_err(io::Error::other)
    }

    async fn tell(&self, Updates { served, targets }: Updates) -> io::Result<()> {
        if let Some(mut served) = served {
            served.iter_mut().for_each(|port| port.policy = self.adapt(&port.policy));
            self.send(ToSidecar::Served(served)).await?;
        }
        for (target, Update { destination, change }) in targets {
            match change.filter(|_| self.version > 1) {
                Some(change) => self.send(ToSidecar::EndpointsChanged { target, change }).await?,
                None => self.send_destination(target, destination).await?,
            }
        }
        Ok(())
    }

    async fn send_destination(&self, target: Target, mut destination: Option<Arc<Destination>>) -> io::Result<()> {
        if let Some(shared) = &mut destination
            && let policy = self.adapt(&shared.policy)
            && policy.as_ref().map(Arc::as_ptr) != shared.policy.as_ref().map(Arc::as_ptr)
        {
            Arc::make_mut(shared).policy = policy;
        }
        self.send(ToSidecar::Resolved { target, destination }).await
    }

    fn adapt(&self, policy: &Option<Arc<Policy>>) -> Option<Arc<Policy>> {
        policy.clone().map(|policy| policy.for_version(self.version))
    }
}
