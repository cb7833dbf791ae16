//! A worker's connection: making it, and running a batch on it.

use std::{sync::Arc, task::Poll};

use super::job::{Job, Queues};
use crate::{Error, Location, Result, continuity::Continuity, database::Database, metrics};

/// PostgreSQL has room for a few thousand locks in all. A batch with more keys than this excludes every other.
const MAX_EXCLUDED_KEYS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Writer,
    /// Its jobs see what is committed, and wait for no write.
    Reader,
    /// A reader whose jobs each see the store as it was at one moment.
    SnapshotReader,
}

pub struct Connection {
    role: Role,
    location: Location,
    continuity: Arc<Continuity>,
    /// The name of its mark.
    holder: String,
    /// With the [generation](Continuity::generation) that it was made in.
    database: Option<(Database, u64)>,
}

impl Connection {
    pub fn new(role: Role, location: Location, continuity: Arc<Continuity>) -> Self {
        Self { role, location, continuity, holder: Continuity::new_writer(), database: None }
    }

    /// On PostgreSQL, each job's first statement goes in the first round trip, its second in the second, and so on.
    pub fn interleaves_jobs(&self) -> bool {
        matches!(self.location, Location::Postgres(_))
    }

    pub async fn serve(&mut self, mut batch: Vec<Job>) {
        match self.attempt(&mut batch).await {
            // One job's failure, or a deadlock with another replica, must not fail the jobs that were beside it.
            Err(Error::Failed(_)) if batch.len() > 1 && self.database.is_some() => {
                let second_half = batch.split_off(batch.len() / 2);
                for half in [batch, second_half] {
                    Box::pin(self.serve(half)).await;
                }
            }
            result => batch.into_iter().for_each(|job| job.work.finish(result.clone())),
        }
    }

    async fn attempt(&mut self, batch: &mut [Job]) -> Result<()> {
        if self.database.as_ref().is_some_and(|(database, _)| database.is_closed()) {
            self.lose();
        }
        let generation = self.continuity.generation();
        let (database, made_in) = match self.database.take().filter(|(_, made_in)| *made_in == generation) {
            Some(current) => current,
            None => (self.connect().await?, generation),
        };
        let result = match self.role {
            Role::Writer => self.write(&database, batch).await,
            Role::Reader => database.drive(self.run_all(&database, batch)).await,
            Role::SnapshotReader => database.transact("BEGIN {snapshot}", self.run_all(&database, batch)).await,
        };
        self.database = Some((database, made_in));
        if matches!(result, Err(Error::Disconnected(_))) && self.interleaves_jobs() {
            self.lose();
        }
        result
    }

    /// The server may have been replaced, and the old one may still answer the other workers.
    fn lose(&mut self) {
        if let Some((_, made_in)) = self.database.take() {
            self.continuity.end_generation(made_in);
        }
    }

    async fn connect(&self) -> Result<Database> {
        let database = Database::connect(&self.location).await?;
        if self.role == Role::Writer || self.interleaves_jobs() {
            self.continuity.greet(&database).await?;
        }
        Ok(database)
    }

    async fn write(&self, database: &Database, batch: &mut [Job]) -> Result<()> {
        // Such a job was decided on what the store no longer has.
        if batch.iter().any(|job| job.needs.lane.is_some() && job.went_back_at < self.continuity.went_back_at()) {
            return Err(Error::WentBack);
        }
        let mark = batch.iter().any(|job| job.needs.lane.is_some()).then(|| self.continuity.next_mark(&self.holder));
        let trips_before = database.round_trips();
        database.measure_disk()?;
        let work = async {
            exclude_other_replicas(database, batch);
            // Only a store that can change under a running process has to hold its writers' marks.
            let Some(mark) = mark.as_ref().filter(|_| self.interleaves_jobs()) else {
                return self.run_all(database, batch).await;
            };
            let is_whole = self.continuity.check_writer(database, &self.holder);
            Continuity::store_mark(database, &self.holder, mark)?;
            self.run_all(database, batch).await?;
            is_whole.await
        };
        database.transact("BEGIN", work).await?;
        if let Some(mark) = mark {
            self.continuity.committed(&self.holder, mark);
            metrics::committed(database.round_trips() - trips_before);
        }
        Ok(())
    }

    async fn run_all(&self, database: &Database, batch: &mut [Job]) -> Result<()> {
        let mut running = Vec::from_iter(batch.iter_mut().map(|job| job.work.run(database)));
        // Every job is polled each time, so all stay in step. On SQLite each ends at its first poll, and none may run
        // after a failure: SQLite may have rolled back by itself, and what followed would be committed alone.
        std::future::poll_fn(|context| {
            let mut unfinished = Vec::new();
            for mut job in running.drain(..) {
                if job.as_mut().poll(context)?.is_pending() {
                    unfinished.push(job);
                }
            }
            running = unfinished;
            if running.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }
}

/// Comes before any row is locked, so that it takes part in no deadlock.
fn exclude_other_replicas(database: &Database, batch: &[Job]) {
    let mut keys = Vec::new();
    for queues in batch.iter().filter_map(|job| job.needs.queues.as_ref()) {
        match queues {
            Queues::Of(more) if keys.len() + more.len() <= MAX_EXCLUDED_KEYS => keys.extend(more),
            _ => return database.exclude_other_replicas(),
        }
    }
    database.exclude_by_key(&keys);
}
