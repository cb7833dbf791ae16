//! The callee's half of a call.

mod access;
mod claim;
mod delivery;
mod flow;
pub mod journal;
mod keyed;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub use access::Principal;
pub use delivery::{Forwarder, NoResponse};
use http::{HeaderMap, Request, Response, header};
use journal::Journal;
pub use keyed::Keyed;
use parking_lot::Mutex;
use sagamesh_net::{
    body::Body,
    dial::{self, Abortive, Dial, Stream},
    drain::Drain,
    http::{
        hop,
        server::{self, Remainder, service_of},
    },
    memory::Memory,
    pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    rejection::Rejection,
};
use sagamesh_wire::{
    Caller, Code, EntryId, Fingerprint, Preface, Protocol, Rules, Served, ServiceName, StoredResponse, grpc, headers,
    status,
};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use crate::{cache::Cache, link::Link, metrics::Traffic};

/// A caller may hear of a change a moment before this sidecar does.
const CATCH_UP: Duration = Duration::from_secs(2);

pub struct Inbound {
    link: Arc<Link>,
    memory: Memory,
    drain: Drain,
    journal: Option<Arc<Journal>>,
    served: tokio::sync::watch::Receiver<Option<Arc<[Served]>>>,
    pools: Mutex<HashMap<SocketAddr, Arc<Pool>>>,
    /// A pod serves so few Services that a search is quicker than a hash.
    traffic: Mutex<Vec<(ServiceName, Arc<Traffic>)>>,
    /// Responses of done entries, which spare a quick repeat its trip to the ledger.
    done: Cache<EntryId, Arc<(Fingerprint, StoredResponse)>>,
    is_stopping: AtomicBool,
}

/// One accepted connection.
struct Connection {
    inbound: Arc<Inbound>,
    caller: Caller,
    /// The Service that a sidecar said it called. Other callers are placed by their Host.
    preface: Option<Preface>,
    target_port: u16,
    pool: Arc<Pool>,
}

impl Inbound {
    /// `journal` is a directory that outlives the process.
    pub fn new(link: Arc<Link>, memory: Memory, drain: Drain, journal: Option<&Path>) -> Arc<Self> {
        let journal = journal.and_then(|directory| claim::resume(&link, directory));
        let (served, done) = (link.served(), Cache::new(memory.clone()));
        let (pools, traffic) = Default::default();
        Arc::new(Self { link, memory, drain, journal, served, pools, traffic, done, is_stopping: false.into() })
    }

    /// The pod has been told to stop.
    pub fn note_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Other sidecars hear from the operator that a pod is stopping. Without one, they hear it by being turned away.
    fn turns_sidecars_away(&self) -> bool {
        self.is_stopping.load(Relaxed) && self.link.outage().is_some()
    }

    /// Serves a connection from another sidecar. The application is dialled at `host`, and only on a port that a
    /// Service targets.
    pub async fn serve_mesh(self: Arc<Self>, tcp: TcpStream, host: IpAddr) {
        if self.turns_sidecars_away() {
            return;
        }
        let (stream, identity, preface) = match self.link.credentials.accept(tcp).await {
            Ok(greeting) => greeting,
            Err(error) => return tracing::debug!(%error, "a mesh handshake failed"),
        };
        let known = self.catch_up(|served| served.iter().any(|port| is_named(port, &preface))).await;
        if !known && preface.protocol == Protocol::Tcp {
            return;
        }
        let address = SocketAddr::new(host, preface.target_port);
        self.connection(stream, Caller::Known(identity), Some(preface), address).await;
    }

    /// Serves a connection that a caller without a sidecar made to `dialled`.
    pub async fn serve_plain(self: Arc<Self>, tcp: TcpStream, source: IpAddr, dialled: SocketAddr) {
        if self.on_port(dialled.port(), |served| served.protocol == Protocol::Http) {
            return self.connection(Box::new(tcp), Caller::At(source), None, dialled).await;
        }
        self.until_governed(dialled.port(), dial::tunnel(Box::new(Abortive::from(tcp)), &Dial::endpoint(dialled)))
            .await;
    }

