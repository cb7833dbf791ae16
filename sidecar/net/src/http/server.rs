//! Serving one connection on an HTTP port.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use futures::FutureExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body::Body as _;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use sagamesh_wire::{Code, Target};
use tokio::{io::AsyncReadExt, sync::Notify, time::timeout};
use tower::{Service, ServiceExt};
use tracing::Instrument;

use super::{
    CONNECTION_WINDOW, MAX_BUFFER, MAX_HEAD_BYTES, MAX_HEADERS, STREAM_WINDOW,
    connection::{Connection, HEAD_TIMEOUT, Shared},
    hop,
};
use crate::{
    body::Body,
    dial::{Stream, splice},
    drain::Drain,
    rejection::Rejection,
};

/// How long a new connection may stay silent. Later it may idle for as long as it likes.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a body that awaits `100 Continue` is held back for a service that may never send one.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
/// How much of one response may wait for a client that does not read.
const SEND_BUFFER: usize = 32 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const TLS_HANDSHAKE: u8 = 0x16;

/// What a connection hands its requests to. A failure is a response too.
pub trait HttpService:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A service from some state and an async method of it.
pub fn service_of<T, F, R>(state: impl Into<Arc<T>>, method: F) -> impl HttpService
where
    T: Send + Sync + 'static,
    F: Fn(Arc<T>, Request<Body>) -> R + Clone + Send + Sync + 'static,
    R: Future<Output = Response<Body>> + Send,
{
    let state = state.into();
    tower::service_fn(move |request| method(state.clone(), request).never_error())
}

/// In the extensions of a response after which an HTTP/1 connection is closed.
#[derive(Clone)]
pub struct LastResponse;

/// A connection that has more to carry than HTTP.
pub enum Remainder {
    /// The application speaks TLS itself.
    Tls(Stream),
    /// The handler accepted a CONNECT, by putting its [`Target`] in the response's extensions.
    Connect(Stream, Target),
}

pub fn serve(stream: Stream, service: impl HttpService, drain: &Drain) -> impl Future<Output = Option<Remainder>> {
    serve_with_window(stream, service, CONNECTION_WINDOW, drain)
}

/// `window` is how much one HTTP/2 client may send that has not been read.
pub async fn serve_with_window(
    mut stream: Stream,
    handler: impl HttpService,
    window: u32,
    drain: &Drain,
) -> Option<Remainder> {
    let mut first = BytesMut::with_capacity(HTTP2_PREFACE.len());
    let mut limit = FIRST_BYTE_TIMEOUT;
    while first.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&first) {
        tokio::select! {
            read = timeout(limit, stream.read_buf(&mut first)) => read.ok()?.ok().filter(|&bytes| bytes > 0)?,
            () = drain.begun() => return None,
        };
        limit = HEAD_TIMEOUT;
    }
    let (is_tls, is_http2) = (first[0] == TLS_HANDSHAKE, first.starts_with(HTTP2_PREFACE));
    let client = Connection::new(stream, first.freeze());
    if is_tls {
        Some(Remainder::Tls(Box::new(client)))
    } else if is_http2 {
        serve_http2(client, handler, window, drain).await;
        None
    } else {
        serve_http1(client, handler, drain).await
    }
}

