//! The real [`Transport`]: requests through the sidecar's outbound library, events to the broker, and starts of runs.

mod caps;
mod counting;
mod destinations;
mod fetch;
mod grpc;
mod internal;
mod oauth2;
mod request;
mod sending;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
pub use destinations::Destinations;
use destinations::Route;
use http::HeaderMap;
use sagamesh_crds::{
    events::TopicRef,
    saga::{CallPlan, Plan, Recipient, Rendered},
    template::Origin,
};
use sagamesh_ledger::{Ledger, OperatorKey};
use sagamesh_net::{memory::Memory, pool::Outgoing, telemetry::Throttle};
use sagamesh_saga::{Reply, SelectedEndpoint};
use sagamesh_store::RunName;
use sagamesh_wire::Reading;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{
    Budget, Catalog, Platform, Publisher, Runs, SecretError, Transport, metrics,
    spans::{Exporter, Span},
    traffic::Traffic,
    transport::{OutgoingCall, PrepareError, Prepared},
};

pub struct MeshTransport {
    pub destinations: Arc<Destinations>,
    pub tokens: oauth2::Tokens,
    pub descriptors: grpc::Descriptors,
    pub traffic: Arc<Traffic>,
    pub failure_lines: Throttle,
    pub platform: Arc<dyn Platform>,
    pub publisher: Option<Arc<dyn Publisher>>,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    /// For the call that starts a run. Weak, since the runs own this.
    pub runs: Weak<Runs>,
    pub ledger: Arc<Ledger>,
    pub key: OperatorKey,
    pub budget: Arc<Budget>,
    pub exporter: Option<Exporter>,
}

/// Why an attempt cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is neither a Service with that port nor a host in egress.allow")]
    UnknownHost(String),
    #[error("{0} is not resolved yet")]
    Unresolved(String),
    #[error("cannot connect to {authority}: {cause}")]
    Connect { authority: String, cause: String },
    /// An open breaker, a full bulkhead, or no ready pod.
    #[error("{0}")]
    Unavailable(String),
    /// The same, while the call's timeout has time left.
    #[error("{0}")]
    StillUnavailable(String),
    #[error("{calls} calls to {authority} are in flight")]
    Capped { authority: String, calls: usize },
    #[error("the key has been to a sidecar, and this host has none")]
    HostWithoutSidecar,
    #[error("the key has been to a sidecar, and no ready pod has one")]
    PodsWithoutSidecar,
    #[error("there is no Saga {0} that can be started")]
    UnknownSaga(String),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the value of {key} in the Secret {name} cannot go in a header")]
    SecretUnfit { name: String, key: String },
    #[error("the key's ttl has passed, so the ledger could no longer tell a repeat")]
    KeyExpired,
    #[error("the request was sealed with a key that this operator does not have")]
    Sealed,
    /// Of a request that the engine makes for itself.
    #[error("{0}")]
    NoResponse(String),
    #[error("cannot get a token: {0}")]
    NoToken(String),
    #[error("cannot learn the method's messages: {0}")]
    NoDescriptors(String),
    #[error("the body does not fit {message}: {cause:.300}")]
    Unfit { message: String, cause: String },
    #[error("the engine is stopping")]
    Stopping,
    #[error(transparent)]
    Malformed(#[from] http::Error),
}

