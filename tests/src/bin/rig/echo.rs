//! `rig echo`. `/status/N` makes every later `/` answer N, `/count` tells how many there were, and
//! `/sleep/N` takes N s. `/held/NAME` waits for `/release/NAME`, and `/arrived/NAME` counts its calls.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{ConnectInfo, Path, Request, State},
    http::{HeaderMap, StatusCode},
    routing::{any, post},
};
use sagamesh_net::{body::Body, drain::termination};
use sagamesh_wire::Headers;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpListener, sync::watch};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "[::]:8080")]
    listen: SocketAddr,
}

pub async fn run(Options { listen }: Options) {
    let (status, count) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicU64::new(0)));
    let (setting, counted) = (status.clone(), count.clone());
    let echo = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request| {
        let pod = std::env::var("HOSTNAME").unwrap_or_default();
        let (headers, count) = (Headers::from(request.headers()).0, count.fetch_add(1, Relaxed) + 1);
        let seen = json!({"pod": pod, "port": listen.port(), "peer": peer.ip().to_canonical(), "headers": headers,
            "count": count});
        (StatusCode::from_u16(status.load(Relaxed)).unwrap(), Json(seen))
    };
    let serving = async || {
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        axum::body::Body::new(Body::whole(vec![0, 0, 0, 0, 2, 8, 1].into(), Some(trailers)))
    };
    let router = gates()
        .route("/", any(echo))
        .route("/healthz", any(async || "ok"))
        .route("/status/{status}", any(async move |Path(status)| setting.store(status, Relaxed)))
        .route("/count", any(async move || counted.load(Relaxed).to_string()))
        .route("/sleep/{seconds}", any(async |Path(seconds)| tokio::time::sleep(Duration::from_secs(seconds)).await))
        .route("/grpc.health.v1.Health/Check", post(serving));
    let http = axum::serve(
        TcpListener::bind(listen).await.unwrap(),
        router.into_make_service_with_connect_info::<SocketAddr>(),
    );
    // Like many applications, it stops at once when it is told to.
    tokio::select! {
        result = http.into_future() => result.unwrap(),
        () = greet((listen.ip(), 2525).into()) => {}
        _ = termination() => {}
    }
}

#[derive(Default)]
struct Gate {
    arrived: u32,
    is_open: bool,
}

fn gates() -> Router {
    type Gates = State<watch::Sender<HashMap<String, Gate>>>;
    let hold = async |State(gates): Gates, Path(name): Path<String>| {
        gates.send_modify(|all| all.entry(name.clone()).or_default().arrived += 1);
        drop(gates.subscribe().wait_for(|all| all[&name].is_open).await);
    };
    let release = async |State(gates): Gates, Path(name)| {
        gates.send_modify(|all| all.entry(name).or_default().is_open = true);
        "true"
    };
    let count = async |State(gates): Gates, Path(name): Path<String>| {
        gates.borrow().get(&name).map_or(0, |gate| gate.arrived).to_string()
    };
    let router = Router::new().route("/held/{name}", any(hold)).route("/arrived/{name}", any(count));
    router.route("/release/{name}", any(release)).with_state(watch::Sender::default())
}

/// A protocol in which the server speaks first.
async fn greet(address: SocketAddr) {
    let listener = TcpListener::bind(address).await.unwrap();
    while let Ok((mut stream, _)) = listener.accept().await {
        drop(stream.write_all(b"220 ready\r\n").await);
    }
}
