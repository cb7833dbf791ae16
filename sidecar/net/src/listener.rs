//! Accepting connections, up to a limit.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::IntCounter;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use crate::{dial, drain::Drain, telemetry::register};

static REFUSED_CONNECTIONS: LazyLock<IntCounter> = LazyLock::new(|| {
    register(IntCounter::new("sagamesh_refused_connections_total", "Connections closed because too many were open."))
});

pub struct Listener {
    socket: TcpListener,
    max_connections: usize,
}

impl Listener {
    pub const MAX_CONNECTIONS: usize = 16_384;

    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let bind = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            if address.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(4096)?;
            TcpListener::from_std(socket.into())
        };
        let socket =
            bind().map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
        Ok(Self { socket, max_connections: Self::MAX_CONNECTIONS })
    }

    /// On every address, in both families where the kernel has IPv6.
    pub fn bind_everywhere(port: u16) -> io::Result<Self> {
        Self::bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| Self::bind((Ipv4Addr::UNSPECIFIED, port).into()))
    }

    /// One source address gets at most half, so that it cannot shut the others out.
    pub fn limit(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves in the background until the drain begins.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        self,
        drain: &Drain,
        serve: impl Fn(TcpStream, IpAddr) -> F + Send + 'static,
    ) {
        let (drain, open) = (drain.clone(), Arc::new(Mutex::new(Open::default())));
        drain.clone().supervise("a listener", async move {
            loop {
                let (stream, source) = match self.socket.accept().await {
                    Ok((stream, source)) => (stream, source.ip().to_canonical()),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                };
                if !open.lock().admit(source, self.max_connections) {
                    REFUSED_CONNECTIONS.inc();
                    drop(dial::Abortive::from(stream));
                    continue;
                }
                let slot = ConnectionSlot { open: open.clone(), source };
                let _ = dial::tune(&stream);
                let connection = Box::pin(serve(stream, source));
                drain.spawn(async move {
                    connection.await;
                    drop(slot);
                });
            }
        });
    }
}

#[derive(Default)]
struct Open {
    total: usize,
    by_source: HashMap<IpAddr, usize>,
}

impl Open {
    fn admit(&mut self, source: IpAddr, limit: usize) -> bool {
        let admitted = self.total < limit && self.by_source.get(&source).is_none_or(|&open| open < limit / 2);
        if admitted {
            self.total += 1;
            *self.by_source.entry(source).or_default() += 1;
        }
        admitted
    }
}

struct ConnectionSlot {
    open: Arc<Mutex<Open>>,
    source: IpAddr,
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        open.total -= 1;
        if let Some(left @ 1..) = open.by_source.remove(&self.source).map(|count| count - 1) {
            open.by_source.insert(self.source, left);
        }
    }
}
