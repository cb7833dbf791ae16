//! The engine's chores.

use std::{collections::HashSet, sync::Arc, time::Duration};

use sagamesh_store::{Result, Store};
use tokio::time::{Instant, sleep, timeout};

use crate::{Engine, driver::Driver, events, metrics, now};

const SECOND: Duration = Duration::from_secs(1);
/// How late a sleeping run may wake, and how long another replica's signal may take to be seen.
const SWEEP: Duration = Duration::from_millis(100);
const MOST_AT_ONCE: usize = 500;

pub fn spawn(engine: &Arc<Engine>) {
    until_stopped(engine, wake_runs(engine.clone()));
    until_stopped(engine, every(SECOND, engine.clone(), tidy));
    until_stopped(engine, every(5 * SECOND, engine.clone(), count));
    until_stopped(engine, adopt_strays(engine.clone()));
    until_stopped(engine, events::keep_going(engine.clone()));
    if engine.store.is_shared() {
        // The lease has to outlast the calls that are still in flight during a drain.
        tokio::spawn(keep_lease(engine.clone()));
    }
}

fn until_stopped(engine: &Engine, chore: impl Future<Output = ()> + Send + 'static) {
    let drain = engine.drain.clone();
    engine.drain.spawn(async move {
        tokio::select! {
            () = chore => {}
            () = drain.begun() => {}
        }
    });
}

async fn every<F: Future<Output = Result<()>>>(
    period: Duration,
    engine: Arc<Engine>,
    chore: impl Fn(Arc<Engine>) -> F,
) {
    loop {
        if let Err(error) = chore(engine.clone()).await {
            engine.ledger.note_outage();
            metrics::store_failed(&error);
        }
        sleep(period).await;
    }
}

async fn wake_runs(engine: Arc<Engine>) {
    loop {
        let limit = engine.seats.room().min(MOST_AT_ONCE);
        let due = engine.store.take_due(now(), limit).await.inspect_err(metrics::store_failed).unwrap_or_default();
        due.iter().for_each(|&id| Driver::resume(&engine, id));
        if due.len() < MOST_AT_ONCE {
            drop(timeout(SWEEP, engine.stirred.notified()).await);
        }
    }
}

async fn tidy(engine: Arc<Engine>) -> Result<()> {
    engine.ledger.tidy().await?;
    events::expire_kept(&engine).await?;
    while engine.store.expire_runs(now()).await? > 0 {}
    Ok(())
}

async fn count(engine: Arc<Engine>) -> Result<()> {
    engine.census().await.map(|census| metrics::count(&census, engine.seats.load()))
}

/// A run that was committed a moment ago has no driver yet either, so a stray is one that is seen twice.
async fn adopt_strays(engine: Arc<Engine>) {
    let mut seen = HashSet::new();
    loop {
        sleep(2 * SECOND).await;
        let owned = engine.store.owned().await.unwrap_or_default();
        let undriven: HashSet<_> = owned.into_iter().filter(|&id| engine.seats.get(id).is_none()).collect();
        undriven.intersection(&seen).for_each(|&id| Driver::resume(&engine, id));
        seen = undriven;
    }
}

/// After an outage of the database every lease has lapsed. A replica judges the others only once they, like itself,
/// have had time to renew.
async fn keep_lease(engine: Arc<Engine>) {
    let mut reachable_since = Instant::now();
    loop {
        let began = Instant::now();
        let mut result = engine.store.heartbeat().await;
        if result.is_err() || began.elapsed() > 2 * SECOND {
            reachable_since = Instant::now();
        } else if reachable_since.elapsed() > Store::LEASE / 2 {
            result = engine.store.free_orphans().await;
        }
        drop(result.inspect_err(metrics::store_failed));
        sleep(SECOND).await;
    }
}
