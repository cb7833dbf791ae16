//! When a Saga's `retention` is shortened, the runs that have ended follow it.

use sagamesh_saga::Phase;
use sagamesh_store::{Ended, Result, Store};
use sagamesh_wire::time::{Millis, millis};

use crate::{Catalog, Runs};

const PAGE: i64 = 1000;

pub async fn follow(store: &Store, runs: &Runs, catalog: &Catalog, now: Millis) -> Result<()> {
    let sagas = catalog
        .sagas
        .iter()
        .flat_map(|saga| Phase::ALL.into_iter().filter(|phase| phase.is_end()).map(move |phase| (saga, phase)));
    let each = sagas.map(async |(((namespace, saga), plan), phase)| {
        // Nearly always the oldest run is too young, and nothing more is read.
        let (cutoff, mut after, mut limit) = (now - millis(plan.retention), 0, 1);
        loop {
            let mut page = store.ended_runs(namespace, saga, phase.name(), after, limit).await?;
            page.retain(|run| started_at(run) <= cutoff);
            let Some(last) = page.last() else { return Ok(()) };
            (after, limit) = (last.id.row, PAGE);
            let mut overdue = Vec::new();
            for run in page {
                let own = runs.stored_plan(&run.definition).await?.map(|own| millis(own.retention));
                if run.expires_at.zip(own).is_some_and(|(expiry, own)| expiry > now && expiry - own <= cutoff) {
                    overdue.push(run);
                }
            }
            store.expire_early(overdue).await?;
        }
    });
    futures::future::try_join_all(Vec::from_iter(each)).await.map(drop)
}

/// A uid begins with its time.
fn started_at(run: &Ended) -> Millis {
    (run.id.uid >> 80) as Millis
}
