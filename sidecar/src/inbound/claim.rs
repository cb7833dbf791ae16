//! Asking the ledger for leave to deliver, and telling it what came of that.

use std::{path::Path, sync::Arc, time::Duration};

use sagamesh_net::{backoff::BackoffExt, rejection::Rejection};
use sagamesh_wire::{
    Backoff, BarrierUse, Caller, Claim, ClaimId, Code, Decision, Ending, EntryKey, Fingerprint, OperatorReply,
    OperatorRequest, StoredResponse,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    Inbound,
    journal::{Journal, Page},
    keyed::Keyed,
};
use crate::link::{Link, RequestError};

/// How long a new keyed call waits for a ledger that cannot be reached.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Backoff = Backoff::from_millis(5, 200);
const RESEND: Backoff = Backoff::from_millis(50, 2000);

pub enum Claimed {
    Granted(ClaimId, Page),
    Replay(StoredResponse),
}

pub async fn claim<T>(
    inbound: &Arc<Inbound>,
    keyed: &mut Keyed,
    fingerprint: &Fingerprint,
    barrier: Option<BarrierUse>,
    caller: &oneshot::Sender<T>,
) -> Result<Claimed, Rejection> {
    let began = Instant::now();
    let mut deadline = began + LEDGER_TIMEOUT;
    let mut seen_running = false;
    let unreachable = |_| Rejection::new(Code::LedgerUnavailable, RequestError::Unsent.to_string());
    timeout_at(deadline, identify(&inbound.link, &mut keyed.entry.key)).await.map_err(unreachable)?;
    for tries in 1.. {
        if caller.is_closed() {
            break;
        }
        let id = ClaimId::random();
        let claim = Claim {
            id,
            fingerprint: fingerprint.clone(),
            idempotent: keyed.idempotent,
            ttl: keyed.rule.ttl,
            barrier: barrier.clone(),
            settled_at: keyed.settled_at.clone(),
        };
        let note = |journal: &Arc<Journal>| journal.note_asking(&keyed.entry, id, keyed.rule.ttl);
        let mut page = inbound.journal.as_ref().map(note).unwrap_or_default();
        let reply = inbound.link.request(OperatorRequest::Claim { entry: keyed.entry.clone(), claim }).await;
        let cause = match reply {
            Ok(OperatorReply::Decision(Decision::Running)) if began.elapsed() < keyed.rule.wait => {
                page.clear();
                POLL.sleep(tries).await;
                (deadline, seen_running) = (Instant::now() + LEDGER_TIMEOUT, true);
                continue;
            }
            Ok(OperatorReply::Decision(Decision::Deliver)) => match page.note_leaving() {
                Ok(()) => return Ok(Claimed::Granted(id, page)),
                Err(error) => {
                    release(inbound, keyed, id, page);
                    format!("the journal cannot be written: {error}")
                }
            },
            Ok(OperatorReply::Decision(decision)) => {
                page.clear();
                return obey(decision, barrier.is_some());
            }
            Ok(OperatorReply::Forbidden(cause)) => {
                page.clear();
                cause
            }
            Err(unsent @ RequestError::Unsent) => {
                page.clear();
                unsent.to_string()
            }
            doubt => {
                release(inbound, keyed, id, page);
                if let Ok(OperatorReply::Unavailable(cause)) = doubt {
                    cause
                } else {
                    RequestError::NoResponse.to_string()
                }
            }
        };
        RESEND.sleep(tries.min(4)).await;
        if Instant::now() >= deadline || timeout_at(deadline, inbound.link.connected()).await.is_err() {
            return Err(Rejection { in_doubt: seen_running, ..Rejection::new(Code::LedgerUnavailable, cause) });
        }
    }
    Err(Rejection::new(Code::BadRequest, "the caller hung up"))
}

