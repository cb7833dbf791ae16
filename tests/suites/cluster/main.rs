//! Sagamesh on a real Kubernetes, installed with its chart. `tests/run` brings the cluster up and installs it.
//!
//! The tests in `steady` run side by side. Those in `upheaval` disturb the operator, and run after them, one at a time.
//! `tests/images/run` runs those in `released`.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod on_call;
mod orders;
mod released;
mod shop;
mod steady;
mod upheaval;
