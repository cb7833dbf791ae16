//! The caller's half of a call.

mod attempt;
mod balance;
mod breaker;
mod budget;
mod bulkhead;
mod call;
mod dialled;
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
use dialled::Dialled;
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
use sagamesh_wire::{Code, Protocol, Rules, Target, grpc, headers};
pub use upstream::{Upstream, View};

use crate::link::{Link, WatchedTarget};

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
        if !watched.is_resolved() && !self.link.is_run_api(&target) {
            // Made while the operator is away, this connection has no identity. Where that turns out to be needed, it
            // would be refused for as long as the application kept it.
            let needs_identity = async {
                watched.resolved().await;
                if !watched.upstream().is_some_and(|upstream| upstream.view().needs_identity()) {
                    std::future::pending().await
                }
            };
            return tokio::select! {
                () = self.tunnel(client, &watched) => {}
                () = needs_identity => {}
            };
        }
        let protocol = watched.upstream().map(|upstream| upstream.view().destination.protocol);
        if watched.is_resolved() && protocol != Some(Protocol::Http) {
            return self.tunnel(client, &watched).await;
        }
        let service = service_of(Dialled::new(self.clone(), watched.clone()), Dialled::handle);
        if let Some(Remainder::Tls(client)) = server::serve(client, service, &self.drain).await {
            self.tunnel(client, &watched).await;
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
        if self.link.is_run_api(&watched.target) {
            return operator_is_away().to_response(as_grpc);
        }
        let outgoing = Outgoing::new(request, resendable, &self.memory);
        let sent = watched.direct().send(&outgoing, &mut false).await;
        sent.unwrap_or_else(|error| Rejection::from(error).to_response(as_grpc))
    }

    async fn tunnel(&self, client: Stream, watched: &WatchedTarget) {
        let Some(view) = watched.upstream().map(|upstream| upstream.view()) else {
            return dial::tunnel(client, watched.direct().dial()).await;
        };
        let (outage, mut tried) = (self.link.outage().filter(|_| !view.needs_identity()), Vec::new());
        while tried.len() < view.failovers(outage)
            && let Ok(attempt) = view.pick(&Rules::NONE, Want { avoid: &tried, outage, ..Want::default() })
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
}

fn operator_is_away() -> Rejection {
    Rejection::new(Code::StoreUnavailable, "the operator cannot be reached; send the request again")
}
