//! How long to wait before trying again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    pub const fn from_millis(initial: u64, max: u64) -> Self {
        Self { initial: Duration::from_millis(initial), max: Duration::from_millis(max) }
    }

    /// The wait after this many failures. It doubles with each, and `jitter`, from 0 to 1, takes up to half off.
    pub fn delay(&self, failures: u32, jitter: f64) -> Duration {
        let doubled = self.initial.saturating_mul(1 << failures.saturating_sub(1).min(31));
        doubled.min(self.max).mul_f64(1.0 - jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_maximum_and_jitter_takes_at_most_half() {
        let backoff = Backoff::from_millis(100, 500);
        let millis = |failures, jitter| backoff.delay(failures, jitter).as_millis();
        assert_eq!([1, 2, 3, 4, u32::MAX].map(|failures| millis(failures, 0.0)), [100, 200, 400, 500, 500]);
        assert_eq!(millis(3, 1.0), 200);
    }
}
