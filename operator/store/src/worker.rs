//! Group commit.
//!
//! A worker is a thread with one connection. It takes every job that is waiting, runs them all in one transaction, and
//! answers them after the commit. While one commit syncs, the next batch gathers.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    thread::JoinHandle,
    time::Duration,
};

use futures::future::{LocalBoxFuture, join_all};
use sagamesh_net::task;
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Location, Result, database::Database};

const QUEUE: usize = 4096;
const BATCH: usize = 512;
/// After this long a PostgreSQL connection is taken for dead.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Jobs of one lane run in order, and lanes run side by side. Their order is the same on every replica, so that row
/// locks are mostly taken in the same order too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Entry(String),
    Name(String),
    Run(i64),
    /// Runs after all the others, with nothing beside it.
    Alone,
}

trait Job: Send {
    /// May be called again after a rollback.
    fn run<'a>(&'a mut self, database: &'a Database) -> LocalBoxFuture<'a, Result<()>>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Work<F, T> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: AsyncFnMut(&Database) -> Result<T> + Send, T: Send> Job for Work<F, T> {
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

type Batch = Vec<(Lane, Box<dyn Job>)>;

pub struct Worker {
    jobs: Option<mpsc::Sender<(Lane, Box<dyn Job>)>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn writer(location: Location) -> Result<Self> {
        Self::spawn("store-writer", location, Some("BEGIN"))
    }

    /// Its jobs see what is committed, and wait for no write.
    pub fn reader(location: Location) -> Result<Self> {
        Self::spawn("store-reader", location, None)
    }

    /// A reader whose jobs each see the store as it was at one moment.
    pub fn snapshot_reader(location: Location) -> Result<Self> {
        Self::spawn("store-snapshots", location, Some("BEGIN {snapshot}"))
    }

    fn spawn(name: &'static str, location: Location, begin: Option<&'static str>) -> Result<Self> {
        let failed = |error: std::io::Error| Error::Failed(error.to_string());
        let (jobs, mut queue) = mpsc::channel(QUEUE);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let serve = move || {
            runtime.block_on(async {
                let mut connection = Connection { location, begin, database: None };
                let mut batch = Vec::new();
                while queue.recv_many(&mut batch, BATCH).await > 0 {
                    connection.serve(std::mem::take(&mut batch)).await;
                }
            });
        };
        let supervised = move || catch_unwind(AssertUnwindSafe(serve)).unwrap_or_else(|_| task::exit(name));
        let thread = std::thread::Builder::new().name(name.into()).spawn(supervised).map_err(failed)?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl AsyncFnMut(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gone = || Error::Disconnected("the store's thread has stopped".into());
        let (reply, result) = oneshot::channel();
        let job = Box::new(Work { work, value: None, reply });
        self.jobs.as_ref().ok_or_else(gone)?.send((lane, job)).await.map_err(|_| gone())?;
        result.await.map_err(|_| gone())?
    }

    pub async fn alone<T: Send + 'static>(
        &self,
        work: impl AsyncFnMut(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Lane::Alone, work).await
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

struct Connection {
    location: Location,
    /// Starts a batch's transaction, if it has one.
    begin: Option<&'static str>,
    database: Option<Database>,
}

impl Connection {
    async fn serve(&mut self, mut batch: Batch) {
        match self.attempt(&mut batch).await {
            // One job's failure, or a deadlock with another replica, must not fail the jobs that were beside it.
            Err(Error::Failed(_)) if batch.len() > 1 && self.database.is_some() => {
                for job in batch {
                    Box::pin(self.serve(vec![job])).await;
                }
            }
            result => batch.into_iter().for_each(|(_, job)| job.finish(result.clone())),
        }
    }

    async fn attempt(&mut self, batch: &mut Batch) -> Result<()> {
        let work = async {
            let database = match self.database.take().filter(|database| !database.is_closed()) {
                Some(database) => database,
                None => Database::connect(&self.location).await?,
            };
            let database = self.database.insert(database);
            match self.begin {
                Some(begin) => transact(database, begin, batch).await,
                None => run_all(database, batch).await,
            }
        };
        let timed_out = |_| Err(Error::Disconnected("the database does not answer".into()));
        let result = tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(timed_out);
        if let (Err(Error::Disconnected(_)), Location::Postgres(_)) = (&result, &self.location) {
            self.database = None;
        }
        result
    }
}

async fn transact(database: &Database, begin: &'static str, batch: &mut Batch) -> Result<()> {
    database.execute(begin, &[]).await?;
    let result = match run_all(database, batch).await {
        Ok(()) => {
            database.execute("COMMIT", &[]).await.map(drop).map_err(|error| Error::Disconnected(error.to_string()))
        }
        failed => failed,
    };
    if result.is_err() {
        // After some failures there is no transaction left, and this fails too.
        drop(database.execute("ROLLBACK", &[]).await);
    }
    result
}

async fn run_all(database: &Database, batch: &mut Batch) -> Result<()> {
    let in_order = async |jobs: Vec<&mut Box<dyn Job>>| {
        for job in jobs {
            job.run(database).await?;
        }
        Ok(())
    };
    if let Database::Sqlite(_) = database {
        // SQLite may roll back by itself on a failure, and what ran after that would be committed alone.
        return in_order(batch.iter_mut().map(|(_, job)| job).collect()).await;
    }
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for (lane, job) in batch {
        lanes.entry(&*lane).or_default().push(job);
    }
    let alone = lanes.remove(&Lane::Alone).unwrap_or_default();
    join_all(lanes.into_values().map(in_order)).await.into_iter().collect::<Result<()>>()?;
    in_order(alone).await
}
