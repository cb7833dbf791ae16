//! This replica's connection to each barrier that a policy names, and the chores on it.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    StreamExt,
    future::{AbortHandle, Abortable},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;
use sagamesh_crds::circuit_policy::{BarrierHealth, BarrierStatus, BarrierTable};
use sagamesh_ledger::{Audit, BarrierTables, Barriers};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_store::{
    BarrierName, DistrustStore, Store,
    barrier::{self, Row, Table},
};
use sagamesh_wire::{Backoff, ClaimId};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};

use crate::{Catalog, DatabaseError, Databases, metrics};

const SECOND: Duration = Duration::from_secs(1);
const RECONNECT: Backoff = Backoff::from_millis(100, 2000);
/// A new connection reads the Secret and the table's shape again.
const RENEW: Duration = Duration::from_mins(1);
/// On one connection.
const MAX_FENCES: usize = 32;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Table(#[from] barrier::Error),
}

struct Open {
    table: Table,
    fences: Semaphore,
}

pub struct BarrierConnections {
    catalog: watch::Receiver<Arc<Catalog>>,
    databases: Arc<Databases>,
    /// Or why there is none. A barrier is missing here until its first try has ended.
    connections: Mutex<HashMap<BarrierName, Result<Arc<Open>, String>>>,
}

async fn in_time<T>(query: impl Future<Output = Result<T, barrier::Error>>) -> Result<T, Error> {
    Ok(Databases::in_time(query).await??)
}

impl BarrierConnections {
    pub(crate) fn new(catalog: watch::Receiver<Arc<Catalog>>, databases: Arc<Databases>) -> Self {
        Self { catalog, databases, connections: Mutex::default() }
    }

    fn get(&self, barrier: &BarrierName) -> Option<Arc<Open>> {
        self.connections.lock().get(barrier)?.clone().ok()
    }
}

#[async_trait]
impl BarrierTables for BarrierConnections {
    fn has(&self, barrier: &BarrierName) -> bool {
        self.catalog.borrow().barriers.contains_key(barrier)
    }

    async fn fence(&self, barrier: &BarrierName, token: ClaimId) -> Option<Row> {
        let open = self.get(barrier)?;
        let _turn = open.fences.acquire().await;
        let row = open.table.fence(token).await;
        match &row {
            Ok(row) => metrics::settled(&barrier.service, row),
            Err(barrier::Error::Locked) => {}
            Err(error) => tracing::debug!(service = %barrier.service, %error, "a barrier did not settle a delivery"),
        }
        row.ok()
    }

    async fn rows(&self, barrier: &BarrierName, tokens: &[ClaimId]) -> Option<HashMap<ClaimId, Row>> {
        in_time(self.get(barrier)?.table.rows(tokens)).await.ok()
    }
}

pub struct BarrierKeeper {
    pub(crate) connections: Arc<BarrierConnections>,
    pub(crate) barriers: Arc<Barriers>,
    pub(crate) store: Arc<Store>,
}

impl BarrierKeeper {
    /// Tends each barrier for as long as a policy has it.
    pub(crate) async fn keep(&self) -> Infallible {
        let (mut catalog, mut tended) = (self.connections.catalog.clone(), HashMap::new());
        let mut tasks = FuturesUnordered::new();
        loop {
            let wanted = catalog.borrow_and_update().barriers.clone();
            for (name, (_, task)) in
                tended.extract_if(|name, (spec, _): &mut (_, AbortHandle)| wanted.get(name) != Some(spec))
            {
                task.abort();
                self.connections.connections.lock().remove(&name);
            }
            self.barriers.tidy();
            for (name, spec) in wanted {
                tended.entry(name.clone()).or_insert_with(|| {
                    let (task, registration) = AbortHandle::new_pair();
                    tasks.push(Abortable::new(self.tend(name, spec.clone()), registration));
                    (spec, task)
                });
            }
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                Some(_) = tasks.next() => {}
                else => std::future::pending().await,
            }
        }
    }

    async fn tend(&self, name: BarrierName, spec: Arc<BarrierTable>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&name, &spec, &mut failures).await else { continue };
            let before = self.connections.connections.lock().insert(name.clone(), Err(error.to_string()));
            if before.and_then(Result::err) != Some(error.to_string()) {
                tracing::warn!(service = %name.service, %error, "a barrier is unavailable, so calls in doubt wait");
            }
            failures += 1;
            RECONNECT.sleep(failures).await;
        }
    }

    /// Over one connection, which stays in use until the next has taken its place.
    async fn serve(&self, name: &BarrierName, spec: &BarrierTable, failures: &mut u32) -> Result<(), Error> {
        let (databases, namespace) = (&self.connections.databases, &name.service.namespace);
        let connection =
            databases.connect(namespace, &spec.url_from, spec.ca_from.as_ref(), "sagamesh-barrier").await?;
        let table = in_time(Table::open(connection, &spec.table)).await?;
        let open = Arc::new(Open { table, fences: Semaphore::new(MAX_FENCES) });
        self.connections.connections.lock().insert(name.clone(), Ok(open.clone()));
        *failures = 0;
        let (began, mut has_old_rows, mut is_broken) = (Instant::now(), true, false);
        while began.elapsed() < RENEW {
            if !is_broken && self.barriers.audit(name, Instant::now()).await == Some(Audit::Broken) {
                let reason = self.store.reason_to_distrust(name.clone()).await.ok().flatten();
                tracing::error!(service = %name.service, reason, "a barrier is distrusted");
                is_broken = true;
            }
            let turn = Instant::now();
            while has_old_rows && turn.elapsed() < SECOND {
                has_old_rows = in_time(open.table.clean()).await.unwrap_or_else(|error| {
                    tracing::warn!(service = %name.service, %error, "cannot delete a barrier's old rows");
                    false
                });
            }
            sleep(SECOND).await;
            // So that a connection that has died is noticed before a doubt needs it.
            in_time(open.table.rows(&[])).await?;
        }
        Ok(())
    }

    /// Of the barriers that this replica has tried to reach, the worst first.
    pub async fn statuses(&self) -> sagamesh_store::Result<Vec<(BarrierName, BarrierStatus)>> {
        let (catalog, mut statuses) = (self.connections.catalog.borrow().clone(), Vec::new());
        for (name, spec) in &catalog.barriers {
            let Some(connection) = self.connections.connections.lock().get(name).cloned() else { continue };
            let (state, message) = match (self.store.reason_to_distrust(name.clone()).await?, connection) {
                (Some(reason), _) => (BarrierHealth::Distrusted, Some(reason)),
                (None, Err(why)) => (BarrierHealth::Unavailable, Some(why)),
                (None, Ok(_)) => (BarrierHealth::Trusted, None),
            };
            statuses.push((name.clone(), BarrierStatus { table: spec.table.clone(), state, message }));
        }
        statuses.sort_by_key(|(name, status)| (status.state, name.id.0.clone()));
        Ok(statuses)
    }

    /// The same, once each barrier has been tried and every response so far has been held against it.
    pub async fn audited_statuses(&self) -> sagamesh_store::Result<Vec<(BarrierName, BarrierStatus)>> {
        let (catalog, asked_at) = (self.connections.catalog.borrow().clone(), Instant::now());
        for name in catalog.barriers.keys() {
            while !self.connections.connections.lock().contains_key(name)
                || self.barriers.audit(name, asked_at).await == Some(Audit::Unclear)
            {
                sleep(SECOND / 20).await;
            }
        }
        self.statuses().await
    }
}
