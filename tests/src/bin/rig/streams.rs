//! `rig streams`: many sidecars' streams to the test cluster's operator, from one pod.
//!
//! Once all of them see a new port on the first Service, the time goes to `/tmp/PORT`. `/tmp/enough` ends it.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sagamesh_net::{
    dial,
    tls::{self, Credentials},
};
use sagamesh_sidecar::link::{Connection, Link, WatchedTarget};
use sagamesh_wire::Target;
use tokio::time::{Instant, sleep};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    token: String,
    #[arg(long)]
    roots: String,
    #[arg(long)]
    count: usize,
    /// Each stream follows all of these.
    services: Vec<String>,
}

async fn follow(options: Arc<Options>) -> Arc<WatchedTarget> {
    let (link, settings) = (Link::new(Credentials::generate().unwrap()), options.clone());
    tokio::spawn(link.clone().maintain(move || {
        let settings = settings.clone();
        async move {
            let stream = tls::connect_to_operator(dial::tcp("sagamesh-operator.sagamesh:7443").await?, &settings.roots);
            Ok(Connection { stream: stream.await?, token: settings.token.clone() })
        }
    }));
    link.connected().await;
    let subscribe = async |name: &String| link.watch(&Target::new(name, 80)).await;
    futures::future::join_all(options.services.iter().map(subscribe)).await.swap_remove(0)
}

pub async fn run(options: Options) {
    let (options, began) = (Arc::new(options), Instant::now());
    let mut streams = Vec::new();
    for _ in 0..options.count {
        streams.push(follow(options.clone()).await);
    }
    let port = |stream: &WatchedTarget| Some(stream.upstream()?.view().destination.endpoints.first()?.address.port());
    let mut reported = None;
    while !Path::new("/tmp/enough").exists() && began.elapsed() < Duration::from_mins(5) {
        let first = port(&streams[0]);
        if let Some(changed) = first.filter(|_| first != reported && streams.iter().all(|stream| port(stream) == first))
        {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
            std::fs::write(format!("/tmp/{changed}"), now.to_string()).unwrap();
            reported = first;
        }
        sleep(Duration::from_millis(1)).await;
    }
}
