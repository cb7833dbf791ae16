//! The ledger: each operation is one transaction on one [`entry::Entry`].

pub mod entry;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use entry::{Activity, Clock, Entry, Reading};
use parking_lot::RwLock;
use sagamesh_crds::gateway::SUFFIX;
use sagamesh_store::{self as store, RunName, Store};
use sagamesh_wire::{Caller, Claim, ClaimId, Decision, Digest, Ending, EntryId, EntryKey, Identity, ServicePort};

use crate::{Millis, Secret, metrics::METRICS, millis, now};

/// However short its `ttl`, an entry does not expire under a delivery that is still being renewed.
const WHILE_RUNNING: Millis = 60_000;

pub struct Ledger {
    store: Arc<Store>,
    secret: Secret,
    quota: i64,
    /// The namespaces that are over their quota with no answer left to drop.
    full: RwLock<HashSet<String>>,
    listening_since: AtomicI64,
}

pub(crate) struct Recorded {
    pub replays: bool,
    /// The run that had already closed the key, and so may have gone on without this record.
    pub late: Option<(RunName, Reading)>,
}

impl Ledger {
    pub(crate) fn new(store: Arc<Store>, secret: Secret, quota: i64) -> Self {
        Self { store, secret, quota, full: RwLock::default(), listening_since: now().into() }
    }

    pub async fn claim(&self, id: &EntryId, mut claim: Claim) -> store::Result<Decision> {
        claim.fingerprint.request = self.secret.blind(&claim.fingerprint.request);
        claim.fingerprint.credential = claim.fingerprint.credential.map(|digest| self.secret.blind(&digest));
        claim.fingerprint.context = claim.fingerprint.context.map(|digest| self.secret.blind(&digest));
        let is_full = self.is_full(id);
        self.update(id, claim.ttl, move |entry, clock| match is_full && *entry == Entry::default() {
            true => Decision::QuotaReached,
            false => entry.claim(&claim, clock),
        })
        .await
    }

    pub async fn renew(&self, id: &EntryId, claim: ClaimId) -> store::Result<()> {
        self.update(id, Duration::ZERO, move |entry, clock| entry.renew(claim, clock.now)).await
    }

    pub(crate) async fn record(
        &self,
        id: &EntryId,
        claim: ClaimId,
        ending: Ending,
        ttl: Duration,
    ) -> store::Result<Recorded> {
        self.update(id, ttl, move |entry, clock| {
            entry.record(claim, ending.clone());
            let late = entry
                .closed_by
                .clone()
                .map(|[namespace, saga, name]| (RunName { namespace, saga, name }, entry.read(clock)));
            Recorded { replays: entry.replays(claim, clock), late }
        })
        .await
    }

    /// An entry that exists lives at least this much longer.
    pub(crate) async fn prolong(&self, id: &EntryId, ttl: Duration) -> store::Result<()> {
        self.update(id, ttl, |entry, _| entry.prolong()).await
    }

    pub(crate) async fn read(&self, id: &EntryId) -> store::Result<Reading> {
        self.update(id, Duration::ZERO, |entry, clock| entry.read(clock)).await
    }

    /// False too for a key that was diverted, since the other Service may have acted on it.
    pub async fn had_no_effect(&self, id: &EntryId) -> store::Result<bool> {
        self.update(id, Duration::ZERO, |entry, clock| !entry.is_closed() && entry.read(clock).shows_no_delivery())
            .await
    }

    /// Closing and reading are one transaction: what this does not show can no longer happen.
    pub(crate) async fn close(&self, id: &EntryId, run: &RunName) -> store::Result<Reading> {
        let run = [&run.namespace, &run.saga, &run.name].map(String::clone);
        self.update(id, Duration::ZERO, move |entry, clock| {
            entry.close();
            entry.closed_by = Some(run.clone());
            entry.read(clock)
        })
        .await
    }

