//! Which streams watch what, so that a new topology wakes only those for which something has changed.
//!
//! A destination is shared between its watchers, and is compared with its last state once for all of them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use sagamesh_wire::{Destination, Digest, EndpointChange, Identity, Served, Target};
use tokio::sync::{Notify, watch};

use crate::{Topology, Workload, topology};

/// Of one stream. More than a sidecar keeps, even with a connection open to each.
const MAX_TARGETS: usize = 32_768;
const JOINED: &str = "a stream stays until its watcher is dropped";

#[derive(Debug, thiserror::Error)]
#[error("the sidecar watches too many targets")]
pub struct TooManyTargets;

/// What a stream has yet to be told. It does not grow while the stream is not read, since newer replaces older.
#[derive(Default)]
pub struct Updates {
    pub served: Option<Vec<Served>>,
    pub targets: HashMap<Target, Update>,
}

#[derive(Clone)]
pub struct Update {
    pub destination: Option<Arc<Destination>>,
    /// Set where this leads to it from what the stream was last told.
    pub change: Option<Arc<EndpointChange>>,
}

struct Watched {
    destination: Option<Arc<Destination>>,
    /// Of that destination, once a stream has asked.
    digest: Option<Digest>,
    streams: HashSet<u64>,
}

struct Stream {
    pod: String,
    targets: HashSet<Target>,
    untold: Updates,
    has_updates: Arc<Notify>,
}

impl Stream {
    fn tell(&mut self, target: &Target, mut update: Update) {
        update.change.take_if(|_| self.untold.targets.contains_key(target));
        self.untold.targets.insert(target.clone(), update);
        self.has_updates.notify_one();
    }

    fn tell_served(&mut self, served: &[Served]) {
        self.untold.served = Some(served.into());
        self.has_updates.notify_one();
    }
}

#[derive(Default)]
struct State {
    topology: Arc<Topology>,
    streams: HashMap<u64, Stream>,
    last_stream: u64,
    /// By the target, and who asks.
    watched: HashMap<(Target, Identity), Watched>,
}

pub struct Watches {
    topology: watch::Receiver<Arc<Topology>>,
    state: Mutex<State>,
}

/// One stream's part of the [`Watches`].
pub struct Watcher {
    watches: Arc<Watches>,
    number: u64,
    /// Without a pod's ServiceAccount, so that all pods of a namespace share their targets.
    caller: Identity,
    has_updates: Arc<Notify>,
}

impl Watches {
    pub fn new(topology: watch::Receiver<Arc<Topology>>) -> Arc<Self> {
        Arc::new(Self { topology, state: Mutex::default() })
    }

    pub async fn follow(self: Arc<Self>) {
        topology::follow(self.topology.clone(), |_| self.with_latest(|_| {})).await;
    }

    fn with_latest<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let latest = self.topology.borrow().clone();
        if !Arc::ptr_eq(&latest, &state.topology) {
            state.move_to(latest);
        }
        work(&mut state)
    }

    pub fn join(self: &Arc<Self>, Workload { identity, pod }: &Workload) -> Watcher {
        let caller = match identity {
            Identity::Account { namespace, .. } => Identity::account(namespace, ""),
            Identity::Operator => Identity::Operator,
        };
        let has_updates = Arc::new(Notify::new());
        let mut stream = Stream {
            pod: pod.clone(),
            targets: HashSet::new(),
            untold: Updates::default(),
            has_updates: has_updates.clone(),
        };
        self.with_latest(|state| {
            if let Some(served) = state.topology.served.get(pod) {
                stream.tell_served(served);
            }
            state.last_stream += 1;
            state.streams.insert(state.last_stream, stream);
            Watcher { watches: self.clone(), number: state.last_stream, caller, has_updates }
        })
    }
}

