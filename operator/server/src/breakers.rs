//! The breakers that this replica's sidecars report as open.

use std::collections::HashMap;

use parking_lot::Mutex;
use sagamesh_wire::{Destination, Identity, OpenBreaker};
use serde::{Deserialize, Serialize};

/// How many one replica passes on.
const MAX_SHARED: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    pub breaker: OpenBreaker,
    pub caller: Identity,
}

impl Reported {
    pub fn is_of(&self, destination: &Destination) -> bool {
        self.breaker.port == destination.port
            && destination.endpoints.iter().any(|endpoint| endpoint.address == self.breaker.endpoint)
    }
}

/// By stream.
#[derive(Default)]
pub(crate) struct Breakers(Mutex<HashMap<u64, Vec<Reported>>>);

impl Breakers {
    pub fn set(&self, stream: u64, caller: &Identity, open: Vec<OpenBreaker>) {
        let reported = |breaker| Reported { breaker, caller: caller.clone() };
        match Vec::from_iter(open.into_iter().take(OpenBreaker::MAX).map(reported)) {
            none if none.is_empty() => self.0.lock().remove(&stream),
            some => self.0.lock().insert(stream, some),
        };
    }

    pub fn own(&self) -> Vec<Reported> {
        self.0.lock().values().flatten().take(MAX_SHARED).cloned().collect()
    }
}
