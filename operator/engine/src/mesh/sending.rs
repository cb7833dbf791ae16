//! Sending a request to the endpoint that was selected for it, and reading its response.

use std::time::Duration;

use sagamesh_ledger::Ledger;
use sagamesh_net::{
    body::{Buffered, Shortfall},
    rejection::Rejection,
};
use sagamesh_saga::{Reply, Response};
use sagamesh_wire::{ClaimId, Code, Ending, StoredResponse, headers, status, time::millis};
use tokio::time::{Instant, timeout_at};

use super::{HttpAttempt, Route, grpc, unbounded};
use crate::{Budget, LARGE, transport::OutgoingCall};

pub fn timed_out(timeout: Duration) -> Reply {
    Reply::TimedOut(format!("no response within {}", sagamesh_crds::Duration(timeout)))
}

pub fn to_stored(head: &http::response::Parts, body: Option<Buffered>) -> StoredResponse {
    let (body, trailers) = body.map(|whole| (whole.data, whole.trailers.as_ref().map(Into::into))).unwrap_or_default();
    StoredResponse { status: head.status.as_u16(), headers: (&head.headers).into(), body, trailers }
}

pub async fn exchange(
    call: &OutgoingCall,
    HttpAttempt { mut route, outgoing, secrets, method, .. }: HttpAttempt,
    ledger: &Ledger,
    budget: &Budget,
) -> Reply {
    let timeout = call.spec().timeout;
    let deadline = Instant::now() + timeout;
    let (ledgered_at, declined_statuses) = match &mut route {
        Route::Mesh { ledger, declined_statuses, .. } => (ledger.take(), std::mem::take(declined_statuses)),
        Route::Outside(..) => (None, Vec::new()),
    };
    let (result, _permit) = route.send(&outgoing, deadline).await;

    let (head, body) = match result {
        Ok(response) => response.into_parts(),
        Err(Rejection { in_doubt: false, detail, .. }) => return Reply::NotDelivered(detail),
        Err(Rejection { code: Code::Timeout, .. }) => return timed_out(timeout),
        Err(Rejection { detail, .. }) => return Reply::Lost(detail),
    };
    let mut lease = unbounded().lease();
    let (mut read, mut _memory) = (timeout_at(deadline, Buffered::read(body, LARGE, &mut lease)).await, None);
    // A small body may be compressed, and a large one is read on only once there is room. That wait is not the service's.
    let is_large = matches!(read, Ok(Err(Shortfall::TooLarge(_))));
    let time_left = deadline.saturating_duration_since(Instant::now());
    if is_large || head.headers.contains_key(http::header::CONTENT_ENCODING) {
        _memory = Some(budget.for_response(StoredResponse::MAX_BODY).await);
    }
    if let Ok(Err(Shortfall::TooLarge(body))) = read {
        read = timeout_at(Instant::now() + time_left, Buffered::read(body, StoredResponse::MAX_BODY, &mut lease)).await;
    }
    let body = match read {
        Ok(Ok(whole)) => Some(whole),
        Ok(Err(Shortfall::TooLarge(_))) if method.is_some() => {
            return Reply::Lost("the response is over 1 MiB, and its status comes after it".into());
        }
        Ok(Err(Shortfall::TooLarge(_) | Shortfall::NoMemory(_))) => None,
        Ok(Err(Shortfall::Broken(error))) => return Reply::Lost(format!("the response broke off: {error}")),
        Err(_) => return timed_out(timeout),
    };
    let (is_whole, mut stored) = (body.is_some(), to_stored(&head, body));
    if let Some(code) = head.headers.get(headers::ERROR) {
        let problem = Response::from(&stored).body;
        let why = problem
            .get("detail")
            .and_then(|detail| detail.as_scalar())
            .or(code.to_str().ok())
            .unwrap_or_default()
            .into();
        return match Code::of(&head.headers) {
            _ if head.headers.contains_key(headers::EFFECT) => Reply::NotDelivered(why),
            Some(Code::OutcomeUnknown | Code::Closed | Code::ResponseNotStored) => Reply::Spent(why),
            _ => Reply::Lost(why),
        };
    }
    stored.redact(&secrets);
    let decoded = method.map(|method| grpc::to_json(&stored, &method));
    let status = decoded.as_ref().unwrap_or(&stored).status;
    let declines = status::declines(status, &head.headers, &declined_statuses);

    let claim = head.headers.get(headers::CLAIM).and_then(|id| id.to_str().ok()?.parse().ok()).map(ClaimId);
    if let Some((claim, service)) = claim.zip(ledgered_at).filter(|_| call.start.enqueued.is_none()) {
        // The sidecar could not reach the ledger. Should it die before it can, the response is on record
        // all the same.
        let ending = if declines {
            Ending::Declined { status }
        } else {
            Ending::Responded {
                status: status::for_ledger(status, &head.headers),
                response: is_whole.then(|| stored.clone()),
            }
        };
        drop(Box::pin(ledger.record(&call.ledger_entry(service), claim, ending, Duration::ZERO)).await);
    }
    let response = if call.start.enqueued.is_some() {
        Response::bare(status)
    } else {
        Response::from(decoded.as_ref().unwrap_or(&stored))
    };
    Reply::Response { response, declines, retry_after: status::retry_after(&head.headers).map(millis) }
}
