//! The one body type of the proxy.

mod buffer;
mod json;
mod replay;
mod text;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

pub use buffer::{Buffered, Shortfall};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
pub use json::{parse_json, read_json, read_whole};
pub use replay::Replay;
use sagamesh_wire::{Headers, StoredResponse};
pub use text::read_text;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

pub struct Body {
    /// Sent before anything else: all of a body in memory, or the part of a stream that was read ahead.
    ahead: Bytes,
    rest: Rest,
    held: Option<Arc<dyn Send + Sync>>,
}

enum Rest {
    Nothing,
    Trailers(Box<HeaderMap>),
    Incoming(Incoming),
    Other(UnsyncBoxBody<Bytes, Error>),
}

impl Body {
    pub fn empty() -> Self {
        Self::from(Bytes::new())
    }

    pub fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self { ahead: data, rest: trailers.map_or(Rest::Nothing, |map| Rest::Trailers(map.into())), held: None }
    }

    pub fn wrap(body: impl http_body::Body<Data = Bytes, Error: Into<Error>> + Send + 'static) -> Self {
        Self { ahead: Bytes::new(), rest: Rest::Other(body.map_err(Into::into).boxed_unsync()), held: None }
    }

    /// Keeps something, such as a permit, alive for as long as the body is being sent.
    pub fn hold(&mut self, guard: Arc<dyn Send + Sync>) {
        self.held = Some(match self.held.take() {
            Some(earlier) => Arc::new((earlier, guard)),
            None => guard,
        });
    }

    pub fn holding(mut self, guard: Arc<dyn Send + Sync>) -> Self {
        self.hold(guard);
        self
    }

    /// Puts back data that was read from the front of this body.
    pub fn after(self, data: Bytes) -> Self {
        Self { ahead: data, ..if self.ahead.is_empty() { self } else { Self::wrap(self) } }
    }

    /// Shows `observer` each frame as it passes, and `None` at a clean end.
    pub fn observed(self, observer: impl FnMut(Option<&Frame<Bytes>>) + Send + Unpin + 'static) -> Self {
        Self::wrap(Observed { body: self, observer })
    }

    /// Is not read until `gate` resolves.
    pub fn gated(self, gate: impl Future<Output = ()> + Send + 'static) -> Self {
        let mut gate = Some(Box::pin(gate));
        let is_open = move |cx: &mut Context<'_>| {
            gate.take_if(|gate| gate.as_mut().poll(cx).is_ready());
            gate.is_none()
        };
        Self::wrap(Gated { body: self, is_open })
    }

    /// Is not read while `is_held`. Whoever changes that must wake the reader.
    pub fn held_back(self, is_held: impl Fn() -> bool + Send + Unpin + 'static) -> Self {
        Self::wrap(Gated { body: self, is_open: move |_: &mut Context<'_>| !is_held() })
    }
}

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self::whole(data, None)
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<Incoming> for Body {
    fn from(incoming: Incoming) -> Self {
        Self { ahead: Bytes::new(), rest: Rest::Incoming(incoming), held: None }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if !self.ahead.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ahead)))));
        }
        match &mut self.rest {
            Rest::Nothing => Poll::Ready(None),
            Rest::Trailers(trailers) => {
                let frame = Frame::trailers(std::mem::take(&mut **trailers));
                self.rest = Rest::Nothing;
                Poll::Ready(Some(Ok(frame)))
            }
            Rest::Incoming(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Rest::Other(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty()
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Trailers(_) => false,
                Rest::Incoming(body) => body.is_end_stream(),
                Rest::Other(body) => body.is_end_stream(),
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Nothing => Some(0),
            // An exact size would be sent as a Content-Length, which leaves no room for trailers.
            Rest::Trailers(_) => None,
            Rest::Incoming(body) => body.size_hint().exact(),
            Rest::Other(body) => body.size_hint().exact(),
        };
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.ahead.len() as u64))
    }
}

struct Observed<F> {
    body: Body,
    observer: F,
}

impl<F: FnMut(Option<&Frame<Bytes>>) + Unpin> http_body::Body for Observed<F> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        (self.observer)(frame.as_ref());
        // hyper does not poll again once it has the last frame.
        if frame.as_ref().is_some_and(|frame| frame.is_trailers() || self.body.is_end_stream()) {
            (self.observer)(None);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

struct Gated<F> {
    body: Body,
    is_open: F,
}

impl<F: FnMut(&mut Context<'_>) -> bool + Unpin> http_body::Body for Gated<F> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if (self.is_open)(cx) { Pin::new(&mut self.body).poll_frame(cx) } else { Poll::Pending }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A response that was stored, ready to be sent.
pub fn to_response(stored: &StoredResponse) -> Response<Body> {
    let mut response = Response::new(Body::whole(stored.body.clone(), stored.trailers.as_ref().map(Headers::to_map)));
    *response.status_mut() = StatusCode::from_u16(stored.status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = stored.headers.to_map();
    response
}
