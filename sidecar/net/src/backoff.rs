//! Waiting out a [`Backoff`].

use sagamesh_wire::Backoff;
use tokio::time::Sleep;

pub trait BackoffExt {
    /// Waits as long as is due after this many failures, with jitter.
    fn sleep(&self, failures: u32) -> Sleep;
}

impl BackoffExt for Backoff {
    fn sleep(&self, failures: u32) -> Sleep {
        tokio::time::sleep(self.delay(failures, fastrand::f64()))
    }
}
