//! Calls to hosts outside the cluster.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::Response;
use parking_lot::Mutex;
use rustls::ClientConfig;
use sagamesh_crds::{ValidationErrors, saga::Plan, template::Origin};
use sagamesh_net::{
    body::Body,
    dial::{self, Dial, Stream},
    pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    rejection::Rejection,
    tls,
};
use sagamesh_wire::{Code, headers};
use tokio::time::{Instant, timeout_at};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Egress {
    /// `api.example.com`, or `*.example.com` for any name below it.
    pub hosts: Vec<String>,
    /// In a cluster, loopback is the operator's own admin port.
    pub loopback: bool,
}

impl Egress {
    pub fn lists(&self, host: &str) -> bool {
        self.hosts.iter().map(|pattern| pattern.to_ascii_lowercase()).any(|pattern| match pattern.strip_prefix('*') {
            Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
            None => pattern == host,
        })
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
                errors.add(format!("{path}.url"), message);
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
        self.egress.lists(&origin.host).then(|| self.pools.lock().entry(origin.clone()).or_insert_with(open).clone())
    }

    /// `None` for a host that is not listed. Where loopback may be dialled at all, it need not be listed.
    pub async fn connect(&self, origin: &Origin) -> Option<io::Result<Stream>> {
        let is_local = origin.host == "localhost" || origin.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !(self.egress.lists(&origin.host) || (self.egress.loopback && is_local)) {
            return None;
        }
        Some(dial::within(CONNECT_TIMEOUT, connect(self.egress.clone(), origin.clone())).await)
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

static SYSTEM_TRUST: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| tls::outside_client(None).into());

async fn connect(egress: Arc<Egress>, origin: Origin) -> io::Result<Stream> {
    let host = origin.host.trim_matches(['[', ']']);
    let addresses: Vec<SocketAddr> =
        tokio::net::lookup_host((host, origin.port)).await?.filter(|resolved| egress.may_dial(resolved.ip())).collect();
    if addresses.is_empty() {
        return Err(io::Error::other(format!("{host} has only loopback, link-local or metadata addresses")));
    }
    let tcp = dial::tcp(addresses.as_slice()).await?;
    if origin.tls { tls::connect_outside(SYSTEM_TRUST.clone(), tcp, host).await } else { Ok(Box::new(tcp)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels() {
        let egress =
            Egress { hosts: vec!["API.example.com".into(), "*.example.org".into(), "*".into()], loopback: false };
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
