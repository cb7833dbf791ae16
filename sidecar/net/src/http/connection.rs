//! An HTTP/1 client's connection, for what hyper does not do: time a head without timing an idle connection, notice a
//! length beside a chunked body, say why a head is refused, send interim responses, hold a body back from a client that
//! does not read, and close gently.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures::task::AtomicWaker;
use http::{HeaderMap, Request, StatusCode, header};
use parking_lot::Mutex;
use sagamesh_wire::Code;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};

use super::{MAX_HEAD_BYTES, MAX_HEADERS, Metered, target::Masking};
use crate::{
    dial::{Stream, gather},
    rejection::Rejection,
};

/// How long a head may take from its first byte to its last.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(10);
const LINGER_QUIET: Duration = Duration::from_secs(1);

/// Shared by the connection and its requests.
#[derive(Default)]
pub struct Shared {
    /// Cloned into both bodies of an exchange. While no clone lives, what arrives is the next head.
    exchange: Arc<()>,
    head: Mutex<Head>,
    interim: Mutex<BytesMut>,
    task: AtomicWaker,
    /// Whether the socket has taken nothing of the last write.
    is_blocked: AtomicBool,
    /// From a request's beginning until its response has been flushed. What hyper writes at other times is its own.
    is_responding: AtomicBool,
}

