//! Choosing an endpoint.
//!
//! Two are drawn, and each is taken with a chance inverse to its latency times its calls in flight. A slow or failing
//! endpoint so gets little, but never nothing, which is how its recovery is noticed.
//!
//! While the operator is away, the list of endpoints goes out of date. Pods with sidecars prove who they are, so they are
//! called as before until one of them is lost. After that, and for pods that prove nothing, the Service's plain address
//! is the better guess.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use http::Response;
use parking_lot::Mutex;
use prometheus::IntGauge;
use sagamesh_net::{
    body::Body,
    dial::Dial,
    pool::{EndpointRequest, EndpointService, IDLE_AT_SERVICE, IDLE_AT_SIDECAR, Pool, SendError},
    rejection::Rejection,
    tls::Credentials,
};
use sagamesh_wire::{
    BreakerRule, Code, Destination, Endpoint, OpenBreaker, Protocol, Rules, ServiceName,
    time::{self, Millis},
};
use tokio::time::Instant;

use super::{
    Attempt, View,
    breaker::{Breaker, Health, Ticket},
};
use crate::{link::Outage, metrics::Traffic};

/// The least chance of the worse of two endpoints.
const LEAST_CHANCE: f64 = 0.05;
/// The weight of the newest call in an endpoint's latency.
const SMOOTHING: f64 = 0.2;
const WORST_LATENCY: f64 = 10.0;
/// A caller that gives up sooner has changed its mind, and has not been kept waiting.
const LEAST_HANG: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Want<'a> {
    /// Taken only when no other endpoint will do.
    pub avoid: &'a [SocketAddr],
    pub sidecar: bool,
    /// Taken if it will do.
    pub prefer: Option<SocketAddr>,
    /// Lets the call go to the Service's plain address.
    pub outage: Option<Outage>,
}

/// How endpoints are reached.
pub struct Connector {
    pub credentials: Arc<Credentials>,
    /// Given the connections to an endpoint, makes the service that its attempts go to.
    pub service: Box<MakeService>,
}

type MakeService = dyn Fn(&Endpoint, Pool) -> Box<EndpointService> + Send + Sync;

impl Connector {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials: credentials.into(), service: Box::new(|_, pool| Box::new(Arc::new(pool))) }
    }
}

pub struct Peer {
    pub endpoint: Endpoint,
    pub dial: Dial,
    attempts: Mutex<Box<EndpointService>>,
    /// Whether a sidecar reads the requests, and does not merely pass their bytes on. Only then are errors its own.
    pub is_mediated: bool,
    pub speaks_http2: AtomicBool,
    service: ServiceName,
    condition: Mutex<Condition>,
    open_breakers: IntGauge,
}

struct Condition {
    in_flight: u32,
    /// In seconds; `None` until a call has ended.
    latency: Option<f64>,
    /// When the last good response came, and how long it had taken.
    last_response: Option<(Instant, Duration)>,
    /// By scope.
    breakers: Vec<Breaker>,
    /// By scope, of those that are not closed.
    opened_at: BTreeMap<usize, Millis>,
    /// Set if its last attempt, during this outage, did not reach the application.
    lost_in: Option<Outage>,
}

impl Condition {
    /// Whether a call has run far longer than the last one took, while no other call got a response either.
    fn seems_hung(&self, began: Instant, took: Duration) -> bool {
        took >= LEAST_HANG && self.last_response.is_none_or(|(at, usual)| at <= began && took > 2 * usual)
    }
}

impl Peer {
    pub fn new(endpoint: Endpoint, destination: &Destination, traffic: &Traffic, connector: &Connector) -> Self {
        let is_mediated = endpoint.sidecar.is_some() && destination.protocol == Protocol::Http;
        let idle = if is_mediated { IDLE_AT_SIDECAR } else { IDLE_AT_SERVICE };
        let dial = Dial::reaching(&endpoint, &destination.port, destination.protocol, &connector.credentials);
        let is_plain = endpoint.sidecar.is_none() && destination.plain == Some(endpoint.address);
        let pool = if is_plain { Pool::short_lived(dial.clone()) } else { Pool::new(dial.clone(), idle) };
        let scopes = destination.policy.iter().flat_map(|policy| policy.all_rules());
        let breakers = scopes.map(|_| Breaker::new(Instant::now())).collect();
        Self {
            attempts: Mutex::new((connector.service)(&endpoint, pool)),
            endpoint,
            dial,
            is_mediated,
            speaks_http2: false.into(),
            service: destination.port.service.clone(),
            condition: Mutex::new(Condition {
                in_flight: 0,
                latency: None,
                last_response: None,
                breakers,
                opened_at: BTreeMap::new(),
                lost_in: None,
            }),
            open_breakers: traffic.open_breakers(),
        }
    }

