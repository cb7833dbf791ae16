//! Everything that needs no cluster: real processes and sockets on loopback.
//!
//! `sagas`, `keys` and `events` run on the store that `STORE` names, and `tests/run` runs them on both.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod command_line;
mod connecting;
mod drill;
mod events;
mod gateway;
mod keys;
mod manual;
mod monitoring;
mod pages;
mod peers;
mod released;
mod sagas;
mod soak;
mod stores;
mod traffic;
