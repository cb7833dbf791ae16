//! Finding out what became of a call: from the ledger, from the end of its pods, and from its probe.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use sagamesh_crds::saga::Rendered;
use sagamesh_ledger::{Ledger, entry::Reach};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::{Input, Reply, Trust};
use sagamesh_store::ProbeName;
use sagamesh_wire::{Activity, Backoff, EntryKey, Reading, ServiceName};
use tokio::time::timeout;

use crate::{
    metrics,
    probes::{self, Probes},
    transport::{OutgoingCall, Prepared, Role, Transport},
};

const STORE_RETRY: Backoff = Backoff::from_millis(10, 250);
/// How long the run that is chosen to check a probe waits for it.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// How often an endpoint is selected in search of one pod. The next poll of the probe searches again.
const SELECTIONS: usize = 100;

pub struct Investigator {
    pub ledger: Arc<Ledger>,
    pub probes: Probes,
    pub transport: Arc<dyn Transport>,
}

impl Investigator {
    /// Closes the call's key in the ledger of this Service, and reads what it knows.
    pub async fn investigate(
        &self,
        call: OutgoingCall,
        ledger: Option<ServiceName>,
        pods: Vec<Option<String>>,
        is_overdue: bool,
    ) -> Input {
        // Asked first: a pod that had ended before the ledger was read can add nothing to it.
        let pods_ended = pods.iter().all(|pod| pod.as_ref().is_some_and(|uid| self.transport.pod_has_ended(uid)));
        let reach = if pods_ended || is_overdue { Reach::All } else { Reach::InDoubt };
        let reading = match ledger {
            Some(service) => self.close(&call, service, reach).await,
            None => Reading::default(),
        };
        match self.transport.decode(&call.run, call.spec(), reading).await {
            Some(reading) => Input::Investigated { reading, pods_ended },
            // As if the record had yet to come, so that the run looks again.
            None => {
                let reading = Reading { doubt: true, activity: Activity::Awaited, ..Reading::default() };
                Input::Investigated { reading, pods_ended: false }
            }
        }
    }

    async fn close(&self, call: &OutgoingCall, service: ServiceName, reach: Reach) -> Reading {
        let entry = call.ledger_entry(service);
        let mut failures = 0;
        loop {
            let reading = match entry.key {
                EntryKey::Saga(_) => self.ledger.close(&entry, &call.run, reach).await,
                // The key is its caller's, who may still repeat it, and the response is for the caller alone.
                EntryKey::Client { .. } => {
                    self.ledger.read(&entry, reach).await.map(|reading| Reading { response: None, ..reading })
                }
            };
            match reading {
                Ok(reading) => return reading,
                Err(error) => metrics::store_failed(&error),
            }
            failures += 1;
            STORE_RETRY.sleep(failures).await;
        }
    }

    pub async fn probe(&self, call: OutgoingCall, request: Rendered, quiet: bool) -> Input {
        let control = self.probes.control(probe_name(&call)).await;
        let call = OutgoingCall { role: Role::Probe, ..call };
        let (address, reply) = match self.transport.clone().prepare(call.clone(), &request, false).await {
            Ok(Prepared { address, send, .. }) => (address, send.await),
            Err(error) => (None, Reply::NotDelivered(error.to_string())),
        };
        let may_be_no = matches!(&reply, Reply::Response { response, .. } if response.status == 404 || call.spec().reject_when.is_some());
        let trust = match control {
            Ok(control) if quiet && may_be_no => {
                self.send_to(address, call, control).await.map_or(Trust::Unchecked, Trust::Control)
            }
            Ok(_) => Trust::Unchecked,
            Err(trust) => trust,
        };
        Input::Probed { reply, quiet, trust }
    }

    /// During a rollout, one pod may have the probe's route while another has lost it.
    async fn send_to(&self, address: Option<SocketAddr>, call: OutgoingCall, request: Rendered) -> Option<Reply> {
        for _ in 0..SELECTIONS {
            let prepared = self.transport.clone().prepare(call.clone(), &request, false).await.ok()?;
            if prepared.address == address {
                return Some(prepared.send.await);
            }
        }
        None
    }

    /// Asks the probe about an action that has just succeeded.
    pub async fn check_probe(&self, call: OutgoingCall, request: &Rendered) -> Option<Reply> {
        let ask = async {
            let prepared =
                self.transport.clone().prepare(OutgoingCall { role: Role::Probe, ..call }, request, false).await;
            Some(prepared.ok()?.send.await)
        };
        timeout(CHECK_TIMEOUT, ask).await.ok()?
    }
}

pub fn probe_name(call: &OutgoingCall) -> ProbeName {
    probes::name(&call.run.namespace, &call.run.saga, call.step())
}
