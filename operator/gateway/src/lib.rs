//! The front door. It is a member of the mesh like any sidecar: its settings come over the same stream, and its calls
//! go through the same outbound library.

mod aggregate;
mod cors;
mod exchange;
mod filters;
mod forward;
mod headers;
mod jwt;
mod keyed;
mod layer;
mod limiter;
mod metrics;
mod mirror;
mod routing;
mod signal;
mod signature;
mod site;
mod start;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use headers::Client;
use parking_lot::RwLock;
use sagamesh_net::{
    dial::{self, Stream},
    drain::Drain,
    http::server::{self, Remainder},
    listener::Listener,
    memory::Memory,
    task::supervise,
};
use sagamesh_sidecar::{inbound::Inbound, link::Link, outbound::Outbound};
use site::Site;
pub use site::acceptor;
use tokio_util::task::AbortOnDropHandle;

/// For HTTP and HTTPS alike.
pub const PORT: u16 = 8080;
/// The chart's.
pub const MEMORY_LIMIT: usize = 512 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How much one HTTP/2 client may send that has not been read.
const WINDOW: u32 = 1 << 20;
/// The kernel would otherwise hold megabytes for each client that does not read.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 128 << 10;
/// Longer than that of common load balancers, which should be the ones to close.
const IDLE: Duration = Duration::from_secs(620);

/// What outlives a change of the settings.
struct Mesh {
    link: Arc<Link>,
    outbound: Arc<Outbound>,
    /// Only for its way with the ledger.
    inbound: Arc<Inbound>,
    /// For the bodies that are kept: the part of `budget` that leaves room for requests.
    memory: Memory,
    budget: Memory,
    drain: Drain,
    limiter: limiter::Limiter,
    mirrors: mirror::Mirrors,
}

pub struct Gateway {
    mesh: Arc<Mesh>,
    site: RwLock<Arc<Site>>,
    has_been_ready: AtomicBool,
}

struct Connection {
    gateway: Arc<Gateway>,
    client: Client,
    was_used: Arc<AtomicBool>,
}

impl Connection {
    fn note_use(&self) {
        self.was_used.store(true, Relaxed);
    }
}

impl Gateway {
    /// Returns once the operator has told it what to serve. `memory_limit` is the process's, in bytes.
    pub async fn start(link: Arc<Link>, memory_limit: usize, drain: Drain) -> Arc<Self> {
        let (budget, mut settings) = (Memory::new(memory_limit / 2), link.gateway());
        sagamesh_net::http::count_buffers_in(budget.up_to(40));
        let memory = budget.up_to(75);
        let mesh = Arc::new(Mesh {
            outbound: Outbound::new(link.clone(), memory.clone(), drain.clone()),
            inbound: Inbound::new(link.clone(), memory.clone(), drain.clone(), None),
            link,
            memory,
            budget,
            drain,
            limiter: limiter::Limiter::default(),
            mirrors: mirror::Mirrors::default(),
        });
        // Until then, no backend could be resolved.
        mesh.link.connected().await;
        settings.mark_changed();
        let site = Site::next(&mut settings, &mesh, None).await.into();
        let gateway = Arc::new(Self { mesh, site, has_been_ready: false.into() });
        let own = gateway.clone();
        supervise("the gateway's settings", async move {
            loop {
                let next = Site::next(&mut settings, &own.mesh, Some(own.site())).await;
                *own.site.write() = next;
                tracing::info!("the gateway's settings have changed");
            }
        });
        gateway
    }

    fn site(&self) -> Arc<Site> {
        self.site.read().clone()
    }

    /// A new pod that lacks the issuer's keys or its own certificate must not replace an old one that has them.
    pub fn is_ready(&self) -> bool {
        let is_complete = self.site().is_complete();
        self.has_been_ready.fetch_or(is_complete, Relaxed) || is_complete
    }

    pub fn listen(self: Arc<Self>, listener: Listener) {
        // Behind a load balancer all connections may come from one address, which gets half.
        let listener = listener.limit(2 * Listener::MAX_CONNECTIONS);
        listener.spawn(&self.mesh.drain.clone(), move |tcp, peer| {
            #[cfg(target_os = "linux")]
            drop(socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(MAX_UNSENT));
            self.clone().serve(Box::new(tcp), peer)
        });
    }

    async fn serve(self: Arc<Self>, stream: Stream, peer: IpAddr) {
        let (drain, was_used) = (&self.mesh.drain.part(), Arc::new(AtomicBool::new(false)));
        let _watch = AbortOnDropHandle::new(tokio::spawn(close_when_idle(drain.clone(), was_used.clone())));
        let serve = |stream, is_secure| {
            let connection =
                Connection { gateway: self.clone(), client: Client::new(peer, is_secure), was_used: was_used.clone() };
            server::serve_with_window(stream, filters::stack(connection.into()), WINDOW, drain)
        };
        if let Some(Remainder::Tls(stream)) = serve(stream, false).await
            && let Some(acceptor) = self.site().acceptor.clone()
            && let Ok(stream) = dial::within(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await
        {
            serve(Box::new(stream), true).await;
        }
    }
}

/// Responses that are still streaming, and WebSockets, go on.
async fn close_when_idle(connection: Drain, was_used: Arc<AtomicBool>) {
    tokio::time::sleep(IDLE).await;
    while was_used.swap(false, Relaxed) {
        tokio::time::sleep(IDLE).await;
    }
    connection.begin();
}
