//! What a service's status says about the effect of a call.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Response, header::RETRY_AFTER};

use super::grpc;

/// The status, or for gRPC its HTTP equivalent where the head already has one.
pub fn of<B>(response: &Response<B>) -> u16 {
    grpc::status(response.headers()).unwrap_or(response.status().as_u16())
}

/// Whether the service says that it did nothing, and that the same call may succeed later. A bare 503 does not:
/// timeout handlers send one while the work goes on.
pub fn declines(status: u16, headers: &HeaderMap, also: &[u16]) -> bool {
    matches!(status, 401 | 403 | 408 | 425 | 429)
        || (status == 503 && headers.contains_key(RETRY_AFTER))
        || also.contains(&status)
}

/// Whether something in front of the handler may have given this answer while the handler goes on.
pub fn may_outlive(status: u16) -> bool {
    matches!(status, 502..=504)
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse::<u32>() {
        Ok(seconds) => Some(Duration::from_secs(seconds.into())),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
