//! A keyed call's response that comes bit by bit, such as JSON lines. Its caller must not wait for its end.

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, future::join, stream};
use http::{HeaderMap, Response, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use sagamesh_net::body::Body;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

/// How long a response without a length may take to end, and still be recorded before its caller sees it.
const HOLD: Duration = Duration::from_millis(250);
/// Past this much within that time, it is no trickle, and is read as any other.
const MAX_PEEK: usize = 64 << 10;

/// Such a stream is not meant to end, so no copy of it is kept.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// Whether the body takes its time. What is read to find that out is put back.
pub async fn goes_on(body: &mut Body) -> bool {
    if body.size_hint().exact().is_some() {
        return false;
    }
    let (deadline, mut data) = (Instant::now() + HOLD, BytesMut::new());
    let (rest, goes_on) = loop {
        let Ok(frame) = timeout_at(deadline, body.frame()).await else { break (None, true) };
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => data.extend_from_slice(&chunk),
            Some(Ok(Err(trailers))) => {
                break (Some(Body::whole(Default::default(), trailers.into_trailers().ok())), false);
            }
            Some(Err(error)) => break (Some(Body::wrap(StreamBody::new(stream::iter([Err(error)])))), false),
            None => break (Some(Body::empty()), false),
        }
        if data.len() > MAX_PEEK {
            break (None, false);
        }
    };
    *body = rest.unwrap_or_else(|| std::mem::replace(body, Body::empty())).after(data.freeze());
    goes_on
}

/// The response, and a copy of it. The body is read at the caller's pace, and without the caller for as long as the copy is
/// wanted. The copy is bounded by its reader, which drops it past the size that the ledger keeps.
pub fn copied(response: Response<Body>) -> (Response<Body>, Response<Body>) {
    let (head, mut body) = response.into_parts();
    let ((to_caller, for_caller), (to_ledger, for_ledger)) = (pipe(), pipe());
    tokio::spawn(async move {
        loop {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                _ = join(to_caller.closed(), to_ledger.closed()) => return,
            };
            let Ok(frame) = frame.transpose() else { return };
            for sender in [&to_ledger, &to_caller] {
                drop(sender.send(frame.as_ref().map(duplicate)).await);
            }
            if frame.is_none() {
                return;
            }
        }
    });
    (Response::from_parts(head.clone(), for_caller), Response::from_parts(head, for_ledger))
}

/// The body ends cleanly at `None`, and breaks off if the sender goes before that.
fn pipe() -> (mpsc::Sender<Option<Frame<Bytes>>>, Body) {
    let (sender, mut receiver) = mpsc::channel::<Option<Frame<Bytes>>>(1);
    let frames = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|message| match message {
            Some(frame) => frame.map(Ok),
            None => Some(Err(io::Error::from(io::ErrorKind::UnexpectedEof))),
        })
    });
    (sender, Body::wrap(StreamBody::new(frames.fuse())))
}

fn duplicate(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}
