//! The ledger, which knows what became of each keyed call. Each operation is one transaction on one [`entry::Entry`].

pub mod entry;
mod key;
mod quota;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use entry::{Entry, Moment};
pub use key::OperatorKey;
pub use quota::Quota;
use sagamesh_crds::gateway::SUFFIX;
use sagamesh_store::{self as store, EntryStore, RunName};
use sagamesh_wire::{
    Activity, Caller, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey, Identity, Reading, ServicePort,
    time::{Clock, Millis, millis},
};

/// However short its `ttl`, an entry does not expire under a delivery that is still being renewed.
const WHILE_RUNNING: Millis = 60_000;

pub struct Ledger {
    store: Arc<dyn EntryStore>,
    clock: Arc<dyn Clock>,
    key: OperatorKey,
    quota: Arc<Quota>,
    listening_since: AtomicI64,
}

pub struct Recorded {
    pub replays: bool,
    /// The run that had already closed the key, and so may have gone on without this record.
    pub late: Option<(RunName, Reading)>,
}

impl Ledger {
    pub fn new(store: Arc<dyn EntryStore>, clock: Arc<dyn Clock>, key: OperatorKey, quota: Arc<Quota>) -> Self {
        Self { store, key, quota, listening_since: clock.now().into(), clock }
    }

    pub async fn claim(&self, id: &EntryId, mut claim: Claim) -> store::Result<Decision> {
        claim.fingerprint.request = self.key.blind(&claim.fingerprint.request);
        claim.fingerprint.credential = claim.fingerprint.credential.map(|digest| self.key.blind(&digest));
        claim.fingerprint.context = claim.fingerprint.context.map(|digest| self.key.blind(&digest));
        let is_full = self.is_full(id);
        self.update(id, claim.ttl, move |entry, moment| match is_full && *entry == Entry::default() {
            true => Decision::QuotaReached,
            false => entry.claim(&claim, moment),
        })
        .await
    }

    pub async fn renew(&self, id: &EntryId, claim: ClaimId) -> store::Result<()> {
        self.update(id, Duration::ZERO, move |entry, moment| entry.renew(claim, moment.now)).await
    }

    pub async fn record(&self, id: &EntryId, claim: ClaimId, ending: Ending, ttl: Duration) -> store::Result<Recorded> {
        self.write(id, ttl, ending.bytes(), move |entry, moment| {
            entry.record(claim, ending.clone());
            let late = entry
                .closed_by
                .clone()
                .map(|[namespace, saga, name]| (RunName { namespace, saga, name }, entry.read(moment)));
            Recorded { replays: entry.replays(claim, moment), late }
        })
        .await
    }

    /// An entry that exists lives at least this much longer.
    pub async fn prolong(&self, id: &EntryId, ttl: Duration) -> store::Result<()> {
        self.update(id, ttl, |entry, _| entry.prolong()).await
    }

    pub async fn read(&self, id: &EntryId) -> store::Result<Reading> {
        self.update(id, Duration::ZERO, |entry, moment| entry.read(moment)).await
    }

    /// False too for a key that was diverted, since the other Service may have acted on it.
    pub async fn had_no_effect(&self, id: &EntryId) -> store::Result<bool> {
        self.update(id, Duration::ZERO, |entry, moment| !entry.is_closed() && entry.read(moment).shows_no_delivery())
            .await
    }

    /// Closing and reading are one transaction: what this does not show can no longer happen.
    pub async fn close(&self, id: &EntryId, run: &RunName) -> store::Result<Reading> {
        let run = [&run.namespace, &run.saga, &run.name].map(String::clone);
        self.update(id, Duration::ZERO, move |entry, moment| {
            entry.close();
            entry.closed_by = Some(run.clone());
            entry.read(moment)
        })
        .await
    }

    pub async fn divert(&self, id: &EntryId, to: ServicePort, ttl: Duration) -> store::Result<bool> {
        let is_full = self.is_full(id);
        self.update(id, ttl, move |entry, moment| !(is_full && *entry == Entry::default()) && entry.divert(&to, moment))
            .await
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

    /// `bytes` is the size of the response that it brings.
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
            let expires_at = match entry.read(moment).activity {
                Activity::Running => {
                    stored.and_then(|current| current.expires_at).max(Some(moment.now + millis(ttl).max(WHILE_RUNNING)))
                }
                _ => Some(moment.now + millis(ttl)),
            };
            ((entry != before).then(|| encode(&entry, expires_at.filter(|_| expires), key.as_ref())), Ok(value))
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
    let response = stored.response.as_deref().and_then(|text| key.map_or(Some(text.into()), |key| key.open_json(text)));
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
