//! Delivering a claimed call, and recording its response before the caller sees it, unless that is a stream.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{HeaderMap, Response, StatusCode};
use sagamesh_net::{
    body::{Body, Buffered, Shortfall},
    http::hop,
    memory::Lease,
    pool::{Outgoing, Pool, SendError},
    rejection::Rejection,
};
use sagamesh_wire::{
    Caller, ClaimId, Code, Ending, EntryKey, Fingerprint, Headers, OperatorRequest, StoredResponse, grpc, headers,
    status,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Inbound, claim, flow, journal::Page, keyed::Keyed};

/// Well within the ten seconds after which the ledger takes a sidecar for silent.
const RENEW: Duration = Duration::from_secs(2);
/// How long a response is held back for its record.
const RECORD_TIMEOUT: Duration = Duration::from_secs(2);
/// How long past `maxRun` a late response is awaited for the ledger's sake alone.
const LATE_RESPONSE: Duration = Duration::from_hours(1);
const CACHE_FOR: Duration = Duration::from_mins(1);

type DeliveryResult = Result<Response<Body>, Rejection>;

/// What the caller gets, and what the ledger does, where the service itself has not answered.
pub type NoResponse = (DeliveryResult, Ending);

/// Takes a claimed call to its service.
pub trait Forwarder: Send + Sync + 'static {
    fn carry(&self, outgoing: &mut Outgoing) -> impl Future<Output = Result<Response<Body>, NoResponse>> + Send;
}

impl Forwarder for Pool {
    async fn carry(&self, outgoing: &mut Outgoing) -> Result<Response<Body>, NoResponse> {
        let mut response = self.send(outgoing, &mut false).await.map_err(|error| {
            let ending = if matches!(error, SendError::Unsent(_)) { Ending::Released } else { Ending::Died };
            (Err(error.into()), ending)
        })?;
        headers::disown(response.headers_mut());
        Ok(response)
    }
}

pub struct Delivery {
    pub inbound: Arc<Inbound>,
    pub keyed: Keyed,
    pub id: ClaimId,
    pub fingerprint: Fingerprint,
    pub lease: Lease,
    pub page: Page,
}

impl Delivery {
    pub async fn run(
        mut self,
        forwarder: &impl Forwarder,
        outgoing: Outgoing,
        mut caller: oneshot::Sender<DeliveryResult>,
    ) {
        let (began, link) = (Instant::now(), self.inbound.link.clone());
        let max_run = self.keyed.rule.max_run;
        let renewals = async || {
            loop {
                sleep(RENEW).await;
                drop(link.request(OperatorRequest::Renew { entry: self.keyed.entry.clone(), claim: self.id }).await);
            }
        };
        let vigil = async {
            let _ = timeout(max_run, renewals()).await;
            claim::record(&link, self.keyed.record(self.id, Ending::Overran)).await;
            sleep(LATE_RESPONSE).await;
            caller.closed().await;
        };
        let exchanged = tokio::select! {
            exchanged = exchange(&self.keyed, forwarder, outgoing, &mut self.lease) => exchanged,
            () = vigil => return self.page.clear(),
        };
        let (mut waiting, ending) = match exchanged {
            Exchanged::Whole(outcome, ending) => (Some((caller, outcome)), ending),
            Exchanged::Flowing { response, copy } => {
                drop(caller.send(Ok(response)));
                let unkept = unkept(copy.status(), copy.headers());
                tokio::select! {
                    (_, ending) = keep(&self.keyed, copy, &mut self.lease) => (None, ending),
                    _ = timeout_at(began + max_run, renewals()) => (None, unkept),
                }
            }
        };

        self.page.note_ending(&ending);
        // The engine's keys can be closed, and a bare address is placed in its scope only by the operator.
        let to_cache = match (&ending, &self.keyed.entry.key) {
            (Ending::Responded { response, .. }, EntryKey::Client { caller: Caller::Known(_), .. }) => response.clone(),
            _ => None,
        };
        let mut recording = pin!(claim::record(&link, self.keyed.record(self.id, ending)));
        let recorded = timeout(RECORD_TIMEOUT, &mut recording).await;
        if let Some((_, Ok(response))) = &mut waiting
            && recorded.is_err()
            && self.keyed.from_engine
            && let Ok(id) = self.id.0.to_string().try_into()
        {
            response.headers_mut().insert(headers::CLAIM, id);
        }
        if let Some((caller, outcome)) = waiting {
            drop(caller.send(outcome));
        }
        let replays = match recorded {
            Ok(replays) => replays,
            Err(_) => recording.await,
        };
        self.page.clear();
        if let Some(stored) = to_cache.filter(|_| replays) {
            let (size, expires) = (stored.size(), began + self.keyed.rule.ttl.min(CACHE_FOR));
            self.inbound.done.insert(self.keyed.entry, Arc::new((self.fingerprint, stored)), size, expires);
        }
    }
}

