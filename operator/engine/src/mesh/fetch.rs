//! Requests that the engine makes for itself, and what it remembers of them.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use http::{Request, header};
use parking_lot::Mutex;
use sagamesh_crds::template::Origin;
use sagamesh_net::{
    body::{Body, Buffered},
    pool::Outgoing,
};
use sagamesh_store::RunName;
use sagamesh_wire::StoredResponse;
use tokio::time::{Instant, timeout_at};

use super::{Error, MeshTransport, destinations::Wanted, request, sending::to_stored, unbounded};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: usize = 4 << 20;
/// A failure is remembered for this long, so that the calls that waited for it do not each ask again.
pub const FAILURE_KEPT_FOR: Duration = Duration::from_secs(1);
const MAX_SLOTS: usize = 1024;

/// Whoever holds it fetches for all.
pub type Slot<V> = Arc<tokio::sync::Mutex<V>>;

pub struct Slots<K, V>(Mutex<HashMap<K, Slot<V>>>);

impl<K, V> Default for Slots<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Default> Slots<K, V> {
    pub fn get(&self, key: K) -> Slot<V> {
        let mut slots = self.0.lock();
        if slots.len() >= MAX_SLOTS && !slots.contains_key(&key) {
            slots.clear();
        }
        slots.entry(key).or_default().clone()
    }
}

impl MeshTransport {
    /// It must change nothing, since it is neither ledgered nor recorded.
    pub(super) async fn fetch(
        &self,
        run: &RunName,
        origin: &Origin,
        mut request: Request<Body>,
    ) -> Result<StoredResponse, Error> {
        let (method, path) = (request.method(), request.uri().path());
        let wanted = Wanted { method, path, may_have_effect: false, needs_sidecar: false, timeout: TIMEOUT };
        let route = self.destinations.select(&run.namespace, origin, wanted).await?;
        request.headers_mut().insert(header::USER_AGENT, request::USER_AGENT);
        if route.has_sidecar() {
            request::name_saga(run, request.headers_mut())?;
        }
        let deadline = Instant::now() + TIMEOUT;
        let (result, _permit) = route.send(&Outgoing::new(request, true, &unbounded()), deadline).await;
        let (head, body) = result.map_err(|rejection| Error::NoResponse(rejection.detail))?.into_parts();
        match timeout_at(deadline, Buffered::read(body, MAX_BODY, &mut unbounded().lease())).await {
            Ok(Ok(whole)) => Ok(to_stored(&head, Some(whole))),
            _ => Err(Error::NoResponse("the response broke off, or is over 4 MiB".into())),
        }
    }
}
