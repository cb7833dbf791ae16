//! What sidecars and the operator say to each other, and how both read a service's response. No I/O.
//!
//! Sidecars outlive operator upgrades, so every type here ignores fields that it does not know.

mod answer;
mod backoff;
mod code;
pub mod content;
mod discovery;
pub mod grpc;
pub mod headers;
mod ledger;
mod messages;
mod names;
mod policy;
pub mod status;
pub mod time;

pub use answer::{Answer, Fields, Parcel};
pub use backoff::Backoff;
pub use code::Code;
pub use discovery::{Destination, Endpoint, Preface, Protocol, Served, Sidecar, Target};
pub use ledger::{Caller, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey, Fingerprint};
pub use messages::{Ask, Certificate, Enqueue, GatewaySettings, OpenBreaker, Reply, ToOperator, ToSidecar};
pub use names::{Identity, ServiceName, ServicePort};
pub use policy::{
    Allowed, BreakerRule, BudgetRule, BulkheadRule, Fallback, Idempotency, Keys, Policy, RetryRule, Route, Rules,
    SlowCall,
};
