//! One call under its policy: the key, the bulkhead, the timeout and the retries.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response};
use sagamesh_net::{body::Body, http::key, pool::Outgoing, rejection::Rejection};
use sagamesh_wire::{Code, Digest, Keys, RetryRule, Rules, grpc, headers, status};
use tokio::time::{Instant, timeout_at};

use super::{Outbound, Upstream, View, Want, dialled::Prefer, may_have_had_effect, operator_is_away};
use crate::link::{Link, Outage};

/// For an endpoint that may be gone, when there is another place to try.
const SHORT_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) type CallResult = Result<Response<Body>, Rejection>;

/// In the extensions of a gRPC request, so that a fallback is told of the time that is left too. Only the caller enforces
/// it: as a timeout of ours, a short one would count against the endpoint.
#[derive(Clone, Copy)]
struct CallersDeadline(Instant);

pub(super) struct Call<'a> {
    pub outgoing: &'a mut Outgoing,
    pub rules: &'a Rules,
    /// Set when the receiving sidecar will deduplicate the call.
    pub key: Option<Digest>,
    /// Whether any attempt that failed may have had an effect.
    pub in_doubt: bool,
    /// The same of the attempts before the last.
    earlier_in_doubt: bool,
    link: &'a Link,
    upstream: &'a Upstream,
    /// The view that `rules` belongs to.
    pub view: &'a Arc<View>,
    deadline: Option<Instant>,
}

impl Outbound {
    pub(super) async fn call(&self, upstream: &Upstream, request: Request<Body>) -> Response<Body> {
        let (began, view) = (Instant::now(), upstream.view());
        let as_grpc = grpc::is_grpc(request.headers());
        let mut outgoing = Outgoing::new(request, false, &self.memory);
        if as_grpc && let Some(timeout) = grpc::timeout(&outgoing.head.headers) {
            outgoing.head.extensions.insert(CallersDeadline(began + timeout));
        }

        let outcome = match Call::new(&mut outgoing, &self.link, upstream, &view) {
            Ok(mut call) => match call.run().await {
                outcome if call.key.is_none() && call.rules.fallback.is_none() => outcome,
                outcome => self.conclude(call, outcome).await,
            },
            Err(rejection) => Err(rejection),
        };
        self.log_if_failed(&view, &outgoing.head, &outcome);
        let response = outcome.unwrap_or_else(|rejection| match rejection.code {
            Code::UpstreamFailed | Code::NoEndpoints if view.destination.is_run_api => {
                Rejection { in_doubt: rejection.in_doubt, ..operator_is_away() }.to_response(as_grpc)
            }
            _ => rejection.to_response(as_grpc),
        });
        let status = status::of(&response);
        if status >= 400
            && let Some(code) = Code::of(response.headers())
        {
            view.traffic.rejected(code);
        }
        view.traffic.responded(status, began.elapsed());
        response
    }

    /// A path may hold a user's data, so only its route is named.
    fn log_if_failed(&self, view: &View, head: &http::request::Parts, outcome: &CallResult) {
        let has_failed = outcome.as_ref().ok().is_none_or(|response| status::of(response) >= 500);
        let Some(unlogged) = has_failed.then(|| view.traffic.failure_lines.admit()).flatten() else { return };
        let cause = match outcome {
            Ok(response) => match Code::of(response.headers()) {
                Some(code) => format!("{}, from the callee's sidecar", code.name()),
                None => format!("answered {}", status::of(response)),
            },
            Err(rejection) => format!("{}: {}", rejection.code.name(), rejection.detail),
        };
        let policy = view.destination.policy.as_ref();
        let route = policy.and_then(|policy| policy.route_of(policy.rules(&head.method, head.uri.path())));
        let route = route.map_or_else(|| head.method.to_string(), ToString::to_string);
        let (caller, service) =
            (self.link.credentials.identity().map(|own| own.to_string()), &view.destination.port.service);
        tracing::warn!(caller, %service, route, cause, unlogged, "a call failed");
    }
}

