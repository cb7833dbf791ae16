//! The chores around the store: expiry, counting, the clock, and this replica's lease.

use std::{sync::Arc, time::Duration};

use sagamesh_ledger::{Ledger, Quota};
use sagamesh_net::{drain::Drain, task::supervise};
use sagamesh_store::{Result, Store};
use sagamesh_wire::time::{millis, now};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    BarrierKeeper, Budget, Catalog, Listings, Runs,
    metrics::{self, METRICS},
    retention,
    traffic::Traffic,
};

const SECOND: Duration = Duration::from_secs(1);

/// Deletes what has expired, and keeps each namespace within its quota.
pub fn tidy(store: Arc<Store>, ledger: Arc<Ledger>, quota: Arc<Quota>, drain: &Drain) {
    drain.supervise("expiring runs and keys", async move {
        loop {
            note_failure(&ledger, tidy_once(&store, &quota).await);
            sleep(SECOND).await;
        }
    });
}

async fn tidy_once(store: &Store, quota: &Quota) -> Result<()> {
    while store.expire_runs(now()).await? > 0 {}
    while store.expire_entries(now()).await? > 0 {}
    METRICS.ledger_bytes.replace(quota.enforce(store).await?.into_iter().map(|(owner, used)| ([owner], used)));
    Ok(())
}

/// Follows a clock that has been set back, and a retention that has been shortened.
pub fn follow_time(store: Arc<Store>, runs: Arc<Runs>, catalog: watch::Receiver<Arc<Catalog>>, drain: &Drain) {
    const PERIOD: Duration = Duration::from_secs(5);
    drain.supervise("following the time", async move {
        loop {
            let current = catalog.borrow().clone();
            let follow = async {
                store.note_time(millis(PERIOD)).await?;
                store.expire_marks(now()).await?;
                retention::follow(&store, &runs, &current, now()).await
            };
            drop(follow.await.inspect_err(metrics::store_failed));
            sleep(PERIOD).await;
        }
    });
}

pub fn measure(store: Arc<Store>, budget: Arc<Budget>, traffic: Arc<Traffic>, drain: &Drain) {
    drain.supervise("measuring memory, disk and traffic", async move {
        let pauses = store.watch_pauses();
        loop {
            traffic.forget_old();
            metrics::measure(&budget, &pauses.borrow().in_force());
            if let Ok(disk) = store.disk().await {
                metrics::measure_disk(disk);
            }
            sleep(SECOND).await;
        }
    });
}

pub fn count(listings: Listings, ledger: Arc<Ledger>, drain: &Drain) {
    drain.supervise("counting runs", async move {
        loop {
            note_failure(&ledger, listings.run_counts().await.map(|counts| metrics::count(&counts)));
            sleep(5 * SECOND).await;
        }
    });
}

/// The connections are not drained, since the ledger serves the sidecars until the process ends.
pub fn keep_barriers(keeper: Arc<BarrierKeeper>, drain: &Drain) {
    let watched = keeper.clone();
    supervise("tending barriers", async move { keeper.keep().await });
    drain.supervise("watching barriers", async move {
        loop {
            drop(
                watched
                    .statuses()
                    .await
                    .map(|statuses| metrics::count_barriers(&statuses))
                    .inspect_err(metrics::store_failed),
            );
            sleep(2 * SECOND).await;
        }
    });
}

/// These chores also tell the ledger of an outage in which no claim happened to be made.
fn note_failure(ledger: &Ledger, result: Result<()>) {
    if let Err(error) = result {
        ledger.note_outage();
        metrics::store_failed(&error);
    }
}

/// Not drained, since the lease has to outlast the calls that are still in flight during a drain.
pub fn keep_lease(store: Arc<Store>) {
    if store.is_shared() {
        supervise("renewing the lease", renew_lease(store));
    }
}

/// After an outage of the database every lease has lapsed. A replica judges the others only once they, like itself,
/// have had time to renew.
async fn renew_lease(store: Arc<Store>) {
    let mut reachable_since = Instant::now();
    loop {
        let began = Instant::now();
        let mut result = store.heartbeat().await;
        if result.is_err() || began.elapsed() > 2 * SECOND {
            reachable_since = Instant::now();
        } else if reachable_since.elapsed() > Store::LEASE / 2 {
            result = store.free_orphans().await;
        }
        drop(result.inspect_err(metrics::store_failed));
        sleep(SECOND).await;
    }
}
