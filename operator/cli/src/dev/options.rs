//! The options of `sagamesh dev`.

use std::{
    collections::HashMap,
    net::{SocketAddr, ToSocketAddrs},
    num::NonZeroUsize,
    path::PathBuf,
};

use sagamesh_engine::{Collector, Settings, egress::Egress};
use sagamesh_net::telemetry::LogFilter;
use sagamesh_wire::Identity;

#[derive(clap::Parser)]
pub struct Options {
    /// A file or a directory of manifests, reloaded when it changes. May be repeated.
    #[arg(short = 'f', long = "filename", required = true, num_args = 1..)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub services: Services,
    #[command(flatten)]
    pub egress: Egress,
    /// An SQLite file or a postgres:// URL. By default, a file that is deleted at exit.
    #[arg(long, value_name = "PATH_OR_URL")]
    pub store: Option<String>,
    /// The run API, the dashboard, /metrics and /readyz. Whoever reaches it may do anything.
    #[arg(long, default_value = "127.0.0.1:7400")]
    pub listen: SocketAddr,
    /// The caller's sidecar: use it as an HTTP proxy, or send `Host: payments`.
    #[arg(long, default_value = "127.0.0.1:7401")]
    pub proxy: SocketAddr,
    /// Serves an ApiGateway of the manifests. May be repeated.
    #[arg(long, value_name = "NAME[.NAMESPACE]=ADDR", value_parser = service)]
    pub gateway: Vec<LocalService>,
    /// Who the proxy's calls come from, for a policy's `allow`.
    #[arg(long = "as", value_name = "NAMESPACE/SERVICEACCOUNT", default_value = "default/default", value_parser = identity)]
    pub caller: Identity,
    /// Starts get 429 while this many runs are in flight.
    #[arg(long, default_value_t = Settings::BACKLOG)]
    pub backlog: usize,
    /// The most calls that runs have in flight to one destination.
    #[arg(long, default_value_t = Settings::CALLS_PER_DESTINATION)]
    pub calls_per_destination: NonZeroUsize,
    /// The memory to stay within. Near it, starts get 429.
    #[arg(long, default_value_t = Settings::MEMORY >> 20, value_parser = clap::builder::RangedU64ValueParser::<usize>::from(16..1 << 30))]
    pub memory_limit_mib: usize,
    /// Send no call and read no event until `sagamesh resume`, or a start without this.
    #[arg(long)]
    pub paused: bool,
    /// How much of the store each namespace's idempotency keys may take.
    #[arg(long, default_value_t = Settings::QUOTA >> 20)]
    pub ledger_quota_mib: i64,
    #[command(flatten)]
    pub broker: sagamesh_events::NatsOptions,
    /// Where to export the spans of runs, as OTLP over HTTP.
    #[arg(long, value_name = "URL")]
    pub otlp: Option<Collector>,
    /// A level, with further ones for modules, as in info,sagamesh_engine=debug.
    #[arg(long, default_value = "info")]
    pub log: LogFilter,
}

#[derive(Clone, clap::Args)]
pub struct Services {
    /// A local process that stands for a Service. Each address gets a sidecar. May be repeated.
    #[arg(long, value_name = "NAME[.NAMESPACE]=ADDR[,ADDR...]", value_parser = service)]
    pub service: Vec<LocalService>,
    /// The same, without a sidecar. The name may also be an outside host's, whose calls it then gets without TLS.
    #[arg(long, value_name = "NAME[.NAMESPACE]=ADDR[,ADDR...]", value_parser = service_or_host)]
    pub plain: Vec<LocalService>,
}

impl Services {
    pub fn has(&self, host: &str) -> bool {
        let is_meant = |service: &LocalService| match service.namespace {
            Some(_) => service.name == host || service.host() == host,
            None => {
                host.split('.').next() == Some(&service.name) && (host.split('.').count() <= 2 || host.contains(".svc"))
            }
        };
        self.service.iter().chain(&self.plain).any(is_meant)
    }

    /// By the outside host that each may stand for.
    pub fn stand_ins(&self) -> HashMap<String, SocketAddr> {
        self.plain.iter().map(|service| (service.host(), service.addresses[0])).collect()
    }
}

#[derive(Clone)]
pub struct LocalService {
    pub name: String,
    /// `None` stands for every namespace.
    pub namespace: Option<String>,
    pub addresses: Vec<SocketAddr>,
}

impl LocalService {
    pub fn plain(host: &str, addresses: Vec<SocketAddr>) -> Self {
        let (name, namespace) = host.split_once('.').map_or((host, None), |(name, rest)| (name, Some(rest.into())));
        Self { name: name.into(), namespace, addresses }
    }

    fn host(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{}.{namespace}", self.name))
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

const USAGE: &str = "write NAME=HOST:PORT, as in payments=127.0.0.1:8080";

fn service(text: &str) -> Result<LocalService, String> {
    let service = service_or_host(text)?;
    if service.namespace.as_deref().is_none_or(is_name) { Ok(service) } else { Err(USAGE.into()) }
}

fn service_or_host(text: &str) -> Result<LocalService, String> {
    let (host, addresses) = text.split_once('=').filter(|(host, _)| host.split('.').all(is_name)).ok_or(USAGE)?;
    let address = |text: &str| {
        let found = text.trim().trim_start_matches("http://").trim_end_matches('/').to_socket_addrs();
        found
            .ok()
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
            .ok_or(format!("{text:?} is not an address; {USAGE}"))
    };
    let addresses = addresses.split(',').map(address).collect::<Result<_, _>>()?;
    Ok(LocalService::plain(host, addresses))
}

fn identity(text: &str) -> Result<Identity, &'static str> {
    let parts =
        text.split_once('/').filter(|(namespace, account)| is_name(namespace) && account.split('.').all(is_name));
    parts
        .map(|(namespace, account)| Identity::account(namespace, account))
        .ok_or("write NAMESPACE/SERVICEACCOUNT, as in shop/orders")
}
