//! HTTP connections to one place. A request goes out in the version that it came in, except that 1.0 with a
//! Host becomes 1.1.

use std::{
    error::Error as _,
    io,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response, Version, request::Parts};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use sagamesh_wire::{Code, status};
use tokio::time::Instant;
use tower::Service;

use crate::{
    body::{Body, Replay},
    dial::{Dial, Stream, within},
    http::{CONNECTION_WINDOW, MAX_BUFFER, MAX_HEAD_BYTES, MAX_HEADERS, Metered, ReadFirst, STREAM_WINDOW},
    memory::Memory,
    rejection::Rejection,
};

/// Shorter than any common server's keep-alive, so that the pool lets go first.
pub const IDLE_AT_SERVICE: Duration = Duration::from_secs(1);
/// Sidecars never close an idle connection, and a handshake is dear.
pub const IDLE_AT_SIDECAR: Duration = Duration::from_mins(1);
/// The fewest streams that an HTTP/2 server should permit.
const STREAMS_PER_CONNECTION: usize = 100;

/// A request that may be sent more than once.
pub struct Outgoing {
    pub head: Parts,
    pub body: Replay,
    /// Whether it is harmless to send it again.
    pub resendable: bool,
    /// Its sender counts every delivery, so the pool adds none when a reused connection turns out to be dead.
    pub is_counted: bool,
    /// Shortens the wait for a new connection.
    pub connect_timeout: Option<Duration>,
}

impl Outgoing {
    pub fn new(request: Request<Body>, resendable: bool, memory: &Memory) -> Self {
        let (mut head, body) = request.into_parts();
        if head.version == Version::HTTP_10 && head.headers.contains_key(http::header::HOST) {
            head.version = Version::HTTP_11;
        }
        // An HTTP/2 server may turn a request away after its body has gone.
        let keep = resendable || head.version == Version::HTTP_2;
        Self { head, body: Replay::new(body, keep, memory), resendable, is_counted: false, connect_timeout: None }
    }

    /// Before it is first sent.
    pub fn allow_resending(&mut self) {
        self.resendable = true;
        self.body.keep();
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect: {0}")]
    Unsent(#[from] io::Error),
    #[error("no response: {}", cause(.0))]
    Broken(hyper::Error),
    #[error("the request's body broke off")]
    CallerBroke,
    #[error("its resend got {0}")]
    RefusedInDoubt(u16),
}

fn cause(error: &hyper::Error) -> String {
    match error.source() {
        _ if error.is_incomplete_message() => "the connection was closed".into(),
        Some(source) => source.to_string(),
        None => error.to_string(),
    }
}

impl From<SendError> for Rejection {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Unsent(_) => Self::new(Code::UpstreamFailed, error.to_string()),
            SendError::Broken(_) => Self::in_doubt(Code::UpstreamFailed, error.to_string()),
            SendError::RefusedInDoubt(status) => Self::after_doubt(status),
            SendError::CallerBroke => Self::in_doubt(Code::BadRequest, error.to_string()),
        }
    }
}

/// One attempt at one endpoint.
pub struct EndpointRequest<'a> {
    pub outgoing: &'a Outgoing,
    /// As in [`Pool::send`].
    pub sent: &'a mut bool,
}

pub type Sending<'a> = BoxFuture<'a, Result<Response<Body>, SendError>>;

/// What the attempts at one endpoint are handed to.
pub type EndpointService =
    dyn for<'a> Service<EndpointRequest<'a>, Response = Response<Body>, Error = SendError, Future = Sending<'a>> + Send;

impl<'a> Service<EndpointRequest<'a>> for Arc<Pool> {
    type Response = Response<Body>;
    type Error = SendError;
    type Future = Sending<'a>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, EndpointRequest { outgoing, sent }: EndpointRequest<'a>) -> Sending<'a> {
        let pool = self.clone();
        Box::pin(async move { pool.send(outgoing, sent).await })
    }
}

pub struct Pool {
    dial: Dial,
    idle: Duration,
    /// Whether `idle` counts from a connection's opening, and not from its last use.
    is_short_lived: bool,
    connections: Arc<Mutex<Connections>>,
    /// Requests that find no HTTP/2 connection share the one that the first of them opens.
    opening: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Connections {
    /// Put back as soon as the response's head is in; one that is still streaming is not ready, and is passed over.
    http1: Vec<(http1::SendRequest<Body>, Instant)>,
    http2: Vec<(Shared, Instant)>,
    reaping: bool,
}

#[derive(Clone)]
struct Shared {
    sender: http2::SendRequest<Body>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
}

#[derive(Clone, Copy)]
struct Opening {
    /// Whether only a new connection will do.
    fresh: bool,
    timeout: Option<Duration>,
}

type Sent = Result<Response<Body>, TrySendError<Request<Body>>>;

impl Pool {
    pub fn new(dial: Dial, idle: Duration) -> Self {
        Self { dial, idle, is_short_lived: false, connections: Arc::default(), opening: tokio::sync::Mutex::default() }
    }

    /// For an address behind which the pods change: only a new connection is led away from one that is going.
    pub fn short_lived(dial: Dial) -> Self {
        Self { is_short_lived: true, ..Self::new(dial, IDLE_AT_SERVICE / 2) }
    }

    pub fn dial(&self) -> &Dial {
        &self.dial
    }

