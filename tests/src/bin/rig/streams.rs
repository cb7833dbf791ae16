//! `rig streams`: many pods' streams to the test cluster's operator, from one process.
//!
//! Each greets, pings, gives up and comes back as a sidecar does. They share what they have parsed, since on a real cluster
//! each would do that on a core of its own.
//!
//! Whenever all of them are served and agree on how many endpoints the first Service has, a line with that number and the
//! time is added to `/tmp/seen`. It ends after twenty minutes.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use sagamesh_net::{
    backoff::BackoffExt,
    dial::{self, ENDPOINT_TIMEOUT},
    frames,
    tls::{self, Credentials},
};
use sagamesh_sidecar::link::{PING, RECONNECT, TIMEOUT};
use sagamesh_wire::{Destination, Digest, EndpointChange, Target, ToOperator, ToSidecar, VERSION};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    time::sleep,
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    roots: String,
    /// A line for each stream: its pod's token, and the Services that it watches.
    file: String,
}

struct Shared {
    operator: SocketAddr,
    roots: String,
    streams: usize,
    messages: Mutex<BTreeMap<Vec<u8>, Arc<ToSidecar>>>,
    /// By the addresses of destinations, which are never dropped.
    digests: Mutex<HashMap<usize, Digest>>,
    /// What each change made of each destination, by their addresses. Neither is ever dropped.
    changed: Mutex<HashMap<[usize; 2], Arc<Destination>>>,
    /// How many streams are served, by the endpoints that they see of the first Service.
    served: Mutex<HashMap<usize, usize>>,
}

/// Counts one stream as served.
struct Served<'a>(&'a Shared, usize);

impl<'a> Served<'a> {
    fn with(shared: &'a Shared, endpoints: usize) -> Self {
        let mut served = shared.served.lock();
        let streams = served.entry(endpoints).or_default();
        *streams += 1;
        if *streams == shared.streams {
            let line = format!("{endpoints} {}\n", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
            File::options().create(true).append(true).open("/tmp/seen").unwrap().write_all(line.as_bytes()).unwrap();
        }
        Self(shared, endpoints)
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        *self.0.served.lock().entry(self.1).or_default() -= 1;
    }
}

impl Shared {
    async fn read(&self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Arc<ToSidecar>> {
        let mut frame = vec![0; reader.read_u32().await? as usize];
        reader.read_exact(&mut frame).await?;
        let mut messages = self.messages.lock();
        Ok(messages.entry(frame).or_insert_with_key(|frame| Arc::new(serde_json::from_slice(frame).unwrap())).clone())
    }

    fn digest(&self, destination: &Arc<Destination>) -> Digest {
        self.digests.lock().entry(Arc::as_ptr(destination).addr()).or_insert_with(|| destination.digest()).clone()
    }

    fn apply(&self, change: &Arc<EndpointChange>, old: &Arc<Destination>) -> Arc<Destination> {
        let pair = [Arc::as_ptr(old).addr(), Arc::as_ptr(change).addr()];
        self.changed.lock().entry(pair).or_insert_with(|| change.apply(old).into()).clone()
    }
}

/// One pod's sidecar.
struct Sidecar {
    shared: Arc<Shared>,
    hello: ToOperator,
    targets: Vec<Target>,
    known: HashMap<Target, Arc<Destination>>,
    failures: u32,
}

impl Sidecar {
    fn new(shared: Arc<Shared>, line: &str) -> Self {
        let (token, services) = line.split_once(' ').unwrap();
        let targets = Vec::from_iter(services.split(' ').map(|name| Target::new(name, 80)));
        let signing_request = Credentials::generate().unwrap().signing_request().unwrap();
        let hello = ToOperator::Hello { token: token.into(), signing_request, version: VERSION };
        Self { shared, hello, targets, known: HashMap::new(), failures: 0 }
    }

    async fn follow(mut self) {
        loop {
            let Err(_) = self.converse().await;
            self.failures += 1;
            RECONNECT.sleep(self.failures).await;
        }
    }

    async fn converse(&mut self) -> io::Result<Infallible> {
        let connect =
            async { tls::connect_to_operator(dial::tcp(self.shared.operator).await?, &self.shared.roots).await };
        let mut stream = dial::within(ENDPOINT_TIMEOUT, Box::pin(connect)).await?;
        frames::write(&mut stream, &self.hello).await?;
        let mut watches = Vec::new();
        for target in &self.targets {
            if let Some(known) = self.known.get(target) {
                frames::encode(&ToOperator::Knows(target.clone(), self.shared.digest(known)), &mut watches)?;
            }
            frames::encode(&ToOperator::Watch(target.clone()), &mut watches)?;
        }
        let (reader, mut writer) = tokio::io::split(stream);
        let speak = async {
            writer.write_all(&{ watches }).await?;
            loop {
                frames::write(&mut writer, &ToOperator::Ping).await?;
                sleep(PING).await;
            }
        };
        tokio::select! {
            failure = speak => failure,
            failure = self.listen(BufReader::new(reader)) => failure,
        }
    }

    /// It is served once it has its certificate, its ports and all its destinations, and the operator has read its watches.
    async fn listen(&mut self, mut reader: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        let (mut has_ports, mut was_heard, mut served) = (false, false, None::<Served<'_>>);
        loop {
            match &*dial::within(TIMEOUT, self.shared.read(&mut reader)).await? {
                ToSidecar::Refused(reason) => return Err(io::Error::other(reason.clone())),
                ToSidecar::Certificate(_) => self.failures = 0,
                ToSidecar::Served(ports) => has_ports = !ports.is_empty(),
                ToSidecar::Pong => was_heard = true,
                ToSidecar::Resolved { target, destination: Some(destination) } if self.targets.contains(target) => {
                    self.known.insert(target.clone(), destination.clone());
                }
                ToSidecar::EndpointsChanged { target, change } => {
                    self.known.insert(target.clone(), self.shared.apply(change, &self.known[target]));
                }
                _ => {}
            }
            if self.failures == 0
                && has_ports
                && was_heard
                && self.known.len() == self.targets.len()
                && let endpoints = self.known[&self.targets[0]].endpoints.len()
                && served.as_ref().is_none_or(|served| served.1 != endpoints)
            {
                served = Some(Served::with(&self.shared, endpoints));
            }
        }
    }
}

pub async fn run(Options { roots, file }: Options) {
    rlimit::increase_nofile_limit(1 << 16).unwrap();
    let lines = fs::read_to_string(file).unwrap();
    let operator = tokio::net::lookup_host("sagamesh-operator.sagamesh:7443").await.unwrap().next().unwrap();
    let (messages, digests, changed, served) = Default::default();
    let shared =
        Arc::new(Shared { operator, roots, streams: lines.lines().count(), messages, digests, changed, served });
    for sidecar in Vec::from_iter(lines.lines().map(|line| Sidecar::new(shared.clone(), line))) {
        tokio::spawn(sidecar.follow());
    }
    sleep(Duration::from_mins(20)).await;
}
