//! The operator's memory. Half of its limit is a budget, and the other half is for the allocator's slack, the cluster's
//! topology and the store's caches.
//!
//! As the budget fills, work stops in the order in which it can best wait, so that what is under way can always end:
//!
//! | Full | Then |
//! |---|---|
//! | 25% | Connections' buffers stop growing. |
//! | 50% | Large uploads and starts are refused. |
//! | 60% | Large runs wait to be read. |
//! | 70% | Large runs begin nothing, and leave memory once their calls are back. |
//! | 80% | Large responses are read slowly. |
//! | 100% | Small starts are refused, and small runs and all changes wait. |

use std::time::Duration;

use sagamesh_crds::Json;
use sagamesh_net::memory::{Lease, Memory};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{sleep, timeout},
};

/// A run, a body or a response with more bytes than this is large.
pub const LARGE: usize = 32 << 10;
/// Text is copied on its way between a socket, a value and the store.
const COPIES: usize = 4;
/// Each has a place in the backlog meanwhile, which other runs need too.
const MOST_WAITING: usize = 1000;
const POLL: Duration = Duration::from_millis(5);
/// A response cannot wait for ever, since the runs that fill the budget may be waiting for it.
const RESPONSE_WAIT: Duration = Duration::from_millis(200);

pub struct Budget {
    memory: Memory,
    large_runs: Mutex<()>,
    large_runs_waiting: Semaphore,
    changes: Mutex<()>,
    responses: Mutex<()>,
}

impl Budget {
    /// `limit` is the process's, in bytes.
    pub fn new(limit: usize) -> Self {
        let memory = Memory::new(limit / 2).counting(Json::bytes_in_use);
        let (large_runs, changes, responses) = Default::default();
        Self { memory, large_runs, large_runs_waiting: Semaphore::new(MOST_WAITING), changes, responses }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// For an upload or a start of this size. `None` refuses it.
    pub fn admit(&self, bytes: usize) -> Option<Lease> {
        self.memory.up_to(if bytes > LARGE { 50 } else { 100 }).has_room().then(|| self.charge(bytes))
    }

    /// For text of this size that is on its way already.
    pub fn charge(&self, bytes: usize) -> Lease {
        self.memory.charge(bytes * COPIES)
    }

    /// Waits until a run of this size may be read, to be driven or shown. `None` if too many are waiting already.
    pub async fn for_history(&self, bytes: usize) -> Option<Lease> {
        if bytes <= LARGE {
            until_room(&self.memory).await;
            return Some(self.charge(bytes));
        }
        let _place = self.large_runs_waiting.try_acquire().ok()?;
        let _turn = self.large_runs.lock().await;
        until_room(&self.memory.up_to(60)).await;
        Some(self.charge(bytes))
    }

    /// The same for a signal, an event or a repair. It goes first, since others may be waiting behind it in their topic.
    pub async fn for_change(&self, bytes: usize) -> Lease {
        let _turn = if bytes > LARGE { Some(self.changes.lock().await) } else { None };
        until_room(&self.memory).await;
        self.charge(bytes)
    }

    /// Waits, for a while, until a response of this size may be read.
    pub async fn for_response(&self, bytes: usize) -> Lease {
        let memory = self.memory.up_to(80);
        if bytes > LARGE && !memory.has_room() {
            let _turn = self.responses.lock().await;
            drop(timeout(RESPONSE_WAIT, until_room(&memory)).await);
        }
        self.charge(bytes)
    }

    pub fn is_short(&self) -> bool {
        !self.memory.up_to(70).has_room()
    }
}

async fn until_room(memory: &Memory) {
    while !memory.has_room() {
        sleep(POLL).await;
    }
}
