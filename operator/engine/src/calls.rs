//! Carrying out a run's effects, through the sidecar's outbound library.

mod request;
mod sending;

use std::{sync::Arc, time::Duration};

use sagamesh_crds::saga::{self, Plan, Rendered};
use sagamesh_sidecar::{
    backoff::Backoff,
    body::Body,
    link::Link,
    memory::Memory,
    outbound::{Attempt, Want},
    pool::{Outgoing, Pool},
    wire::{Caller, EntryId, EntryKey, Protocol, ServiceName, Target},
};
use sagamesh_store::RunName;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use crate::{
    Engine, Surroundings,
    egress::{Egress, Outside},
    ledger::entry::Reading,
    metrics,
    run::{CallId, Effect, Input, Placement, Reply, Start},
};

/// Between tries for an endpoint, or for the ledger.
const POLL: Backoff = Backoff::from_millis(10, 250);

pub struct Calls {
    link: Arc<Link>,
    surroundings: Arc<dyn Surroundings>,
    outside: Outside,
    /// The backlog bounds the engine's memory, and an answer is never dropped for want of it.
    memory: Memory,
}

impl Calls {
    pub fn new(link: Arc<Link>, surroundings: Arc<dyn Surroundings>, egress: Egress) -> Self {
        Self { link, surroundings, outside: Outside::new(egress), memory: Memory::new(usize::MAX) }
    }
}

/// One effect of one call.
pub struct Job {
    pub engine: Arc<Engine>,
    pub name: Arc<RunName>,
    pub plan: Arc<Plan>,
    pub start: Arc<Start>,
    pub call: CallId,
    pub key: String,
    pub is_probe: bool,
}

/// A request with its endpoint, ready to go.
pub struct Placed {
    pub request: Rendered,
    pub placement: Placement,
    job: Job,
    outgoing: Outgoing,
    way: Way,
    timeout: Duration,
    secrets: Vec<String>,
    /// The id of its span, if that is exported.
    span: Option<String>,
}

enum Way {
    Outside(Arc<Pool>),
    Mesh { attempt: Attempt, declined_statuses: Vec<u16>, permit: Option<OwnedSemaphorePermit> },
}

impl Job {
    pub async fn place(self, request: Rendered, needs_sidecar: bool) -> Result<Placed, String> {
        let plan = self.plan.clone();
        let spec = self.call.spec(&plan).ok_or("the step has no such call")?;
        self.place_as(spec, request, needs_sidecar).await
    }

    async fn place_as(self, spec: &saga::Call, request: Rendered, needs_sidecar: bool) -> Result<Placed, String> {
        let (mut http, secrets) = self.build(spec, &request).await?;
        let needs_sidecar = needs_sidecar || self.start.errand.as_ref().is_some_and(|errand| errand.key.is_some());
        let calls = &self.engine.calls;
        let (way, placement) = match calls.outside.pool(&spec.url.origin) {
            Some(_) if needs_sidecar => return Err("the key has been to a sidecar, and this host has none".into()),
            Some(pool) => (Way::Outside(pool), Placement::default()),
            None => self.find_endpoint(spec, &mut http, needs_sidecar).await?,
        };
        let span = self.start.propagate(http.headers_mut(), self.engine.exporter.is_some());
        // The run itself decides on every resend, since it must know of every delivery.
        let outgoing = Outgoing::new(http, false, &calls.memory);
        Ok(Placed { request, placement, outgoing, way, timeout: spec.timeout, secrets, span, job: self })
    }

