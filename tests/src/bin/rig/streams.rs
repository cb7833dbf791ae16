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
use sagamesh_wire::{Destination, Target, ToOperator, ToSidecar, VERSION};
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

    async fn listen(
        &self,
        mut reader: impl AsyncRead + Unpin,
        targets: &[Target],
        failures: &mut u32,
    ) -> io::Result<Infallible> {
        let (mut known, mut is_configured, mut served) = (HashMap::new(), false, None::<Served<'_>>);
        loop {
            match &*dial::within(TIMEOUT, self.read(&mut reader)).await? {
                ToSidecar::Refused(reason) => return Err(io::Error::other(reason.clone())),
                ToSidecar::Certificate(_) => *failures = 0,
                ToSidecar::Served(ports) => is_configured = !ports.is_empty(),
                ToSidecar::Resolved { target, destination: Some(destination) } if targets.contains(target) => {
                    known.insert(target.clone(), destination.clone());
                }
                ToSidecar::EndpointsChanged { target, change } => {
                    let (old, mut changed) = (known.get_mut(target).unwrap(), self.changed.lock());
                    let pair = [Arc::as_ptr(old).addr(), Arc::as_ptr(change).addr()];
                    *old = changed.entry(pair).or_insert_with(|| change.apply(old).into()).clone();
                }
                _ => continue,
            }
            if is_configured
                && known.len() == targets.len()
                && let endpoints = known[&targets[0]].endpoints.len()
                && served.as_ref().is_none_or(|served| served.1 != endpoints)
            {
                served = Some(Served::with(self, endpoints));
            }
        }
    }

    async fn converse(&self, hello: &ToOperator, targets: &[Target], failures: &mut u32) -> io::Result<Infallible> {
        let connect = async { tls::connect_to_operator(dial::tcp(self.operator).await?, &self.roots).await };
        let (reader, mut writer) = tokio::io::split(dial::within(ENDPOINT_TIMEOUT, Box::pin(connect)).await?);
        let speak = async {
            frames::write(&mut writer, hello).await?;
            let mut watches = Vec::new();
            for target in targets {
                frames::encode(&ToOperator::Watch(target.clone()), &mut watches)?;
            }
            writer.write_all(&watches).await?;
            loop {
                frames::write(&mut writer, &ToOperator::Ping).await?;
                sleep(PING).await;
            }
        };
        tokio::select! {
            failure = speak => failure,
            failure = self.listen(BufReader::new(reader), targets, failures) => failure,
        }
    }

    async fn follow(self: Arc<Self>, line: String) {
        let (token, services) = line.split_once(' ').unwrap();
        let targets = Vec::from_iter(services.split(' ').map(|name| Target::new(name, 80)));
        let signing_request = Credentials::generate().unwrap().signing_request().unwrap();
        let (hello, mut failures) = (ToOperator::Hello { token: token.into(), signing_request, version: VERSION }, 0);
        loop {
            let Err(_) = self.converse(&hello, &targets, &mut failures).await;
            failures += 1;
            RECONNECT.sleep(failures).await;
        }
    }
}

pub async fn run(Options { roots, file }: Options) {
    rlimit::increase_nofile_limit(1 << 16).unwrap();
    let lines = fs::read_to_string(file).unwrap();
    let operator = tokio::net::lookup_host("sagamesh-operator.sagamesh:7443").await.unwrap().next().unwrap();
    let (messages, changed, served) = Default::default();
    let shared = Arc::new(Shared { operator, roots, streams: lines.lines().count(), messages, changed, served });
    for line in lines.lines() {
        tokio::spawn(shared.clone().follow(line.into()));
    }
    sleep(Duration::from_mins(20)).await;
}
