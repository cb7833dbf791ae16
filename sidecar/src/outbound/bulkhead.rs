//! Caps the calls in flight to one Service, so that a slow one cannot take all of its caller's resources.

use std::sync::Arc;

use sagamesh_net::rejection::Rejection;
use sagamesh_wire::{BulkheadRule, Code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Bulkhead {
    running: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Bulkhead {
    pub fn new(rule: BulkheadRule) -> Self {
        Self {
            running: Arc::new(Semaphore::new(rule.max_concurrent as usize)),
            waiting: Semaphore::new(rule.max_waiting as usize),
        }
    }

    pub async fn enter(&self) -> Result<OwnedSemaphorePermit, Rejection> {
        if let Ok(permit) = self.running.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let full = || Rejection::new(Code::Overloaded, "the bulkhead is full");
        let _place = self.waiting.try_acquire().map_err(|_| full())?;
        self.running.clone().acquire_owned().await.map_err(|_| full())
    }
}