    pub async fn send(&self, request: EndpointRequest<'_>) -> Result<Response<Body>, SendError> {
        let mut request = Some(request);
        // Under one lock, so that no other attempt uses up the readiness.
        let call_when_ready = poll_fn(|context| {
            let mut service = self.attempts.lock();
            service.poll_ready(context).map_ok(|()| service.call(request.take().expect("it is ready only once")))
        });
        call_when_ready.await?.await
    }

    pub fn set_lost(&self, outage: Outage, is_lost: bool) {
        self.condition.lock().lost_in = is_lost.then_some(outage);
    }

    fn is_lost(&self, outage: Outage) -> bool {
        self.condition.lock().lost_in == Some(outage)
    }

    /// The latency and the calls in flight, unless the breaker would refuse.
    fn load(&self, rule: Option<&BreakerRule>, now: Instant) -> Option<(Option<f64>, f64)> {
        let condition = self.condition.lock();
        let admits = rule.is_none_or(|rule| condition.breakers[rule.scope].would_admit(rule, now));
        admits.then(|| (condition.latency, f64::from(condition.in_flight + 1)))
    }

    fn admit(&self, rule: Option<&BreakerRule>, now: Instant) -> Option<Option<(BreakerRule, Ticket)>> {
        let mut condition = self.condition.lock();
        let ticket = match rule {
            Some(rule) => Some((*rule, condition.breakers[rule.scope].admit(rule, now)?)),
            None => None,
        };
        condition.in_flight += 1;
        Some(ticket)
    }

    pub fn finish(&self, ticket: Option<(BreakerRule, Ticket)>, health: Health, began: Instant) {
        let now = Instant::now();
        let mut condition = self.condition.lock();
        condition.in_flight -= 1;
        let health = match health {
            Health::Abandoned { took } if condition.seems_hung(began, took) => Health::Bad,
            other => other,
        };
        let sample = match health {
            Health::Good { took } => {
                condition.last_response = Some((now, took));
                Some(took.as_secs_f64())
            }
            Health::Abandoned { took } => {
                Some(took.as_secs_f64()).filter(|&at_least| Some(at_least) > condition.latency)
            }
            // A failure is quick, and must not look attractive for it.
            Health::Bad => Some((now - began).as_secs_f64().max(condition.latency.unwrap_or(0.0)) * 3.0),
            Health::Untold => None,
        };
        if let Some(sample) = sample.map(|seconds| seconds.clamp(1e-6, WORST_LATENCY)) {
            condition.latency = Some(condition.latency.map_or(sample, |old| old + (sample - old) * SMOOTHING));
        }
        let Some((rule, ticket)) = ticket else { return };
        let breaker = &mut condition.breakers[rule.scope];
        let was_closed = breaker.is_closed();
        breaker.record(ticket, health, &rule, now);
        let (service, endpoint) = (&self.service, self.endpoint.address);
        match (was_closed, breaker.is_closed()) {
            (true, false) => {
                tracing::warn!(%service, %endpoint, "breaker opened");
                self.open_breakers.inc();
                condition.opened_at.insert(rule.scope, time::now());
                condition.latency = None;
            }
            (false, true) => {
                tracing::info!(%service, %endpoint, "breaker closed");
                self.open_breakers.dec();
                condition.opened_at.remove(&rule.scope);
                condition.latency = None;
            }
            _ => {}
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.open_breakers.sub(self.condition.get_mut().opened_at.len() as i64);
    }
}

impl View {
    pub fn open_breakers(&self) -> impl Iterator<Item = OpenBreaker> {
        let route =
            |scope: usize| Some(self.destination.policy.as_ref()?.routes.get(scope.checked_sub(1)?)?.to_string());
        self.peers.iter().flat_map(move |peer| {
            let opened_at = peer.condition.lock().opened_at.clone();
            opened_at.into_iter().map(move |(scope, since)| OpenBreaker {
                port: self.destination.port.clone(),
                endpoint: peer.endpoint.address,
                route: route(scope),
                since: Some(since),
            })
        })
    }

