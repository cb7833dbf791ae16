//! What a caller gets in place of a failure.
//!
//! A fallback tells the caller that all is well, or that it may look elsewhere. Neither is true of a call that may
//! have had an effect, so most of this module is about when not to fall back.

use std::time::Duration;

use http::{HeaderValue, Method, Response, StatusCode, Uri, Version, header, uri::Authority};
use sagamesh_net::{
    body::{self, Body, Buffered, Replay},
    http::{credentials::Credentials, server::Consent},
    rejection::Rejection,
};
use sagamesh_wire::{
    Code, Digest, Enqueue, Fallback, OperatorReply, OperatorRequest, ServicePort, StoredRequest, Target, grpc, headers,
    status,
};

use super::{
    Outbound,
    call::{Call, CallResult},
};
use crate::link::RequestError;

/// In a response's extensions, with the fallback's kind. The header could be one that a service has passed on.
#[derive(Clone, PartialEq)]
pub struct FellBack(pub &'static str);

/// In the extensions of a request that must reach its own Service or none.
#[derive(Clone)]
pub struct NoFallback;

impl Outbound {
    pub(super) async fn conclude(&self, call: Call<'_>, outcome: CallResult) -> CallResult {
        if call.outgoing.head.extensions.get::<NoFallback>().is_some() {
            return outcome;
        }
        if call.key.is_some()
            && let Some(backup) = diversion(&outcome)
            && self.deduplicates(&backup, &call).await
        {
            return Box::pin(self.call_backup(call, &backup)).await;
        }
        let Some(fallback) = &call.rules.fallback else { return outcome };
        if outcome.as_ref().is_ok_and(|response| Code::of(response.headers()).is_some_and(Code::is_final)) {
            return outcome;
        }
        if outcome
            .as_ref()
            .map_or_else(|rejection| rejection.code.status() >= 500, |given| status::is_failure(status::of(given)))
        {
            return Box::pin(self.fall_back(call, fallback)).await.unwrap_or(outcome);
        }
        match fallback {
            Fallback::LastGood { max_age } => Ok(self.last_good.remember(&call, outcome?, *max_age)),
            _ => outcome,
        }
    }

    async fn fall_back(&self, mut call: Call<'_>, fallback: &Fallback) -> Option<CallResult> {
        let is_read = matches!(call.outgoing.head.method, Method::GET | Method::HEAD);
        let harmless = is_read || !call.in_doubt;
        let (view, service) = (call.view, call.view.destination.port.service.clone());
        let ttl = call.rules.idempotency.as_ref().map(|rule| rule.ttl).unwrap_or_default();
        let (response, kind) = match (fallback, call.key.clone()) {
            (Fallback::LastGood { .. }, _) => (self.last_good.recall(&call)?, "lastGood"),
            (Fallback::Respond(stored), None) if harmless => (body::to_response(stored), "respond"),
            // An attempt in doubt may still be on its way, so the ledger's silence about it would prove nothing.
            (Fallback::Respond(stored), Some(key)) if harmless => self
                .no_effect(OperatorRequest::Inspect { service, key })
                .await
                .then(|| (body::to_response(stored), "respond"))?,
            (Fallback::Service(backup), key) if call.outgoing.body.is_whole() => {
                let safe = match key {
                    Some(key) => {
                        let divert = OperatorRequest::Divert { service, key, to: backup.clone(), ttl };
                        self.deduplicates(backup, &call).await && self.no_effect(divert).await
                    }
                    None => harmless,
                };
                return if safe { Some(self.call_backup(call, backup).await) } else { None };
            }
            (Fallback::Enqueue, key) if (harmless || key.is_some()) && may_wait(&call.outgoing.head) => {
                (self.enqueue(&mut call, key.map(|key| (key, ttl))).await?, "enqueue")
            }
            _ => return None,
        };
        view.traffic.fell_back(kind);
        Some(Ok(marked(response, kind)))
    }

    /// A key's repeats follow it to the backup, so the backup must catch them.
    fn deduplicates(&self, backup: &ServicePort, call: &Call<'_>) -> impl Future<Output = bool> + use<'_> {
        let (method, uri) = (call.outgoing.head.method.clone(), call.outgoing.head.uri.clone());
        let target = Target::new(&backup.service.host(), backup.port);
        async move {
            let view = self.link.watch(&target).await.upstream().map(|upstream| upstream.view());
            view.is_some_and(|view| view.has_ledger() && view.rules(&method, uri.path()).idempotency.is_some())
        }
    }

    async fn no_effect(&self, question: OperatorRequest) -> bool {
        matches!(self.link.request(question).await, Ok(OperatorReply::NoEffect(true)))
    }

    /// The backup's own policy applies, except for its fallback: fallbacks do not chain.
    async fn call_backup(&self, call: Call<'_>, backup: &ServicePort) -> CallResult {
        let host = backup.service.host();
        let watched = self.link.watch(&Target::new(&host, backup.port)).await;
        let missing =
            || Rejection::new(Code::NoEndpoints, format!("the fallback Service {} is not known", backup.service));
        let upstream = watched.upstream().ok_or_else(missing)?;
        call.view.traffic.fell_back("service");

        let outgoing = call.outgoing;
        let authority = Authority::try_from(format!("{host}:{}", backup.port)).map_err(|_| missing())?;
        if outgoing.head.version == Version::HTTP_2 {
            let mut uri = outgoing.head.uri.clone().into_parts();
            uri.authority = Some(authority);
            outgoing.head.uri = Uri::from_parts(uri).map_err(|_| missing())?;
        } else {
            outgoing.head.headers.insert(header::HOST, authority.as_str().try_into().map_err(|_| missing())?);
        }
        outgoing.head.headers.remove(headers::DEDUPLICATE);
        outgoing.resendable = false;
        Ok(marked(Call::new(outgoing, &self.link, &upstream, &upstream.view())?.run().await?, "service"))
    }

    async fn enqueue(&self, call: &mut Call<'_>, key: Option<(Digest, Duration)>) -> Option<Response<Body>> {
        let head = &mut call.outgoing.head;
        Consent::give_to(head);
        let mut lease = self.memory.lease();
        let body = Buffered::read(call.outgoing.body.reader()?, Replay::LIMIT, &mut lease).await.ok()?.data;
        let parcel = StoredRequest {
            method: head.method.to_string(),
            path: head.uri.path_and_query()?.to_string(),
            http2: head.version == Version::HTTP_2,
            headers: (&head.headers).into(),
            body,
        };
        let (port, idempotent) = (call.view.destination.port.clone(), call.rules.is_idempotent(&head.method));
        let caller = Credentials::of(&head.headers, &call.rules.idempotency.clone().unwrap_or_default());
        let request = Enqueue { port, parcel, idempotent, key, credential: caller.named, context: caller.guessed };
        let location = match self.link.request(OperatorRequest::Enqueue(request)).await {
            Ok(OperatorReply::Enqueued { location }) => location,
            // The run may exist all the same, so the caller must not be told that nothing will happen.
            Ok(OperatorReply::Unavailable(_)) | Err(RequestError::NoResponse) => {
                let detail = "the call failed, and may or may not have been enqueued";
                return Some(Rejection::in_doubt(Code::StoreUnavailable, detail).to_response(false));
            }
            _ => return None,
        };
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::ACCEPTED;
        response.headers_mut().insert(header::LOCATION, location.try_into().ok()?);
        Some(response)
    }
}

/// A late PUT, PATCH or DELETE could overwrite a newer write. A gRPC client would take the 202 for a failure.
fn may_wait(head: &http::request::Parts) -> bool {
    head.method == Method::POST && !grpc::is_grpc(&head.headers)
}

fn marked(mut response: Response<Body>, kind: &'static str) -> Response<Body> {
    response.headers_mut().insert(headers::FALLBACK, HeaderValue::from_static(kind));
    response.extensions_mut().insert(FellBack(kind));
    response
}

/// Where the ledger says that this key's first call went.
fn diversion(outcome: &CallResult) -> Option<ServicePort> {
    serde_json::from_slice(outcome.as_ref().ok()?.headers().get(headers::DIVERTED)?.as_bytes()).ok()
}