    async fn connection(
        self: Arc<Self>,
        mut stream: Stream,
        caller: Caller,
        preface: Option<Preface>,
        address: SocketAddr,
    ) {
        let target_port = address.port();
        let is_http = preface.as_ref().is_some_and(|preface| preface.protocol == Protocol::Http)
            || self.on_port(target_port, |served| served.protocol == Protocol::Http);
        if is_http {
            let open = || Arc::new(Pool::new(Dial::endpoint(address), IDLE_AT_SERVICE));
            let pool = self.pools.lock().entry(address).or_insert_with(open).clone();
            let connection = Connection {
                inbound: self.clone(),
                caller: caller.clone(),
                preface: preface.clone(),
                target_port,
                pool,
            };
            let Some(Remainder::Tls(rest)) =
                server::serve(stream, service_of(connection, Connection::handle), &self.drain).await
            else {
                return;
            };
            stream = rest;
        }
        // The routes of a tunnel cannot be seen, so its caller must be allowed on all of them.
        let principal = Principal::new(&caller, &HeaderMap::new());
        let shuts_out = |served: &Served| {
            served.policy.iter().flat_map(|policy| policy.all_rules()).any(|rules| !principal.may(rules))
        };
        let targeted = self.on_port(target_port, |served| preface.as_ref().is_none_or(|named| is_named(served, named)));
        if targeted && !self.on_port(target_port, shuts_out) {
            let dial = Dial::endpoint(address);
            let tunnel = dial::tunnel(stream, &dial);
            if is_http { tunnel.await } else { self.until_governed(target_port, tunnel).await }
        }
    }

    /// A connection that passes as bytes is cut when its port gets an `allow` or keys, which it would otherwise escape.
    async fn until_governed(&self, port: u16, tunnel: impl Future<Output = ()>) {
        let governs = |served: &Served| {
            let mut rules = served.policy.iter().flat_map(|policy| policy.all_rules());
            served.target_port == port && rules.any(|rules| rules.allow.is_some() || rules.idempotency.is_some())
        };
        let mut served = self.served.clone();
        let governed = async { drop(served.wait_for(|all| all.iter().any(|all| all.iter().any(governs))).await) };
        tokio::select! {
            () = tunnel => {}
            () = governed => {}
        }
    }

    fn served(&self) -> Arc<[Served]> {
        self.served.borrow().clone().unwrap_or_default()
    }

    fn on_port(&self, port: u16, holds: impl Fn(&Served) -> bool) -> bool {
        self.served().iter().any(|served| served.target_port == port && holds(served))
    }

    async fn catch_up(&self, holds: impl Fn(&[Served]) -> bool) -> bool {
        let mut served = self.served.clone();
        timeout(CATCH_UP, served.wait_for(|served| served.as_deref().is_some_and(&holds))).await.is_ok()
    }

    fn traffic(&self, service: &ServiceName) -> Arc<Traffic> {
        let mut all = self.traffic.lock();
        if let Some((_, known)) = all.iter().find(|(name, _)| name == service) {
            return known.clone();
        }
        all.push_mut((service.clone(), Traffic::inbound(service).into())).1.clone()
    }
}

fn is_named(served: &Served, preface: &Preface) -> bool {
    served.port == preface.port && served.target_port == preface.target_port
}

fn rules<'a, B>(served: &'a Served, request: &Request<B>) -> &'a Rules {
    served.policy.as_ref().map_or(const { &Rules::NONE }, |policy| policy.rules(request.method(), request.uri().path()))
}

impl Connection {
    /// The sidecar at its other end passes bytes on, and so cannot take a request elsewhere.
    fn is_tunnel(&self) -> bool {
        self.preface.as_ref().is_some_and(|preface| preface.protocol == Protocol::Tcp)
    }

