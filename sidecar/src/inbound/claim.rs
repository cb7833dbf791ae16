//! Asking the ledger for leave to deliver, and telling it what came of that.

use std::{sync::Arc, time::Duration};

use sagamesh_net::{backoff::BackoffExt, rejection::Rejection};
use sagamesh_wire::{
    Backoff, Caller, Claim, ClaimId, Code, Decision, Ending, EntryKey, Fingerprint, OperatorReply, OperatorRequest,
    StoredResponse,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{Inbound, keyed::Keyed};
use crate::link::{Link, RequestError};

/// How long a new keyed call waits for a ledger that cannot be reached.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Backoff = Backoff::from_millis(5, 200);
const RESEND: Backoff = Backoff::from_millis(50, 2000);

pub enum Claimed {
    Granted(ClaimId),
    Replay(StoredResponse),
}

pub async fn claim<T>(
    inbound: &Arc<Inbound>,
    keyed: &mut Keyed,
    fingerprint: &Fingerprint,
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
        let claim = Claim { id, fingerprint: fingerprint.clone(), idempotent: keyed.idempotent, ttl: keyed.rule.ttl };
        let cause = match inbound.link.request(OperatorRequest::Claim { entry: keyed.entry.clone(), claim }).await {
            Ok(OperatorReply::Decision(Decision::Running)) if began.elapsed() < keyed.rule.wait => {
                POLL.sleep(tries).await;
                (deadline, seen_running) = (Instant::now() + LEDGER_TIMEOUT, true);
                continue;
            }
            Ok(OperatorReply::Decision(decision)) => return obey(decision, id),
            Ok(OperatorReply::Forbidden(cause)) => cause,
            Err(unsent @ RequestError::Unsent) => unsent.to_string(),
            doubt => {
                // The claim may stand, or may yet arrive. Given up by its id, it blocks nothing either way.
                let (link, release) = (inbound.link.clone(), keyed.record(id, Ending::Released));
                inbound.drain.spawn(async move {
                    record(&link, release).await;
                });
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

fn obey(decision: Decision, id: ClaimId) -> Result<Claimed, Rejection> {
    let (code, detail) = match decision {
        Decision::Deliver => return Ok(Claimed::Granted(id)),
        Decision::Replay(response) => return Ok(Claimed::Replay(response)),
        Decision::QuotaReached => {
            return Err(Rejection::new(Code::LedgerUnavailable, "this namespace has used up its quota of keys"));
        }
        Decision::Closed { diverted_to } => {
            let closed = Rejection::in_doubt(Code::Closed, "this key was closed, and will not be delivered here");
            return Err(Rejection { diverted_to: diverted_to.map(Box::new), ..closed });
        }
        Decision::Running => (Code::InProgress, "the service is still working on this key"),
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
    pub fn record(&self, claim: ClaimId, ending: Ending) -> OperatorRequest {
        OperatorRequest::Record { entry: self.entry.clone(), claim, ending, ttl: self.rule.ttl }
    }
}
