//! How a run's calls reach whatever they are for.

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;
use futures::future::BoxFuture;
use sagamesh_crds::saga::{CallPlan, Plan, Rendered, Sensitive, Step};
use sagamesh_saga::{CallId, Input, Reply, SelectedEndpoint, Start};
use sagamesh_store::RunName;
use sagamesh_wire::{Caller, EntryId, EntryKey, Reading, ServiceName};

/// Why no attempt could be made. Its text goes into the run's history.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error("{0}")]
    Failed(String),
    /// No other attempt at this request could be made either.
    #[error("{0}")]
    Unsendable(String),
    /// An open breaker, a full bulkhead, or no ready pod. The run waits that out, for the call's timeout.
    #[error("{0}")]
    Unavailable(String),
    /// Our own cap on the calls in flight. That is no fault of the service's, so the run waits for as long as it takes.
    #[error("{0}")]
    Busy(String),
}

impl From<PrepareError> for Input {
    fn from(error: PrepareError) -> Self {
        match error {
            PrepareError::Failed(why) => Self::NoEndpoint(why),
            PrepareError::Unsendable(why) => Self::Unsendable(why),
            PrepareError::Unavailable(why) => Self::Blocked { why, is_timed: true },
            PrepareError::Busy(why) => Self::Blocked { why, is_timed: false },
        }
    }
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// Selects an endpoint, and sends nothing. With `needs_sidecar`, only an endpoint whose calls are ledgered will do.
    async fn prepare(
        self: Arc<Self>,
        call: OutgoingCall,
        request: &Rendered,
        needs_sidecar: bool,
    ) -> Result<Prepared, PrepareError>;

    /// What the ledger has of a call, as its conditions read that. `None` if that cannot be worked out for now.
    async fn decode(&self, _run: &RunName, _call: &CallPlan, reading: Reading) -> Option<Reading> {
        Some(reading)
    }

    /// True only once every process of the pod is known to have ended.
    fn pod_has_ended(&self, uid: &str) -> bool;
}

/// An attempt with its endpoint, ready to go.
pub struct Prepared {
    pub endpoint: SelectedEndpoint,
    /// Of an endpoint in the mesh, which need not be a pod.
    pub address: Option<SocketAddr>,
    /// Nothing is sent until this is polled, which the driver does once the intent is on disk.
    pub send: BoxFuture<'static, Reply>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The action or the compensation itself.
    Own,
    Probe,
    Poll,
    Reminder,
}

/// One of a run's calls, or a request that goes with it.
#[derive(Clone)]
pub struct OutgoingCall {
    pub run: Arc<RunName>,
    pub plan: Arc<Plan>,
    pub start: Arc<Start>,
    pub id: CallId,
    /// Under which the ledger knows it.
    pub key: String,
    pub role: Role,
    /// Whether its run does, so that a child can share them.
    pub holds_locks: bool,
    /// Whether the action or the compensation has been sent before.
    pub is_retry: bool,
    /// The parts of a child's input that it is to keep out of sight.
    pub sensitive: Sensitive,
}

impl OutgoingCall {
    pub fn step(&self) -> &Step {
        self.id.step_in(&self.plan)
    }

    pub fn spec(&self) -> &CallPlan {
        let spec = match self.role {
            Role::Own => self.id.spec(&self.plan),
            Role::Probe => self.step().probe(),
            Role::Poll => self.step().poll(),
            Role::Reminder => self.step().reminder(),
        };
        spec.expect("a run makes only the calls that its steps have")
    }

    pub fn direction(&self) -> &'static str {
        match self.role {
            Role::Own => self.id.direction(),
            Role::Probe => "probe",
            Role::Poll => "poll",
            Role::Reminder => "remind",
        }
    }

    /// Only such a call has a key, and goes into the ledger.
    pub fn may_have_effect(&self) -> bool {
        matches!(self.role, Role::Own | Role::Reminder) && self.spec().method != http::Method::GET
    }

    /// An enqueued request goes under its caller's key, if it had one.
    pub fn ledger_entry(&self, service: ServiceName) -> EntryId {
        let callers = self.start.enqueued.as_ref().and_then(|enqueued| {
            let (key, _) = enqueued.key.clone()?;
            Some(EntryKey::Client { caller: Caller::Known(enqueued.caller.clone()), key })
        });
        EntryId { service, key: callers.unwrap_or_else(|| EntryKey::Saga(self.key.clone())) }
    }
}
