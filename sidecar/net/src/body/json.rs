//! Reading a request's body as JSON.

use std::{fmt::Display, time::Duration};

use sagamesh_wire::Code;
use tokio::time::timeout;

use super::{Body, Buffered, Shortfall};
use crate::{memory::Lease, rejection::Rejection};

const MAX_BYTES: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// An empty body is `{}`.
pub async fn read_json<T, E: Display>(
    body: Body,
    lease: &mut Lease,
    parse: fn(&[u8]) -> Result<T, E>,
) -> Result<T, Rejection> {
    let (code, detail) = match timeout(READ_TIMEOUT, Buffered::read(body, MAX_BYTES, lease)).await {
        Ok(Ok(Buffered { data, .. })) => match parse(if data.trim_ascii().is_empty() { b"{}" } else { &data }) {
            Ok(value) => return Ok(value),
            Err(why) => (Code::BadRequest, format!("the body cannot be read as JSON: {why}")),
        },
        Ok(Err(Shortfall::Broken(error))) => (Code::BadRequest, format!("the body broke off: {error}")),
        Ok(Err(Shortfall::TooLarge(_))) => (Code::TooLarge, "the body may be 1 MiB at most".into()),
        Ok(Err(Shortfall::NoMemory(_))) => (Code::Overloaded, "there is no memory left for the body".into()),
        Err(_) => (Code::TooSlow, "the whole body must arrive within 30 s".into()),
    };
    Err(Rejection::new(code, detail))
}
