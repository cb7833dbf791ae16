//! Calls to hosts outside the cluster.

mod proxy;
mod trust;

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::Response;
use parking_lot::Mutex;
pub use proxy::Proxy;
use sagamesh_crds::{ValidationErrors, saga::Plan, template::Origin};
use sagamesh_net::{
    body::Body,
    dial::{self, Dial, Stream},
    pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    rejection::Rejection,
    tls,
};
use sagamesh_wire::{Code, headers};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};
pub use trust::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, clap::Args)]
pub struct Egress {
    /// An outside host that steps may call, such as api.example.com or *.example.com. May be repeated.
    #[arg(long = "egress", value_name = "HOST")]
    pub hosts: Vec<String>,
    /// An HTTP proxy through which outside hosts are called, by CONNECT.
    #[arg(
        long = "egress-proxy",
        id = "egress_proxy",
        value_name = "URL",
        env = "SAGAMESH_EGRESS_PROXY",
        hide_env_values = true
    )]
    pub proxy: Option<Proxy>,
    /// An outside host that is called without the proxy. May be repeated.
    #[arg(long = "egress-no-proxy", value_name = "HOST")]
    pub no_proxy: Vec<String>,
    #[command(flatten)]
    pub trust: Trust,
    /// In a cluster, loopback is the operator's own admin port.
    #[arg(skip)]
    pub loopback: bool,
    /// Local processes that take the calls to these hosts, without TLS.
    #[arg(skip)]
    pub stand_ins: HashMap<String, SocketAddr>,
}

/// A pattern is `api.example.com`, or `*.example.com` for any name below it.
fn is_among(host: &str, patterns: &[String]) -> bool {
    patterns.iter().map(|pattern| pattern.to_ascii_lowercase()).any(|pattern| match pattern.strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
        None => pattern == host,
    })
}

impl Egress {
    fn lists(&self, host: &str) -> bool {
        is_among(host, &self.hosts)
    }

    fn stand_in(&self, origin: &Origin) -> Option<SocketAddr> {
        self.stand_ins.get(&origin.host).copied().filter(|_| origin.service().is_none() || self.lists(&origin.host))
    }

    pub fn reaches(&self, origin: &Origin) -> bool {
        self.lists(&origin.host) || self.stand_in(origin).is_some()
    }

    /// Whoever controls a listed name's DNS must not reach the cloud's metadata service through it.
    pub fn may_dial(&self, address: IpAddr) -> bool {
        const METADATA: [&str; 2] = ["fd00:ec2::254", "100.100.100.200"];
        let address = address.to_canonical();
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let is_metadata = METADATA.iter().any(|known| known.parse() == Ok(address));
        !(is_link_local || is_metadata || address.is_unspecified() || address.is_multicast())
            && (self.loopback || !address.is_loopback())
    }

    /// Refuses the calls that could never be made.
    pub fn check(&self, plan: &Plan) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        for (path, step, origin) in plan.origins() {
            if origin.service().is_none() && !self.lists(&origin.host) {
                let message = format!(
                    "step {:?}: {} is an outside host; add it to the chart's egress.allow",
                    step.name, origin.host
                );
                errors.add(path, message);
            }
        }
        errors.or(())
    }
}

pub(crate) struct Outside {
    egress: Arc<Egress>,
    pools: Mutex<HashMap<Origin, Arc<Pool>>>,
}

impl Outside {
    pub fn new(egress: Egress) -> Self {
        Self { egress: egress.into(), pools: Mutex::default() }
    }

    /// `None` for a host that is not listed.
    pub fn pool(&self, origin: &Origin) -> Option<Arc<Pool>> {
        let open = || Self::open(self.egress.clone(), origin.clone()).into();
        self.egress.reaches(origin).then(|| self.pools.lock().entry(origin.clone()).or_insert_with(open).clone())
    }

    /// Never through the proxy. `None` for a host that is not listed. Where loopback may be dialled at all, it need not be listed.
    pub async fn connect(&self, origin: &Origin) -> Option<io::Result<Stream>> {
        let is_local = origin.host == "localhost" || origin.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !(self.egress.lists(&origin.host) || (self.egress.loopback && is_local)) {
            return None;
        }
        Some(
            dial::within(CONNECT_TIMEOUT, dial_directly(&self.egress, origin)).await.map(|tcp| Box::new(tcp) as Stream),
        )
    }

    pub fn open(egress: Arc<Egress>, origin: Origin) -> Pool {
        let dial = Dial::new(move || dial::within(CONNECT_TIMEOUT, connect(egress.clone(), origin.clone())));
        Pool::new(dial, IDLE_AT_SERVICE)
    }

    pub async fn send(pool: &Pool, outgoing: &Outgoing, deadline: Instant) -> Result<Response<Body>, Rejection> {
        let mut sent = false;
        let result = timeout_at(deadline, pool.send(outgoing, &mut sent)).await;
        let mut response = result
            .map_err(|_| Rejection { in_doubt: sent, ..Rejection::new(Code::Timeout, "cannot connect in time") })??;
        headers::disown(response.headers_mut());
        Ok(response)
    }
}

fn bare_host(origin: &Origin) -> &str {
    origin.host.trim_matches(['[', ']'])
}

async fn connect(egress: Arc<Egress>, origin: Origin) -> io::Result<Stream> {
    if let Some(address) = egress.stand_in(&origin) {
        return Ok(Box::new(dial::tcp(address).await?));
    }
    // The proxy resolves a name, so only an address can be judged here.
    let is_barred = bare_host(&origin).parse().is_ok_and(|address| !egress.may_dial(address));
    let tcp = match egress.proxy.as_ref().filter(|_| !is_barred && !is_among(&origin.host, &egress.no_proxy)) {
        Some(proxy) => proxy.tunnel(&origin).await?,
        None => dial_directly(&egress, &origin).await?,
    };
    if !origin.tls {
        return Ok(Box::new(tcp));
    }
    tls::connect_outside(egress.trust.config(origin.is_grpc)?, tcp, bare_host(&origin)).await
}

async fn dial_directly(egress: &Egress, origin: &Origin) -> io::Result<TcpStream> {
    let host = bare_host(origin);
    let addresses: Vec<SocketAddr> =
        tokio::net::lookup_host((host, origin.port)).await?.filter(|resolved| egress.may_dial(resolved.ip())).collect();
    if addresses.is_empty() {
        return Err(io::Error::other(format!("{host} has only loopback, link-local or metadata addresses")));
    }
    dial::tcp(addresses.as_slice()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels() {
        let egress =
            Egress { hosts: vec!["API.example.com".into(), "*.example.org".into(), "*".into()], ..Egress::default() };
        assert!(egress.lists("api.example.com") && egress.lists("a.b.example.org"));
        for host in ["example.com", "xapi.example.com", "api.example.com.example.net", "example.org", "xexample.org"] {
            assert!(!egress.lists(host), "{host}");
        }
    }

    #[test]
    fn no_listed_name_leads_to_the_operator_itself_or_to_metadata() {
        let may_dial = |address: &str| Egress::default().may_dial(address.parse().unwrap());
        for address in [
            "127.0.0.1",
            "::1",
            "::ffff:127.0.0.1",
            "0.0.0.0",
            "169.254.169.254",
            "::ffff:169.254.169.254",
            "fe80::1",
            "fd00:ec2::254",
        ] {
            assert!(!may_dial(address), "{address}");
        }
        assert!(may_dial("203.0.113.7") && may_dial("10.0.0.7") && may_dial("2001:db8::7"));
    }
}