    async fn handle(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let (began, as_grpc) = (Instant::now(), grpc::is_grpc(request.headers()));
        let ours = headers::take_ours(request.headers_mut());
        if self.preface.is_none() {
            if let Some(response) = hop::last_hop(&mut request) {
                return response;
            }
            let version = request.version();
            hop::via(request.headers_mut(), version);
        } else if self.inbound.turns_sidecars_away() && !self.is_tunnel() {
            return Rejection::new(Code::UpstreamFailed, "the pod is stopping").to_response(as_grpc);
        }
        if ours.contains_key(headers::DEDUPLICATE) {
            let (head, body) = request.into_parts();
            let bare = Request::from_parts(head, ());
            let deduplicates = |all: &[Served]| {
                self.served_for(all, &bare).is_some_and(|found| rules(found, &bare).idempotency.is_some())
            };
            Box::pin(self.inbound.catch_up(deduplicates)).await;
            request = bare.map(|()| body);
        }

        let all = self.inbound.served();
        let Some(served) = self.served_for(&all, &request) else {
            return match self.preface {
                Some(_) => Err(Rejection::new(Code::UpstreamFailed, "the Service does not target this pod's port")),
                None => Box::pin(self.forward(request, &Rules::NONE, false)).await,
            }
            .unwrap_or_else(|rejection| rejection.to_response(as_grpc));
        };
        let traffic = self.inbound.traffic(&served.port.service);
        let response = self.admit(request, &ours, served, &all).await.unwrap_or_else(|rejection| {
            traffic.rejected(rejection.code);
            rejection.to_response(as_grpc)
        });
        traffic.responded(status::of(&response), began.elapsed());
        response
    }

    /// Which of the Services on this port the request is for.
    fn served_for<'a, B>(&self, all: &'a [Served], request: &Request<B>) -> Option<&'a Served> {
        if let Some(preface) = &self.preface {
            return all.iter().find(|served| is_named(served, preface));
        }
        let host = request.uri().host().or_else(|| request.headers().get(header::HOST)?.to_str().ok());
        let name = host.and_then(|host| host.split(['.', ':']).next());
        let on_port = all.iter().filter(|served| served.target_port == self.target_port);
        on_port.min_by_key(|served| (name != Some(&served.port.service.name), served.policy.is_none()))
    }

    async fn admit(
        &self,
        request: Request<Body>,
        ours: &HeaderMap,
        served: &Served,
        all: &[Served],
    ) -> Result<Response<Body>, Rejection> {
        let principal = Principal::new(&self.caller, ours);
        // A second Service on the same port, such as a headless one, is no way round the first one's `allow`.
        let policies =
            all.iter().filter(|other| other.target_port == self.target_port).filter_map(|other| other.policy.as_ref());
        if !policies
            .flat_map(|policy| policy.readings(request.method(), request.uri().path()))
            .all(|reading| principal.may(reading))
        {
            let detail = format!("the CircuitPolicy of {} does not allow {principal}", served.port.service);
            return Err(Rejection::new(Code::Forbidden, detail));
        }
        let rules = rules(served, &request);
        match Keyed::recognize(&request, ours, &principal, served, rules)? {
            Some(keyed) => Box::pin(keyed.deliver_once(&self.inbound, self.pool.clone(), request)).await,
            None => {
                // The caller's sidecar, or the engine, decides on each attempt.
                let is_counted = principal.is_engine() || (self.preface.is_some() && rules.retry.is_some());
                self.forward(request, rules, is_counted).await
            }
        }
    }

    async fn forward(
        &self,
        request: Request<Body>,
        rules: &Rules,
        is_counted: bool,
    ) -> Result<Response<Body>, Rejection> {
        let resendable = rules.is_idempotent(request.method()) && !is_counted;
        let outgoing = Outgoing::new(request, resendable, &self.inbound.memory);
        let mut response = self.pool.send(&outgoing, &mut false).await?;
        headers::disown(response.headers_mut());
        Ok(response)
    }
}
