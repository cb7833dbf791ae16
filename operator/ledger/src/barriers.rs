//! Settling a delivery by its barrier, and finding out whether the barrier can be believed.
//!
//! A tombstone proves that a delivery had no effect only if the service would have inserted its token. So the calls that it
//! has responded to are held against its table, and all of those are looked at before any tombstone is inserted.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sagamesh_store::{BarrierName, DistrustStore, barrier::Row};
use sagamesh_wire::{ClaimId, ServiceName, status};
use tokio::time::{Instant, sleep, timeout};

use crate::entry::{OpenToken, Settlement};

/// For each barrier. While this many wait to be looked at, further calls are not.
const MAX_SAMPLES: usize = 1000;
/// Some frameworks respond before they commit. A row that is still missing after this long will not come.
const GRACE: Duration = Duration::from_secs(5);
/// Well within the time for which a sidecar waits for its claim.
const TIMEOUT: Duration = Duration::from_secs(3);
const SECOND_LOOK: Duration = Duration::from_millis(200);

/// `None` from either operation means "not now": the database is away, or a transaction holds the token.
#[async_trait]
pub trait BarrierTables: Send + Sync {
    /// Whether a policy still has it.
    fn has(&self, barrier: &BarrierName) -> bool;

    /// Inserts a tombstone unless the token is there, and returns the row that stands from now on.
    async fn fence(&self, barrier: &BarrierName, token: ClaimId) -> Option<Row>;

    async fn rows(&self, barrier: &BarrierName, tokens: &[ClaimId]) -> Option<HashMap<ClaimId, Row>>;
}

#[derive(Clone, Copy)]
struct Sample {
    token: ClaimId,
    status: u16,
    at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audit {
    Kept,
    /// A success has no row yet.
    Unclear,
    Broken,
}

pub struct Barriers {
    tables: Arc<dyn BarrierTables>,
    store: Arc<dyn DistrustStore>,
    samples: Mutex<HashMap<BarrierName, Vec<Sample>>>,
}

/// What a caller takes a status for. Two statuses with the same meaning can stand in for each other.
#[derive(PartialEq)]
enum Meaning {
    Done,
    Accepted,
    NotDone,
}

impl Meaning {
    fn of(status: u16) -> Self {
        match status {
            202 => Self::Accepted,
            _ if status::shows_effect(status) => Self::Done,
            _ => Self::NotDone,
        }
    }
}

impl Sample {
    fn is_success(&self) -> bool {
        Meaning::of(self.status) != Meaning::NotDone
    }

    fn lacks(&self, row: Option<&Row>) -> bool {
        row.is_none() && self.is_success()
    }

    /// How the service has failed to keep its side, if this shows that.
    fn breach(&self, row: Option<&Row>, looked_at: Instant) -> Option<String> {
        let fault = match row {
            None if self.lacks(row) && looked_at >= self.at + GRACE => {
                "and left no row; its transaction must insert the token".into()
            }
            Some(Row::Tombstone | Row::TooNew) if self.is_success() => {
                "though a tombstone had its token; a conflict must fail its transaction".into()
            }
            Some(Row::Committed { status, .. })
                if let status = status.unwrap_or(200)
                    && Meaning::of(status) != Meaning::of(self.status) =>
            {
                format!("and left a row that stands for {status}; it must roll back, or insert that status too")
            }
            _ => return None,
        };
        Some(format!("the service responded {} to the delivery {} {fault}", self.status, self.token.0))
    }
}

impl Barriers {
    pub fn new(tables: Arc<dyn BarrierTables>, store: Arc<dyn DistrustStore>) -> Self {
        Self { tables, store, samples: Mutex::default() }
    }

    /// Leaves out what cannot be told now.
    pub(crate) async fn settle_all(&self, service: &ServiceName, open: Vec<OpenToken>) -> Vec<(ClaimId, Settlement)> {
        let mut settlements = Vec::new();
        for OpenToken { claim, barrier, was_turned_away } in open {
            let barrier = BarrierName { service: service.clone(), id: barrier };
            let settlement = if was_turned_away {
                timeout(TIMEOUT, self.look(&barrier, claim)).await.unwrap_or(Some(Settlement::Believed))
            } else {
                timeout(TIMEOUT, self.settle(&barrier, claim)).await.unwrap_or(None)
            };
            let Some(settlement) = settlement else { break };
            settlements.push((claim, settlement));
        }
        settlements
    }

    /// `None` while it cannot be told.
    async fn settle(&self, barrier: &BarrierName, token: ClaimId) -> Option<Settlement> {
        if !self.tables.has(barrier) || self.store.reason_to_distrust(barrier.clone()).await.ok()?.is_some() {
            return Some(Settlement::Unusable);
        }
        let asked_at = Instant::now();
        let mut audit = self.audit(barrier, asked_at).await?;
        if audit == Audit::Unclear {
            sleep(SECOND_LOOK).await;
            audit = self.audit(barrier, asked_at).await?;
        }
        match audit {
            Audit::Kept => self.tables.fence(barrier, token).await.map(Settlement::Found),
            Audit::Unclear => None,
            Audit::Broken => Some(Settlement::Unusable),
        }
    }

    /// For a delivery that was turned away. It is believed to have had no effect unless its row can be seen now.
    async fn look(&self, barrier: &BarrierName, token: ClaimId) -> Option<Settlement> {
        match self.tables.rows(barrier, &[token]).await {
            Some(rows) if rows.contains_key(&token) => self.settle(barrier, token).await,
            _ => Some(Settlement::Believed),
        }
    }

    /// The service has given this status to the delivery with this token.
    pub(crate) fn note(&self, barrier: BarrierName, token: ClaimId, status: u16) {
        if (Meaning::of(status) != Meaning::NotDone || status::refuses(status)) && self.tables.has(&barrier) {
            let mut all = self.samples.lock();
            let samples = all.entry(barrier).or_default();
            samples.extend((samples.len() < MAX_SAMPLES).then(|| Sample { token, status, at: Instant::now() }));
        }
    }

    /// Holds the responses that were noted up to that time against the table, and distrusts it if one disagrees.
    pub async fn audit(&self, barrier: &BarrierName, up_to: Instant) -> Option<Audit> {
        let mut samples = self.samples.lock().get(barrier).cloned().unwrap_or_default();
        samples.retain(|sample| sample.at <= up_to);
        if samples.is_empty() {
            return Some(Audit::Kept);
        }
        let (looked_at, tokens) = (Instant::now(), Vec::from_iter(samples.iter().map(|sample| sample.token)));
        let rows = self.tables.rows(barrier, &tokens).await?;
        if let Some(reason) = samples.iter().find_map(|sample| sample.breach(rows.get(&sample.token), looked_at)) {
            // The samples stay, so that a settlement that read the store a moment ago still meets them.
            self.store.distrust(barrier.clone(), reason).await.ok()?;
            return Some(Audit::Broken);
        }
        let agreed = samples.iter().filter(|sample| !sample.lacks(rows.get(&sample.token)));
        let agreed = HashSet::<_>::from_iter(agreed.map(|sample| sample.token));
        if let Some(all) = self.samples.lock().get_mut(barrier) {
            all.retain(|sample| !agreed.contains(&sample.token));
        }
        Some(if tokens.iter().all(|token| agreed.contains(token)) { Audit::Kept } else { Audit::Unclear })
    }

    /// Drops the samples of the barriers that no policy has any more.
    pub fn tidy(&self) {
        self.samples.lock().retain(|barrier, _| self.tables.has(barrier));
    }
}
