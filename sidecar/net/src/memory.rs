//! The one budget that all of a sidecar's buffers draw on.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

#[derive(Clone)]
pub struct Memory {
    free: Arc<AtomicUsize>,
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(64 << 20)
    }
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self { free: Arc::new(bytes.into()) }
    }

    pub fn lease(&self) -> Lease {
        Lease { memory: self.clone(), bytes: 0 }
    }
}

/// Bytes taken from the budget, and given back on drop.
pub struct Lease {
    memory: Memory,
    bytes: usize,
}

impl Lease {
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let granted = self.memory.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_ok();
        if granted {
            self.bytes += bytes;
        }
        granted
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn release(&mut self) {
        self.memory.free.fetch_add(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
