//! Opening connections, and joining two of them.

mod abortive;
pub(crate) mod gather;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

pub use abortive::Abortive;
use futures::{FutureExt, future::BoxFuture};
use sagamesh_wire::{Endpoint, Preface, Protocol, ServicePort, Sidecar, Target};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, ToSocketAddrs},
};

use crate::{frames, tls::Credentials};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub type Stream = Box<dyn Io>;

/// Leaves time for one lost SYN, and little for a pod that is gone.
pub const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(3);

/// A way to reach one place.
#[derive(Clone)]
pub struct Dial(Arc<dyn Fn() -> BoxFuture<'static, io::Result<Stream>> + Send + Sync>);

impl Dial {
    pub fn new<F: Future<Output = io::Result<Stream>> + Send + 'static>(
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move || connect().boxed()))
    }

    /// Whatever the application dialled, with the kernel's own timeout.
    pub fn direct(target: Target) -> Self {
        Self::new(move || {
            let target = target.to_string();
            async move {
                let named = |error: io::Error| io::Error::new(error.kind(), format!("{target}: {error}"));
                Ok(Box::new(Abortive::from(tcp(&target).await.map_err(named)?)) as Stream)
            }
        })
    }

    pub fn endpoint(address: SocketAddr) -> Self {
        Self::new(move || {
            within(ENDPOINT_TIMEOUT, async move { Ok(Box::new(Abortive::from(tcp(address).await?)) as Stream) })
        })
    }

    /// Through the endpoint's sidecar, if it has one.
    pub fn reaching(
        endpoint: &Endpoint,
        port: &ServicePort,
        protocol: Protocol,
        credentials: &Arc<Credentials>,
    ) -> Self {
        let Some(sidecar) = &endpoint.sidecar else { return Self::endpoint(endpoint.address) };
        let preface = Preface { port: port.clone(), target_port: endpoint.address.port(), protocol };
        Self::sidecar(sidecar.clone(), preface, credentials.clone())
    }

    fn sidecar(sidecar: Sidecar, preface: Preface, credentials: Arc<Credentials>) -> Self {
        let route = Arc::new((sidecar, preface, credentials));
        Self::new(move || {
            let route = route.clone();
            within(ENDPOINT_TIMEOUT, async move {
                let (sidecar, preface, credentials) = &*route;
                let mut stream = credentials.connect(tcp(sidecar.address).await?, &sidecar.identity).await?;
                frames::write(&mut stream, preface).await?;
                Ok(stream)
            })
        })
    }

    pub fn connect(&self) -> BoxFuture<'static, io::Result<Stream>> {
        self.0()
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await?
}

pub async fn tcp(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    tune(&stream)?;
    Ok(stream)
}

/// The application's own keepalives end at its sidecar, so the sidecar has to find dead peers itself.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&keepalive.with_retries(3))?;
    stream.set_nodelay(true)
}

/// Copies bytes both ways. Each direction closes on its own.
pub async fn splice(mut one: Stream, mut other: Stream) {
    if let Err(error) = tokio::io::copy_bidirectional(&mut one, &mut other).await {
        tracing::debug!(%error, "a tunnel broke");
    }
}

pub async fn tunnel(client: Stream, dial: &Dial) {
    match dial.connect().await {
        Ok(server) => splice(client, server).await,
        Err(error) => tracing::debug!(%error, "a tunnel could not be opened"),
    }
}
