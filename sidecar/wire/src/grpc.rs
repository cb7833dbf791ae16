//! gRPC statuses, read as the HTTP statuses that mean the same.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};

pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

pub const UNKNOWN: u8 = 2;
pub const INVALID_ARGUMENT: u8 = 3;
pub const DEADLINE_EXCEEDED: u8 = 4;
pub const NOT_FOUND: u8 = 5;
pub const PERMISSION_DENIED: u8 = 7;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const ABORTED: u8 = 10;
pub const UNAVAILABLE: u8 = 14;
pub const UNAUTHENTICATED: u8 = 16;

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let subtype = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"));
    subtype.is_some_and(|rest| matches!(rest, [] | [b'+' | b';', ..]))
}

/// The status that these headers or trailers carry.
pub fn status(headers: &HeaderMap) -> Option<u16> {
    Some(match headers.get(STATUS)?.as_bytes() {
        b"0" => 200,
        b"3" | b"9" | b"11" => 400,
        b"16" => 401,
        b"7" => 403,
        b"5" | b"12" => 404,
        b"6" | b"10" => 409,
        b"14" => 503,
        // CANCELLED and DEADLINE_EXCEEDED: the work may go on.
        b"1" | b"4" => 504,
        // RESOURCE_EXHAUSTED is among these: it is also sent after the work, for a response that is too large.
        _ => 500,
    })
}

/// Each with its nanoseconds.
const UNITS: [(char, u64); 6] =
    [('n', 1), ('u', 1_000), ('m', 1_000_000), ('S', 1_000_000_000), ('M', 60_000_000_000), ('H', 3_600_000_000_000)];
const MAX_DIGITS: usize = 8;

/// How long the caller says that it will wait.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT)?.to_str().ok()?;
    let (digits, nanos) = UNITS.iter().find_map(|&(unit, nanos)| Some((text.strip_suffix(unit)?, nanos)))?;
    Some(Duration::from_nanos(nanos) * digits.parse::<u32>().ok().filter(|_| digits.len() <= MAX_DIGITS)?)
}

/// In the finest unit that it fits.
pub fn set_timeout(headers: &mut HeaderMap, timeout: Duration) {
    let mut spellings =
        UNITS.iter().map(|&(unit, nanos)| format!("{}{unit}", timeout.as_nanos().max(1) / u128::from(nanos)));
    if let Some(Ok(value)) = spellings.find(|text| text.len() <= MAX_DIGITS + 1).map(HeaderValue::try_from) {
        headers.insert(TIMEOUT, value);
    }
}
