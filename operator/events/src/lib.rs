//! Events: relayed from outboxes, delivered by subscriptions, and correlated with runs.
//!
//! Each of those is a flow. A topic is read as a log, and what was read is in the store before the reader's offset
//! moves past it. Anything may therefore be read twice, and the store is what knows a repeat.

pub mod broker;
mod chains;
mod cursor_reader;
mod flow;
mod intake;
mod kept;
mod listener;
mod metrics;
mod nats;
pub mod outbox;
mod relay;
mod status;
mod supervisor;
mod topics;

pub use broker::Broker;
pub use nats::{Nats, NatsOptions};
pub use status::{FlowError, Kind, Status};
pub use supervisor::{Dependencies, launch};
