//! Counts over the recent past, in constant space.

use std::time::Duration;

use tokio::time::Instant;

const SLOTS: usize = 10;

/// `N` counters. What was counted leaves in tenths of the window.
#[derive(Clone, Debug)]
pub struct Window<const N: usize> {
    slots: [[u32; N]; SLOTS],
    current: usize,
    current_began: Instant,
}

impl<const N: usize> Window<N> {
    pub fn new(now: Instant) -> Self {
        Self { slots: [[0; N]; SLOTS], current: 0, current_began: now }
    }

    /// Counts one for each `true`, and returns the totals.
    pub fn add(&mut self, events: [bool; N], length: Duration, now: Instant) -> [u64; N] {
        let slot = length / SLOTS as u32;
        if now - self.current_began >= length {
            *self = Self::new(now);
        }
        while !slot.is_zero() && now - self.current_began >= slot {
            self.current = (self.current + 1) % SLOTS;
            self.current_began += slot;
            self.slots[self.current] = [0; N];
        }
        for (count, happened) in self.slots[self.current].iter_mut().zip(events) {
            *count = count.saturating_add(happened.into());
        }
        std::array::from_fn(|counter| self.slots.iter().map(|slot| u64::from(slot[counter])).sum())
    }
}
