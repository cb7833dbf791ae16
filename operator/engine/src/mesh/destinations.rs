//! From a URL's host to an endpoint: a Service's pod, or a listed host outside the cluster.

use std::{fmt::Display, net::SocketAddr, sync::Arc, time::Duration};

use http::Method;
use sagamesh_crds::template::Origin;
use sagamesh_net::{
    backoff::BackoffExt,
    dial::{Dial, Stream},
    pool::Pool,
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

use super::Error;
use crate::egress::{Egress, Outside};

/// Between tries for an endpoint.
const POLL: Backoff = Backoff::from_millis(10, 250);

pub struct Destinations {
    link: Arc<Link>,
    outside: Outside,
}

pub struct Wanted<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub needs_sidecar: bool,
    pub timeout: Duration,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and a box would cost every call")]
pub enum Route {
    Outside(Arc<Pool>),
    Mesh {
        attempt: Attempt,
        /// The Service under which its sidecar will ledger the call.
        ledger: Option<ServiceName>,
        declined_statuses: Vec<u16>,
        bulkhead: Option<OwnedSemaphorePermit>,
    },
}

impl Route {
    pub fn endpoint(&self) -> SelectedEndpoint {
        match self {
            Self::Outside(_) => SelectedEndpoint::default(),
            Self::Mesh { attempt, ledger, .. } => {
                SelectedEndpoint { ledger: ledger.clone(), pod: attempt.endpoint().pod.clone() }
            }
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Outside(_) => None,
            Self::Mesh { attempt, .. } => Some(attempt.endpoint().address),
        }
    }

    pub fn has_sidecar(&self) -> bool {
        matches!(self, Self::Mesh { attempt, .. } if attempt.endpoint().sidecar.is_some())
    }
}

impl Destinations {
    pub(crate) fn new(link: Arc<Link>, egress: Egress) -> Self {
        Self { link, outside: Outside::new(egress) }
    }

    /// A connection for another protocol than HTTP, to anything that a step could call.
    pub async fn tunnel(&self, namespace: &str, origin: Origin) -> Result<Stream, Error> {
        let failed = |cause: &dyn Display| Error::Connect { authority: origin.authority(), cause: cause.to_string() };
        if let Some(connected) = self.outside.connect(&origin).await {
            return connected.map_err(|error| failed(&error));
        }
        let upstream = self.link.watch(&target(namespace, &origin)?).await.upstream();
        let view = upstream.ok_or_else(|| Error::UnknownHost(origin.authority()))?.view();
        let attempt = view
            .pick(&Rules::NONE, Want { avoid: &[], sidecar: false })
            .map_err(|rejection| failed(&rejection.detail))?;
        // To the engine every port is HTTP, unless it asks for bytes.
        let dial = Dial::reaching(attempt.endpoint(), &view.destination.port, Protocol::Tcp, &self.link.credentials);
        dial.connect().await.map_err(|error| failed(&error))
    }

    /// An open breaker, a full bulkhead or a Service without pods is waited out, within the call's timeout.
    pub(super) async fn select(&self, namespace: &str, origin: &Origin, wanted: Wanted<'_>) -> Result<Route, Error> {
        if let Some(pool) = self.outside.pool(origin) {
            return if wanted.needs_sidecar { Err(Error::HostWithoutSidecar) } else { Ok(Route::Outside(pool)) };
        }
        let (target, deadline) = (target(namespace, origin)?, Instant::now() + wanted.timeout);
        let mut tries = 0;
        loop {
            let watched = self.link.watch(&target).await;
            let refusal = match watched.upstream().map(|upstream| upstream.view()) {
                None if watched.is_resolved() => return Err(Error::UnknownHost(origin.authority())),
                None => Error::Unresolved(origin.authority()),
                Some(view) => match timeout_at(deadline, select_pod(&view, &wanted)).await {
                    Ok(Ok(route)) => return Ok(route),
                    Ok(Err(refusal)) => refusal,
                    Err(_) => return Err(Error::Unavailable("the bulkhead is full".into())),
                },
            };
            tries += 1;
            timeout_at(deadline, POLL.sleep(tries)).await.map_err(|_| refusal)?;
        }
    }
}

async fn select_pod(view: &View, wanted: &Wanted<'_>) -> Result<Route, Error> {
    let rules = view.rules(wanted.method, wanted.path);
    let is_ledgered = wanted.method != Method::GET && view.has_ledger();
    let bulkhead = view.enter(rules).await.map_err(|rejection| Error::Unavailable(rejection.detail))?;
    let attempt = view
        .pick(rules, Want { avoid: &[], sidecar: is_ledgered })
        .map_err(|rejection| Error::Unavailable(rejection.detail))?;
    if wanted.needs_sidecar && !is_ledgered {
        return Err(Error::PodsWithoutSidecar);
    }
    let ledger = is_ledgered.then(|| view.destination.port.service.clone());
    Ok(Route::Mesh { attempt, ledger, declined_statuses: rules.declined_statuses().to_vec(), bulkhead })
}

fn target(own_namespace: &str, origin: &Origin) -> Result<Target, Error> {
    let (name, namespace) = origin.service().ok_or_else(|| Error::UnknownHost(origin.authority()))?;
    Ok(Target::new(&ServiceName::new(namespace.unwrap_or(own_namespace), name).host(), origin.port))
}
