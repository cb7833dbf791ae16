//! The caller's half of a call.

mod attempt;
mod balance;
mod breaker;
mod budget;
mod bulkhead;
mod call;
mod fallback;
mod last_good;
mod proxy;
#[cfg(test)]
mod tests;
mod upstream;
mod window;

use std::sync::Arc;

pub use attempt::{Attempt, OnTrial, may_have_had_effect};
pub use balance::{Connector, Want};
pub use fallback::{FellBack, NoFallback};
use http::{Request, Response};
use sagamesh_net::{
    body::Body,
    dial::{self, Stream},
    drain::Drain,
    http::{
        hop,
        server::{self, Remainder, service_of},
    },
    memory::Memory,
    pool::Outgoing,
    rejection::Rejection,
};
use sagamesh_wire::{Protocol, Rules, Target, grpc, headers};
pub use upstream::{Upstream, View};

use crate::link::{Link, WatchedTarget};

/// How many endpoints are tried, at once and with no policy, while each of them provably got nothing.
const FAILOVERS: usize = 3;

pub struct Outbound {
    link: Arc<Link>,
    memory: Memory,
    drain: Drain,
    last_good: Arc<last_good::LastGood>,
}

impl Outbound {
    pub fn new(link: Arc<Link>, memory: Memory, drain: Drain) -> Arc<Self> {
        Arc::new(Self { link, last_good: Arc::new(last_good::LastGood::new(memory.clone())), memory, drain })
    }

    /// Serves a connection that the application made to `target`.
    pub async fn serve(self: Arc<Self>, client: Stream, target: Target) {
        let watched = self.link.watch(&target).await;
        if !watched.is_resolved() {
            // Made while the operator is away, this connection has no identity. Where that turns out to be needed, it
            // would be refused for as long as the application kept it.
            let needs_identity = async {
                watched.resolved().await;
                if !watched.upstream().is_some_and(|upstream| upstream.view().needs_identity()) {
                    std::future::pending().await
                }
            };
            return tokio::select! {
                () = tunnel(client, &watched) => {}
                () = needs_identity => {}
            };
        }
        if watched.upstream().is_none_or(|upstream| upstream.view().destination.protocol == Protocol::Tcp) {
            return tunnel(client, &watched).await;
        }
        let service = service_of(Dialled { outbound: self.clone(), watched: watched.clone() }, Dialled::handle);
        if let Some(Remainder::Tls(client)) = server::serve(client, service, &self.drain).await {
            tunnel(client, &watched).await;
        }
    }

    pub async fn send(&self, watched: &WatchedTarget, mut request: Request<Body>) -> Response<Body> {
        if let Some(response) = hop::last_hop(&mut request) {
            return response;
        }
        let version = request.version();
        headers::take_ours(request.headers_mut());
        hop::via(request.headers_mut(), version);
        let mut response = match watched.upstream() {
            Some(upstream) => self.call(&upstream, request).await,
            None => Box::pin(self.pass_through(watched, request)).await,
        };
        hop::via(response.headers_mut(), version);
        response
    }

    async fn pass_through(&self, watched: &WatchedTarget, request: Request<Body>) -> Response<Body> {
        let (as_grpc, resendable) = (grpc::is_grpc(request.headers()), request.method().is_idempotent());
        let outgoing = Outgoing::new(request, resendable, &self.memory);
        let sent = watched.direct().send(&outgoing, &mut false).await;
        sent.unwrap_or_else(|error| Rejection::from(error).to_response(as_grpc))
    }
}

struct Dialled {
    outbound: Arc<Outbound>,
    watched: Arc<WatchedTarget>,
}

impl Dialled {
    async fn handle(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        self.outbound.send(&self.watched, request).await
    }
}

async fn tunnel(client: Stream, watched: &WatchedTarget) {
    let Some(view) = watched.upstream().map(|upstream| upstream.view()) else {
        return dial::tunnel(client, watched.direct().dial()).await;
    };
    let mut tried = Vec::new();
    while tried.len() < FAILOVERS.min(view.destination.endpoints.len())
        && let Ok(attempt) = view.pick(&Rules::NONE, Want { avoid: &tried, sidecar: false })
    {
        tried.push(attempt.endpoint().address);
        match attempt.open_tunnel().await {
            Ok(server) => {
                drop(view);
                return dial::splice(client, server).await;
            }
            Err(error) => tracing::debug!(%error, "an endpoint refused a tunnel"),
        }
    }
}