    /// Sets `sent` once the request may have left, so that a caller who stops waiting knows whether it did.
    pub async fn send(&self, outgoing: &Outgoing, sent: &mut bool) -> Result<Response<Body>, SendError> {
        let mut fresh = false;
        let mut broken = None;
        loop {
            let Some(body) = outgoing.body.reader() else {
                return Err(broken.map_or(SendError::CallerBroke, SendError::Broken));
            };
            let request = Request::from_parts(outgoing.head.clone(), body);
            let opening = Opening { fresh, timeout: outgoing.connect_timeout };
            let attempt = match request.version() {
                Version::HTTP_2 => self.send_http2(request, opening, sent).await,
                _ => self.send_http1(request, opening, sent).await,
            };
            let (result, reused) = match attempt {
                Ok(attempt) => attempt,
                Err(error) => return Err(broken.map_or(SendError::Unsent(error), SendError::Broken)),
            };
            let mut failure = match result {
                Ok(response) if broken.is_some() && status::hides_doubt(&outgoing.head.method, &response) => {
                    return Err(SendError::RefusedInDoubt(response.status().as_u16()));
                }
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let unsent = failure.take_message().is_some() || was_turned_away(failure.error());
            let error = failure.into_error();
            if unsent && !(reused && outgoing.body.is_whole()) {
                return Err(broken.map_or(SendError::Unsent(io::Error::other(cause(&error))), SendError::Broken));
            } else if unsent {
                *sent = broken.is_some();
            } else if outgoing.body.has_failed() {
                return Err(SendError::CallerBroke);
            } else if reused && outgoing.resendable && !outgoing.is_counted && !error.is_parse() {
                broken = Some(error);
            } else {
                return Err(SendError::Broken(error));
            }
            fresh = true;
        }
    }

    async fn send_http1(&self, request: Request<Body>, opening: Opening, sent: &mut bool) -> io::Result<(Sent, bool)> {
        let pooled = if opening.fresh { None } else { self.take_http1() };
        let reused = pooled.is_some();
        let (mut sender, since) = match pooled {
            Some(pooled) => pooled,
            None => (Box::pin(self.open_http1(opening)).await?, Instant::now()),
        };
        *sent = true;
        let result = sender.try_send_request(request).await;
        if result.is_ok() {
            let since = if self.is_short_lived { since } else { Instant::now() };
            self.keep(|connections| connections.http1.push((sender, since)));
        }
        Ok((result.map(|response| response.map(Body::from)), reused))
    }

    fn take_http1(&self) -> Option<(http1::SendRequest<Body>, Instant)> {
        let mut connections = self.connections.lock();
        let newest = connections.http1.iter().rposition(|(sender, _)| sender.is_ready())?;
        let (sender, used) = connections.http1.remove(newest);
        (used.elapsed() < self.idle).then_some((sender, used))
    }

    async fn connect(&self, opening: Opening) -> io::Result<Stream> {
        match opening.timeout {
            Some(timeout) => within(timeout, self.dial.connect()).await,
            None => self.dial.connect().await,
        }
    }

    async fn open_http1(&self, opening: Opening) -> io::Result<http1::SendRequest<Body>> {
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(ReadFirst::new(Metered::new(self.connect(opening).await?))))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    async fn send_http2(&self, request: Request<Body>, opening: Opening, sent: &mut bool) -> io::Result<(Sent, bool)> {
        let pooled = if opening.fresh { None } else { self.share_http2() };
        let reused = pooled.is_some();
        let Shared { mut sender, streams } = match pooled {
            Some(shared) => shared,
            None => Box::pin(self.open_http2(opening)).await?,
        };
        *sent = true;
        let result = sender.try_send_request(request).await;
        Ok((result.map(|response| response.map(|body: Incoming| Body::from(body).holding(streams))), reused))
    }

    fn share_http2(&self) -> Option<Shared> {
        let mut connections = self.connections.lock();
        let (shared, used) = connections.http2.iter_mut().rev().find(|(shared, used)| {
            let streams = Arc::strong_count(&shared.streams) - 1;
            !shared.sender.is_closed()
                && streams < STREAMS_PER_CONNECTION
                && ((streams > 0 && !self.is_short_lived) || used.elapsed() < self.idle)
        })?;
        if !self.is_short_lived {
            *used = Instant::now();
        }
        Some(shared.clone())
    }

    async fn open_http2(&self, opening: Opening) -> io::Result<Shared> {
        // Behind an attempt that hangs, each waiter goes on alone and not one after the other.
        let _turn = tokio::time::timeout(Duration::from_millis(250), self.opening.lock()).await;
        if !opening.fresh
            && let Some(shared) = self.share_http2()
        {
            return Ok(shared);
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(TokioIo::new(self.connect(opening).await?))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        let shared = Shared { sender, streams: Arc::default() };
        self.keep(|connections| connections.http2.push((shared.clone(), Instant::now())));
        Ok(shared)
    }

    fn keep(&self, add: impl FnOnce(&mut Connections)) {
        let mut connections = self.connections.lock();
        add(&mut connections);
        if !std::mem::replace(&mut connections.reaping, true) {
            tokio::spawn(reap(Arc::downgrade(&self.connections), self.idle));
        }
    }
}

/// An HTTP/2 server's promise that it did not act on a request (RFC 9113, section 8.7).
fn was_turned_away(error: &hyper::Error) -> bool {
    error.source().and_then(|source| source.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let promise = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(promise)
    })
}

/// Dropping a sender closes its connection once the responses on it have ended.
async fn reap(connections: Weak<Mutex<Connections>>, idle: Duration) {
    loop {
        tokio::time::sleep(idle / 2).await;
        let Some(connections) = connections.upgrade() else { return };
        let mut connections = connections.lock();
        connections.http1.retain(|(sender, used)| !sender.is_closed() && used.elapsed() < idle);
        connections.http2.retain(|(shared, used)| {
            !shared.sender.is_closed() && (Arc::strong_count(&shared.streams) > 1 || used.elapsed() < idle)
        });
        connections.reaping = !(connections.http1.is_empty() && connections.http2.is_empty());
        if !connections.reaping {
            return;
        }
    }
}
