//! The real retries, breakers and fallbacks, on a paused clock and with scripted endpoints in place of sockets.

mod outage;

use std::{
    collections::VecDeque,
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use parking_lot::Mutex;
use sagamesh_net::{
    body::Body,
    drain::Drain,
    memory::Memory,
    pool::{EndpointRequest, SendError, Sending},
    tls::Credentials,
};
use sagamesh_wire::{
    Backoff, BreakerRule, BudgetRule, BulkheadRule, Destination, Endpoint, Fallback, Headers, Policy, Protocol,
    RetryRule, Rules, ServiceName, ServicePort, StoredResponse, Target, grpc, headers,
};
use tokio::time::{Instant, sleep, timeout};
use tower::Service;

use super::{Connector, Outbound};
use crate::link::{Configuration, Link};

#[derive(Clone, Copy)]
enum Act {
    Respond(u16),
    /// 503, with this `Retry-After`.
    Decline(&'static str),
    RespondAfter(Duration),
    RefuseConnection,
}
use Act::*;

const HOUR: Duration = Duration::from_hours(1);
const SECOND: Duration = Duration::from_secs(1);

/// What the endpoint does with each attempt. The last act repeats.
#[derive(Clone, Default)]
struct Script {
    acts: Arc<Mutex<VecDeque<Act>>>,
    attempts: Arc<Mutex<Vec<Instant>>>,
    /// What each attempt was told of a gRPC caller's deadline.
    timeouts: Arc<Mutex<Vec<Duration>>>,
}

impl<'a> Service<EndpointRequest<'a>> for Script {
    type Response = Response<Body>;
    type Error = SendError;
    type Future = Sending<'a>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: EndpointRequest<'a>) -> Sending<'a> {
        self.attempts.lock().push(Instant::now());
        self.timeouts.lock().extend(grpc::timeout(&request.outgoing.head.headers));
        let mut acts = self.acts.lock();
        let act = if acts.len() > 1 { acts.pop_front().unwrap() } else { acts[0] };
        *request.sent = !matches!(act, RefuseConnection);
        Box::pin(async move {
            let response = match act {
                Respond(status) => Response::builder().status(status),
                Decline(seconds) => Response::builder().status(503).header("retry-after", seconds),
                RespondAfter(pause) => {
                    sleep(pause).await;
                    Response::builder()
                }
                RefuseConnection => return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
            };
            Ok(response.body(Body::empty()).unwrap())
        })
    }
}

/// A caller's sidecar, and a Service of one endpoint.
struct Caller {
    outbound: Arc<Outbound>,
    script: Script,
}

impl Caller {
    fn new(rules: Rules, acts: &[Act]) -> Self {
        let script = Script::default();
        script.acts.lock().extend(acts);
        let (credentials, endpoint) = (Credentials::generate().unwrap().into(), script.clone());
        let link =
            Link::with_connector(Connector { credentials, service: Box::new(move |_, _| Box::new(endpoint.clone())) });
        let port = ServicePort { service: ServiceName::new("shop", "svc"), port: 80 };
        let endpoints = vec![Endpoint { address: ([127, 0, 0, 1], 1).into(), pod: None, sidecar: None }];
        let policy = Policy { routes: Vec::new(), otherwise: rules };
        let destination = Destination::new(port, Protocol::Http, endpoints, Some(policy.into()));
        link.restore(Configuration {
            served: [].into(),
            destinations: vec![(Target::new("svc", 80), destination.into())],
        });
        Self { outbound: Outbound::new(link, Memory::default(), Drain::default()), script }
    }

    /// The status, with the code of the error or the kind of the fallback.
    async fn call(&self, method: &str) -> String {
        let watched = self.outbound.link.watch(&Target::new("svc", 80)).await;
        let response =
            self.outbound.send(&watched, Request::builder().method(method).body(Body::empty()).unwrap()).await;
        let marks = [headers::ERROR, headers::FALLBACK].map(|name| response.headers().get(name).cloned());
        marks
            .iter()
            .flatten()
            .fold(response.status().as_u16().to_string(), |text, mark| text + " " + mark.to_str().unwrap())
    }

    fn attempts(&self) -> usize {
        self.script.attempts.lock().len()
    }

