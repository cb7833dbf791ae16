//! The ledger, which knows what became of each keyed call. Each operation is one transaction on one [`entry::Entry`],
//! or two where a barrier is asked in between.

mod barriers;
pub mod entry;
mod key;
mod quota;

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use barriers::{Audit, BarrierTables, Barriers};
use entry::{Entry, Moment, OpenToken, Reach};
pub use key::OperatorKey;
pub use quota::Quota;
use sagamesh_crds::gateway::SUFFIX;
use sagamesh_store::{self as store, BarrierName, EntryStore, RunName};
use sagamesh_wire::{
    Activity, Caller, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey, Fingerprint, Identity, Reading,
    ServicePort,
    time::{Clock, Millis, millis},
};

/// However short its `ttl`, an entry does not expire under a delivery that is still being renewed.
const WHILE_RUNNING: Millis = 60_000;

pub struct Ledger {
    store: Arc<dyn EntryStore>,
    clock: Arc<dyn Clock>,
    key: OperatorKey,
    quota: Arc<Quota>,
    barriers: Arc<Barriers>,
    listening_since: AtomicI64,
}

pub struct Recorded {
    pub replays: bool,
    /// The run that had already closed the key, and so may have gone on without this record.
    pub late: Option<(RunName, Reading)>,
    /// A barrier had shown that this delivery could have no effect.
    pub was_fenced: bool,
}

impl Ledger {
    pub fn new(
        store: Arc<dyn EntryStore>,
        clock: Arc<dyn Clock>,
        key: OperatorKey,
        quota: Arc<Quota>,
        barriers: Arc<Barriers>,
    ) -> Self {
        Self { store, key, quota, barriers, listening_since: clock.now().into(), clock }
    }

    pub async fn claim(&self, id: &EntryId, mut claim: Claim) -> store::Result<Decision> {
        let Fingerprint { request, parts, credential, context } = &mut claim.fingerprint;
        for digest in [Some(request), parts.as_mut(), credential.as_mut(), context.as_mut()].into_iter().flatten() {
            *digest = self.key.blind(digest);
        }
        let is_full = self.is_full(id);
        let (ttl, claim) = (claim.ttl, Arc::new(claim));
        let repeat = claim.clone();
        let needs_barrier = |entry: &Entry, claim: &Claim, moment| {
            entry.awaits_barrier(moment) && entry.hangs_on_earlier(claim, moment)
        };
        let doubts = move |entry: &mut Entry, moment| match needs_barrier(entry, &repeat, moment) {
            true => in_doubt(entry, moment),
            false => Vec::new(),
        };
        let decide = move |entry: &mut Entry, moment| {
            if is_full && entry.is_new() {
                Decision::QuotaReached
            } else if !claim.idempotent && needs_barrier(entry, &claim, moment) {
                Decision::Running
            } else {
                entry.claim(&claim, moment)
            }
        };
        self.settle_then(id, ttl, doubts, decide).await
    }