    pub async fn divert(&self, id: &EntryId, to: ServicePort, ttl: Duration) -> store::Result<bool> {
        let is_full = self.is_full(id);
        self.update(id, ttl, move |entry, clock| !(is_full && *entry == Entry::default()) && entry.divert(&to, clock))
            .await
    }

    /// Runs in flight can always finish.
    fn is_full(&self, id: &EntryId) -> bool {
        matches!(id.key, EntryKey::Client { .. }) && self.is_over_quota(&owner(id))
    }

    pub(crate) fn is_over_quota(&self, owner: &str) -> bool {
        self.full.read().contains(owner)
    }

    /// Silence does not count against a sidecar that could not have been heard.
    pub(crate) fn note_outage(&self) {
        self.listening_since.store(now(), Relaxed);
    }

    async fn update<T: Send + 'static>(
        &self,
        id: &EntryId,
        ttl: Duration,
        change: impl Fn(&mut Entry, Clock) -> T + Send + 'static,
    ) -> store::Result<T> {
        let expires = matches!(id.key, EntryKey::Client { .. });
        let listening_since = self.listening_since.load(Relaxed);
        let decide = move |stored: Option<store::Entry>| {
            let clock = Clock { now: now(), listening_since };
            let stored = stored.filter(|stored| stored.expires_at.is_none_or(|end| clock.now < end));
            let before = match stored.as_ref().map(decode).transpose() {
                Ok(entry) => entry.unwrap_or_default(),
                Err(error) => {
                    return (None, Err(store::Error::Failed(format!("a ledger entry cannot be read: {error}"))));
                }
            };
            let mut entry = before.clone();
            let value = change(&mut entry, clock);
            let expires_at = match entry.read(clock).activity {
                Activity::Running => {
                    stored.and_then(|it| it.expires_at).max(Some(clock.now + millis(ttl).max(WHILE_RUNNING)))
                }
                _ => Some(clock.now + millis(ttl)),
            };
            ((entry != before).then(|| encode(&entry, expires_at.filter(|_| expires))), Ok(value))
        };
        self.store.update_entry(self.key(id), decide).await.inspect_err(|_| self.note_outage())?
    }

    fn key(&self, id @ EntryId { service, key }: &EntryId) -> store::EntryKey {
        let key = match key {
            EntryKey::Saga(key) => format!("{key}@{service}"),
            EntryKey::Client { caller, key } => {
                let caller = if let Caller::Known(identity) = caller { identity.uri() } else { String::new() };
                // Not blinded: were the operator's secret lost, a repeat would then pass for a new key.
                format!("~{}", Digest::of([&service.to_string(), &caller, &key.0]).0)
            }
        };
        store::EntryKey { key, namespace: owner(id) }
    }

    /// Deletes what has expired. In a namespace over its quota it drops answers, and failing that refuses new keys.
    pub(crate) async fn tidy(&self) -> store::Result<()> {
        while self.store.expire_entries(now()).await? > 0 {}
        let mut usage = self.store.ledger_usage().await?;
        for (namespace, used) in &mut usage {
            while *used > self.quota {
                match self.store.drop_answers(namespace.clone(), *used - self.quota / 10 * 9).await? {
                    0 => break,
                    freed => *used -= freed,
                }
            }
        }
        *self.full.write() = usage.iter().filter(|(_, used)| **used > self.quota).map(|(it, _)| it.clone()).collect();
        METRICS.ledger_bytes.replace(usage.into_iter().map(|(namespace, used)| ([namespace], used)));
        Ok(())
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

fn decode(stored: &store::Entry) -> serde_json::Result<Entry> {
    let mut entry: Entry = serde_json::from_str(&stored.state)?;
    entry.answer = stored.answer.as_deref().map(serde_json::from_str).transpose()?;
    Ok(entry)
}

fn encode(entry: &Entry, expires_at: Option<Millis>) -> store::Entry {
    store::Entry {
        state: crate::run::to_text(entry),
        answer: entry.answer.as_ref().map(crate::run::to_text),
        expires_at,
    }
}
