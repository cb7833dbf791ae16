//! A Service as its caller's sidecar sees it: the operator's word, and what the sidecar has learned by calling.

use std::{collections::HashMap, sync::Arc};

use http::Method;
use parking_lot::{Mutex, RwLock};
use sagamesh_net::rejection::Rejection;
use sagamesh_wire::{Calls, Destination, Endpoint, Policy, Protocol, Rules};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Connector, balance::Peer, budget::Budget, bulkhead::Bulkhead};
use crate::{link::Outage, metrics::Traffic};

const FAILOVERS: usize = 3;

pub struct Upstream {
    view: RwLock<Arc<View>>,
}

/// The Service at one moment.
pub struct View {
    pub destination: Arc<Destination>,
    pub(super) peers: Vec<Arc<Peer>>,
    /// At the destination's plain address.
    pub(super) plain: Option<Arc<Peer>>,
    pub(super) has_sidecars: bool,
    pub(super) limits: Arc<Limits>,
    pub(super) traffic: Arc<Traffic>,
}

/// By the scope of the section that each belongs to.
pub(super) struct Limits {
    pub budgets: Vec<Mutex<Budget>>,
    bulkheads: Vec<Option<Bulkhead>>,
}

impl Upstream {
    pub fn new(destination: Arc<Destination>, connector: &Connector) -> Self {
        Self { view: RwLock::new(Arc::new(View::new(destination, None, connector))) }
    }

    pub fn update(&self, destination: Arc<Destination>, connector: &Connector) {
        let mut view = self.view.write();
        if view.destination != destination {
            *view = Arc::new(View::new(destination, Some(&view), connector));
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }
}

impl View {
    /// Connections, breakers and budgets carry over from the view before, unless the policy has changed.
    fn new(destination: Arc<Destination>, before: Option<&Self>, connector: &Connector) -> Self {
        let traffic = before
            .map_or_else(|| Traffic::outbound(&destination.port.service).into(), |earlier| earlier.traffic.clone());
        let before = before.filter(|before| {
            before.destination.policy == destination.policy && before.destination.protocol == destination.protocol
        });
        let known: HashMap<_, _> =
            before.iter().flat_map(|earlier| &earlier.peers).map(|peer| (peer.endpoint.address, peer)).collect();
        let peers = destination.endpoints.iter().map(|endpoint| match known.get(&endpoint.address) {
            Some(&peer) if peer.endpoint == *endpoint => peer.clone(),
            _ => Arc::new(Peer::new(endpoint.clone(), &destination, &traffic, connector)),
        });
        let plain = destination.plain.map(|address| match before.and_then(|earlier| earlier.plain.as_ref()) {
            Some(peer) if peer.endpoint.address == address => peer.clone(),
            _ => Arc::new(Peer::new(Endpoint { address, pod: None, sidecar: None }, &destination, &traffic, connector)),
        });
        Self {
            peers: peers.collect(),
            plain,
            has_sidecars: destination.endpoints.iter().any(|endpoint| endpoint.sidecar.is_some()),
            limits: before
                .map_or_else(|| Limits::new(destination.policy.as_deref()).into(), |earlier| earlier.limits.clone()),
            traffic,
            destination,
        }
    }

    pub fn take_unreported_calls(&self) -> Option<Calls> {
        self.traffic.take_unreported()
    }

    pub fn rules(&self, method: &Method, path: &str) -> &Rules {
        self.destination.policy.as_ref().map_or(const { &Rules::NONE }, |policy| policy.rules(method, path))
    }

    /// Whether a keyed call can be sent where the ledger will see it.
    pub fn has_ledger(&self) -> bool {
        self.has_sidecars && self.destination.protocol == Protocol::Http
    }

    /// Whether any call needs the caller's certificate.
    pub(super) fn needs_identity(&self) -> bool {
        let mut all_rules = self.destination.policy.iter().flat_map(|policy| policy.all_rules());
        self.destination.is_run_api || all_rules.any(|rules| rules.allow.is_some())
    }

    pub(super) fn call_needs_identity(&self, method: &Method, path: &str) -> bool {
        let mut readings = self.destination.policy.iter().flat_map(|policy| policy.readings(method, path));
        self.destination.is_run_api || readings.any(|rules| rules.allow.is_some())
    }

    /// How many places are tried at once, while each of them provably got nothing.
    pub(super) fn failovers(&self, outage: Option<Outage>) -> usize {
        FAILOVERS.min(self.peers.len() + usize::from(outage.is_some() && self.plain.is_some()))
    }

    /// Takes a place in the bulkhead, if the rules have one.
    pub async fn enter(&self, rules: &Rules) -> Result<Option<OwnedSemaphorePermit>, Rejection> {
        match rules.bulkhead.and_then(|rule| self.limits.bulkheads[rule.scope].as_ref()) {
            Some(bulkhead) => bulkhead.enter().await.map(Some),
            None => Ok(None),
        }
    }
}

impl Limits {
    fn new(policy: Option<&Policy>) -> Self {
        let scopes = || policy.into_iter().flat_map(Policy::all_rules);
        Self {
            budgets: scopes().map(|_| Mutex::new(Budget::new(Instant::now()))).collect(),
            bulkheads: scopes().map(|rules| rules.bulkhead.map(Bulkhead::new)).collect(),
        }
    }
}