impl<'a> Call<'a> {
    pub fn new(
        outgoing: &'a mut Outgoing,
        link: &'a Link,
        upstream: &'a Upstream,
        view: &'a Arc<View>,
    ) -> Result<Self, Rejection> {
        let head = &mut outgoing.head;
        let rules = view.rules(&head.method, head.uri.path());
        let mut key = None;
        if let Some(rule) = rules.idempotency.as_ref().filter(|_| key::applies_to(&head.method)) {
            // A keyed request is read whole before it is delivered, which would stall a stream, or refuse an upload.
            let fits = outgoing.body.length().is_some_and(|length| length <= key::MAX_BODY as u64);
            if rule.keys == Keys::Generate && fits && !grpc::is_grpc(&head.headers) {
                let generate = || HeaderValue::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII");
                head.headers.entry(headers::IDEMPOTENCY_KEY).or_insert_with(generate);
            }
            // With no pod ready there is no telling yet, and the safe guess is that the ledger may know the key.
            key = key::scoped(&head.headers, rule)?.filter(|_| view.has_ledger() || view.peers.is_empty());
        }
        if key.is_some() {
            head.headers.insert(headers::DEDUPLICATE, HeaderValue::from_static("true"));
        }
        if key.is_some() || rules.is_idempotent(&head.method) {
            outgoing.allow_resending();
        } else if view.failovers(link.outage()) > 1 || rules.retry.is_some() || rules.fallback.is_some() {
            // A receiving sidecar may read the body and then find that it cannot deliver it.
            outgoing.body.keep();
        }
        outgoing.is_counted = rules.retry.is_some();
        let deadline = rules.timeout.map(|timeout| Instant::now() + timeout);
        Ok(Self { outgoing, rules, key, in_doubt: false, earlier_in_doubt: false, link, upstream, view, deadline })
    }

    pub async fn run(&mut self) -> CallResult {
        let entering = self.view.enter(self.rules);
        let permit = match self.deadline.filter(|_| self.rules.bulkhead.is_some()) {
            Some(deadline) => timeout_at(deadline, entering)
                .await
                .map_err(|_| Rejection::new(Code::Timeout, "the call spent its timeout waiting at the bulkhead"))??,
            None => entering.await?,
        };
        let mut outcome = self.attempts().await;
        match &mut outcome {
            Ok(response) if self.earlier_in_doubt && status::hides_doubt(&self.outgoing.head.method, response) => {
                return Err(Rejection::after_doubt(status::of(response)));
            }
            Ok(response) => {
                if self.in_doubt {
                    response.headers_mut().remove(headers::EFFECT);
                }
                permit.into_iter().for_each(|permit| response.body_mut().hold(Arc::new(permit)));
            }
            Err(rejection) => rejection.in_doubt |= self.in_doubt,
        }
        outcome
    }

