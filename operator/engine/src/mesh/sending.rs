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

use super::{HttpAttempt, Route, unbounded};
use crate::{Budget, LARGE, egress::Outside, transport::OutgoingCall};

pub fn timed_out(timeout: Duration) -> Reply {
    Reply::TimedOut(format!("no response within {}", sagamesh_crds::Duration(timeout)))
}

pub async fn exchange(
    call: &OutgoingCall,
    HttpAttempt { route, outgoing, secrets, .. }: HttpAttempt,
    ledger: &Ledger,
    budget: &Budget,
) -> Reply {
    let timeout = call.spec().timeout;
    let deadline = Instant::now() + timeout;
    let (result, ledgered_at, declined_statuses, _permit) = match route {
        Route::Mesh { attempt, ledger, declined_statuses, permit } => {
            (attempt.send(&outgoing, Some(deadline)).await, ledger, declined_statuses, permit)
        }
        Route::Outside(pool, permit) => {
            (Box::pin(Outside::send(&pool, &outgoing, deadline)).await, None, Vec::new(), permit)
        }
    };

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
        Ok(Ok(whole)) => Some(whole.data),
        Ok(Err(Shortfall::TooLarge(_) | Shortfall::NoMemory(_))) => None,
        Ok(Err(Shortfall::Broken(error))) => return Reply::Lost(format!("the response broke off: {error}")),
        Err(_) => return timed_out(timeout),
    };
    let (status, is_whole) = (head.status.as_u16(), body.is_some());
    let mut stored =
        StoredResponse { status, headers: (&head.headers).into(), body: body.unwrap_or_default(), trailers: None };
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
    let declines = status::declines(status, &head.headers, &declined_statuses);

    let claim = head.headers.get(headers::CLAIM).and_then(|id| id.to_str().ok()?.parse().ok()).map(ClaimId);
    if let Some((claim, service)) = claim.zip(ledgered_at).filter(|_| call.start.enqueued.is_none()) {
        // The sidecar could not reach the ledger. Should it die before it can, the response is on record
        // all the same.
        let ending = if declines {
            Ending::Released
        } else {
            Ending::Responded {
                status: status::for_ledger(status, &head.headers),
                response: is_whole.then(|| stored.clone()),
            }
        };
        drop(Box::pin(ledger.record(&call.ledger_entry(service), claim, ending, Duration::ZERO)).await);
    }
    let response = if call.start.enqueued.is_some() { Response::bare(status) } else { Response::from(&stored) };
    Reply::Response { response, declines, retry_after: status::retry_after(&head.headers).map(millis) }
}
