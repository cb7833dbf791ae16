//! A request body that can be sent again.
//!
//! It is copied as it streams past, so the first attempt waits for nothing. Past the limit the copy is dropped, and
//! the body goes on streaming.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;

use super::{Body, Error, Polled};
use crate::memory::{Lease, Memory};

/// `None` for an empty body.
pub struct Replay(Option<Arc<Mutex<Tape>>>);

struct Tape {
    source: Body,
    length: Option<u64>,
    copy: Vec<u8>,
    trailers: Option<HeaderMap>,
    ended: bool,
    failed: bool,
    /// Whether what is read from now on is copied.
    recording: bool,
    /// Whether something was read that is not in the copy.
    gap: bool,
    lease: Lease,
    /// Only the latest reader may go on.
    reader: u32,
    waker: Option<Waker>,
}

impl Replay {
    pub const LIMIT: usize = 1 << 20;

    /// Without `keep`, nothing is copied: the body can be taken again only while none of it has been read.
    pub fn new(source: Body, keep: bool, memory: &Memory) -> Self {
        if source.is_end_stream() {
            return Self(None);
        }
        Self(Some(Arc::new(Mutex::new(Tape {
            length: source.size_hint().exact(),
            source,
            copy: Vec::new(),
            trailers: None,
            ended: false,
            failed: false,
            recording: keep,
            gap: false,
            lease: memory.lease(),
            reader: 0,
            waker: None,
        }))))
    }

    pub fn keep(&self) {
        if let Some(tape) = &self.0 {
            tape.lock().recording = true;
        }
    }

    pub fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |tape| tape.lock().length)
    }

    pub fn is_whole(&self) -> bool {
        self.0.as_ref().is_none_or(|tape| !tape.lock().gap)
    }

    pub fn has_ended(&self) -> bool {
        self.0.as_ref().is_none_or(|tape| tape.lock().ended)
    }

    /// Whether the caller broke off while sending it.
    pub fn has_failed(&self) -> bool {
        self.0.as_ref().is_some_and(|tape| tape.lock().failed)
    }

    /// The body from its start, unless part of it is gone. Earlier readers fail from here on.
    pub fn reader(&self) -> Option<Body> {
        let Some(shared) = &self.0 else { return Some(Body::empty()) };
        let mut tape = shared.lock();
        if tape.gap {
            return None;
        }
        tape.reader += 1;
        if let Some(earlier) = tape.waker.take() {
            earlier.wake();
        }
        Some(Body::wrap(Reader { tape: shared.clone(), number: tape.reader, sent: 0, done: false }))
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        if let Some(tape) = &self.0 {
            tape.lock().recording = false;
        }
    }
}

impl Tape {
    fn record(&mut self, frame: &Frame<Bytes>) {
        let Some(data) = frame.data_ref() else {
            self.trailers = frame.trailers_ref().cloned();
            return;
        };
        let size = self.length.unwrap_or((self.copy.len() + data.len()) as u64);
        if self.recording && !self.gap && size <= Replay::LIMIT as u64 && self.lease.grow(data.len()) {
            self.copy.extend_from_slice(data);
        } else {
            self.gap = true;
            self.copy = Vec::new();
            self.lease.release();
        }
    }
}

struct Reader {
    tape: Arc<Mutex<Tape>>,
    number: u32,
    sent: usize,
    done: bool,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let mut tape = this.tape.lock();
        if tape.reader != this.number {
            return Poll::Ready(Some(Err("a later attempt took over the request's body".into())));
        }
        let frame = if this.done {
            None
        } else if this.sent < tape.copy.len() {
            this.done = tape.ended && tape.trailers.is_none();
            Some(Frame::data(Bytes::copy_from_slice(&tape.copy[this.sent..])))
        } else if tape.ended {
            this.done = true;
            tape.trailers.clone().map(Frame::trailers)
        } else {
            tape.waker = Some(cx.waker().clone());
            let frame = ready!(Pin::new(&mut tape.source).poll_frame(cx)).transpose();
            let frame =
                frame.inspect_err(|_| (tape.gap, tape.failed) = (true, true))?.inspect(|frame| tape.record(frame));
            tape.ended = frame.as_ref().is_none_or(Frame::is_trailers) || tape.source.is_end_stream();
            this.done = tape.ended;
            frame
        };
        this.sent += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.done
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.tape.lock().length;
        length.map_or_else(SizeHint::new, |length| SizeHint::with_exact(length.saturating_sub(self.sent as u64)))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    fn chunks(count: usize, size: usize) -> Body {
        let frames = (0..count).map(move |n| Ok::<_, Error>(Frame::data(Bytes::from(vec![n as u8; size]))));
        Body::wrap(StreamBody::new(futures::stream::iter(frames)))
    }

    #[tokio::test]
    async fn a_second_reader_gets_all_of_a_body_that_the_first_read_in_part() {
        let replay = Replay::new(chunks(3, 2), true, &Memory::default());
        let mut first = replay.reader().unwrap();
        first.frame().await;
        let second = replay.reader().unwrap();
        assert!(first.frame().await.unwrap().is_err());
        assert_eq!(second.collect().await.unwrap().to_bytes()[..], [0, 0, 1, 1, 2, 2]);
    }

    #[tokio::test]
    async fn a_body_over_the_limit_or_the_budget_streams_once_and_holds_no_memory() {
        for (budget, count) in [(8 << 20, 3), (600 << 10, 2)] {
            let memory = Memory::new(budget);
            let replay = Replay::new(chunks(count, 512 << 10), true, &memory);
            assert_eq!(replay.reader().unwrap().collect().await.unwrap().to_bytes().len(), count * (512 << 10));
            assert!(replay.reader().is_none());
            assert!(memory.lease().grow(budget));
        }
    }
}
