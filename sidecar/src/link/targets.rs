//! The targets that this pod has dialled, and where each of them leads.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use sagamesh_net::{
    dial::Dial,
    pool::{IDLE_AT_SERVICE, Pool},
};
use sagamesh_wire::{Calls, Destination, EndpointChange, OpenBreaker, ServiceName, ServicePort, Target, ToOperator};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::outbound::{Connector, Upstream, View};

/// Past this many, the unused target that was dialled longest ago is forgotten.
const CAPACITY: usize = 4096;
/// A Service is remembered for the day that the operator is away. Any other address is forgotten after this long.
const STRANGER_TTL: Duration = Duration::from_mins(5);

pub struct WatchedTarget {
    pub target: Target,
    state: watch::Sender<State>,
    direct: OnceLock<Pool>,
}

enum State {
    Unknown,
    Outside,
    /// With what the operator last said of this target. Another name of the same Service may have heard something newer.
    Service(Arc<Upstream>, Arc<Destination>),
}

impl WatchedTarget {
    /// `None` for a target that is outside the mesh, or not known yet.
    pub fn upstream(&self) -> Option<Arc<Upstream>> {
        match &*self.state.borrow() {
            State::Service(upstream, _) => Some(upstream.clone()),
            State::Unknown | State::Outside => None,
        }
    }

    pub fn is_service(&self) -> bool {
        matches!(*self.state.borrow(), State::Service(..))
    }

    fn destination(&self) -> Option<Arc<Destination>> {
        if let State::Service(_, destination) = &*self.state.borrow() { Some(destination.clone()) } else { None }
    }

    /// Straight to what was dialled.
    pub fn direct(&self) -> &Pool {
        self.direct.get_or_init(|| Pool::new(Dial::direct(self.target.clone()), IDLE_AT_SERVICE))
    }

    pub fn is_resolved(&self) -> bool {
        !matches!(*self.state.borrow(), State::Unknown)
    }

    pub async fn resolved(&self) {
        drop(self.state.subscribe().wait_for(|state| !matches!(state, State::Unknown)).await);
    }
}

type UpstreamKey = (ServicePort, Option<std::net::SocketAddr>);

pub struct WatchedTargets {
    connector: Connector,
    by_target: Mutex<HashMap<Target, (Arc<WatchedTarget>, Instant)>>,
    /// Two names of one Service share its breakers and budgets.
    upstreams: Mutex<HashMap<UpstreamKey, Weak<Upstream>>>,
    pub added: Notify,
}

impl WatchedTargets {
    pub fn new(connector: Connector) -> Self {
        Self { connector, by_target: Mutex::default(), upstreams: Mutex::default(), added: Notify::new() }
    }

    pub fn get(&self, target: &Target) -> Arc<WatchedTarget> {
        let mut by_target = self.by_target.lock();
        if let Some((watched, dialled)) = by_target.get_mut(target) {
            *dialled = Instant::now();
            return watched.clone();
        }
        if by_target.len() >= CAPACITY {
            let unused = by_target.values().filter(|(watched, _)| Arc::strong_count(watched) == 1);
            let victim = unused.min_by_key(|(watched, dialled)| (watched.is_service(), *dialled));
            if let Some(victim) = victim.map(|(watched, _)| watched.target.clone()) {
                by_target.remove(&victim);
            }
        }
        let state = watch::Sender::new(State::Unknown);
        let watched = Arc::new(WatchedTarget { target: target.clone(), state, direct: OnceLock::new() });
        by_target.insert(target.clone(), (watched.clone(), Instant::now()));
        self.added.notify_one();
        watched
    }

    pub fn resolve(&self, target: &Target, destination: Option<Arc<Destination>>) {
        let Some((watched, _)) = self.by_target.lock().get(target).cloned() else { return };
        let service = |found: Arc<Destination>| State::Service(self.upstream(found.clone()), found);
        watched.state.send_replace(destination.map_or(State::Outside, service));
    }

    /// A target that was forgotten and dialled again is passed over, since it is asked for anew.
    pub fn change_endpoints(&self, target: &Target, change: &EndpointChange) {
        let known = self.by_target.lock().get(target).and_then(|(watched, _)| watched.destination());
        if let Some(old) = known {
            self.resolve(target, Some(change.apply(&old).into()));
        }
    }

