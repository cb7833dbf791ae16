//! One endpoint's circuit breaker. Pure: time comes in with each call.

use std::time::Duration;

use sagamesh_wire::BreakerRule;
use tokio::time::Instant;

use super::window::Window;

#[derive(Clone, Debug)]
pub struct Breaker {
    state: State,
    /// Rises with each change of state, so that a call from before the change cannot speak for the time after it.
    era: u64,
}

#[derive(Clone, Debug)]
enum State {
    /// The window counts calls, failures and slow calls.
    Closed {
        in_a_row: u32,
        recent: Window<3>,
    },
    Open {
        until: Instant,
    },
    /// Probes that have not come back by `deadline` are replaced, or one that hangs would hold the breaker for ever.
    HalfOpen {
        out: u32,
        passed: u32,
        deadline: Instant,
    },
}

/// Leave to make one call, to be handed back with its result.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    era: u64,
    pub is_probe: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Health {
    Good {
        took: Duration,
    },
    Bad,
    /// Its caller gave up after this long, which the endpoint would have exceeded.
    Abandoned {
        took: Duration,
    },
    /// The call says nothing about the endpoint: it was never sent whole, or the ledger answered it.
    Untold,
}

impl Breaker {
    pub fn new(now: Instant) -> Self {
        Self { state: State::Closed { in_a_row: 0, recent: Window::new(now) }, era: 0 }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed { .. })
    }

    pub fn would_admit(&self, rule: &BreakerRule, now: Instant) -> bool {
        match self.state {
            State::Closed { .. } => true,
            State::Open { until } => now >= until,
            State::HalfOpen { out, passed, deadline } => out + passed < rule.probes || now >= deadline,
        }
    }

    pub fn admit(&mut self, rule: &BreakerRule, now: Instant) -> Option<Ticket> {
        if !self.would_admit(rule, now) {
            return None;
        }
        match &mut self.state {
            State::Closed { .. } => {}
            State::Open { .. } => self.enter(State::HalfOpen { out: 1, passed: 0, deadline: now + rule.open_for }),
            State::HalfOpen { out, deadline, .. } => {
                *out = if now >= *deadline { 1 } else { *out + 1 };
                *deadline = now + rule.open_for;
            }
        }
        Some(Ticket { era: self.era, is_probe: !self.is_closed() })
    }

    pub fn record(&mut self, ticket: Ticket, health: Health, rule: &BreakerRule, now: Instant) {
        if ticket.era != self.era {
            return;
        }
        let is_slow = |took| rule.slow_call.is_some_and(|slow| took > slow.longer_than);
        let (failed, slow) = match health {
            Health::Good { took } => (false, is_slow(took)),
            Health::Bad => (true, false),
            Health::Abandoned { took } if is_slow(took) => (false, true),
            Health::Abandoned { .. } | Health::Untold => {
                if let State::HalfOpen { out, .. } = &mut self.state {
                    *out = out.saturating_sub(1);
                }
                return;
            }
        };
        let open = State::Open { until: now + rule.open_for };
        match &mut self.state {
            State::Closed { in_a_row, recent } => {
                *in_a_row = if failed { *in_a_row + 1 } else { 0 };
                let [calls, failures, slow_calls] = recent.add([true, failed, slow], rule.window, now);
                let reaches =
                    |count, rate| calls >= rule.minimum_calls.into() && count * 100 >= calls * u64::from(rate);
                if *in_a_row >= rule.consecutive_failures
                    || reaches(failures, rule.failure_rate)
                    || rule.slow_call.is_some_and(|slow| reaches(slow_calls, slow.rate))
                {
                    self.enter(open);
                }
            }
            State::HalfOpen { .. } if failed || slow => self.enter(open),
            State::HalfOpen { out, passed, .. } => {
                (*out, *passed) = (out.saturating_sub(1), *passed + 1);
                if *passed >= rule.probes {
                    self.enter(Self::new(now).state);
                }
            }
            State::Open { .. } => {}
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.era += 1;
    }
}

#[cfg(test)]
mod tests;
