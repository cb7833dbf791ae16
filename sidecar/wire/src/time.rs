//! Times as they are stored and sent.

use std::time::{Duration, SystemTime};

/// Since the Unix epoch.
pub type Millis = i64;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}
