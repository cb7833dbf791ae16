//! Sends everyday traffic through the sidecar and the gateway that lie beside this program, and then stops them.
//!
//! `scripts/build` has the compiler learn from it which code is hot. It shares no load with the benchmark.
#![expect(clippy::unwrap_used, reason = "a profile of traffic that failed must not be used")]

use std::{convert::Infallible, net::SocketAddr};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, Request, Response, request::Builder};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{body::Incoming, client::conn, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use sagamesh_sidecar::pod::PROXY_PORT;
use sagamesh_tests::{
    client::Call,
    layout::{Layout, Service, sidecar_is_ready},
    private_address,
    process::Process,
    until,
};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

/// The second has a sidecar.
const SERVICES: [&str; 2] = ["catalog", "orders"];
const CLIENTS: usize = 8;
const CALLS_PER_CLIENT: usize = 400;
const GRPC: &str = "application/grpc";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let directory = tempfile::tempdir().unwrap();
    let [operator, caller, gateway, catalog, orders] = [(); 5].map(|()| private_address());
    let mut layout = Layout::new(directory.path().join("store").display().to_string());
    for (name, pod) in SERVICES.into_iter().zip([catalog, orders]) {
        let address = SocketAddr::new(pod, 8080);
        tokio::spawn(serve(TcpListener::bind(address).await.unwrap()));
        let policy = Some(json!({"timeout": "1m", "retry": {}, "breaker": {}, "idempotency": {}}));
        layout.services.push(Service { name: name.into(), pods: vec![address], has_sidecars: pod == orders, policy });
    }
    layout.callers.push(caller);
    let routes =
        SERVICES.map(|name| json!({"match": {"pathPrefix": format!("/{name}")}, "backends": [{"name": name}]}));
    layout.gateway = Some(json!({"routes": routes}));

    let mut server = Process::spawn(&mut layout.operator(directory.path(), operator));
    server.says("ready").await;
    let mut proxies = vec![Process::spawn(&mut layout.gateway(directory.path(), gateway, operator))];
    for pod in [caller, orders] {
        proxies.push(Process::spawn(&mut layout.sidecar(directory.path(), pod, operator)));
        sidecar_is_ready(pod).await;
    }
    let request = async || Call::new((gateway, 8080).into(), "localhost", "GET /orders/0").try_send().await;
    until("the gateway has its routes", async || request().await.is_ok_and(|response| response.status == 200)).await;

    for proxy in [SocketAddr::new(caller, PROXY_PORT), SocketAddr::new(gateway, 8080)] {
        for service in SERVICES {
            join_all((0..CLIENTS).map(|_| call_with_http1(proxy, service))).await;
            call_with_grpc(proxy, service).await;
        }
    }
    // A program writes its profile only when it ends by itself.
    join_all(proxies.iter_mut().map(|proxy| proxy.stop("TERM"))).await;
}

async fn serve(listener: TcpListener) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let server = auto::Builder::new(TokioExecutor::new());
        tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), service_fn(respond)).await });
    }
}

/// With as many bytes as the path's last segment says.
async fn respond(request: Request<Incoming>) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let size = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
    let is_grpc = request.headers().get("content-type").is_some_and(|kind| kind == GRPC);
    request.into_body().collect().await?;
    let trailers = is_grpc.then(|| Ok(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])));
    let body = Full::from(vec![b'x'; size]);
    let body = if is_grpc { body.with_trailers(std::future::ready(trailers)).boxed() } else { body.boxed() };
    let response = Response::builder().header("content-type", if is_grpc { GRPC } else { "application/json" });
    Ok(response.header("cache-control", "no-store").body(body).unwrap())
}

/// Most bodies are small.
fn size_of_call(number: usize) -> usize {
    if number.is_multiple_of(100) { 200_000 } else { [60, 400, 1500, 5000][number % 4] }
}

async fn connect(proxy: SocketAddr) -> TokioIo<TcpStream> {
    let stream = TcpStream::connect(proxy).await.unwrap();
    stream.set_nodelay(true).unwrap();
    TokioIo::new(stream)
}

fn with_body(request: Builder, size: usize) -> Request<Full<Bytes>> {
    request.header("user-agent", "train").body(vec![b'x'; size].into()).unwrap()
}

async fn check(response: hyper::Result<Response<Incoming>>, size: usize) {
    let (head, body) = response.unwrap().into_parts();
    assert_eq!((head.status.as_u16(), body.collect().await.unwrap().to_bytes().len()), (200, size), "{head:?}");
}

async fn call_with_http1(proxy: SocketAddr, service: &str) {
    let (mut sender, connection) = conn::http1::handshake(connect(proxy).await).await.unwrap();
    tokio::spawn(connection);
    for number in 0..CALLS_PER_CLIENT {
        let size = size_of_call(number);
        let request = Request::builder().uri(format!("/{service}/{size}?page={number}")).header("host", service);
        let request = request.header("accept", "application/json").header("x-request-id", number);
        let request = match number % 11 {
            0 => with_body(request.method("POST").header("idempotency-key", fastrand::u64(..)), 300),
            1 | 2 => with_body(request.method("POST").header("content-type", "application/json"), size),
            3 => with_body(request.method("PUT").header("authorization", "Bearer train"), 300),
            _ => with_body(request, 0),
        };
        sender.ready().await.unwrap();
        check(sender.send_request(request).await, size).await;
    }
}

async fn call_with_grpc(proxy: SocketAddr, service: &str) {
    let (sender, connection) = conn::http2::handshake(TokioExecutor::new(), connect(proxy).await).await.unwrap();
    tokio::spawn(connection);
    let client = async |mut sender: conn::http2::SendRequest<_>| {
        for size in (0..CALLS_PER_CLIENT / 2).map(size_of_call) {
            let request = Request::post(format!("http://{service}/{service}/{size}")).header("content-type", GRPC);
            check(sender.send_request(with_body(request.header("te", "trailers"), 100)).await, size).await;
        }
    };
    join_all(std::iter::repeat_n(sender, CLIENTS).map(client)).await;
}