    pub fn pick(&self, rules: &Rules, want: Want<'_>) -> Result<Attempt, Rejection> {
        let (rule, now) = (rules.breaker.as_ref(), Instant::now());
        let suits = |peer: &Peer| !want.sidecar || peer.endpoint.sidecar.is_some();
        let is_untried = |peer: &Peer| suits(peer) && !want.avoid.contains(&peer.endpoint.address);
        let preferred = |address| self.choose(rule, now, |peer| peer.endpoint.address == address && is_untried(peer));
        // Another call may take the last probe between the choice and the admission.
        while let Some(peer) = want
            .outage
            .and_then(|outage| self.choose_in_outage(outage, rule, now, is_untried))
            .or_else(|| want.prefer.and_then(preferred))
            .or_else(|| self.choose(rule, now, is_untried))
            .or_else(|| self.choose(rule, now, suits))
        {
            if let Some(ticket) = peer.admit(rule, now) {
                return Ok(Attempt::new(peer.clone(), ticket, rules.retry.is_some(), want.outage, now));
            }
        }
        let service = &self.destination.port.service;
        Err(if self.peers.iter().any(|peer| suits(peer)) {
            Rejection::new(Code::CircuitOpen, format!("the breaker of every endpoint of {service} is open"))
        } else if self.peers.is_empty() {
            Rejection::new(Code::NoEndpoints, format!("no pod of {service} is ready"))
        } else {
            Rejection::new(Code::NoEndpoints, format!("no ready pod of {service} has the sidecar that this key needs"))
        })
    }

    /// `None` leaves the choice to the known endpoints, as on any day.
    fn choose_in_outage(
        &self,
        outage: Outage,
        rule: Option<&BreakerRule>,
        now: Instant,
        is_untried: impl Fn(&Peer) -> bool,
    ) -> Option<&Arc<Peer>> {
        let is_vouched_for = |peer: &Peer| peer.endpoint.sidecar.is_some() && !peer.is_lost(outage);
        if !self.peers.is_empty() && self.peers.iter().all(|peer| is_vouched_for(peer)) {
            return None;
        }
        // It leads to another pod each time. The lost ones get one attempt a call, by which their return is noticed.
        let is_worth_another =
            self.peers.iter().all(|peer| peer.is_lost(outage)) && !self.peers.iter().all(|peer| is_untried(peer));
        let plain = self.plain.as_ref();
        let plain = plain.filter(|plain| (is_untried(plain) || is_worth_another) && plain.load(rule, now).is_some());
        plain
            .filter(|plain| !plain.is_lost(outage))
            // A NetworkPolicy may admit only calls to sidecars.
            .or_else(|| self.choose(rule, now, |peer| is_vouched_for(peer) && is_untried(peer)))
            .or(plain)
    }

    fn choose(&self, rule: Option<&BreakerRule>, now: Instant, suits: impl Fn(&Peer) -> bool) -> Option<&Arc<Peer>> {
        let count = self.peers.len();
        let draw = |other: Option<usize>| {
            let from = fastrand::usize(..count.max(1));
            let mut places = (from..count).chain(0..from).filter(|&at| Some(at) != other && suits(&self.peers[at]));
            places.find_map(|at| Some((at, self.peers[at].load(rule, now)?)))
        };
        let (first, (latency, calls)) = draw(None)?;
        let Some((second, (other_latency, other_calls))) = draw(Some(first)) else { return Some(&self.peers[first]) };
        let (latency, other_latency) = latency.zip(other_latency).unwrap_or((1.0, 1.0));
        let (cost, other_cost) = (latency * calls, other_latency * other_calls);
        let chance = (other_cost / (cost + other_cost)).clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE);
        Some(&self.peers[if fastrand::f64() < chance { first } else { second }])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outbound::Upstream;
    use sagamesh_wire::ServicePort;

    #[tokio::test]
    async fn a_slow_endpoint_gets_few_calls_and_equal_ones_share_the_rest() {
        fastrand::seed(1);
        let endpoint = |port| Endpoint { address: ([127, 0, 0, 1], port).into(), pod: None, sidecar: None };
        let port = ServicePort { service: ServiceName::new("shop", "search"), port: 80 };
        let destination = Destination::new(port, Protocol::Http, (0..3).map(endpoint).collect(), None);
        let view = Upstream::new(destination.into(), &Connector::new(Credentials::generate().unwrap())).view();
        let mut calls = [0; 3];
        for _ in 0..3000 {
            let mut attempt = view.pick(&Rules::NONE, Want::default()).unwrap();
            let port = usize::from(attempt.endpoint().address.port());
            attempt.health = Health::Good { took: Duration::from_millis([100, 1, 1][port]) };
            calls[port] += 1;
        }
        assert!((30..200).contains(&calls[0]) && calls[1] > 1000 && calls[2] > 1000, "{calls:?}");
    }
}
