//! Sending a call that has been placed, and reading its answer.

use std::time::Duration;

use sagamesh_net::{
    body::{Buffered, Shortfall},
    pool::Outgoing,
    rejection::Rejection,
};
use sagamesh_wire::{Answer, ClaimId, Code, Ending, headers, status};
use tokio::time::{Instant, timeout_at};

use super::{Carriage, Job, Placed, Way};
use crate::{
    egress::Outside,
    metrics, millis,
    run::{Placement, Reply, Response},
    trace::Span,
};

fn timed_out(timeout: Duration) -> Reply {
    Reply::TimedOut(format!("no answer within {}", sagamesh_crds::Duration(timeout)))
}

impl Placed {
    pub async fn send(self) -> Reply {
        let Self { job, request, carriage, timeout, placement, span } = self;
        let began = Instant::now();
        let reply = match carriage {
            Carriage::Http { way, outgoing, secrets } => {
                job.exchange(way, &outgoing, timeout, &secrets, placement).await
            }
            Carriage::Event { topic, kind, trace } => {
                let publishing = timeout_at(began + timeout, Box::pin(job.publish(&topic, &kind, &request, &trace)));
                publishing.await.unwrap_or_else(|_| timed_out(timeout))
            }
            Carriage::Run { saga, plan } => job.start_run(&saga, &plan, &request).await,
        };
        job.report(span, &reply, began.elapsed());
        reply
    }
}

impl Job {
    fn report(&self, span: Option<String>, reply: &Reply, took: Duration) {
        let step = &self.plan.steps[self.call.step];
        let (direction, spec) = if self.is_probe {
            ("probe", step.probe.as_ref())
        } else {
            (self.call.direction(), self.call.spec(&self.plan))
        };
        metrics::attempted(&self.name, &step.name, direction, took);
        if let (Some(exporter), Some(id), Some(spec)) = (&self.engine.exporter, span, spec) {
            let answer = match reply {
                Reply::Answer { response, .. } => Ok(response.status),
                Reply::NotDelivered(why) | Reply::Lost(why) | Reply::Spent(why) | Reply::TimedOut(why) => Err(&**why),
            };
            exporter.export(Span::of_attempt(
                format!("{direction} {}", step.name),
                &self.start,
                id,
                spec,
                took,
                answer,
            ));
        }
    }

    async fn exchange(
        &self,
        way: Way,
        outgoing: &Outgoing,
        timeout: Duration,
        secrets: &[String],
        placement: Placement,
    ) -> Reply {
        let deadline = Instant::now() + timeout;
        let (result, declined_statuses, _permit) = match way {
            Way::Mesh { attempt, declined_statuses, permit } => {
                (attempt.send(outgoing, Some(deadline)).await, declined_statuses, permit)
            }
            Way::Outside(pool) => (Box::pin(Outside::send(&pool, outgoing, deadline)).await, Vec::new(), None),
        };

        let (head, body) = match result {
            Ok(response) => response.into_parts(),
            Err(Rejection { in_doubt: false, detail, .. }) => return Reply::NotDelivered(detail),
            Err(Rejection { code: Code::Timeout, .. }) => return timed_out(timeout),
            Err(Rejection { detail, .. }) => return Reply::Lost(detail),
        };
        let mut lease = self.engine.calls.memory.lease();
        let body = match timeout_at(deadline, Buffered::read(body, Answer::MAX_BODY, &mut lease)).await {
            Ok(Ok(whole)) => Some(whole.data),
            Ok(Err(Shortfall::TooLarge(_) | Shortfall::NoMemory(_))) => None,
            Ok(Err(Shortfall::Broken(error))) => return Reply::Lost(format!("the answer broke off: {error}")),
            Err(_) => return timed_out(timeout),
        };
        let (status, is_whole) = (head.status.as_u16(), body.is_some());
        let mut answer =
            Answer { status, headers: (&head.headers).into(), body: body.unwrap_or_default(), trailers: None };
        if let Some(code) = head.headers.get(headers::ERROR) {
            let problem = Response::from(&answer).body;
            let why = problem
                .get("detail")
                .and_then(|detail| detail.as_scalar())
                .or(code.to_str().ok())
                .unwrap_or_default()
                .into();
            return match Code::of(&head.headers) {
                _ if head.headers.contains_key(headers::EFFECT) => Reply::NotDelivered(why),
                Some(Code::OutcomeUnknown | Code::Closed | Code::AnswerNotStored) => Reply::Spent(why),
                _ => Reply::Lost(why),
            };
        }
        answer.redact(secrets);
        let declines = status::declines(status, &head.headers, &declined_statuses);

        let claim = head.headers.get(headers::CLAIM).and_then(|id| id.to_str().ok()?.parse().ok()).map(ClaimId);
        if let Some((claim, service)) = claim.zip(placement.ledger).filter(|_| self.start.errand.is_none()) {
            // The sidecar could not reach the ledger. Should it die before it can, the answer is on record
            // all the same.
            let ending = if declines {
                Ending::Released
            } else {
                Ending::Answered {
                    status: status::for_ledger(status, &head.headers),
                    answer: is_whole.then(|| answer.clone()),
                }
            };
            drop(Box::pin(self.engine.ledger.record(&self.entry(service), claim, ending, Duration::ZERO)).await);
        }
        let response = if self.start.errand.is_some() { Response::bare(status) } else { Response::from(&answer) };
        Reply::Answer { response, declines, retry_after: status::retry_after(&head.headers).map(millis) }
    }
}
