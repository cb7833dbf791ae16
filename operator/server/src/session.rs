//! The operator's end of a sidecar's stream.

mod gateway;
mod publisher;
mod requests;
mod traffic;

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use sagamesh_net::{
    dial::{self, Stream},
    frames,
    listener::Listener,
};
use sagamesh_wire::{Enqueue, OperatorRequest, ToOperator, ToSidecar};
use tokio::{
    io::{AsyncRead, BufReader},
    sync::{Semaphore, mpsc},
    time::timeout,
};

use crate::{Server, Workload, metrics::STREAMS, watches::Watcher};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// A sidecar pings every two seconds.
const TIMEOUT: Duration = Duration::from_secs(30);
/// From one sidecar. Past this its stream is not read, which slows it down.
const MAX_OPEN_REQUESTS: usize = 1024;
/// After a restart every sidecar comes at once, and each token is a request to Kubernetes.
const TOKENS_AT_ONCE: usize = 64;
/// A sidecar gives up after six seconds, and then its token need not be checked.
const WAIT_FOR_TURN: Duration = Duration::from_secs(4);
/// There is one for each pod, and TLS has a buffer of its own beneath it.
const READ_BUFFER: usize = 1 << 10;

#[async_trait]
pub trait Authenticator: Send + Sync {
    /// Whose token this is.
    async fn authenticate(&self, token: &str) -> Result<Workload, Unauthenticated>;
}

#[derive(Debug, thiserror::Error)]
pub enum Unauthenticated {
    #[error("the token is not that of a living pod")]
    Refused,
    #[error("{0}")]
    Unavailable(String),
}

/// A link within this process is who it was attached as.
#[async_trait]
impl Authenticator for Workload {
    async fn authenticate(&self, _: &str) -> Result<Workload, Unauthenticated> {
        Ok(self.clone())
    }
}

/// Lets only so many tokens be checked at once.
struct InTurn {
    authenticator: Arc<dyn Authenticator>,
    turns: Semaphore,
}

#[async_trait]
impl Authenticator for InTurn {
    async fn authenticate(&self, token: &str) -> Result<Workload, Unauthenticated> {
        let busy = |_| Unauthenticated::Unavailable("too many sidecars are connecting at once".into());
        let _turn = timeout(WAIT_FOR_TURN, self.turns.acquire()).await.map_err(busy)?;
        self.authenticator.authenticate(token).await
    }
}

struct Session {
    server: Arc<Server>,
    workload: Workload,
    /// Of the sidecar's wire format.
    version: u32,
    outgoing: mpsc::Sender<ToSidecar>,
    number: u64,
}

impl Drop for Session {
    fn drop(&mut self) {
        STREAMS.dec();
        self.server.breakers.set(self.number, &self.workload.identity, Vec::new());
    }
}

fn payload_bytes(request: &OperatorRequest) -> usize {
    match request {
        OperatorRequest::Record { ending, .. } => ending.bytes(),
        OperatorRequest::Enqueue(Enqueue { parcel, .. }) | OperatorRequest::Runs(parcel) => parcel.body.len(),
        _ => 0,
    }
}

impl Server {
    pub fn accept_sidecars(self: &Arc<Self>, listener: Listener, authenticator: Arc<dyn Authenticator>) {
        let (server, authenticator) =
            (self.clone(), Arc::new(InTurn { authenticator, turns: Semaphore::new(TOKENS_AT_ONCE) }));
        // The ledger is needed until the engine's last call has ended, so these streams are not drained.
        listener.spawn(&Default::default(), move |tcp, _| {
            let (server, authenticator) = (server.clone(), authenticator.clone());
            async move {
                // Boxed, since its state would otherwise be kept for as long as the stream.
                if let Ok(stream) = Box::pin(server.credentials.accept_anyone(tcp)).await {
                    server.serve_sidecar(stream, authenticator).await;
                }
            }
        });
    }

    pub(crate) async fn serve_sidecar(self: Arc<Self>, stream: Stream, authenticator: Arc<dyn Authenticator>) {
        let Err(error) = self.converse(stream, &*authenticator).await;
        tracing::debug!(%error, "a sidecar's stream ended");
    }

    async fn converse(
        self: Arc<Self>,
        mut stream: Stream,
        authenticator: &dyn Authenticator,
    ) -> io::Result<Infallible> {
        let hello = dial::within(GREETING_TIMEOUT, frames::read(&mut stream, frames::MAX_GREETING)).await?;
        let ToOperator::Hello { token, signing_request, version } = hello else {
            return Err(io::Error::other("no greeting"));
        };
        let workload = match authenticator.authenticate(&token).await {
            Ok(workload) => workload,
            Err(reason) => {
                frames::write(&mut stream, &ToSidecar::Refused(reason.to_string())).await?;
                return Err(io::Error::other(reason));
            }
        };
        let (reader, mut writer) = tokio::io::split(stream);
        drop(token);
        let ((outgoing, mut queued), watcher) = (mpsc::channel(256), self.watches.join(&workload));
        STREAMS.inc();
        let session = Arc::new(Session { server: self, workload, version, outgoing, number: fastrand::u64(..) });
        tokio::select! {
            Err(error) = session.listen(BufReader::with_capacity(READ_BUFFER, reader), &watcher) => Err(error),
            Err(error) = session.publish(&signing_request, &watcher) => Err(error),
            Err(error) = session.publish_gateway() => Err(error),
            Err(error) = frames::write_all(&mut writer, &mut queued) => Err(error),
        }
    }
}

impl Session {
    async fn send(&self, message: ToSidecar) -> io::Result<()> {
        self.outgoing.send_timeout(message, TIMEOUT).await.map_err(|_| io::Error::other("the sidecar is not reading"))
    }

    async fn listen(self: &Arc<Self>, mut reader: impl AsyncRead + Unpin, watcher: &Watcher) -> io::Result<Infallible> {
        let open_requests = Arc::new(Semaphore::new(MAX_OPEN_REQUESTS));
        loop {
            match dial::within(TIMEOUT, frames::read(&mut reader, frames::MAX_MESSAGE)).await? {
                ToOperator::Hello { .. } => return Err(io::Error::other("a second greeting")),
                ToOperator::Ping => self.send(ToSidecar::Pong).await?,
                ToOperator::Breakers(open) => self.server.breakers.set(self.number, &self.workload.identity, open),
                ToOperator::Traffic(calls) => self.count_calls(calls),
                ToOperator::Watch(target) => self.watch(watcher, target).await?,
                ToOperator::Unwatch(target) => watcher.unwatch(target),
                ToOperator::Request { id, request } => {
                    let (session, permit) = (self.clone(), open_requests.clone().acquire_owned().await);
                    let memory = self.server.budget.for_response(payload_bytes(&request)).await;
                    tokio::spawn(async move {
                        let reply = session.respond(*request).await;
                        drop(session.send(ToSidecar::Reply { id, reply }).await);
                        drop((permit, memory));
                    });
                }
            }
        }
    }
}