    /// Asks the barrier about the `doubts`, and then decides. Where there are none, both are one transaction.
    async fn settle_then<T: Send + 'static>(
        &self,
        id: &EntryId,
        ttl: Duration,
        doubts: impl Fn(&mut Entry, Moment) -> Vec<OpenToken> + Send + 'static,
        decide: impl Fn(&mut Entry, Moment) -> T + Clone + Send + 'static,
    ) -> store::Result<T> {
        let decide_at_once = decide.clone();
        let begin = move |entry: &mut Entry, moment| {
            entry.give_up_on_the_silent(moment);
            match doubts(entry, moment) {
                none if none.is_empty() => ControlFlow::Break(decide_at_once(entry, moment)),
                open => ControlFlow::Continue(open),
            }
        };
        let settlements = match self.update(id, ttl, begin).await? {
            ControlFlow::Break(decided) => return Ok(decided),
            ControlFlow::Continue(open) => Box::pin(self.barriers.settle_all(&id.service, open)).await,
        };
        let settle = move |entry: &mut Entry, moment| {
            settlements.iter().for_each(|(claim, settlement)| entry.settle(*claim, settlement));
            decide(entry, moment)
        };
        Box::pin(self.update(id, ttl, settle)).await
    }

    pub async fn renew(&self, id: &EntryId, claim: ClaimId) -> store::Result<()> {
        self.update(id, Duration::ZERO, move |entry, moment| entry.renew(claim, moment.now)).await
    }

    pub async fn record(&self, id: &EntryId, claim: ClaimId, ending: Ending, ttl: Duration) -> store::Result<Recorded> {
        // A response that was not read to its end may have come before the commit.
        let whole = if let Ending::Responded { status, response: Some(_) } = ending { Some(status) } else { None };
        let bytes = ending.bytes();
        let record = move |entry: &mut Entry, moment| {
            let was_fenced = entry.was_fenced(claim);
            entry.record(claim, ending.clone());
            let late = entry
                .closed_by
                .clone()
                .map(|[namespace, saga, name]| (RunName { namespace, saga, name }, entry.read(moment)));
            (Recorded { replays: entry.replays(claim, moment), late, was_fenced }, entry.barrier_of(claim, moment))
        };
        let (recorded, barrier) = self.write(id, ttl, bytes, record).await?;
        if let Some((barrier, status)) = barrier.zip(whole) {
            self.barriers.note(BarrierName { service: id.service.clone(), id: barrier }, claim, status);
        }
        Ok(recorded)
    }

    /// An entry that exists lives at least this much longer.
    pub async fn prolong(&self, id: &EntryId, ttl: Duration) -> store::Result<()> {
        self.update(id, ttl, |entry, _| entry.prolong()).await
    }

    /// What its barrier can settle is settled first.
    pub async fn read(&self, id: &EntryId, reach: Reach) -> store::Result<Reading> {
        let doubts = move |entry: &mut Entry, moment| entry.begin_settling(reach, moment);
        self.settle_then(id, Duration::ZERO, doubts, |entry, moment| entry.read(moment)).await
    }

    /// False too for a key that was diverted, since the other Service may have acted on it.
    pub async fn had_no_effect(&self, id: &EntryId) -> store::Result<bool> {
        let decide = |entry: &mut Entry, moment| !entry.is_closed() && entry.read(moment).shows_no_delivery();
        self.settle_then(id, Duration::ZERO, in_doubt, decide).await
    }

    /// Closing and reading are one transaction: what this does not show can no longer happen.
    pub async fn close(&self, id: &EntryId, run: &RunName, reach: Reach) -> store::Result<Reading> {
        let run = [&run.namespace, &run.saga, &run.name].map(String::clone);
        let close = move |entry: &mut Entry, moment| {
            entry.close();
            entry.closed_by = Some(run.clone());
            entry.begin_settling(reach, moment)
        };
        self.settle_then(id, Duration::ZERO, close, |entry, moment| entry.read(moment)).await
    }

    pub async fn divert(&self, id: &EntryId, to: ServicePort, ttl: Duration) -> store::Result<bool> {
        let is_full = self.is_full(id);
        let divert = move |entry: &mut Entry, moment| !(is_full && entry.is_new()) && entry.divert(&to, moment);
        self.settle_then(id, ttl, in_doubt, divert).await
    }

    /// Runs in flight can always finish.
    fn is_full(&self, id: &EntryId) -> bool {
        matches!(id.key, EntryKey::Client { .. }) && self.quota.is_used_up(&owner(id))
    }

    /// Silence does not count against a sidecar that could not have been heard.
    pub fn note_outage(&self) {
        self.listening_since.store(self.clock.now(), Relaxed);
    }

    async fn update<T: Send + 'static>(
        &self,
        id: &EntryId,
        ttl: Duration,
        change: impl Fn(&mut Entry, Moment) -> T + Send + 'static,
    ) -> store::Result<T> {
        self.write(id, ttl, 0, change).await
    }

    /// `bytes` is the size of the response that it brings. With a `ttl` of zero, the entry lives as long as it would have.
    async fn write<T: Send + 'static>(
        &self,
        id: &EntryId,
        ttl: Duration,
        bytes: usize,
        change: impl Fn(&mut Entry, Moment) -> T + Send + 'static,
    ) -> store::Result<T> {
        let expires = matches!(id.key, EntryKey::Client { .. });
        let (clock, listening_since) = (self.clock.clone(), self.listening_since.load(Relaxed));
        // A run's responses may hold anything that its Saga calls sensitive.
        let key = (!expires).then(|| self.key.clone());
        let decide = move |stored: Option<store::StoredEntry>| {
            let moment = Moment { now: clock.now(), listening_since };
            let stored = stored.filter(|stored| stored.expires_at.is_none_or(|end| moment.now < end));
            let before = match stored.as_ref().map(|stored| decode(stored, key.as_ref())).transpose() {
                Ok(entry) => entry.unwrap_or_default(),
                Err(error) => {
                    return (None, Err(store::Error::Failed(format!("a ledger entry cannot be read: {error}"))));
                }
            };
            let mut entry = before.clone();
            let value = change(&mut entry, moment);
            let until_now = stored.as_ref().and_then(|current| current.expires_at);
            let expires_at = match entry.read(moment).activity {
                Activity::Running => until_now.max(Some(moment.now + millis(ttl).max(WHILE_RUNNING))),
                _ if ttl.is_zero() => until_now.or(Some(moment.now)),
                _ => Some(moment.now + millis(ttl)),
            };
            let mut changed = (entry != before).then(|| encode(&entry, expires_at.filter(|_| expires), key.as_ref()));
            if let Some((changed, erased)) = changed.as_mut().zip(stored.filter(store::StoredEntry::is_erased)) {
                changed.response = erased.response;
            }
            (changed, Ok(value))
        };
        let (decision, decided) = store::Decision::new();
        let write = move |stored| {
            let (entry, result) = decide(stored);
            decided(result);
            entry
        };
        self.store
            .update_entry(Self::stored_key(id, bytes), Box::new(write))
            .await
            .inspect_err(|_| self.note_outage())?;
        decision.take().expect("an update that was committed has decided")
    }

    fn stored_key(id @ EntryId { service, key }: &EntryId, bytes: usize) -> store::EntryKey {
        let run = if let EntryKey::Saga(key) = key { key.split('.').next().map(String::from) } else { None };
        let key = match key {
            EntryKey::Saga(key) => format!("{key}@{service}"),
            EntryKey::Client { caller, key } => {
                let caller = if let Caller::Known(identity) = caller { identity.uri() } else { String::new() };
                // Not blinded: were the operator's secret lost, a repeat would then pass for a new key.
                format!("~{}", Digest::of([&service.to_string(), &caller, &key.0]).0)
            }
        };
        store::EntryKey { key, namespace: owner(id), run, bytes }
    }
}

