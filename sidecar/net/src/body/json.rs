//! Reading a request's body as JSON.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use sagamesh_wire::Code;
use tokio::time::timeout;

use super::{Body, Buffered, Shortfall};
use crate::{memory::Lease, rejection::Rejection};

const MAX_BYTES: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn read_json<T, E: Display>(
    body: Body,
    lease: &mut Lease,
    parse: fn(&[u8]) -> Result<T, E>,
) -> Result<T, Rejection> {
    parse_json(&read_whole(body, lease).await?, parse)
}

/// An empty body is `{}`.
pub fn parse_json<T, E: Display>(body: &[u8], parse: fn(&[u8]) -> Result<T, E>) -> Result<T, Rejection> {
    let parsed = parse(if body.trim_ascii().is_empty() { b"{}" } else { body });
    parsed.map_err(|why| Rejection::new(Code::BadRequest, format!("the body cannot be read as JSON: {why}")))
}

pub async fn read_whole(body: Body, lease: &mut Lease) -> Result<Bytes, Rejection> {
    let (code, detail) = match timeout(READ_TIMEOUT, Buffered::read(body, MAX_BYTES, lease)).await {
        Ok(Ok(Buffered { data, .. })) => return Ok(data),
        Ok(Err(Shortfall::Broken(error))) => (Code::BadRequest, format!("the body broke off: {error}")),
        Ok(Err(Shortfall::TooLarge(_))) => (Code::TooLarge, "the body may be 1 MiB at most".into()),
        Ok(Err(Shortfall::NoMemory(_))) => (Code::Overloaded, "there is no memory left for the body".into()),
        Err(_) => (Code::TooSlow, "the whole body must arrive within 30 s".into()),
    };
    Err(Rejection::new(code, detail))
}
