//! The beginning of a stream: waiting for a turn, and showing whose it is.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    net::IpAddr,
    time::Duration,
};

use async_trait::async_trait;
use sagamesh_net::{
    dial::{self, Stream},
    frames,
};
use sagamesh_wire::{ToOperator, ToSidecar};
use tokio::{sync::Semaphore, time::timeout};

use crate::Workload;

const TIMEOUT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 64;
/// A sidecar gives its handshake three seconds, and work on one that it has given up would be lost.
const WAIT_FOR_TURN: Duration = Duration::from_secs(2);
const GROUPS_OF_ADDRESSES: usize = 256;

#[async_trait]
pub trait Authenticator: Send + Sync {
    /// Whose token this is.
    async fn authenticate(&self, token: &str) -> Result<Workload, Unauthenticated>;
}

#[derive(Debug, thiserror::Error)]
pub enum Unauthenticated {
    #[error("the token is not that of a living pod")]
    Refused,
    #[error("{0}")]
    Unavailable(String),
}

/// After a restart every sidecar comes at once. If all were greeted together, none would be in time, and the streams that
/// are up would time out behind them. One address gets half of the turns at most, so that it cannot shut the others out.
pub struct Turns {
    all: Semaphore,
    by_group: Vec<Semaphore>,
    groups: RandomState,
}

impl Default for Turns {
    fn default() -> Self {
        let by_group = (0..GROUPS_OF_ADDRESSES).map(|_| Semaphore::new(AT_ONCE / 2)).collect();
        Self { all: Semaphore::new(AT_ONCE), by_group, groups: RandomState::new() }
    }
}

impl Turns {
    fn group(&self, source: IpAddr) -> usize {
        self.groups.hash_one(source) as usize % GROUPS_OF_ADDRESSES
    }

    pub async fn take(&self, source: IpAddr) -> io::Result<impl Sized> {
        let turn = async { (self.by_group[self.group(source)].acquire().await, self.all.acquire().await) };
        timeout(WAIT_FOR_TURN, turn).await.map_err(|_| io::Error::other("too many sidecars are connecting at once"))
    }
}

pub struct Greeting {
    pub stream: Stream,
    pub workload: Workload,
    pub signing_request: String,
    /// Of the sidecar's wire format.
    pub version: u32,
}

impl Greeting {
    pub async fn read(
        mut stream: Stream,
        authenticate: impl AsyncFnOnce(String) -> Result<Workload, Unauthenticated>,
    ) -> io::Result<Self> {
        let hello = dial::within(TIMEOUT, frames::read(&mut stream, frames::MAX_GREETING)).await?;
        let ToOperator::Hello { token, signing_request, version } = hello else {
            return Err(io::Error::other("no greeting"));
        };
        match authenticate(token).await {
            Ok(workload) => Ok(Self { stream, workload, signing_request, version }),
            Err(reason) => {
                frames::write(&mut stream, &ToSidecar::Refused(reason.to_string())).await?;
                Err(io::Error::other(reason))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_so_many_are_greeted_at_once_and_no_address_takes_all_turns() {
        let (turns, mut taken) = (Turns::default(), Vec::new());
        let mut sources = Vec::from_iter((0..=255).map(|host| IpAddr::from([192, 0, 2, host])));
        sources.sort_by_key(|&source| turns.group(source));
        sources.dedup_by_key(|source| turns.group(*source));
        for (&source, expected) in sources.iter().zip([AT_ONCE / 2, AT_ONCE, AT_ONCE]) {
            while let Ok(turn) = turns.take(source).await {
                taken.push(turn);
            }
            assert_eq!(taken.len(), expected);
        }
        taken.pop();
        assert!(turns.take(sources[2]).await.is_ok());
    }
}