enum Exchanged {
    /// What the caller gets, and what the ledger does.
    Whole(DeliveryResult, Ending),
    /// The caller gets the response as it comes, and the ledger goes by a copy.
    Flowing { response: Response<Body>, copy: Response<Body> },
}

async fn exchange(keyed: &Keyed, forwarder: &impl Forwarder, mut outgoing: Outgoing, lease: &mut Lease) -> Exchanged {
    let mut response = match forwarder.carry(&mut outgoing).await {
        Ok(response) => response,
        Err((outcome, ending)) => return Exchanged::Whole(outcome, ending),
    };
    hop::respond(&mut response, outgoing.head.version);
    drop(outgoing);
    if status::declines(status::of(&response), response.headers(), &keyed.rule.declined_statuses) {
        let ending = keyed.declined(status::of(&response));
        return Exchanged::Whole(Ok(response), ending);
    }
    if flow::is_event_stream(response.headers()) {
        let ending = unkept(response.status(), response.headers());
        return Exchanged::Whole(Ok(response), ending);
    }
    // The engine reads every response whole.
    if !keyed.from_engine && flow::goes_on(response.body_mut()).await {
        let (response, copy) = flow::copied(response);
        return Exchanged::Flowing { response, copy };
    }
    let (outcome, ending) = keep(keyed, response, lease).await;
    Exchanged::Whole(outcome, ending)
}

/// Until its trailers, a gRPC response's 200 means nothing.
fn status_follows(headers: &HeaderMap) -> bool {
    grpc::is_grpc(headers) && !headers.contains_key(grpc::STATUS)
}

fn for_ledger(status: StatusCode, headers: &HeaderMap) -> u16 {
    status::for_ledger(grpc::status(headers).unwrap_or(status.as_u16()), headers)
}

/// What the ledger learns from the head alone.
fn unkept(status: StatusCode, headers: &HeaderMap) -> Ending {
    if status_follows(headers) {
        Ending::Overran
    } else {
        Ending::Responded { status: for_ledger(status, headers), response: None }
    }
}

/// Reads the response for the ledger, and gives it back.
async fn keep(keyed: &Keyed, response: Response<Body>, lease: &mut Lease) -> (DeliveryResult, Ending) {
    let (head, body) = response.into_parts();
    let unkept = unkept(head.status, &head.headers);
    match Buffered::read(body, StoredResponse::MAX_BODY, lease).await {
        Ok(whole) => {
            let status = match status_follows(&head.headers) {
                true => whole.trailers.as_ref().and_then(grpc::status).unwrap_or(500),
                false => for_ledger(head.status, &head.headers),
            };
            let mut stored = StoredResponse {
                status: head.status.as_u16(),
                headers: Headers::from(&head.headers),
                body: whole.data.clone(),
                trailers: whole.trailers.as_ref().map(Headers::from),
            };
            stored.redact(&keyed.secrets);
            let declined = status::declines(status, &head.headers, &keyed.rule.declined_statuses);
            let ending =
                if declined { keyed.declined(status) } else { Ending::Responded { status, response: Some(stored) } };
            (Ok(Response::from_parts(head, whole.into())), ending)
        }
        Err(Shortfall::TooLarge(body) | Shortfall::NoMemory(body)) => (Ok(Response::from_parts(head, body)), unkept),
        Err(Shortfall::Broken(error)) => {
            // A barrier knows whether the service got as far as its commit, and may have the body.
            let ending = if keyed.rule.barrier.is_some() && head.status.is_success() { Ending::Died } else { unkept };
            (Err(Rejection::in_doubt(Code::UpstreamFailed, format!("the response's body broke off: {error}"))), ending)
        }
    }
}
