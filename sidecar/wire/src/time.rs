//! Times as they are stored and sent.

use std::time::{Duration, SystemTime};

use uuid::Uuid;

/// Since the Unix epoch.
pub type Millis = i64;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis() as Millis
}

/// Where the time of day comes from. The simulation's is paused.
pub trait Clock: Send + Sync {
    fn now(&self) -> Millis;

    /// Unique, and rising with time, so that what is stored under one lies near what was stored just before.
    fn new_uid(&self) -> Uuid;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Millis {
        now()
    }

    fn new_uid(&self) -> Uuid {
        Uuid::now_v7()
    }
}
