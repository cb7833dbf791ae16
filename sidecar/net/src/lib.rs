//! What every Sagamesh program needs of the network: dialling, listening, pools, TLS, bodies, draining and telemetry.

pub mod backoff;
pub mod body;
pub mod dial;
pub mod drain;
pub mod frames;
pub mod http;
pub mod listener;
pub mod memory;
pub mod pool;
pub mod rejection;
pub mod task;
pub mod telemetry;
pub mod tls;
