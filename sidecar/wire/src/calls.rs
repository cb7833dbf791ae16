//! Counts of the calls from one caller to one destination, for people who have no Prometheus.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const BUCKETS: usize = 17;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// Those that ended in a 5xx, or in no response.
    pub failures: u64,
    pub retries: u64,
    /// The nth counts the calls that took under 2ⁿ ms, and the last all that took longer.
    by_latency: [u64; BUCKETS],
}

impl Calls {
    pub fn note(&mut self, has_failed: bool, took: Duration) {
        let bucket = (u128::BITS - took.as_millis().leading_zeros()) as usize;
        self.by_latency[bucket.min(BUCKETS - 1)] += 1;
        self.failures += u64::from(has_failed);
    }

    pub fn add(&mut self, other: &Self) {
        self.failures = self.failures.saturating_add(other.failures);
        self.retries = self.retries.saturating_add(other.retries);
        self.by_latency.iter_mut().zip(other.by_latency).for_each(|(own, more)| *own = own.saturating_add(more));
    }

    pub fn count(&self) -> u64 {
        self.by_latency.into_iter().fold(0, u64::saturating_add)
    }

    /// A time within which this share of the calls ended. `None` if that is over half a minute.
    pub fn within(&self, share: f64) -> Option<Duration> {
        let (wanted, mut seen) = (self.count() as f64 * share, 0.0);
        let bucket = self.by_latency[..BUCKETS - 1].iter().position(|count| {
            seen += *count as f64;
            seen >= wanted
        });
        bucket.map(|bucket| Duration::from_millis(1 << bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_of_the_calls_is_within_the_bound_of_its_bucket() {
        let mut calls = Calls::default();
        [0, 3, 4, 100_000].into_iter().for_each(|millis| calls.note(false, Duration::from_millis(millis)));
        let bounds = [0.25, 0.5, 0.75, 0.99].map(|share| calls.within(share).map(|bound| bound.as_millis()));
        assert_eq!(bounds, [Some(1), Some(4), Some(8), None]);
    }
}
