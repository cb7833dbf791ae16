//! Working on keys side by side, and on each key in order.

use std::{collections::HashMap, hash::Hash};

/// Items with the same key make one chain, in their order. An item without a key is a chain of its own.
pub fn chains<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> Option<K>) -> Vec<Vec<T>> {
    let (mut chains, mut positions) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let position = key(&item).map_or(chains.len(), |key| *positions.entry(key).or_insert(chains.len()));
        match chains.get_mut(position) {
            Some(chain) => chain.push(item),
            None => chains.push(vec![item]),
        }
    }
    chains
}