    fn upstream(&self, destination: Arc<Destination>) -> Arc<Upstream> {
        let mut upstreams = self.upstreams.lock();
        let key = (destination.port.clone(), destination.pinned);
        if let Some(upstream) = upstreams.get(&key).and_then(Weak::upgrade) {
            upstream.update(destination, &self.connector);
            return upstream;
        }
        upstreams.retain(|_, upstream| upstream.strong_count() > 0);
        let upstream = Arc::new(Upstream::new(destination, &self.connector));
        upstreams.insert(key, Arc::downgrade(&upstream));
        upstream
    }

    /// The first messages of a stream, which ask only for what has changed since the last one. The run API's destinations
    /// come unasked, so those might be others by the time that these are read.
    pub fn resume(&self, told: &mut HashSet<Target>) -> Vec<ToOperator> {
        let mut messages = Vec::new();
        for (target, destination) in self.destinations().into_iter().filter(|(_, known)| !known.is_run_api) {
            told.insert(target.clone());
            messages.extend([ToOperator::Knows(target.clone(), destination.digest()), ToOperator::Watch(target)]);
        }
        messages
    }

    /// Forgets stale targets, and gives the messages that turn `watched` into the targets that are left.
    pub fn reconcile(&self, told: &mut HashSet<Target>) -> Vec<ToOperator> {
        let mut by_target = self.by_target.lock();
        by_target.retain(|_, (watched, dialled)| {
            dialled.elapsed() < STRANGER_TTL || Arc::strong_count(watched) > 1 || watched.is_service()
        });
        let mut messages: Vec<_> =
            told.extract_if(|target| !by_target.contains_key(target)).map(ToOperator::Unwatch).collect();
        for (target, (watched, _)) in by_target.iter() {
            if !told.contains(target) || !watched.is_resolved() {
                told.insert(target.clone());
                messages.push(ToOperator::Watch(target.clone()));
            }
        }
        messages
    }

    fn views(&self) -> Vec<Arc<View>> {
        self.upstreams.lock().values().filter_map(|upstream| Some(upstream.upgrade()?.view())).collect()
    }

    pub fn take_unreported_calls(&self) -> Vec<(ServiceName, Calls)> {
        let calls =
            |view: Arc<View>| view.take_unreported_calls().map(|calls| (view.destination.port.service.clone(), calls));
        self.views().into_iter().filter_map(calls).collect()
    }

    pub fn open_breakers(&self) -> Vec<OpenBreaker> {
        let views = self.views();
        let open: BTreeSet<_> = views.iter().flat_map(|view| view.open_breakers()).collect();
        open.into_iter().take(OpenBreaker::MAX).collect()
    }

    pub fn destinations(&self) -> Vec<(Target, Arc<Destination>)> {
        let known = |(watched, _): &(Arc<WatchedTarget>, _)| Some((watched.target.clone(), watched.destination()?));
        self.by_target.lock().values().filter_map(known).collect()
    }
}

#[cfg(test)]
mod tests {
    use sagamesh_net::tls::Credentials;
    use sagamesh_wire::{Endpoint, Protocol};

    use super::*;

    fn on_ports(ports: &[u16]) -> Arc<Destination> {
        let endpoint = |&port: &u16| Endpoint { address: ([127, 0, 0, 1], port).into(), pod: None, sidecar: None };
        let port = ServicePort { service: ServiceName::new("shop", "pay"), port: 80 };
        Destination::new(port, Protocol::Http, ports.iter().map(endpoint).collect(), None).into()
    }

    #[test]
    fn a_change_builds_on_what_its_own_target_was_told() {
        let targets = WatchedTargets::new(Connector::new(Credentials::generate().unwrap()));
        let [ahead, behind, unresolved] =
            ["pay", "pay.shop", "pay.shop.svc"].map(|host| targets.get(&Target::new(host, 80)));
        let [first, second, third] = [&[1, 2][..], &[2, 3], &[1, 2, 4]].map(on_ports);
        targets.resolve(&behind.target, Some(first.clone()));
        targets.resolve(&ahead.target, Some(third));
        let change = EndpointChange::between(&first, &second).unwrap();
        targets.change_endpoints(&behind.target, &change);
        targets.change_endpoints(&unresolved.target, &change);
        assert_eq!(behind.upstream().unwrap().view().destination, second);
        assert!(!unresolved.is_resolved());
    }
}
