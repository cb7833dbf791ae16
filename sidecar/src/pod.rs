//! The sidecar in a Kubernetes pod: its ports, its settings, and its start and end.

pub mod admin;
mod operator;
pub mod probe;
pub mod redirect;
mod state;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

pub use operator::Operator;
use sagamesh_net::{
    dial,
    drain::{Drain, termination},
    listener::Listener,
    memory::Memory,
    task::supervise,
};
use sagamesh_wire::Target;
use socket2::SockRef;
use tokio::net::TcpStream;

use crate::{inbound::Inbound, outbound::Outbound};

/// Other sidecars connect here, with mutual TLS.
pub const MESH_PORT: u16 = 7411;
/// Metrics, readiness and the application's probes.
pub const ADMIN_PORT: u16 = 7412;
const INBOUND_PORT: u16 = 7413;
const OUTBOUND_PORT: u16 = 7414;
/// The HTTP proxy of explicit mode, on loopback.
pub const PROXY_PORT: u16 = 7415;
pub const PORTS: std::ops::RangeInclusive<u16> = MESH_PORT..=PROXY_PORT;
/// The sidecar's user, whose connections are not redirected.
pub const USER: u32 = 7400;

const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    Redirect,
    Explicit,
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, env = "SAGAMESH_MODE")]
    mode: Mode,
    #[command(flatten)]
    operator: Operator,
    /// Keeps the key, the certificate and the configuration across a restart.
    #[arg(long, env = "SAGAMESH_STATE_FILE")]
    state_file: PathBuf,
    /// A directory for what has to outlast a reboot of the node, which empties the state file's volume.
    #[arg(long, env = "SAGAMESH_DISK")]
    disk: Option<PathBuf>,
    /// A directory for the journal of open claims. It holds responses, so it should be in memory.
    #[arg(long, env = "SAGAMESH_JOURNAL")]
    journal: Option<PathBuf>,
    /// The path of its own preStop hook.
    #[arg(long, env = "SAGAMESH_STOP_HOOK")]
    stop_hook: Option<String>,
    /// The application's probes, as a JSON list.
    #[arg(long, env = "SAGAMESH_PROBES", default_value = "[]")]
    probes: String,
    /// Listen on this one address, in place of the pod's own and its loopback.
    #[arg(long, env = "SAGAMESH_BIND")]
    bind: Option<IpAddr>,
}

/// Runs until the pod is told to stop and its calls have ended.
pub async fn run(settings: Settings) -> io::Result<()> {
    let link = state::restore(&settings.state_file)?;
    let saving = state::keep(link.clone(), settings.state_file.clone(), settings.disk.clone());
    supervise("saving the configuration", saving);
    let saved_roots = settings.disk.as_deref().map(state::saved_roots);
    settings.operator.clone().trusting(&saved_roots.unwrap_or_default()).follow(&link);
    if let Some(disk) = settings.disk.clone() {
        tokio::spawn(state::do_without_operator(link.clone(), disk));
    }
    let public =
        |port| settings.bind.map_or_else(|| Listener::bind_everywhere(port), |ip| Listener::bind((ip, port).into()));
    let (memory, drain) = (Memory::default(), Drain::default());
    let inbound = Inbound::new(link.clone(), memory.clone(), drain.clone(), settings.journal.as_deref());
    let (own, stopping) = (link.clone(), inbound.clone());
    let hook =
        settings.stop_hook.clone().map(|path| admin::Hook { path, run: Box::new(move || stopping.note_stopping()) });
    admin::spawn(public(ADMIN_PORT)?, move || own.is_configured(), serde_json::from_str(&settings.probes)?, hook);

    // Apart from the bodies that are kept, which could otherwise slow every stream down.
    sagamesh_net::http::count_buffers_in(Memory::default());
    let mut terminated = std::pin::pin!(termination());
    let listeners = Listeners::bind(&settings, public)?;
    // Until `allow` is known, connections wait in the kernel's queue.
    let mut served = link.served();
    tokio::select! {
        _ = async { served.wait_for(Option::is_some).await.map(drop) } => {}
        result = &mut terminated => return result,
    }
    listeners.spawn(settings.mode, inbound, Outbound::new(link, memory, drain.clone()), &drain);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");

    terminated.await?;
    drain.finish(DRAIN_DEADLINE).await;
    Ok(())
}

struct Listeners {
    mesh: Listener,
    plain: Option<Listener>,
    outbound: Vec<Listener>,
}

impl Listeners {
    fn bind(settings: &Settings, public: impl Fn(u16) -> io::Result<Listener>) -> io::Result<Self> {
        let redirects = settings.mode == Mode::Redirect;
        let port = if redirects { OUTBOUND_PORT } else { PROXY_PORT };
        let mut outbound = vec![Listener::bind((settings.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), port).into())?];
        if redirects {
            // A pod without IPv6 has no such address, and nothing to redirect to it.
            outbound.extend(Listener::bind((Ipv6Addr::LOCALHOST, port).into()));
        }
        Ok(Self { mesh: public(MESH_PORT)?, plain: redirects.then(|| public(INBOUND_PORT)).transpose()?, outbound })
    }

    fn spawn(self, mode: Mode, inbound: Arc<Inbound>, outbound: Arc<Outbound>, drain: &Drain) {
        for listener in self.outbound {
            let outbound = outbound.clone();
            // All of these come from one source, the pod itself, which gets half.
            listener.limit(2 * Listener::MAX_CONNECTIONS).spawn(drain, move |tcp, _| {
                let outbound = outbound.clone();
                async move {
                    if mode == Mode::Explicit {
                        outbound.serve_proxy(Box::new(tcp)).await;
                    } else if let Some(dialled) = original_destination(&tcp) {
                        outbound.serve(Box::new(dial::Abortive::from(tcp)), Target::Address(dialled)).await;
                    }
                }
            });
        }
        if let Some(listener) = self.plain {
            let inbound = inbound.clone();
            listener.spawn(drain, move |tcp, source| {
                let inbound = inbound.clone();
                async move {
                    if let Some(dialled) = original_destination(&tcp) {
                        inbound.serve_plain(tcp, source, dialled).await;
                    }
                }
            });
        }
        self.mesh.spawn(drain, move |tcp, _| {
            let inbound = inbound.clone();
            async move {
                if let Ok(pod) = tcp.local_addr() {
                    inbound.serve_mesh(tcp, pod.ip().to_canonical()).await;
                }
            }
        });
    }
}

/// What was dialled before the redirect. `None` for a connection made to the listener itself, which would loop.
fn original_destination(tcp: &TcpStream) -> Option<SocketAddr> {
    let (local, socket) = (tcp.local_addr().ok()?, SockRef::from(tcp));
    let local = SocketAddr::new(local.ip().to_canonical(), local.port());
    let dialled = original(&socket, local.is_ipv4()).ok()?.as_socket()?;
    (dialled != local).then_some(dialled)
}

#[cfg(target_os = "linux")]
fn original(socket: &SockRef<'_>, is_ipv4: bool) -> io::Result<socket2::SockAddr> {
    if is_ipv4 { socket.original_dst_v4() } else { socket.original_dst_v6() }
}

#[cfg(not(target_os = "linux"))]
fn original(_: &SockRef<'_>, _: bool) -> io::Result<socket2::SockAddr> {
    Err(io::ErrorKind::Unsupported.into())
}