    /// The milliseconds between each attempt and the next.
    fn waits(&self) -> Vec<u128> {
        self.script.attempts.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
    }
}

fn retry(attempts: u32) -> RetryRule {
    let budget = BudgetRule { percent: 20, min_per_second: 10 };
    RetryRule {
        scope: 0,
        attempts,
        per_try_timeout: None,
        statuses: vec![503],
        backoff: Backoff::from_millis(1000, 4000),
        budget,
    }
}

fn retrying(rule: RetryRule) -> Rules {
    Rules { retry: Some(rule), ..Rules::NONE }
}

fn breaking() -> Rules {
    let rule = BreakerRule {
        scope: 0,
        consecutive_failures: 2,
        failure_rate: 100,
        slow_call: None,
        window: 10 * SECOND,
        minimum_calls: 100,
        open_for: HOUR,
        probes: 1,
    };
    Rules { breaker: Some(rule), ..Rules::NONE }
}

fn fixed_response() -> Option<Fallback> {
    Some(Fallback::Respond(StoredResponse {
        status: 200,
        headers: Headers::default(),
        body: "".into(),
        trailers: None,
    }))
}

#[tokio::test(start_paused = true)]
async fn the_wait_between_retries_doubles_up_to_its_maximum_less_jitter() {
    let caller = Caller::new(retrying(retry(5)), &[Respond(503)]);
    assert_eq!((caller.call("GET").await.as_str(), caller.attempts()), ("503", 5));
    for (wait, longest) in caller.waits().into_iter().zip([1000, 2000, 4000, 4000]) {
        assert!((longest / 2..=longest + 1).contains(&wait), "{:?}", caller.waits());
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_waited_for_unless_it_is_longer_than_the_policy_allows() {
    let caller = Caller::new(retrying(retry(5)), &[Decline("3"), Decline("2.0"), Decline("5")]);
    assert_eq!((caller.call("GET").await.as_str(), caller.waits()), ("503", vec![3000, 2000]));
}

#[tokio::test(start_paused = true)]
async fn a_post_is_retried_only_while_it_was_never_sent() {
    let caller = Caller::new(retrying(retry(5)), &[RefuseConnection, Respond(503), Respond(200)]);
    assert_eq!((caller.call("POST").await.as_str(), caller.attempts()), ("503", 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_attempt_is_given_up_for_the_next_and_the_timeout_bounds_them_all() {
    let rules =
        Rules { timeout: Some(25 * SECOND), ..retrying(RetryRule { per_try_timeout: Some(10 * SECOND), ..retry(9) }) };
    let (caller, began) = (Caller::new(rules, &[RespondAfter(HOUR)]), Instant::now());
    assert_eq!(caller.call("GET").await, "504 timeout");
    assert_eq!((caller.attempts(), began.elapsed().as_secs()), (3, 25));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_resend_does_not_hide_that_the_first_attempt_may_have_acted() {
    let rules = retrying(RetryRule { per_try_timeout: Some(SECOND), ..retry(2) });
    assert_eq!(Caller::new(rules, &[RespondAfter(HOUR), Respond(404)]).call("DELETE").await, "502 upstream-failed");
}

#[tokio::test(start_paused = true)]
async fn the_budget_keeps_retries_to_a_share_of_the_calls() {
    let rule = RetryRule { budget: BudgetRule { percent: 20, min_per_second: 0 }, ..retry(3) };
    let calls = Arc::new(Caller::new(retrying(rule), &[Respond(503)]));
    let mut all = tokio::task::JoinSet::new();
    for caller in std::iter::repeat_n(calls.clone(), 100) {
        all.spawn(async move { caller.call("GET").await });
    }
    all.join_all().await;
    assert_eq!(calls.attempts(), 120);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_sends_nothing_until_its_time_is_up_and_then_a_probe_decides() {
    let caller = Caller::new(breaking(), &[Respond(500), Respond(500), Respond(500), Respond(200)]);
    assert_eq!([caller.call("GET").await, caller.call("GET").await], ["500", "500"]);
    sleep(HOUR - SECOND).await;
    assert_eq!((caller.call("GET").await.as_str(), caller.attempts()), ("503 circuit-open", 2));
    sleep(SECOND).await;
    assert_eq!([caller.call("GET").await, caller.call("GET").await], ["500", "503 circuit-open"]);
    sleep(HOUR).await;
    assert_eq!([caller.call("GET").await, caller.call("GET").await], ["200", "200"]);
}

#[tokio::test(start_paused = true)]
async fn the_wait_at_a_bulkhead_counts_against_the_timeout_and_its_queue_has_a_bound() {
    let bulkhead = Some(BulkheadRule { scope: 0, max_concurrent: 1, max_waiting: 1 });
    let caller =
        Caller::new(Rules { bulkhead, timeout: Some(10 * SECOND), ..Rules::NONE }, &[RespondAfter(6 * SECOND)]);
    let (first, second, third) = tokio::join!(caller.call("GET"), caller.call("GET"), caller.call("GET"));
    assert_eq!(
        ([first, second, third], caller.waits()),
        (["200", "504 timeout", "503 overloaded"].map(String::from), vec![6000])
    );
}

#[tokio::test(start_paused = true)]
async fn a_fixed_response_replaces_only_a_failure_that_hides_no_effect() {
    let caller = Caller::new(Rules { fallback: fixed_response(), ..breaking() }, &[Respond(500)]);
    assert_eq!([caller.call("POST").await, caller.call("GET").await], ["500", "200 respond"]);
    assert_eq!((caller.call("POST").await.as_str(), caller.attempts()), ("200 respond", 2));
}

#[tokio::test(start_paused = true)]
async fn the_last_good_response_is_served_until_it_is_too_old() {
    let rules = Rules { fallback: Some(Fallback::LastGood { max_age: HOUR }), ..Rules::NONE };
    let caller = Caller::new(rules, &[Respond(200), Respond(500)]);
    assert_eq!(caller.call("GET").await, "200");
    sleep(HOUR - SECOND).await;
    assert_eq!(caller.call("GET").await, "200 lastGood");
    sleep(2 * SECOND).await;
    assert_eq!(caller.call("GET").await, "500");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_of_a_newer_version_is_no_fallback() {
    let fallback = serde_json::from_str(r#"{"Hedge": {"after": 1}}"#).unwrap();
    assert_eq!(Caller::new(Rules { fallback, ..Rules::NONE }, &[Respond(500)]).call("GET").await, "500");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_hangs_opens_its_breaker_though_its_callers_give_up_first() {
    let give_up = async |caller: &Caller, after| {
        for _ in 0..2 {
            assert!(timeout(after, caller.call("GET")).await.is_err());
        }
    };
    let caller = Caller::new(breaking(), &[RespondAfter(3 * SECOND), RespondAfter(HOUR)]);
    assert_eq!(caller.call("GET").await, "200");
    // Impatience, since a response takes longer than that.
    give_up(&caller, 2 * SECOND).await;
    give_up(&caller, 7 * SECOND).await;
    assert_eq!((caller.call("GET").await.as_str(), caller.attempts()), ("503 circuit-open", 5));
}

#[tokio::test(start_paused = true)]
async fn long_polls_that_are_given_up_open_nothing_while_other_calls_get_responses() {
    let caller = Caller::new(breaking(), &[RespondAfter(HOUR), RespondAfter(HOUR), Respond(200)]);
    let poll = async || timeout(30 * SECOND, caller.call("GET")).await.is_err();
    let other = async {
        sleep(SECOND).await;
        caller.call("GET").await
    };
    assert_eq!(tokio::join!(poll(), poll(), other), (true, true, "200".into()));
    assert_eq!(caller.call("GET").await, "200");
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_told_what_is_left_of_a_grpc_deadline_and_none_comes_after_it() {
    let rule = RetryRule { per_try_timeout: Some(SECOND), backoff: Backoff::from_millis(1, 1), ..retry(9) };
    let caller = Caller::new(Rules { idempotent: Some(true), ..retrying(rule) }, &[RespondAfter(HOUR)]);
    let request = Request::post("/").header("content-type", "application/grpc").header("grpc-timeout", "4S");
    let watched = caller.outbound.link.watch(&Target::new("svc", 80)).await;
    caller.outbound.send(&watched, request.body(Body::empty()).unwrap()).await;
    let told = Vec::from_iter(caller.script.timeouts.lock().iter().map(|left| left.as_secs_f64().round()));
    assert_eq!(told, [4.0, 3.0, 2.0, 1.0]);
}
