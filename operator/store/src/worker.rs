//! Group commit.
//!
//! A worker is a thread with one connection. It takes the jobs that are waiting, runs them in one transaction, and
//! answers them after the commit. While one commit syncs, the next batch gathers.

mod connection;
mod job;

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::JoinHandle,
};

use connection::Connection;
pub use connection::Role;
use job::Job;
pub use job::{Lane, Needs, Queues};
use sagamesh_net::task;
use tokio::sync::mpsc;

use crate::{Error, Location, Result, continuity::Continuity, database::Database};

const QUEUE: usize = 2048;

pub struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    continuity: Arc<Continuity>,
}

impl Worker {
    /// It connects when it has its first job.
    pub fn spawn(name: &'static str, role: Role, location: &Location, continuity: &Arc<Continuity>) -> Result<Self> {
        let failed = |error: std::io::Error| Error::Failed(error.to_string());
        let ((jobs, queue), location, own) = (mpsc::channel(QUEUE), location.clone(), continuity.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let serve = move || runtime.block_on(serve(Connection::new(role, location, own), queue));
        let supervised = move || catch_unwind(AssertUnwindSafe(serve)).unwrap_or_else(|_| task::exit(name));
        let thread = std::thread::Builder::new().name(name.into()).spawn(supervised).map_err(failed)?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), continuity: continuity.clone() })
    }

    /// `work` may be called again after a rollback. It must wait for nothing but its statements.
    pub async fn run_with<T: Send + 'static>(
        &self,
        needs: impl Into<Needs>,
        work: impl AsyncFnMut(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gone = || Error::Disconnected("the store's thread has stopped".into());
        let (job, result) = Job::new(needs.into(), self.continuity.went_back_at(), work);
        self.jobs.as_ref().ok_or_else(gone)?.send(job).await.map_err(|_| gone())?;
        result.await.map_err(|_| gone())?
    }

    /// For a read, or a chore whose loss would do no harm.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnMut(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_with(Needs::default(), work).await
    }
}

async fn serve(mut connection: Connection, mut queue: mpsc::Receiver<Job>) {
    let mut waiting = VecDeque::new();
    loop {
        if waiting.is_empty() {
            let Some(first) = queue.recv().await else { return };
            waiting.push_back(first);
        }
        let room = QUEUE.saturating_sub(waiting.len());
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
        connection.serve(job::next_batch(&mut waiting, connection.interleaves_jobs())).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        // A job may hold the last reference to the store, and so end up here on the worker's own thread.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            drop(thread.join());
        }
    }
}
