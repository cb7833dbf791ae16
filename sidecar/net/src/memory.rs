//! The one budget that all of a process's buffers draw on.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

#[derive(Clone)]
pub struct Memory {
    leased: Arc<AtomicUsize>,
    limit: usize,
    /// What counts against the budget without a lease.
    unleased: fn() -> usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(64 << 20)
    }
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self { leased: Arc::default(), limit: bytes, unleased: || 0 }
    }

    pub fn counting(self, unleased: fn() -> usize) -> Self {
        Self { unleased, ..self }
    }

    /// The same budget, for a use that is to stop when it is this full, and so to leave the rest to others.
    pub fn up_to(&self, percent: usize) -> Self {
        Self { limit: self.limit / 100 * percent, ..self.clone() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.leased.load(Relaxed) + (self.unleased)()
    }

    pub fn has_room(&self) -> bool {
        self.used() < self.limit
    }

    pub fn lease(&self) -> Lease {
        Lease { memory: self.clone(), bytes: 0 }
    }

    /// For memory that is in use already, whether or not it fits.
    pub fn charge(&self, bytes: usize) -> Lease {
        let mut lease = self.lease();
        lease.resize(bytes);
        lease
    }
}

/// Bytes taken from the budget, and given back on drop.
pub struct Lease {
    memory: Memory,
    bytes: usize,
}

impl Lease {
    /// Lasts for as long as any part of these bytes is held.
    pub fn tie_to(self, data: Bytes) -> Bytes {
        struct Leased {
            data: Bytes,
            _lease: Lease,
        }
        impl AsRef<[u8]> for Leased {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }
        Bytes::from_owner(Leased { data, _lease: self })
    }

    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let limit = self.memory.limit.saturating_sub((self.memory.unleased)());
        let fits = |leased: usize| leased.checked_add(bytes).filter(|&leased| leased <= limit);
        let granted = self.memory.leased.fetch_update(Relaxed, Relaxed, fits).is_ok();
        if granted {
            self.bytes += bytes;
        }
        granted
    }

    /// Whether or not it fits.
    pub fn resize(&mut self, bytes: usize) {
        self.memory.leased.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn release(&mut self) {
        self.resize(0);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