impl State {
    fn move_to(&mut self, topology: Arc<Topology>) {
        let before = std::mem::replace(&mut self.topology, topology);
        for stream in self.streams.values_mut() {
            // A pod that the topology does not have, yet or any more, is told nothing: an empty list would lift its `allow`.
            if let Some(served) = self.topology.served.get(&stream.pod)
                && Some(served) != before.served.get(&stream.pod)
            {
                stream.tell_served(served);
            }
        }
        let mut comparisons = Comparisons::default();
        for ((target, caller), watched) in &mut self.watched {
            let old = std::mem::replace(&mut watched.destination, self.topology.resolve(caller, target));
            if let Some(update) = comparisons.update(old, watched.destination.clone()) {
                watched.digest = None;
                for number in &watched.streams {
                    self.streams.get_mut(number).expect(JOINED).tell(target, update.clone());
                }
            }
        }
    }

    fn leave(&mut self, key: &(Target, Identity), stream: u64) {
        let Some(watched) = self.watched.get_mut(key) else { return };
        watched.streams.remove(&stream);
        if watched.streams.is_empty() {
            self.watched.remove(key);
        }
    }
}

/// Many names and namespaces lead to one destination. These are by the addresses of its two states.
#[derive(Default)]
struct Comparisons(HashMap<[*const Destination; 2], Comparison>);

struct Comparison {
    update: Option<Update>,
    /// So that nothing else gets their addresses.
    _states: [Arc<Destination>; 2],
}

impl Comparisons {
    /// `None` if nothing has changed.
    fn update(&mut self, old: Option<Arc<Destination>>, new: Option<Arc<Destination>>) -> Option<Update> {
        let (old, new) = match (old, new) {
            (None, None) => return None,
            (Some(old), Some(new)) => (old, new),
            (_, destination) => return Some(Update { destination, change: None }),
        };
        let comparison = self.0.entry([&old, &new].map(Arc::as_ptr)).or_insert_with(|| {
            let changed =
                || Update { change: EndpointChange::between(&old, &new).map(Arc::new), destination: Some(new.clone()) };
            Comparison { update: (old != new).then(changed), _states: [old, new] }
        });
        comparison.update.clone()
    }
}

impl Watcher {
    /// The stream is told of the target now, unless `known` is the digest of its destination, and then of each change.
    pub fn watch(&self, target: Target, known: Option<Digest>) -> Result<(), TooManyTargets> {
        self.watches.with_latest(|State { topology, streams, watched, .. }| {
            let own = streams.get_mut(&self.number).expect(JOINED);
            if own.targets.len() >= MAX_TARGETS {
                return Err(TooManyTargets);
            }
            let watched = watched.entry((target.clone(), self.caller.clone())).or_insert_with(|| Watched {
                destination: topology.resolve(&self.caller, &target),
                digest: None,
                streams: HashSet::new(),
            });
            watched.streams.insert(self.number);
            let is_known = known.zip(watched.destination.as_ref()).is_some_and(|(known, destination)| {
                known == *watched.digest.get_or_insert_with(|| destination.digest())
            });
            if !is_known {
                own.tell(&target, Update { destination: watched.destination.clone(), change: None });
            }
            own.targets.insert(target);
            Ok(())
        })
    }

    pub fn unwatch(&self, target: Target) {
        let mut state = self.watches.state.lock();
        let own = state.streams.get_mut(&self.number).expect(JOINED);
        if own.targets.remove(&target) {
            own.untold.targets.remove(&target);
            state.leave(&(target, self.caller.clone()), self.number);
        }
    }

    /// They must all be sent before the next are taken, since a change builds on what came before it.
    pub async fn updates(&self) -> Updates {
        self.has_updates.notified().await;
        // Never half of a topology's changes, or one name of a Service could set back what another has just told.
        std::mem::take(&mut self.watches.state.lock().streams.get_mut(&self.number).expect(JOINED).untold)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut state = self.watches.state.lock();
        for target in state.streams.remove(&self.number).into_iter().flat_map(|stream| stream.targets) {
            state.leave(&(target, self.caller.clone()), self.number);
        }
    }
}

#[cfg(test)]
mod tests;
