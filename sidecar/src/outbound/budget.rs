//! Caps retries at a share of recent requests, so that they cannot multiply the load on a failing service.

use std::time::Duration;

use sagamesh_wire::BudgetRule;
use tokio::time::Instant;

use super::window::Window;

const WINDOW: Duration = Duration::from_secs(10);

pub struct Budget {
    /// Requests, and the retries that they paid for.
    recent: Window<2>,
    /// What `min_per_second` has saved up; at most one second's worth.
    reserve: f64,
    refilled: Instant,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        Self { recent: Window::new(now), reserve: f64::INFINITY, refilled: now }
    }

    pub fn deposit(&mut self, now: Instant) {
        self.recent.add([true, false], WINDOW, now);
    }

    pub fn withdraw(&mut self, rule: BudgetRule, now: Instant) -> bool {
        let [requests, retries] = self.recent.add([false, false], WINDOW, now);
        if (retries + 1) * 100 <= requests * u64::from(rule.percent) {
            self.recent.add([false, true], WINDOW, now);
            return true;
        }
        let rate = f64::from(rule.min_per_second);
        self.reserve = (self.reserve + rate * (now - self.refilled).as_secs_f64()).min(rate);
        self.refilled = now;
        let granted = self.reserve >= 1.0;
        self.reserve -= f64::from(granted);
        granted
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn never_grants_more_than_its_share_and_always_recovers(
            percent in 0..100u32,
            min_per_second in 1..20u32,
            events in prop::collection::vec((0..300u64, 0..4u64, 0..6u64), 0..300),
        ) {
            let rule = BudgetRule { percent, min_per_second };
            let start = Instant::now();
            let (mut budget, mut now, mut requests, mut retries) = (Budget::new(start), start, 0, 0);
            for (millis, new_requests, wanted) in events {
                now += Duration::from_millis(millis);
                (0..new_requests).for_each(|_| budget.deposit(now));
                requests += new_requests;
                retries += (0..wanted).filter(|_| budget.withdraw(rule, now)).count();
                let floor = f64::from(min_per_second) * ((now - start).as_secs_f64() + 1.0);
                prop_assert!(retries as f64 <= (requests * u64::from(percent)) as f64 / 100.0 + floor + 1e-6);
            }
            prop_assert!(budget.withdraw(rule, now + Duration::from_secs(1)));
        }
    }

    #[test]
    fn grants_its_whole_share() {
        let now = Instant::now();
        let mut budget = Budget::new(now);
        (0..1000).for_each(|_| budget.deposit(now));
        let rule = BudgetRule { percent: 20, min_per_second: 10 };
        assert_eq!((0..1000).filter(|_| budget.withdraw(rule, now)).count(), 210);
    }
}
