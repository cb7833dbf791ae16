//! A piece of work for a worker, and which pieces share a batch.

use std::collections::{HashSet, VecDeque};

use futures::future::LocalBoxFuture;
use tokio::sync::oneshot;

use crate::{Result, database::Database};

/// A batch takes no further job once it has this much work, counted in rows. That bounds its time.
const BATCH_ROWS: usize = 512;
const BYTES_PER_ROW: usize = 8 << 10;

/// What a job writes. Where the jobs of a batch are interleaved, it has one at most of each lane, and they are in the
/// order of their lanes, so that every replica mostly takes its row locks in the same order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Entry(String),
    Name(String),
    Run(i64),
    Pauses,
}

/// The semantic locks whose queues a job changes. No other replica changes them until its batch is committed.
#[derive(Clone)]
pub enum Queues {
    Of(Vec<String>),
    All,
}

#[derive(Default)]
pub struct Needs {
    /// The store notices when the commit of a job with a lane is lost.
    pub lane: Option<Lane>,
    pub queues: Option<Queues>,
    /// About how many it writes.
    pub bytes: usize,
}

impl From<Lane> for Needs {
    fn from(lane: Lane) -> Self {
        Self { lane: Some(lane), ..Self::default() }
    }
}

impl Needs {
    fn rows(&self) -> usize {
        let keys = if let Some(Queues::Of(keys)) = &self.queues { keys.len() } else { 0 };
        1 + keys + self.bytes / BYTES_PER_ROW
    }
}

pub struct Job {
    pub needs: Needs,
    /// As it was when the job was handed in.
    pub went_back_at: i64,
    pub work: Box<dyn Work>,
}

pub trait Work: Send {
    fn run<'a>(&'a mut self, database: &'a Database) -> LocalBoxFuture<'a, Result<()>>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Closure<F, T> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: AsyncFnMut(&Database) -> Result<T> + Send, T: Send> Work for Closure<F, T> {
    fn run<'a>(&'a mut self, database: &'a Database) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.value = Some((self.work)(database).await?);
            Ok(())
        })
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { value, reply, .. } = *self;
        drop(reply.send(committed.map(|()| value.expect("a committed job has run"))));
    }
}

impl Job {
    pub fn new<T: Send + 'static>(
        needs: Needs,
        went_back_at: i64,
        work: impl AsyncFnMut(&Database) -> Result<T> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T>>) {
        let (reply, result) = oneshot::channel();
        (Self { needs, went_back_at, work: Box::new(Closure { work, value: None, reply }) }, result)
    }
}

/// Takes from the front. The jobs that are passed over keep their order.
pub fn next_batch(waiting: &mut VecDeque<Job>, is_interleaved: bool) -> Vec<Job> {
    let (mut batch, mut passed_over, mut lanes, mut rows) = (Vec::new(), Vec::new(), HashSet::new(), 0);
    while rows < BATCH_ROWS
        && let Some(job) = waiting.pop_front()
    {
        if is_interleaved && job.needs.lane.as_ref().is_some_and(|lane| !lanes.insert(lane.clone())) {
            passed_over.push(job);
        } else {
            rows += job.needs.rows();
            batch.push(job);
        }
    }
    passed_over.into_iter().rev().for_each(|job| waiting.push_front(job));
    if is_interleaved {
        batch.sort_by(|one, other| one.needs.lane.cmp(&other.needs.lane));
    }
    batch
}
