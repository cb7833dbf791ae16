//! Reading a response's body as text.

use http::HeaderMap;
use sagamesh_wire::{Code, content};

use super::{Body, Buffered, Shortfall};
use crate::{memory::Lease, rejection::Rejection};

/// By its encoding and its charset. The limit holds both before and after it is unpacked.
pub async fn read_text(headers: &HeaderMap, body: Body, limit: usize, lease: &mut Lease) -> Result<String, Rejection> {
    let unreadable =
        || Rejection::in_doubt(Code::UpstreamFailed, "the response broke off, is too large, or cannot be decoded");
    let full = || Rejection::in_doubt(Code::Overloaded, "there is no memory left for the response");
    let data = match Buffered::read(body, limit, lease).await {
        Ok(whole) => whole.data,
        Err(Shortfall::NoMemory(_)) => return Err(full()),
        Err(_) => return Err(unreadable()),
    };
    let text = content::text(headers, &data, limit).ok_or_else(unreadable)?;
    if lease.grow(text.len().saturating_sub(data.len())) { Ok(text) } else { Err(full()) }
}
