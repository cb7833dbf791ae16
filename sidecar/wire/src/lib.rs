//! What sidecars and the operator say to each other, and how both read a service's response. No I/O.
//!
//! Sidecars outlive operator upgrades, so each end may meet what it does not know. A field that it does not know is
//! ignored, and so is a kind of message. A variant that it does not know costs only the field that holds it.

mod backoff;
mod calls;
mod code;
pub mod content;
mod discovery;
pub mod grpc;
pub mod headers;
mod ledger;
mod messages;
mod names;
pub mod path;
mod policy;
mod row;
pub mod status;
mod stored;
pub mod time;

pub use backoff::Backoff;
pub use calls::Calls;
pub use code::Code;
pub use discovery::{Destination, Endpoint, EndpointChange, Preface, Protocol, Served, Sidecar, Target};
pub use ledger::{
    Activity, BarrierState, BarrierUse, Caller, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey,
    Fingerprint, Reading,
};
pub use messages::{
    Certificate, Enqueue, GatewaySettings, KeyedChain, OpenBreaker, OperatorReply, OperatorRequest, ToOperator,
    ToSidecar,
};
pub use names::{Identity, ServiceName, ServicePort};
pub use policy::{
    Allowed, BreakerRule, BudgetRule, BulkheadRule, Fallback, Idempotency, Keys, Policy, RetryRule, Route, Rules,
    SlowCall,
};
pub use row::FromRow;
pub use stored::{Headers, StoredRequest, StoredResponse};

/// Of this format. It rises with each variant that an earlier sidecar would not know: see [`Policy::for_version`].
pub const VERSION: u32 = 2;
