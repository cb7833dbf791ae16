//! Reading a body into memory, under a limit and the budget.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;

use super::{Body, Error};
use crate::memory::Lease;

pub struct Buffered {
    pub data: Bytes,
    pub trailers: Option<HeaderMap>,
}

/// Why a body was not read to its end. Where it can still be streamed, it comes back whole.
pub enum Shortfall {
    TooLarge(Body),
    NoMemory(Body),
    Broken(Error),
}

impl Buffered {
    pub async fn read(mut body: Body, limit: usize, lease: &mut Lease) -> Result<Self, Shortfall> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Shortfall::TooLarge(body));
        }
        let (mut data, mut trailers) = (BytesMut::new(), None);
        while let Some(frame) = body.frame().await {
            match frame.map_err(Shortfall::Broken)?.into_data() {
                Ok(chunk) => {
                    data.extend_from_slice(&chunk);
                    if data.len() > limit {
                        return Err(Shortfall::TooLarge(body.after(data.freeze())));
                    }
                    if !lease.grow(chunk.len()) {
                        return Err(Shortfall::NoMemory(body.after(data.freeze())));
                    }
                }
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
        }
        Ok(Self { data: data.freeze(), trailers })
    }
}

impl From<Buffered> for Body {
    fn from(buffered: Buffered) -> Self {
        Self::whole(buffered.data, buffered.trailers)
    }
}
