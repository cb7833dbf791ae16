//! One try at one endpoint, and what it tells of that endpoint's health.

use std::{
    io,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{Response, Version};
use http_body::Frame;
use http_body_util::BodyExt;
use sagamesh_net::{
    body::Body,
    dial::Stream,
    pool::{EndpointRequest, Outgoing},
    rejection::Rejection,
};
use sagamesh_wire::{BreakerRule, Code, Endpoint, Rules, grpc, headers, status};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    balance::Peer,
    breaker::{Health, Ticket},
};
use crate::link::Outage;

/// How long a gRPC response's head is held back to see whether a status follows it at once.
const GRPC_PEEK: Duration = Duration::from_millis(100);

/// In the extensions of a request that is HTTP/2 on a stranger's word. Until the endpoint has answered such a request,
/// its failure to may mean only that it speaks HTTP/1, and must not open its breaker.
#[derive(Clone)]
pub struct OnTrial;

/// Reports to the balancer and the breaker when it is dropped.
pub struct Attempt {
    peer: Arc<Peer>,
    ticket: Option<(BreakerRule, Ticket)>,
    may_be_retried: bool,
    is_excused: bool,
    outage: Option<Outage>,
    began: Instant,
    pub(super) health: Health,
}

impl Attempt {
    pub(super) fn new(
        peer: Arc<Peer>,
        ticket: Option<(BreakerRule, Ticket)>,
        may_be_retried: bool,
        outage: Option<Outage>,
        now: Instant,
    ) -> Self {
        Self { peer, ticket, may_be_retried, is_excused: false, outage, began: now, health: Health::Untold }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.peer.endpoint
    }

    pub async fn open_tunnel(mut self) -> io::Result<Stream> {
        let opened = self.peer.dial.connect().await;
        self.health = if opened.is_ok() { Health::Good { took: self.began.elapsed() } } else { Health::Bad };
        self.note_reached(opened.is_ok());
        opened
    }

    fn note_reached(&self, was_reached: bool) {
        if let Some(outage) = self.outage {
            self.peer.set_lost(outage, !was_reached);
        }
    }

    /// The deadline is for the response's head.
    pub async fn send(mut self, outgoing: &Outgoing, deadline: Option<Instant>) -> Result<Response<Body>, Rejection> {
        self.began = Instant::now();
        let is_on_trial =
            outgoing.head.version == Version::HTTP_2 && outgoing.head.extensions.get::<OnTrial>().is_some();
        self.is_excused = is_on_trial && !self.peer.speaks_http2.load(Relaxed);
        let mut sent = false;
        let result = {
            let sending = pin!(self.peer.send(EndpointRequest { outgoing, sent: &mut sent }));
            let waiting = Waiting { health: &mut self.health, outgoing, began: self.began };
            let result = match deadline {
                Some(deadline) => timeout_at(deadline, sending).await,
                None => Ok(sending.await),
            };
            std::mem::forget(waiting);
            result
        };
        let mut response = match result {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(self.failed(error.into())),
            Err(_) => {
                let detail = format!("no response after {:.1?}", self.began.elapsed());
                return Err(self.failed(Rejection { in_doubt: sent, ..Rejection::new(Code::Timeout, detail) }));
            }
        };
        if !self.peer.is_mediated {
            headers::disown(response.headers_mut());
        }
        if self.is_excused && !response.headers().contains_key(headers::ERROR) {
            self.peer.speaks_http2.store(true, Relaxed);
            self.is_excused = false;
        }
        let took = self.began.elapsed();
        let status_follows = grpc::is_grpc(response.headers()) && !response.headers().contains_key(grpc::STATUS);
        if status_follows && self.may_be_retried && outgoing.resendable && outgoing.body.has_ended() {
            response = Box::pin(peek_status(response)).await?;
        }
        self.health = health(&response, took);
        self.note_reached(!matches!(self.health, Health::Bad) || !response.headers().contains_key(headers::EFFECT));
        // A probe is judged by its head: its stream may never end.
        if status_follows && self.ticket.is_some_and(|(_, ticket)| !ticket.is_probe) {
            return Ok(response.map(|body| body.observed(move |frame| self.see(frame))));
        }
        Ok(response)
    }

    fn failed(&mut self, rejection: Rejection) -> Rejection {
        if rejection.code != Code::BadRequest {
            self.health = Health::Bad;
            // A pod that is slow to respond is still there, and no reason to give up mutual TLS.
            self.note_reached(rejection.in_doubt);
        }
        rejection
    }

    fn see(&mut self, frame: Option<&Frame<bytes::Bytes>>) {
        if frame.and_then(Frame::trailers_ref).and_then(grpc::status).is_some_and(|status| status >= 500) {
            (self.health, self.began) = (Health::Bad, Instant::now());
        }
    }
}

/// Leaves its mark on an attempt whose caller gives up before there is a result.
struct Waiting<'a> {
    health: &'a mut Health,
    outgoing: &'a Outgoing,
    began: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        // An endpoint that still waits for the request's body is not the slow one.
        if self.outgoing.body.has_ended() {
            *self.health = Health::Abandoned { took: self.began.elapsed() };
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.peer.finish(self.ticket, if self.is_excused { Health::Untold } else { self.health }, self.began);
    }
}

fn health(response: &Response<Body>, took: Duration) -> Health {
    let headers = response.headers();
    let status = status::of(response);
    match (status >= 400).then(|| Code::of(headers)).flatten() {
        Some(Code::UpstreamFailed) => Health::Bad,
        // Above all, an absent operator must not open breakers on the calls that do not need it.
        Some(_) => Health::Untold,
        None if headers.contains_key(headers::REPLAYED) => Health::Untold,
        None if status::is_failure(status) => Health::Bad,
        None => Health::Good { took },
    }
}

/// Turns a head that is followed at once by failing trailers into gRPC's equivalent "trailers only" response.
async fn peek_status(response: Response<Body>) -> Result<Response<Body>, Rejection> {
    let (mut head, mut body) = response.into_parts();
    let body = match timeout(GRPC_PEEK, body.frame()).await {
        Err(_) | Ok(None) => body,
        Ok(Some(Err(error))) => return Err(Rejection::in_doubt(Code::UpstreamFailed, error.to_string())),
        Ok(Some(Ok(frame))) => match frame.into_data().map_err(|frame| frame.into_trailers().ok()) {
            Ok(data) => body.after(data),
            Err(Some(trailers)) if grpc::status(&trailers).is_some_and(|status| status >= 500) => {
                head.headers.extend(trailers);
                Body::empty()
            }
            Err(trailers) => Body::whole(bytes::Bytes::new(), trailers),
        },
    };
    Ok(Response::from_parts(head, body))
}

pub fn may_have_had_effect(result: &Result<Response<Body>, Rejection>, rules: &Rules) -> bool {
    match result {
        Err(rejection) => rejection.in_doubt,
        Ok(response) if response.headers().contains_key(headers::ERROR) => {
            !response.headers().contains_key(headers::EFFECT)
        }
        Ok(response) => !status::declines(status::of(response), response.headers(), rules.declined_statuses()),
    }
}