/// The claim may stand, or may yet arrive. Given up by its id, it blocks nothing either way.
fn release(inbound: &Inbound, keyed: &Keyed, id: ClaimId, page: Page) {
    inbound.drain.spawn(hand_in(inbound.link.clone(), keyed.record(id, Ending::Released), page));
}

async fn hand_in(link: Arc<Link>, owed: OperatorRequest, page: Page) {
    record(&link, owed).await;
    page.clear();
}

/// Opens the journal, and tells the ledger what an earlier process knew.
pub fn resume(link: &Arc<Link>, directory: &Path) -> Option<Arc<Journal>> {
    let warn =
        |error: &_| tracing::warn!(%error, "cannot open the journal in {}; working without", directory.display());
    let (journal, owed) = Journal::open(directory).inspect_err(warn).ok()?;
    if !owed.is_empty() {
        tracing::info!(claims = owed.len(), "settling the claims that the journal has from before the restart");
    }
    for (record, page) in owed {
        tokio::spawn(hand_in(link.clone(), record, page));
    }
    Some(journal)
}

/// A pod with a sidecar calls without its certificate when it meets a new destination while the operator is away. Its
/// key must stay in its own scope all the same, or a repeat would be taken for a new call.
async fn identify(link: &Link, key: &mut EntryKey) {
    let EntryKey::Client { caller, .. } = key else { return };
    let Caller::At(address) = *caller else { return };
    loop {
        link.connected().await;
        match link.request(OperatorRequest::Identify(address)).await {
            Ok(OperatorReply::Identity(identity)) => {
                return *caller = identity.map_or(Caller::At(address), Caller::Known);
            }
            _ => RESEND.sleep(1).await,
        }
    }
}

/// A decision other than to deliver.
fn obey(decision: Decision, has_barrier: bool) -> Result<Claimed, Rejection> {
    let (code, detail) = match decision {
        Decision::Replay(response) => return Ok(Claimed::Replay(response)),
        Decision::QuotaReached => {
            return Err(Rejection::new(Code::LedgerUnavailable, "this namespace has used up its quota of keys"));
        }
        Decision::Closed { diverted_to } => {
            let closed = Rejection::in_doubt(Code::Closed, "this key was closed, and will not be delivered here");
            return Err(Rejection { diverted_to: diverted_to.map(Box::new), ..closed });
        }
        Decision::Running if has_barrier => (
            Code::InProgress,
            "the service is still working on this key, or its barrier cannot tell yet what became of it",
        ),
        Decision::Deliver | Decision::Running => (Code::InProgress, "the service is still working on this key"),
        Decision::ResponseNotStored => {
            (Code::ResponseNotStored, "this key was answered, and the response was not kept")
        }
        Decision::OutcomeUnknown => {
            (Code::OutcomeUnknown, "the service got this key before and gave no response, so it is not delivered again")
        }
        Decision::KeyReused => (Code::KeyReused, "the method, path or body differs; use a new key for a new request"),
        Decision::CredentialChanged => (Code::CredentialChanged, "this key was delivered with another credential"),
    };
    Err(Rejection::in_doubt(code, detail))
}

/// Sends a record until the ledger has it. Tells whether repeats will now get its response.
pub async fn record(link: &Link, record: OperatorRequest) -> bool {
    for failures in 1.. {
        match link.request(record.clone()).await {
            Ok(OperatorReply::Recorded { replays }) => return replays,
            Ok(OperatorReply::Forbidden(cause)) => {
                tracing::error!(cause, "the operator refused a record");
                break;
            }
            Err(RequestError::Unsent) => link.connected().await,
            _ => RESEND.sleep(failures).await,
        }
    }
    false
}

impl Keyed {
    pub fn declined(&self, status: u16) -> Ending {
        if self.rule.barrier.is_some() { Ending::Declined { status } } else { Ending::Released }
    }

    pub fn record(&self, claim: ClaimId, ending: Ending) -> OperatorRequest {
        OperatorRequest::Record { entry: self.entry.clone(), claim, ending, ttl: self.rule.ttl }
    }
}
