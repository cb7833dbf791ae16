//! Responses kept in memory, within a share of the budget. The one stored longest ago goes first.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use parking_lot::Mutex;
use sagamesh_net::memory::{Lease, Memory};
use tokio::time::Instant;

const CAPACITY: usize = 4 << 20;
/// What an item costs beside its value: two copies of its key, and its place in both maps.
const OVERHEAD: usize = 512;

pub struct Cache<K, V> {
    memory: Memory,
    items: Mutex<Items<K, V>>,
}

struct Items<K, V> {
    by_key: HashMap<K, Item<V>>,
    by_age: BTreeMap<u64, K>,
    bytes: usize,
}

struct Item<V> {
    value: V,
    expires: Instant,
    serial: u64,
    lease: Lease,
}

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(memory: Memory) -> Self {
        Self { memory, items: Mutex::new(Items { by_key: HashMap::new(), by_age: BTreeMap::new(), bytes: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let items = self.items.lock();
        items.by_key.get(key).filter(|item| Instant::now() < item.expires).map(|item| item.value.clone())
    }

    pub fn insert(&self, key: K, value: V, size: usize, expires: Instant) {
        let mut items = self.items.lock();
        items.remove(&key);
        while items.bytes + size + OVERHEAD > CAPACITY
            && let Some((_, oldest)) = items.by_age.pop_first()
        {
            items.remove(&oldest);
        }
        let mut lease = self.memory.lease();
        if lease.grow(size + OVERHEAD) {
            let serial = items.by_age.last_key_value().map_or(0, |(newest, _)| newest + 1);
            items.bytes += lease.bytes();
            items.by_age.insert(serial, key.clone());
            items.by_key.insert(key, Item { value, expires, serial, lease });
        }
    }

    pub fn remove(&self, key: &K) {
        self.items.lock().remove(key);
    }
}

impl<K: Eq + Hash, V> Items<K, V> {
    fn remove(&mut self, key: &K) {
        if let Some(item) = self.by_key.remove(key) {
            self.by_age.remove(&item.serial);
            self.bytes -= item.lease.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keeps_the_newest_items_that_fit_until_they_expire() {
        let cache = Cache::new(Memory::default());
        for key in 0..5 {
            cache.insert(key, (), 1 << 20, Instant::now() + Duration::from_secs(1));
        }
        assert_eq!([0, 1, 2, 3, 4].map(|key| cache.get(&key).is_some()), [false, false, true, true, true]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(cache.get(&4).is_none());
    }

    #[tokio::test]
    async fn keeps_nothing_when_the_budget_is_spent() {
        let cache = Cache::new(Memory::new(100));
        cache.insert(1, (), 1000, Instant::now() + Duration::from_hours(1));
        assert!(cache.get(&1).is_none());
    }
}
