//! The Sagamesh proxy.
//!
//! [`outbound`] is the caller's half: discovery, balancing, retries, breaking and fallbacks. [`inbound`] is the
//! callee's half: who may call, and the ledger's claim and record around each keyed call. Both take their
//! configuration from one [`link`] to the operator, and [`pod`] assembles them for a Kubernetes pod.

pub mod backoff;
pub mod body;
mod cache;
pub mod dial;
pub mod drain;
pub mod http;
pub mod inbound;
pub mod link;
pub mod listener;
pub mod memory;
mod metrics;
pub mod outbound;
pub mod pod;
pub mod pool;
pub mod rejection;
pub mod telemetry;
pub mod tls;
pub mod wire;