async fn serve_http2(client: Connection, handler: impl HttpService, window: u32, drain: &Drain) {
    let service = service_fn(|request: Request<Incoming>| {
        let handler = handler.clone();
        // Boxed, since hyper moves it several times on its way into a task.
        Box::pin(async move { Ok::<_, Infallible>(exchange(handler, request.map(Body::from)).await) })
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        // Pings find a client that has stalled in the middle of a frame.
        .keep_alive_interval(Duration::from_secs(30))
        .max_concurrent_streams(1000)
        .max_send_buf_size(SEND_BUFFER)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(window)
        .serve_connection(TokioIo::new(client), service);
    run(connection, |connection| connection.graceful_shutdown(), drain).await;
}

async fn serve_http1(mut client: Connection, handler: impl HttpService, drain: &Drain) -> Option<Remainder> {
    let shared = Arc::new(Shared::default());
    client.shared = Some(shared.clone());
    let upgrade = Mutex::new(None);
    let service = service_fn(|mut request: Request<Incoming>| {
        // Before hyper reads again, or the head would seem to be still on its way.
        let begun = shared.begin(&mut request);
        exchange_http1(handler.clone(), request, begun, &shared, &upgrade)
    });
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(MAX_HEADERS)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades();
    run(connection, |connection| connection.graceful_shutdown(), drain).await;

    let Upgrade { client, far_end } = upgrade.into_inner()?;
    let parts = client.await.ok()?.downcast::<TokioIo<Connection>>().ok()?;
    let client: Stream = Box::new(parts.io.into_inner().upgraded(parts.read_buf));
    match far_end {
        FarEnd::Service(service) => {
            splice(client, Box::new(TokioIo::new(service.await.ok()?))).await;
            None
        }
        FarEnd::Target(target) => Some(Remainder::Connect(client, target)),
    }
}

async fn run<C: Future<Output = hyper::Result<()>>>(connection: C, shut_down: impl FnOnce(Pin<&mut C>), drain: &Drain) {
    let mut connection = pin!(connection);
    let result = tokio::select! {
        biased;
        result = &mut connection => result,
        () = drain.begun() => {
            shut_down(connection.as_mut());
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%error, "a client's connection failed");
    }
}

struct Upgrade {
    client: OnUpgrade,
    far_end: FarEnd,
}

enum FarEnd {
    Service(OnUpgrade),
    Target(Target),
}

async fn exchange(handler: impl HttpService, mut request: Request<Body>) -> Response<Body> {
    let (version, is_head) = (request.version(), request.method() == Method::HEAD);
    let mut response = match hop::receive(&mut request) {
        Ok(()) => {
            let span = tracing::debug_span!("request", method = %request.method(), host = host(&request), path = request.uri().path());
            let Ok(response) = handler.oneshot(request).instrument(span).await;
            response
        }
        Err(rejection) => rejection.note_unrouted().to_response(false),
    };
    hop::respond(&mut response, version);
    if response.extensions().get::<LastResponse>().is_some() {
        response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
    }
    // hyper sees to this only in HTTP/1.
    if is_head && version == Version::HTTP_2 {
        *response.body_mut() = Body::empty();
    }
    response
}

fn host(request: &Request<Body>) -> Option<&str> {
    request.uri().host().or_else(|| request.headers().get(header::HOST)?.to_str().ok())
}

async fn exchange_http1(
    handler: impl HttpService,
    request: Request<Incoming>,
    (token, checked): (Arc<()>, Result<(), &'static str>),
    shared: &Arc<Shared>,
    upgrade: &Mutex<Option<Upgrade>>,
) -> Result<Response<Body>, Infallible> {
    if let Err(why) = checked {
        return Ok(Rejection::new(Code::BadRequest, why)
            .note_unrouted()
            .to_response(false)
            .map(|body| body.holding(token)));
    }
    let mut request = request.map(Body::from);
    request.body_mut().hold(token.clone());
    let client = request.extensions_mut().remove::<OnUpgrade>();
    let connects = request.method() == Method::CONNECT;
    if request.version() == Version::HTTP_11 {
        relay_interim_responses(&mut request, shared.clone());
    }

    let mut response = exchange(handler, request).await;
    shared.interim_sent().await;

    if let Some(client) = client
        && (response.status() == StatusCode::SWITCHING_PROTOCOLS || connects && response.status().is_success())
    {
        let extensions = response.extensions_mut();
        let far_end = extensions.remove().map(FarEnd::Service).or_else(|| extensions.remove().map(FarEnd::Target));
        *upgrade.lock() = far_end.map(|far_end| Upgrade { client, far_end });
    }
    if response.body().size_hint().upper().is_none_or(|bytes| bytes > SEND_BUFFER as u64) {
        let shared = shared.clone();
        response = response.map(|body| body.held_back(move || shared.is_blocked()));
    }
    response.body_mut().hold(token);
    Ok(response)
}

/// hyper sends `100 Continue` when the body is first read, so the body is held back until the service asks for it.
fn relay_interim_responses(request: &mut Request<Body>, shared: Arc<Shared>) {
    let awaits = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"100-continue");
    let mut consent = None;
    if request.headers().get(header::EXPECT).is_some_and(awaits) && !request.body().is_end_stream() {
        let given = consent.insert(Consent(Arc::new(Notify::new()))).clone();
        request.extensions_mut().insert(given.clone());
        let body = std::mem::replace(request.body_mut(), Body::empty());
        *request.body_mut() = body.gated(async move { drop(timeout(CONTINUE_TIMEOUT, given.0.notified()).await) });
    }
    hyper::ext::on_informational(request, move |interim| match (interim.status(), &consent) {
        (StatusCode::CONTINUE, Some(consent)) => consent.give(),
        (status, _) => shared.send_interim(status, interim.headers()),
    });
}

/// In the extensions of a request that awaits `100 Continue`. A handler that reads the body itself gives it.
#[derive(Clone)]
pub struct Consent(Arc<Notify>);

impl Consent {
    fn give(&self) {
        self.0.notify_one();
    }

    pub fn give_to(request: &mut http::request::Parts) {
        request.headers.remove(header::EXPECT);
        if let Some(consent) = request.extensions.get::<Self>() {
            consent.give();
        }
    }
}
