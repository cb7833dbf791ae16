//! From a URL's host to an endpoint: a Service's pod, or a listed host outside the cluster.

use std::{fmt::Display, net::SocketAddr, sync::Arc, time::Duration};

use http::{Method, Response};
use sagamesh_crds::template::Origin;
use sagamesh_net::{
    backoff::BackoffExt,
    body::Body,
    dial::{Dial, Stream},
    pool::{Outgoing, Pool},
    rejection::Rejection,
};
use sagamesh_saga::SelectedEndpoint;
use sagamesh_sidecar::{
    link::Link,
    outbound::{Attempt, View, Want},
};
use sagamesh_wire::{Backoff, Protocol, Rules, ServiceName, Target};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{Error, caps::Caps};
use crate::egress::{Egress, Outside};

/// Between tries for an endpoint.
const POLL: Backoff = Backoff::from_millis(10, 250);

/// After this the run is told, so that it can wait in the store.
const WAIT_IN_MEMORY: Duration = Duration::from_secs(1);

pub struct Destinations {
    caps: Caps,
    link: Arc<Link>,
    outside: Outside,
}

pub struct Wanted<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    /// Only such a call is ledgered.
    pub may_have_effect: bool,
    pub needs_sidecar: bool,
    pub timeout: Duration,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and a box would cost every call")]
pub enum Route {
    Outside(Arc<Pool>, OwnedSemaphorePermit),
    Mesh {
        attempt: Attempt,
        /// The Service under which its sidecar will ledger the call.
        ledger: Option<ServiceName>,
        declined_statuses: Vec<u16>,
        /// Its place in the bulkhead, or else under the cap.
        permit: OwnedSemaphorePermit,
    },
}

impl Route {
    pub fn endpoint(&self) -> SelectedEndpoint {
        match self {
            Self::Outside(..) => SelectedEndpoint::default(),
            Self::Mesh { attempt, ledger, .. } => {
                SelectedEndpoint { ledger: ledger.clone(), pod: attempt.endpoint().pod.clone() }
            }
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Outside(..) => None,
            Self::Mesh { attempt, .. } => Some(attempt.endpoint().address),
        }
    }

    /// The permit is to be held until the response has been read.
    pub async fn send(
        self,
        outgoing: &Outgoing,
        deadline: Instant,
    ) -> (Result<Response<Body>, Rejection>, OwnedSemaphorePermit) {
        match self {
            Self::Mesh { attempt, permit, .. } => (attempt.send(outgoing, Some(deadline)).await, permit),
            Self::Outside(pool, permit) => (Box::pin(Outside::send(&pool, outgoing, deadline)).await, permit),
        }
    }

    pub fn has_sidecar(&self) -> bool {
        matches!(self, Self::Mesh { attempt, .. } if attempt.endpoint().sidecar.is_some())
    }
}

impl Destinations {
    pub(crate) fn new(link: Arc<Link>, egress: Egress, calls_per_destination: usize) -> Self {
        Self { caps: Caps::new(calls_per_destination), link, outside: Outside::new(egress) }
    }

    /// A connection for another protocol than HTTP, to anything that a step could call.
    pub async fn tunnel(&self, namespace: &str, origin: Origin) -> Result<Stream, Error> {
        let failed = |cause: &dyn Display| Error::Connect { authority: origin.authority(), cause: cause.to_string() };
        if let Some(connected) = self.outside.connect(&origin).await {
            return connected.map_err(|error| failed(&error));
        }
        let upstream = self.link.watch(&target(namespace, &origin)?).await.upstream();
        let view = upstream.ok_or_else(|| Error::UnknownHost(origin.authority()))?.view();
        let attempt = view.pick(&Rules::NONE, Want::default()).map_err(|rejection| failed(&rejection.detail))?;
        // To the engine every port is HTTP, unless it asks for bytes.
        let dial = Dial::reaching(attempt.endpoint(), &view.destination.port, Protocol::Tcp, &self.link.credentials);
        dial.connect().await.map_err(|error| failed(&error))
    }

    /// An open breaker, a full bulkhead or a Service without pods is waited out for a moment.
    pub(super) async fn select(&self, namespace: &str, origin: &Origin, wanted: Wanted<'_>) -> Result<Route, Error> {
        let deadline = Instant::now() + wanted.timeout.min(WAIT_IN_MEMORY);
        let unavailable = if wanted.timeout > WAIT_IN_MEMORY { Error::StillUnavailable } else { Error::Unavailable };
        let under_cap = async |target: &Target| {
            let capped = |_| Error::Capped { authority: origin.authority(), calls: self.caps.limit };
            timeout_at(deadline, self.caps.enter(target)).await.map_err(capped)
        };
        if let Some(pool) = self.outside.pool(origin) {
            if wanted.needs_sidecar {
                return Err(Error::HostWithoutSidecar);
            }
            return Ok(Route::Outside(pool, under_cap(&Target::new(&origin.host, origin.port)).await?));
        }
        let (target, mut tries) = (target(namespace, origin)?, 0);
        loop {
            let watched = self.link.watch(&target).await;
            let refusal = match watched.upstream() {
                None if watched.is_resolved() => return Err(Error::UnknownHost(origin.authority())),
                None => Error::Unresolved(origin.authority()),
                Some(upstream) => {
                    let view = upstream.view();
                    let permit = match timeout_at(deadline, view.enter(view.rules(wanted.method, wanted.path))).await {
                        Ok(Ok(Some(permit))) => Ok(permit),
                        Ok(Ok(None)) => Ok(under_cap(&target).await?),
                        Ok(Err(_)) | Err(_) => Err(Error::Unavailable("the bulkhead is full".into())),
                    };
                    // The pods may have changed during that wait.
                    match permit.and_then(|permit| select_pod(&upstream.view(), &wanted, permit)) {
                        Ok(route) => return Ok(route),
                        Err(refusal) => refusal,
                    }
                }
            };
            tries += 1;
            timeout_at(deadline, POLL.sleep(tries)).await.map_err(|_| unavailable(refusal.to_string()))?;
        }
    }
}

fn select_pod(view: &View, wanted: &Wanted<'_>, permit: OwnedSemaphorePermit) -> Result<Route, Error> {
    let rules = view.rules(wanted.method, wanted.path);
    let is_ledgered = wanted.may_have_effect && view.has_ledger();
    let attempt = view
        .pick(rules, Want { sidecar: is_ledgered, ..Want::default() })
        .map_err(|rejection| Error::Unavailable(rejection.detail))?;
    if wanted.needs_sidecar && !is_ledgered {
        return Err(Error::PodsWithoutSidecar);
    }
    let ledger = is_ledgered.then(|| view.destination.port.service.clone());
    Ok(Route::Mesh { attempt, ledger, declined_statuses: rules.declined_statuses().to_vec(), permit })
}

fn target(own_namespace: &str, origin: &Origin) -> Result<Target, Error> {
    let (name, namespace) = origin.service().ok_or_else(|| Error::UnknownHost(origin.authority()))?;
    Ok(Target::new(&ServiceName::new(namespace.unwrap_or(own_namespace), name).host(), origin.port))
}