    async fn attempts(&mut self) -> CallResult {
        let retry = self.rules.retry.as_ref();
        if let Some(retry) = retry {
            self.view.limits.budgets[retry.scope].lock().deposit(Instant::now());
        }
        let mut tried: Vec<SocketAddr> = Vec::new();
        let (mut attempts, mut failovers) = (1, 1);
        let mut last = None;
        loop {
            // Later attempts see the endpoints of their own time, as long as the policy is the same.
            let newer = last.is_some().then(|| self.upstream.view());
            let view =
                newer.as_ref().filter(|latest| Arc::ptr_eq(&latest.limits, &self.view.limits)).unwrap_or(self.view);
            let (outage, prefer) = (self.outage(), self.outgoing.head.extensions.get().map(|Prefer(pod)| *pod));
            let attempt =
                match view.pick(self.rules, Want { avoid: &tried, sidecar: self.key.is_some(), prefer, outage }) {
                    Ok(attempt) => attempt,
                    Err(rejection) => return last.unwrap_or(Err(rejection)),
                };
            drop(last.take());
            let address = attempt.endpoint().address;
            let per_try = retry.and_then(|retry| retry.per_try_timeout).map(|timeout| Instant::now() + timeout);
            let deadline = self.deadline.into_iter().chain(per_try).min();
            let has_alternative = outage.is_some() && failovers < view.failovers(outage);
            self.outgoing.connect_timeout = has_alternative.then(|| {
                deadline.map_or(SHORT_CONNECT_TIMEOUT, |end| SHORT_CONNECT_TIMEOUT.min((end - Instant::now()) / 2))
            });
            if let Some(end) = self.callers_deadline() {
                grpc::set_timeout(&mut self.outgoing.head.headers, end - Instant::now());
            }
            let outcome = attempt.send(self.outgoing, deadline).await;
            if outcome.as_ref().is_ok_and(|response| status::of(response) < 400) {
                return outcome;
            }
            self.earlier_in_doubt = self.in_doubt;
            self.in_doubt |= may_have_had_effect(&outcome, self.rules);
            let Some(failure) = RetryableFailure::of(&outcome, self.rules).filter(|_| self.outgoing.body.is_whole())
            else {
                return outcome;
            };
            tried.push(address);
            if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return outcome;
            }
            if failure == RetryableFailure::Unsent && failovers < view.failovers(outage) {
                failovers += 1;
            } else if let Some(wait) = retry.and_then(|retry| self.wait_to_retry(retry, attempts, failure)) {
                attempts += 1;
                tokio::time::sleep(wait).await;
                if !self.outgoing.body.is_whole() {
                    return outcome;
                }
            } else {
                return outcome;
            }
            last = Some(outcome);
        }
    }

    fn callers_deadline(&self) -> Option<Instant> {
        self.outgoing.head.extensions.get().map(|CallersDeadline(end)| *end)
    }

    /// The operator's outage, unless this call is of no use without a sidecar at both ends.
    fn outage(&self) -> Option<Outage> {
        let head = &self.outgoing.head;
        self.link
            .outage()
            .filter(|_| self.key.is_none() && !self.view.call_needs_identity(&head.method, head.uri.path()))
    }

    /// `None` when there is to be no retry.
    fn wait_to_retry(&self, retry: &RetryRule, attempts: u32, failure: RetryableFailure) -> Option<Duration> {
        let asked = match failure {
            RetryableFailure::Unsent => None,
            RetryableFailure::Sent { retry_after } if self.outgoing.resendable => retry_after,
            RetryableFailure::Sent { .. } => return None,
        };
        let wait = retry.backoff.delay(attempts, fastrand::f64()).max(asked.unwrap_or_default());
        let now = Instant::now();
        // A service that asks for a longer pause than the policy allows gets it: the caller is told, and decides.
        let is_too_late = self.deadline.into_iter().chain(self.callers_deadline()).any(|end| now + wait >= end);
        if attempts >= retry.attempts || wait > retry.backoff.max || is_too_late {
            return None;
        }
        let granted = self.view.limits.budgets[retry.scope].lock().withdraw(retry.budget, now);
        self.view.traffic.retry(granted);
        granted.then_some(wait)
    }
}

/// An outcome that another attempt might improve on.
#[derive(Clone, Copy, PartialEq)]
enum RetryableFailure {
    Unsent,
    Sent { retry_after: Option<Duration> },
}

impl RetryableFailure {
    fn of(outcome: &CallResult, rules: &Rules) -> Option<Self> {
        let code =
            outcome.as_ref().map_or_else(|rejection| Some(rejection.code), |response| Code::of(response.headers()));
        match (code, outcome) {
            (Some(Code::UpstreamFailed | Code::Timeout | Code::Overloaded), _) => {
                Some(if may_have_had_effect(outcome, rules) { Self::Sent { retry_after: None } } else { Self::Unsent })
            }
            (Some(Code::LedgerUnavailable | Code::InProgress), _) => Some(Self::Sent { retry_after: None }),
            (None, Ok(response)) if !response.headers().contains_key(headers::REPLAYED) => {
                let listed = match response.headers().get(grpc::STATUS) {
                    Some(status) => status == "14",
                    None => rules.retry.as_ref()?.statuses.contains(&response.status().as_u16()),
                };
                listed.then(|| Self::Sent { retry_after: status::retry_after(response.headers()) })
            }
            _ => None,
        }
    }
}
