//! Speaking HTTP as an intermediary.

mod connection;
pub mod credentials;
mod early;
pub mod hop;
pub mod key;
mod metered;
pub mod server;
mod target;

pub(crate) use early::ReadFirst;
pub(crate) use metered::Metered;
pub use metered::count_buffers_in;

/// For one head or one block of trailers.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
pub const MAX_HEADERS: usize = 1000;
/// What hyper may buffer of one HTTP/1 connection, in each direction.
pub const MAX_BUFFER: usize = 2 * MAX_HEAD_BYTES;
/// Streams whose readers are slow fill their own windows; the connection's is large enough that they stall no other.
pub const STREAM_WINDOW: u32 = 256 << 10;
pub const CONNECTION_WINDOW: u32 = 32 << 20;
