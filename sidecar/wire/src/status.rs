//! What a service's status says about the effect of a call.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Method, Response, header::RETRY_AFTER};

use crate::{Code, grpc, headers::REPLAYED};

/// The status, or for gRPC its HTTP equivalent where the head already has one.
pub fn of<B>(response: &Response<B>) -> u16 {
    grpc::status(response.headers()).unwrap_or(response.status().as_u16())
}

/// Whether the service says that it did nothing, and that the same call may succeed later. A bare 503 and a 408 do
/// not: timeout handlers send them while the work goes on.
pub fn declines(status: u16, headers: &HeaderMap, also: &[u16]) -> bool {
    matches!(status, 401 | 403 | 425 | 429)
        || (status == 503 && headers.contains_key(RETRY_AFTER))
        || also.contains(&status)
}

/// Whether something in front of the handler may have given this response while the handler goes on.
pub fn may_outlive(status: u16) -> bool {
    matches!(status, 408 | 502..=504)
}

/// Whether the service says that it did nothing, and will do nothing.
pub fn refuses(status: u16) -> bool {
    (400..500).contains(&status) && !may_outlive(status)
}

/// Whether only the handler itself can have said that it acted. Other redirects also come from routers, and from filters
/// for signing in.
pub fn shows_effect(status: u16) -> bool {
    matches!(status, 200..300 | 303)
}

/// Whether the service failed, as opposed to the request.
pub fn is_failure(status: u16) -> bool {
    status >= 500 || may_outlive(status)
}

/// The status that the ledger goes by. A 409 with `Retry-After` is a relayed `in-progress`: one of the service's own
/// calls is still running, which says no more than a timeout.
pub fn for_ledger(status: u16, headers: &HeaderMap) -> u16 {
    if status == 409 && headers.contains_key(RETRY_AFTER) { 504 } else { status }
}

/// Whether a caller would read this response to a resend as "nothing happened", though an earlier attempt may have had
/// an effect. A replay speaks for every attempt, and a key that is refused was refused each time.
pub fn hides_doubt<B>(method: &Method, response: &Response<B>) -> bool {
    let is_refusal = match Code::of(response.headers()) {
        Some(Code::KeyReused | Code::CredentialChanged) => false,
        Some(code) => code.status() < 500,
        None => refuses(response.status().as_u16()) && !response.headers().contains_key(REPLAYED),
    };
    is_refusal && !method.is_safe()
}

/// Seconds, also with the fraction that some servers add, or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).ok(),
        Ok(_) => None,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