    /// An open breaker, a full bulkhead or a Service without pods is waited out, within the call's timeout.
    async fn find_endpoint(
        &self,
        spec: &saga::Call,
        request: &mut http::Request<Body>,
        needs_sidecar: bool,
    ) -> Result<(Way, Placement), String> {
        let (origin, link) = (&spec.url.origin, &self.engine.calls.link);
        let unknown =
            || format!("{} is neither a Service with that port nor a host in egress.allow", origin.authority());
        let (name, namespace) = origin.service().ok_or_else(unknown)?;
        let target =
            Target::new(&ServiceName::new(namespace.unwrap_or(&self.name.namespace), name).host(), origin.port);
        let deadline = Instant::now() + spec.timeout;
        let mut tries = 0;
        loop {
            let subscription = link.subscribe(&target).await;
            let refusal = match subscription.upstream().map(|upstream| upstream.view()) {
                None if subscription.is_resolved() => return Err(unknown()),
                None => format!("{} is not resolved yet", origin.authority()),
                Some(view) => {
                    let rules = view.rules(request.method(), request.uri().path());
                    let is_http = view.destination.protocol == Protocol::Http;
                    let ledgered = request.method() != http::Method::GET && view.has_ledger();
                    let entering = timeout_at(deadline, view.enter(rules)).await.map_err(|_| "the bulkhead is full")?;
                    match entering
                        .and_then(|permit| Ok((view.pick(rules, Want { avoid: &[], sidecar: ledgered })?, permit)))
                    {
                        Ok(_) if needs_sidecar && !ledgered => {
                            "the key has been to a sidecar, and no ready pod has one".into()
                        }
                        Ok((attempt, permit)) => {
                            if is_http && attempt.endpoint().sidecar.is_some() {
                                self.address_sidecar(spec, request, ledgered)?;
                            }
                            let ledger = ledgered.then(|| view.destination.port.service.clone());
                            let placement = Placement { ledger, pod: attempt.endpoint().pod.clone() };
                            let declined_statuses = rules.declined_statuses().to_vec();
                            return Ok((Way::Mesh { attempt, declined_statuses, permit }, placement));
                        }
                        Err(rejection) => rejection.detail,
                    }
                }
            };
            tries += 1;
            timeout_at(deadline, POLL.sleep(tries)).await.map_err(|_| refusal)?;
        }
    }

    fn entry(&self, service: ServiceName) -> EntryId {
        let callers = self.start.errand.as_ref().and_then(|errand| {
            Some(EntryKey::Client { caller: Caller::Known(errand.caller.clone()), key: errand.key.as_ref()?.0.clone() })
        });
        EntryId { service, key: callers.unwrap_or_else(|| EntryKey::Saga(self.key.clone())) }
    }

    pub async fn seek_evidence(self, effect: Effect) -> Input {
        match effect {
            Effect::Investigate { ledger, pods } => {
                // Asked first: a pod that had ended before the ledger was read can add nothing to it.
                let has_ended = |pod: &Option<String>| {
                    pod.as_ref().is_some_and(|it| self.engine.calls.surroundings.pod_has_ended(it))
                };
                let pods_ended = pods.iter().all(has_ended);
                let reading = match ledger {
                    Some(service) => self.close(service).await,
                    None => Reading::default(),
                };
                Input::Investigated { reading, pods_ended }
            }
            Effect::Probe { request, quiet } => {
                Input::Probed { reply: self.probe(request).await.unwrap_or_else(Reply::NotDelivered), quiet }
            }
            Effect::Place { .. } => unreachable!("the driver places calls itself"),
        }
    }

    async fn close(&self, service: ServiceName) -> Reading {
        let (entry, ledger) = (self.entry(service), &self.engine.ledger);
        let mut failures = 0;
        loop {
            let reading = match entry.key {
                EntryKey::Saga(_) => ledger.close(&entry, &self.name).await,
                // The key is its caller's, who may still repeat it, and the answer is for the caller alone.
                EntryKey::Client { .. } => ledger.read(&entry).await.map(|reading| Reading { answer: None, ..reading }),
            };
            match reading {
                Ok(reading) => return reading,
                Err(error) => metrics::store_failed(&error),
            }
            failures += 1;
            POLL.sleep(failures).await;
        }
    }

    async fn probe(self, request: Rendered) -> Result<Reply, String> {
        let plan = self.plan.clone();
        let spec = plan.steps[self.call.step].probe.as_ref().ok_or("the step has no probe")?;
        Ok(Self { is_probe: true, ..self }.place_as(spec, request, false).await?.send().await)
    }
}