impl From<Error> for PrepareError {
    fn from(error: Error) -> Self {
        match error {
            Error::StillUnavailable(why) => Self::Unavailable(why),
            Error::Capped { .. } => Self::Busy(error.to_string()),
            Error::Unfit { .. } => Self::Unsendable(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// What an attempt sends, by the kind of its recipient.
enum Message {
    Http(Box<HttpAttempt>),
    Event { topic: TopicRef, kind: String, request: Rendered, trace: HeaderMap },
    Run { saga: String, plan: Arc<Plan>, request: Rendered },
}

struct HttpAttempt {
    route: Route,
    outgoing: Outgoing,
    /// The values to overwrite, should the service echo them.
    secrets: Vec<String>,
    token: Option<oauth2::Token>,
    method: Option<prost_reflect::MethodDescriptor>,
    /// The id of its span, if that is exported.
    span: Option<String>,
}

fn secrets_in(credentials: &HeaderMap) -> Vec<String> {
    credentials.values().map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect()
}

/// The [`Budget`] makes a response wait, since it must never be dropped for want of memory.
fn unbounded() -> Memory {
    Memory::new(usize::MAX)
}

#[async_trait]
impl Transport for MeshTransport {
    async fn prepare(
        self: Arc<Self>,
        call: OutgoingCall,
        request: &Rendered,
        needs_sidecar: bool,
    ) -> Result<Prepared, PrepareError> {
        let message = match &call.spec().recipient {
            Recipient::Url(url) => {
                Message::Http(self.prepare_http(&call, &url.origin, request, needs_sidecar).await?.into())
            }
            Recipient::Topic { topic, kind, .. } => {
                // Each attempt must be the same event, so it cannot name a span of its own.
                let mut trace = HeaderMap::new();
                call.start.propagate(&mut trace, None);
                Message::Event { topic: topic.clone(), kind: kind.clone(), request: request.clone(), trace }
            }
            Recipient::Child(saga) => {
                return self.runs.upgrade().ok_or(Error::Stopping)?.prepare_child(&call, saga, request);
            }
            Recipient::Saga { name, .. } => {
                let plan = self.catalog.borrow().saga(&call.run.namespace, name).filter(|plan| !plan.is_tracked());
                let plan = plan.ok_or_else(|| Error::UnknownSaga(name.clone()))?;
                Message::Run { saga: name.clone(), plan, request: request.clone() }
            }
        };
        let (endpoint, address) = match &message {
            Message::Http(attempt) => (attempt.route.endpoint(), attempt.route.address()),
            _ => (SelectedEndpoint::default(), None),
        };
        Ok(Prepared { endpoint, address, send: Box::pin(self.send(call, message)) })
    }

    async fn decode(&self, run: &RunName, call: &CallPlan, mut reading: Reading) -> Option<Reading> {
        // A response that comes from a barrier has passed no sidecar, which would have taken the credentials out of it.
        if let Some(stored) = reading.response.as_mut().filter(|stored| stored.row().is_some()) {
            let mut credentials = HeaderMap::new();
            Box::pin(self.add_credentials(run, call, &mut credentials)).await.ok()?;
            stored.redact(&secrets_in(&credentials));
            return Some(reading);
        }
        let Some(stored) = reading.response.as_ref().filter(|_| call.is_grpc()) else { return Some(reading) };
        let method = Box::pin(self.method(run, call, grpc::KEPT_FOR)).await.ok()?;
        Some(Reading { response: Some(grpc::to_json(stored, &method)), ..reading })
    }

    fn pod_has_ended(&self, uid: &str) -> bool {
        self.platform.pod_has_ended(uid)
    }
}

impl MeshTransport {
    async fn prepare_http(
        &self,
        call: &OutgoingCall,
        origin: &Origin,
        rendered: &Rendered,
        needs_sidecar: bool,
    ) -> Result<HttpAttempt, Error> {
        let (mut request, mut credentials) = (self.build(call, origin, rendered)?, HeaderMap::new());
        let token = self.add_credentials(&call.run, call.spec(), &mut credentials).await?;
        let secrets = secrets_in(&credentials);
        request.headers_mut().extend(credentials);
        let mut grpc_method = None;
        if origin.is_grpc {
            let (method, message) = Box::pin(self.encode(call, &rendered.body)).await?;
            (request, grpc_method) =
                (grpc::request(origin, request.headers().clone(), &rendered.path, message)?, Some(method));
        }
        let needs_sidecar =
            needs_sidecar || call.start.enqueued.as_ref().is_some_and(|enqueued| enqueued.key.is_some());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let wanted = destinations::Wanted {
            method: &method,
            path: uri.path(),
            may_have_effect: call.may_have_effect(),
            needs_sidecar,
            timeout: call.spec().timeout,
        };
        let route = self.destinations.select(&call.run.namespace, origin, wanted).await?;
        if route.has_sidecar() {
            request::address_sidecar(call, request.headers_mut(), route.endpoint().ledger.is_some())?;
        }
        let span = call.start.propagate(request.headers_mut(), self.exporter.as_ref().map(|_| fastrand::u64(1..)));
        // The run itself decides on every resend, since it must know of every delivery.
        Ok(HttpAttempt {
            route,
            outgoing: Outgoing::new(request, false, &unbounded()),
            secrets,
            token,
            method: grpc_method,
            span,
        })
    }

    async fn send(self: Arc<Self>, call: OutgoingCall, message: Message) -> Reply {
        let (began, limit, mut span) = (Instant::now(), call.spec().timeout, None);
        let reply = match message {
            Message::Http(mut attempt) => {
                span = attempt.span.take();
                let (token, is_in_mesh) = (attempt.token.take(), attempt.route.address().is_some());
                let reply = sending::exchange(&call, *attempt, &self.ledger, &self.budget).await;
                self.count(&call, is_in_mesh, &reply, began.elapsed());
                match token {
                    Some(token) => token.judge(reply),
                    None => reply,
                }
            }
            Message::Event { topic, kind, request, trace } => {
                let publishing = Box::pin(self.publish(&call, &topic, &kind, &request, &trace));
                timeout(limit, publishing).await.unwrap_or_else(|_| sending::timed_out(limit))
            }
            Message::Run { saga, plan, request } => Box::pin(self.start_run(&call, saga, &plan, request)).await,
        };
        metrics::attempted(&call.run, &call.step().name, call.direction(), began.elapsed());
        if let Some((exporter, id)) = self.exporter.as_ref().zip(span) {
            exporter.export(Span::of_attempt(&call, id, began.elapsed(), &reply));
        }
        reply
    }
}
