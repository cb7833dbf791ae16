//! Keeps one sidecar's certificate and configuration current. It is sent only what it uses, and only when that changes.

use std::{collections::HashMap, convert::Infallible, io, sync::Arc, time::Duration};

use sagamesh_wire::{Destination, Policy, Served, Target, ToSidecar};
use tokio::{sync::mpsc, time::MissedTickBehavior};

use super::{Interest, Session};
use crate::authority;

/// More than a sidecar keeps, even with a connection open to each.
const MAX_TARGETS: usize = 32_768;
const MAX_HOST: usize = 253;
/// Certificates expire by the wall clock, which jumps when a machine wakes from sleep. A timer would not notice.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Told {
    served: Option<Vec<Served>>,
    targets: HashMap<Target, Option<Destination>>,
}

impl Session {
    pub(super) async fn publish(
        &self,
        signing_request: &str,
        mut interests: mpsc::Receiver<Interest>,
    ) -> io::Result<Infallible> {
        let (mut topology, mut authority) = (self.server.topology.clone(), self.server.authority.clone());
        let mut told = Told::default();
        topology.mark_changed();
        // So that a pod can tell an absent operator from a broken network, also on its first call.
        for target in self.server.topology().run_api.clone() {
            self.send_destination(target.clone(), self.server.topology().resolve(&self.workload.identity, &target))
                .await?;
        }
        let mut looks = tokio::time::interval(LOOK_AT_CLOCK);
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
                    Ok(()) = topology.changed() => self.tell_changes(&mut told).await?,
                    Some(interest) = interests.recv() => self.note(interest, &mut told).await?,
                }
            }
        }
    }

    async fn note(&self, (target, wanted): Interest, told: &mut Told) -> io::Result<()> {
        if !wanted {
            told.targets.remove(&target);
            return Ok(());
        }
        if told.targets.len() >= MAX_TARGETS {
            return Err(io::Error::other("the sidecar watches too many targets"));
        }
        let destination = self.server.topology().resolve(&self.workload.identity, &target);
        if !matches!(&target, Target::Name { host, .. } if host.len() > MAX_HOST) {
            told.targets.insert(target.clone(), destination.clone());
        }
        self.send_destination(target, destination).await
    }

    async fn send_destination(&self, target: Target, mut destination: Option<Destination>) -> io::Result<()> {
        destination.iter_mut().for_each(|destination| self.adapt(&mut destination.policy));
        self.send(ToSidecar::Resolved { target, destination }).await
    }

    fn adapt(&self, policy: &mut Option<Arc<Policy>>) {
        *policy = policy.take().map(|policy| policy.for_version(self.version));
    }

    async fn tell_changes(&self, told: &mut Told) -> io::Result<()> {
        let topology = self.server.topology();
        // A pod that the topology does not have, yet or any more, is told nothing: an empty list would lift
        // its `allow`.
        if let Some(served) = topology.served.get(&self.workload.pod).filter(|&now| Some(now) != told.served.as_ref()) {
            told.served = Some(served.clone());
            let mut served = served.clone();
            served.iter_mut().for_each(|port| self.adapt(&mut port.policy));
            self.send(ToSidecar::Served(served)).await?;
        }
        for (target, last) in &mut told.targets {
            let destination = topology.resolve(&self.workload.identity, target);
            if destination != *last {
                last.clone_from(&destination);
                self.send_destination(target.clone(), destination).await?;
            }
        }
        Ok(())
    }
}
