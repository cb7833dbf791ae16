//! Caps the calls in flight to each destination, so that a thousand runs that wake together do not flood one service.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sagamesh_wire::Target;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Caps {
    pub limit: usize,
    by_target: Mutex<HashMap<Target, Weak<Semaphore>>>,
}

impl Caps {
    pub fn new(limit: usize) -> Self {
        Self { limit, by_target: Mutex::default() }
    }

    /// Callers get their turns in order.
    pub async fn enter(&self, target: &Target) -> OwnedSemaphorePermit {
        self.of(target).acquire_owned().await.expect("it is never closed")
    }

    fn of(&self, target: &Target) -> Arc<Semaphore> {
        let mut by_target = self.by_target.lock();
        by_target.get(target).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cap = Arc::new(Semaphore::new(self.limit));
            by_target.retain(|_, cap| cap.strong_count() > 0);
            by_target.insert(target.clone(), Arc::downgrade(&cap));
            cap
        })
    }
}
