//! The breakers that sidecars report as open. Each replica hears from its own sidecars, and tells the others through
//! the store. They are shown to people, and decide nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sagamesh_sidecar::wire::{Destination, Identity, OpenBreaker};
use serde::{Deserialize, Serialize};

use crate::Server;

const SHARE_EVERY: Duration = Duration::from_secs(2);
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
            && destination.endpoints.iter().any(|it| it.address == self.breaker.endpoint)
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

    fn own(&self) -> Vec<Reported> {
        self.0.lock().values().flatten().take(MAX_SHARED).cloned().collect()
    }
}

impl Server {
    /// Of all replicas' sidecars.
    pub async fn open_breakers(&self) -> sagamesh_store::Result<Vec<Reported>> {
        let notices = self.engine.store.other_replicas().await?.notices;
        let others = notices.iter().flat_map(|notice| serde_json::from_str::<Vec<_>>(notice).unwrap_or_default());
        Ok(self.breakers.own().into_iter().chain(others).collect())
    }

    pub(crate) async fn share_breakers(self: Arc<Self>) {
        loop {
            // The engine reports a store that fails.
            drop(self.engine.store.post_notice(serde_json::json!(self.breakers.own()).to_string()).await);
            tokio::time::sleep(SHARE_EVERY).await;
        }
    }
}