fn in_doubt(entry: &mut Entry, moment: Moment) -> Vec<OpenToken> {
    entry.begin_settling(Reach::InDoubt, moment)
}

/// Whose quota an entry counts against. A gateway has its own, or the public could use up that of its namespace.
fn owner(EntryId { service, key }: &EntryId) -> String {
    let is_own = |caller: &Identity| *caller == Identity::account(&service.namespace, &service.name);
    match key {
        EntryKey::Client { caller: Caller::Known(caller), .. } if service.name.ends_with(SUFFIX) && is_own(caller) => {
            service.to_string()
        }
        _ => service.namespace.clone(),
    }
}

/// A response that was encrypted with another key is as one that was dropped.
fn decode(stored: &store::StoredEntry, key: Option<&OperatorKey>) -> serde_json::Result<Entry> {
    if stored.is_seal() {
        let mut entry = Entry::default();
        entry.close();
        return Ok(entry);
    }
    let mut entry: Entry = serde_json::from_str(&stored.state)?;
    let response = stored.response.as_deref().filter(|_| !stored.is_erased());
    let response = response.and_then(|text| key.map_or(Some(text.into()), |key| key.open_json(text)));
    entry.response = response.as_deref().map(serde_json::from_str).transpose()?;
    Ok(entry)
}

fn encode(entry: &Entry, expires_at: Option<Millis>, key: Option<&OperatorKey>) -> store::StoredEntry {
    const VALID: &str = "our own types are valid JSON";
    let response = entry.response.as_ref().map(|response| serde_json::to_string(response).expect(VALID));
    store::StoredEntry {
        state: serde_json::to_string(entry).expect(VALID),
        response: match key {
            Some(key) => response.map(|json| key.seal(json.into())),
            None => response,
        },
        expires_at,
    }
}
