//! A sidecar's one stream to the operator, and what it has learned from it.
//!
//! Nothing is forgotten when the stream breaks, so traffic goes on while the operator is away.

mod session;
mod targets;

use std::{
    collections::HashSet,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sagamesh_net::{backoff::BackoffExt, dial::Stream, tls::Credentials};
use sagamesh_wire::{Backoff, Destination, GatewaySettings, OperatorReply, OperatorRequest, Served, Target};
use serde::{Deserialize, Serialize};
use session::Session;
pub use session::{PING, TIMEOUT};
pub use targets::WatchedTarget;
use targets::WatchedTargets;
use tokio::sync::{Notify, watch};

use crate::outbound::Connector;

pub const RECONNECT: Backoff = Backoff::from_millis(50, 1000);
/// How long the first call to a target waits for an operator that is connected and slow.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Link {
    pub credentials: Arc<Credentials>,
    targets: WatchedTargets,
    served: watch::Sender<Option<Arc<[Served]>>>,
    gateway: watch::Sender<Option<Arc<GatewaySettings>>>,
    session: watch::Sender<Option<Arc<Session>>>,
    /// How often the stream has come up or gone down, so it is even while the stream is down.
    changes: AtomicU64,
    /// The operator tells of these unasked.
    run_api: Mutex<HashSet<Target>>,
    learned: Notify,
}

/// One stretch of time without a stream to the operator.
#[derive(Clone, Copy, PartialEq)]
pub struct Outage(u64);

/// An open stream to the operator, and the token to present on it.
pub struct Connection {
    pub stream: Stream,
    pub token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the operator cannot be reached")]
    Unsent,
    #[error("the operator did not reply")]
    NoResponse,
}

/// What a sidecar needs to go on after its own restart.
#[derive(Serialize, Deserialize)]
pub struct Configuration {
    pub(crate) served: Arc<[Served]>,
    pub(crate) destinations: Vec<(Target, Arc<Destination>)>,
}

impl Link {
    pub fn new(credentials: Credentials) -> Arc<Self> {
        Self::with_connector(Connector::new(credentials))
    }

    pub(crate) fn with_connector(connector: Connector) -> Arc<Self> {
        Arc::new(Self {
            credentials: connector.credentials.clone(),
            targets: WatchedTargets::new(connector),
            served: watch::Sender::default(),
            gateway: watch::Sender::default(),
            session: watch::Sender::default(),
            changes: AtomicU64::new(0),
            run_api: Mutex::default(),
            learned: Notify::new(),
        })
    }

    /// Keeps the stream up, without end.
    pub async fn maintain<F: Future<Output = io::Result<Connection>>>(self: Arc<Self>, connect: impl Fn() -> F) {
        let mut failures = 0;
        loop {
            let error = match connect().await {
                Ok(connection) => session::run(&self, connection).await,
                Err(error) => error,
            };
            if let Some(session) = self.session.send_replace(None) {
                self.changes.fetch_add(1, Relaxed);
                session.end();
                failures = 0;
            }
            failures += 1;
            if failures == 1 || failures % 30 == 0 {
                tracing::warn!(%error, "no stream to the operator; working from the last configuration");
            }
            RECONNECT.sleep(failures).await;
        }
    }

    pub async fn connected(&self) {
        drop(self.session.subscribe().wait_for(Option::is_some).await);
    }

    /// While there is one, what is known of endpoints may be out of date.
    pub fn outage(&self) -> Option<Outage> {
        let changes = self.changes.load(Relaxed);
        changes.is_multiple_of(2).then_some(Outage(changes))
    }

    /// Known also of a target that this pod has never called.
    pub fn is_run_api(&self, target: &Target) -> bool {
        self.run_api.lock().contains(target)
    }

    fn resolved(&self, target: Target, destination: Option<Arc<Destination>>) {
        match &destination {
            Some(destination) if destination.is_run_api => self.run_api.lock().insert(target.clone()),
            _ => self.run_api.lock().remove(&target),
        };
        self.targets.resolve(&target, destination);
    }

    /// Whether it knows what its pod serves. The operator sends the certificate first.
    pub fn is_configured(&self) -> bool {
        self.served.borrow().is_some()
    }

    pub fn served(&self) -> watch::Receiver<Option<Arc<[Served]>>> {
        self.served.subscribe()
    }

    pub fn gateway(&self) -> watch::Receiver<Option<Arc<GatewaySettings>>> {
        self.gateway.subscribe()
    }

    pub async fn request(&self, request: OperatorRequest) -> Result<OperatorReply, RequestError> {
        let session = self.session.borrow().clone().ok_or(RequestError::Unsent)?;
        session.request(request).await
    }

    /// Follows a target from now on. Waits for the operator's first word on it, unless the operator is away.
    pub async fn watch(&self, target: &Target) -> Arc<WatchedTarget> {
        let watched = self.targets.get(target);
        if !watched.is_resolved() {
            let mut session = self.session.subscribe();
            tokio::select! {
                () = watched.resolved() => {}
                () = async { drop(session.wait_for(Option::is_none).await) } => {}
                () = tokio::time::sleep(RESOLVE_TIMEOUT) => {}
            }
        }
        watched
    }

    /// Waits until something has changed since the last call, and returns it all.
    pub async fn next_configuration(&self) -> Configuration {
        loop {
            self.learned.notified().await;
            if let Some(served) = self.served.borrow().clone() {
                return Configuration { served, destinations: self.targets.destinations() };
            }
        }
    }

    pub fn restore(&self, configuration: Configuration) {
        for (target, destination) in configuration.destinations {
            self.targets.get(&target);
            self.resolved(target, Some(destination));
        }
        self.served.send_replace(Some(configuration.served));
    }
}
