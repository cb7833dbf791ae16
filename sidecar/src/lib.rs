//! The Sagamesh proxy.
//!
//! [`outbound`] is the caller's half: discovery, balancing, retries, breaking and fallbacks. [`inbound`] is the
//! callee's half: who may call, and the ledger's claim and record around each keyed call. Both take their
//! configuration from one [`link`] to the operator, and [`pod`] assembles them for a Kubernetes pod.

mod cache;
pub mod inbound;
pub mod link;
mod metrics;
pub mod outbound;
pub mod pod;
