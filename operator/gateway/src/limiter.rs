//! Rate limits. All that is kept of a client is the time at which it will have its whole allowance again.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use parking_lot::Mutex;
use sagamesh_crds::gateway::Limit;
use tokio::time::Instant;

/// A client is forgotten once up to twice this many others have called since it did. That takes about 7 MiB.
const GENERATION: usize = 100_000;

#[derive(Default)]
pub struct Limiter {
    hasher: RandomState,
    /// The young generation, and the old.
    clients: Mutex<[HashMap<u64, Instant>; 2]>,
}

impl Limiter {
    /// A client is its key, or else its address. A refusal tells how long to wait.
    pub fn admit(&self, limit: &Limit, client: Result<String, IpAddr>, now: Instant) -> Result<(), Duration> {
        // One subscriber has a whole /64.
        let client = client.map_err(|address| match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64).into(),
            IpAddr::V4(_) => address,
        });
        let (client, mut clients) = (self.hasher.hash_one((&limit.identity, client)), self.clients.lock());
        let [young, old] = &mut *clients;
        if young.len() >= GENERATION {
            *old = std::mem::take(young);
        }
        let rested_at = young.entry(client).or_insert_with(|| old.remove(&client).unwrap_or(now));
        let next = now.max(*rested_at) + limit.per / limit.requests;
        if next > now + limit.per {
            return Err(next - (now + limit.per));
        }
        *rested_at = next;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_has_its_burst_then_its_rate_and_a_crowd_neither_grows_the_table_nor_frees_it() {
        let (limiter, start) = (Limiter::default(), Instant::now());
        let limit = Limit { requests: 3, per: Duration::from_secs(30), key: None, identity: String::new() };
        let request = |address: &str, seconds| {
            limiter
                .admit(&limit, Err(address.parse().unwrap()), start + Duration::from_secs(seconds))
                .err()
                .map(|wait| wait.as_secs())
        };
        assert_eq!(
            [0, 0, 0, 0, 4, 10, 10].map(|at| request("2001:db8::1", at)),
            [None, None, None, Some(10), Some(6), None, Some(10)]
        );
        assert_eq!([request("2001:db8::2", 10), request("2001:db8:0:1::1", 10)], [Some(10), None]);
        for stranger in 0..3 * GENERATION {
            limiter.admit(&limit, Ok(stranger.to_string()), start).unwrap();
            assert!(stranger % 50_000 != 0 || request("2001:db8::1", 10).is_some());
        }
        assert!(limiter.clients.lock().iter().all(|generation| generation.len() <= GENERATION));
    }
}