#[derive(Default)]
struct Head {
    bytes: Vec<u8>,
    masking: Masking,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Shared {
    /// Starts an exchange, and checks what only the head's own bytes can tell.
    pub fn begin<B>(&self, request: &mut Request<B>) -> (Arc<()>, Result<(), &'static str>) {
        let mut head = self.head.lock();
        let restored = std::mem::take(&mut head.masking).restore(&head.bytes, request.uri_mut());
        // hyper drops the length of a chunked request.
        let is_length = |line: &[u8]| line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"));
        let lines = head.bytes.trim_ascii_start().split(|&byte| byte == b'\n');
        let is_ambiguous = request.headers().contains_key(header::TRANSFER_ENCODING)
            && lines.take_while(|line| !line.trim_ascii().is_empty()).any(is_length);
        head.bytes.clear();
        head.bytes.shrink_to(2 << 10);
        head.deadline = None;
        self.is_responding.store(true, Relaxed);
        let checked = match is_ambiguous {
            true => Err("the request has both Transfer-Encoding and Content-Length"),
            false => restored.map_err(|_| "the URL is not valid"),
        };
        (self.exchange.clone(), checked)
    }

    /// hyper refuses a head that it cannot parse with a bare status. Returns whether this is that, and a problem goes in its place.
    fn replaces_refusal(&self, written: &[u8]) -> bool {
        if self.is_responding.load(Relaxed) {
            return false;
        }
        let too_large = |what| Rejection::new(Code::TooLarge, what);
        let (rejection, status) = match written.get(b"HTTP/1.1 ".len()..).and_then(|rest| rest.get(..3)) {
            Some(b"400") => (
                Rejection::new(Code::BadRequest, "the request line or a header is not valid HTTP/1.1"),
                StatusCode::BAD_REQUEST,
            ),
            Some(b"414") => (too_large("the URL may be 64 KiB at most".into()), StatusCode::URI_TOO_LONG),
            Some(b"431") => (
                too_large(format!("a request may have {MAX_HEADERS} headers, of {} KiB in all", MAX_HEAD_BYTES >> 10)),
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            ),
            _ => return false,
        };
        self.interim.lock().extend_from_slice(&last_response(&rejection, status));
        true
    }

    pub fn send_interim(&self, status: StatusCode, headers: &HeaderMap) {
        let mut queue = self.interim.lock();
        if queue.len() > MAX_HEAD_BYTES {
            return;
        }
        queue.extend_from_slice(&encode_head(status, headers));
        self.task.wake();
    }

    /// hyper would go on reading a response's body until it had buffered as much as the largest head. Polled by the
    /// connection's own task.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    /// The final response must not overtake an interim one. Polled by the connection's own task.
    pub async fn interim_sent(&self) {
        std::future::poll_fn(|_| if self.interim.lock().is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

fn encode_head(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let mut head =
        format!("HTTP/1.1 {} {}\r\n", status.as_u16(), status.canonical_reason().unwrap_or_default()).into_bytes();
    for (name, value) in headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&head[..], b"\r\n"].concat()
}

/// For a request that hyper has not handed over.
fn last_response(rejection: &Rejection, status: StatusCode) -> Vec<u8> {
    rejection.note_unrouted();
    let (mut head, problem) = rejection.problem(status).into_parts();
    head.headers.insert(header::CONNECTION, header::HeaderValue::from_static("close"));
    head.headers.insert(header::CONTENT_LENGTH, problem.len().into());
    [encode_head(status, &head.headers), problem.into_bytes()].concat()
}

pub struct Connection {
    stream: Metered,
    /// Read to tell the protocol, and not yet handed on.
    sniffed: Bytes,
    /// Only for HTTP/1.
    pub shared: Option<Arc<Shared>>,
    /// Once it is closing: when the client has been quiet for long enough, and when to stop waiting for that.
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Connection {
    pub fn new(stream: Stream, sniffed: Bytes) -> Self {
        Self { stream: Metered::new(stream), sniffed, shared: None, lingering: None }
    }

    fn note_write<T>(&self, written: Poll<T>, cx: &Context<'_>) -> Poll<T> {
        if let Some(shared) = &self.shared
            && shared.is_blocked.load(Relaxed) != written.is_pending()
        {
            shared.is_blocked.store(written.is_pending(), Relaxed);
            // For the body that was held back.
            cx.waker().wake_by_ref();
        }
        written
    }

    /// The connection as plain bytes, starting with those that hyper had read ahead.
    pub fn upgraded(self, unread: Bytes) -> Self {
        Self::new(self.stream.stream, [unread, self.sniffed].concat().into())
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = buf.filled().len();
        let polled = if this.sniffed.is_empty() {
            Pin::new(&mut this.stream).poll_read(cx, buf)
        } else {
            buf.put_slice(&this.sniffed.split_to(this.sniffed.len().min(buf.remaining())));
            Poll::Ready(Ok(()))
        };
        let Some(shared) = this.shared.as_ref().filter(|shared| Arc::strong_count(&shared.exchange) == 1) else {
            return polled;
        };
        let mut head = shared.head.lock();
        if head.bytes.len() < MAX_HEAD_BYTES {
            head.bytes.extend_from_slice(&buf.filled()[before..]);
            head.masking.apply(&mut buf.filled_mut()[before..]);
        }
        if polled.is_pending() && !head.bytes.trim_ascii_start().is_empty() {
            ready!(head.deadline.get_or_insert_with(|| Box::pin(sleep(HEAD_TIMEOUT))).as_mut().poll(cx));
            let too_slow =
                Rejection::new(Code::TooSlow, format!("a request's head must arrive within {HEAD_TIMEOUT:?}"));
            let _ = Pin::new(&mut this.stream).poll_write(cx, &last_response(&too_slow, StatusCode::REQUEST_TIMEOUT));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        polled
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let ([only], Some(shared)) = (bufs, &self.shared)
            && shared.replaces_refusal(only)
        {
            return Poll::Ready(Ok(only.len()));
        }
        let written = gather::poll_write(&mut self.stream.stream, cx, bufs);
        self.note_write(written, cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes only once its own buffer is empty, so this is where an interim response cannot split another.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if let Some(shared) = &this.shared {
            shared.task.register(cx.waker());
            if Arc::strong_count(&shared.exchange) == 1 {
                shared.is_responding.store(false, Relaxed);
            }
            let mut queue = shared.interim.lock();
            while !queue.is_empty() {
                let written = ready!(Pin::new(&mut this.stream).poll_write(cx, &queue))?;
                queue.advance(written);
                cx.waker().wake_by_ref();
            }
        }
        Pin::new(&mut this.stream).poll_flush(cx)
    }

    /// Closing a socket with unread data resets it, and the reset can destroy an early response such as 413. So what the
    /// client is still sending is read and dropped, for a while (RFC 9112, section 9.6).
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.lingering.is_none() {
            ready!(Pin::new(&mut this.stream).poll_shutdown(cx))?;
        }
        if this.shared.is_none() {
            return Poll::Ready(Ok(()));
        }
        let (quiet, limit) =
            this.lingering.get_or_insert_with(|| (Box::pin(sleep(LINGER_QUIET)), Instant::now() + LINGER));
        let mut bin = [0; 8 << 10];
        while Instant::now() < *limit {
            let mut bin = ReadBuf::new(&mut bin);
            match Pin::new(&mut this.stream).poll_read(cx, &mut bin) {
                Poll::Ready(Ok(())) if !bin.filled().is_empty() => quiet.as_mut().reset(Instant::now() + LINGER_QUIET),
                Poll::Ready(_) => break,
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
