//! The operator's end of a sidecar's stream.

mod gateway;
mod greeting;
mod publisher;
mod requests;
mod traffic;

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use futures::future::BoxFuture;
pub use greeting::{Authenticator, Unauthenticated};
use greeting::{Greeting, Turns};
use sagamesh_net::{
    dial::{self, Stream},
    frames,
    listener::Listener,
};
use sagamesh_wire::{Enqueue, OperatorRequest, ToOperator, ToSidecar};
use tokio::{
    io::{AsyncRead, BufReader},
    sync::{Semaphore, mpsc},
};

use crate::{Server, Workload, metrics::STREAMS, watches::Watcher};

/// A sidecar pings every two seconds.
const TIMEOUT: Duration = Duration::from_secs(30);
/// From one sidecar. Past this its stream is not read, which slows it down.
const MAX_OPEN_REQUESTS: usize = 1024;
/// There is one for each pod, and TLS has a buffer of its own beneath it.
const READ_BUFFER: usize = 1 << 10;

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
        let (server, turns) = (self.clone(), Arc::new(Turns::default()));
        // The ledger is needed until the engine's last call has ended, so these streams are not drained.
        listener.spawn(&Default::default(), move |tcp, source| {
            let (server, turns, authenticator) = (server.clone(), turns.clone(), authenticator.clone());
            let credentials = server.credentials.clone();
            server.serve_sidecar(Box::pin(async move {
                let _turn = turns.take(source).await?;
                let stream = credentials.accept_anyone(tcp).await?;
                Greeting::read(stream, async move |token| authenticator.authenticate(&token).await).await
            }))
        });
    }

    /// A link within this process needs no token.
    pub(crate) fn serve_link(self: Arc<Self>, stream: Stream, workload: Workload) -> impl Future<Output = ()> {
        self.serve_sidecar(Box::pin(Greeting::read(stream, async move |_| Ok(workload))))
    }

    /// `greeting` is boxed, since its state would otherwise be kept for as long as the stream.
    async fn serve_sidecar(self: Arc<Self>, greeting: BoxFuture<'static, io::Result<Greeting>>) {
        let Err(error) = self.converse(greeting).await;
        tracing::debug!(%error, "a sidecar's stream ended");
    }

    async fn converse(self: Arc<Self>, greeting: BoxFuture<'static, io::Result<Greeting>>) -> io::Result<Infallible> {
        let Greeting { stream, workload, signing_request, version } = greeting.await?;
        let (reader, mut writer) = tokio::io::split(stream);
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
        let (open_requests, mut known) = (Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)), None);
        loop {
            match dial::within(TIMEOUT, frames::read(&mut reader, frames::MAX_MESSAGE)).await? {
                ToOperator::Hello { .. } => return Err(io::Error::other("a second greeting")),
                ToOperator::Ping => self.send(ToSidecar::Pong).await?,
                ToOperator::Breakers(open) => self.server.breakers.set(self.number, &self.workload.identity, open),
                ToOperator::Traffic(calls) => self.count_calls(calls),
                ToOperator::Knows(target, digest) => known = Some((target, digest)),
                ToOperator::Watch(target) => {
                    let digest = known.take().and_then(|(named, digest)| (named == target).then_some(digest));
                    self.watch(watcher, target, digest).await?;
                }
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
