//! How much of the store each namespace's keys may take.

use std::collections::{HashMap, HashSet};

use parking_lot::RwLock;
use sagamesh_store::{Result, Store};

pub struct Quota {
    bytes: i64,
    /// The owners that are over it with no response left to drop.
    used_up: RwLock<HashSet<String>>,
}

impl Quota {
    pub fn new(bytes: i64) -> Self {
        Self { bytes, used_up: RwLock::default() }
    }

    pub fn is_used_up(&self, owner: &str) -> bool {
        self.used_up.read().contains(owner)
    }

    /// Drops the stored responses of an owner that is over its quota, and failing that has its new keys refused.
    /// Returns the bytes that each owner uses.
    pub async fn enforce(&self, store: &Store) -> Result<HashMap<String, i64>> {
        let mut usage = store.ledger_usage().await?;
        for (owner, used) in &mut usage {
            while *used > self.bytes {
                match store.drop_responses(owner.clone(), *used - self.bytes / 10 * 9).await? {
                    0 => break,
                    freed => *used -= freed,
                }
            }
        }
        let over = usage.iter().filter(|(_, used)| **used > self.bytes);
        *self.used_up.write() = over.map(|(owner, _)| owner.clone()).collect();
        Ok(usage)
    }
}
