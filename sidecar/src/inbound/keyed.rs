//! A call with a key: recognized, read whole, and then claimed and delivered by a task that outlives its caller.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Request, Response, header};
use sagamesh_net::{
    body::{self, Body, Buffered, Shortfall},
    http::{credentials::Credentials, key, server::Consent},
    memory::Lease,
    pool::Outgoing,
    rejection::Rejection,
};
use sagamesh_wire::{
    BarrierUse, Code, EntryId, EntryKey, Fingerprint, Idempotency, Keys, Rules, Served, ServiceName, StoredResponse,
    grpc, headers,
};
use tokio::{sync::oneshot, time::timeout};

use super::{
    Inbound,
    access::Principal,
    claim,
    delivery::{Delivery, Forwarder},
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Charged to the budget for each keyed call, so that it bounds their number too.
const OVERHEAD: usize = 8 << 10;

pub struct Keyed {
    pub entry: EntryId,
    pub rule: Idempotency,
    pub idempotent: bool,
    pub from_engine: bool,
    /// A gateway's backend, if that has a barrier.
    pub settled_at: Option<ServiceName>,
    /// `None` for a saga's call, whose Secret may change between attempts.
    pub credentials: Option<Credentials>,
    /// Values to keep out of the stored response.
    pub secrets: Vec<String>,
}

impl Keyed {
    pub fn recognize(
        request: &Request<Body>,
        ours: &HeaderMap,
        principal: &Principal<'_>,
        served: &Served,
        rules: &Rules,
    ) -> Result<Option<Self>, Rejection> {
        let from_engine = principal.is_engine();
        let saga_key = ours.get(headers::KEY).filter(|_| from_engine).and_then(|key| key.to_str().ok());
        let rule = rules.idempotency.as_ref().filter(|_| key::applies_to(request.method()));
        let key = match (saga_key, rule) {
            (Some(key), _) => EntryKey::Saga(key.into()),
            (None, Some(rule)) => match key::scoped(request.headers(), rule)? {
                Some(key) => EntryKey::Client { caller: principal.caller().clone(), key },
                // A saga's POST without a key only reads, as a probe does.
                None if rule.keys == Keys::Required && !(from_engine && ours.contains_key(headers::SAGA)) => {
                    let detail = format!("{} takes POST and PATCH only with an Idempotency-Key", served.port.service);
                    return Err(Rejection::new(Code::KeyMissing, detail));
                }
                None => return Ok(None),
            },
            (None, None) if ours.contains_key(headers::DEDUPLICATE) => {
                let detail = "the caller counts on deduplication, which the policy at this pod does not ask for";
                return Err(Rejection::new(Code::LedgerUnavailable, detail));
            }
            (None, None) => return Ok(None),
        };
        let secret_names = ours.get_all(headers::SECRET).iter().filter_map(|name| name.to_str().ok());
        let secrets = secret_names.filter_map(|name| str::from_utf8(request.headers().get(name)?.as_bytes()).ok());
        let rule = rules.idempotency.clone().unwrap_or_default();
        Ok(Some(Self {
            credentials: saga_key.is_none().then(|| Credentials::of(request.headers(), &rule)),
            entry: EntryId { service: served.port.service.clone(), key },
            rule,
            idempotent: if from_engine {
                ours.contains_key(headers::IDEMPOTENT)
            } else {
                rules.is_idempotent(request.method())
            },
            from_engine,
            settled_at: None,
            secrets: secrets.filter(|_| from_engine).map(String::from).collect(),
        }))
    }

    /// Nothing tells two callers without a credential apart, so the second must not be given the first one's session.
    fn replay(&self, stored: &StoredResponse) -> Response<Body> {
        let mut response = body::to_response(stored);
        if self.credentials.as_ref().is_some_and(|credentials| !credentials.are_shown) {
            response.headers_mut().remove(header::SET_COOKIE);
        }
        response.headers_mut().insert(headers::REPLAYED, HeaderValue::from_static("true"));
        response
    }

    pub async fn deliver_once(
        mut self,
        inbound: &Arc<Inbound>,
        forwarder: Arc<impl Forwarder>,
        request: Request<Body>,
    ) -> Result<Response<Body>, Rejection> {
        let (inbound, traffic) = (inbound.clone(), inbound.traffic(&self.entry.service));
        let mut lease = inbound.memory.lease();
        let (mut head, body) = request.into_parts();
        Consent::give_to(&mut head);
        head.headers.remove(header::UPGRADE);
        head.headers.remove(header::CONNECTION);
        let body = read(body, &mut lease).await?;

        let (request, parts) = key::of_request(&head, &body.data);
        let fingerprint = Fingerprint {
            request,
            parts,
            credential: self.credentials.as_ref().map(|credentials| credentials.named.clone()),
            context: self.credentials.as_ref().and_then(|credentials| credentials.guessed.clone()),
        };
        if let Some(done) = inbound.done.get(&self.entry).filter(|done| done.0 == fingerprint) {
            traffic.keyed("replayed");
            return Ok(self.replay(&done.1));
        }

        let barrier = self.rule.barrier.clone().map(|id| BarrierUse { id, is_grpc: grpc::is_grpc(&head.headers) });
        let (caller, response) = oneshot::channel();
        inbound.drain.clone().spawn(async move {
            match claim::claim(&inbound, &mut self, &fingerprint, barrier, &caller).await {
                Ok(claim::Claimed::Granted(id, page)) => {
                    traffic.keyed("delivered");
                    if self.rule.barrier.is_some() {
                        head.headers.insert(headers::BARRIER, id.0.to_string().try_into().expect("a UUID is ASCII"));
                    }
                    // One claim is one delivery, even of an idempotent call: the ledger must know of each.
                    let outgoing = Outgoing::new(Request::from_parts(head, body.into()), false, &inbound.memory);
                    Delivery { inbound, keyed: self, id, fingerprint, lease, page }
                        .run(&*forwarder, outgoing, caller)
                        .await;
                }
                Ok(claim::Claimed::Replay(response)) => {
                    traffic.keyed("replayed");
                    let full = || {
                        Rejection::in_doubt(Code::Overloaded, "the sidecar has no memory left to replay the response")
                    };
                    let replay = lease
                        .grow(response.size())
                        .then(|| self.replay(&response).map(|body| body.holding(Arc::new(lease))));
                    drop(caller.send(replay.ok_or_else(full)));
                }
                Err(rejection) => {
                    traffic.keyed("refused");
                    drop(caller.send(Err(rejection)));
                }
            }
        });
        response.await.unwrap_or_else(|_| Err(Rejection::in_doubt(Code::UpstreamFailed, "the sidecar is stopping")))
    }
}

async fn read(body: Body, lease: &mut Lease) -> Result<Buffered, Rejection> {
    let full = || Rejection::new(Code::Overloaded, "the sidecar's memory for keyed requests is spent");
    if !lease.grow(OVERHEAD) {
        return Err(full());
    }
    let slow = |_| Rejection::new(Code::TooSlow, "a keyed request's body must arrive within 30 s");
    timeout(READ_TIMEOUT, Buffered::read(body, key::MAX_BODY, lease)).await.map_err(slow)?.map_err(
        |short| match short {
            Shortfall::TooLarge(_) => Rejection::new(Code::TooLarge, "a keyed request's body may be 4 MiB at most"),
            Shortfall::NoMemory(_) => full(),
            Shortfall::Broken(error) => {
                Rejection::new(Code::BadRequest, format!("the request's body broke off: {error}"))
            }
        },
    )
}
