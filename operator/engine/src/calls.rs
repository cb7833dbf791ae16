//! Carrying out a run's effects, through the sidecar's outbound library.

mod internal;
mod request;
mod sending;

use std::{sync::Arc, time::Duration};

use sagamesh_crds::{
    saga::{self, Plan, Recipient, Rendered},
    template::Origin,
};
use sagamesh_net::{
    backoff::BackoffExt,
    body::Body,
    dial::{Dial, Stream},
    memory::Memory,
    pool::{Outgoing, Pool},
};
use sagamesh_sidecar::{
    link::Link,
    outbound::{Attempt, Want},
};
use sagamesh_store::{ProbeName, RunName};
use sagamesh_wire::{Backoff, Caller, EntryId, EntryKey, Protocol, Rules, ServiceName, Target};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use crate::{
    Engine, Surroundings,
    egress::{Egress, Outside},
    ledger::entry::Reading,
    metrics, probes,
    run::{CallId, Effect, Input, Placement, Reply, Start},
};

/// Between tries for an endpoint, or for the ledger.
const POLL: Backoff = Backoff::from_millis(10, 250);

pub struct Calls {
    link: Arc<Link>,
    pub surroundings: Arc<dyn Surroundings>,
    outside: Outside,
    /// The backlog bounds the engine's memory, and an answer is never dropped for want of it.
    memory: Memory,
}

impl Calls {
    pub fn new(link: Arc<Link>, surroundings: Arc<dyn Surroundings>, egress: Egress) -> Self {
        Self { link, surroundings, outside: Outside::new(egress), memory: Memory::new(usize::MAX) }
    }

    /// A connection for another protocol than HTTP, to any place that a step could call.
    pub async fn tunnel(&self, namespace: &str, origin: Origin) -> Result<Stream, String> {
        let failed = |error: &dyn std::fmt::Display| format!("cannot connect to {}: {error}", origin.authority());
        if let Some(connected) = self.outside.connect(&origin).await {
            return connected.map_err(|error| failed(&error));
        }
        let upstream = self.link.subscribe(&target(namespace, &origin)?).await.upstream();
        let view = upstream.ok_or_else(|| unknown(&origin))?.view();
        let attempt = view.pick(&Rules::NONE, Want { avoid: &[], sidecar: false }).map_err(|it| failed(&it.detail))?;
        // To the engine every port is HTTP, unless it asks for bytes.
        let dial = Dial::reaching(attempt.endpoint(), &view.destination.port, Protocol::Tcp, &self.link.credentials);
        dial.connect().await.map_err(|error| failed(&error))
    }
}

fn unknown(origin: &Origin) -> String {
    format!("{} is neither a Service with that port nor a host in egress.allow", origin.authority())
}

fn target(own_namespace: &str, origin: &Origin) -> Result<Target, String> {
    let (name, namespace) = origin.service().ok_or_else(|| unknown(origin))?;
    Ok(Target::new(&ServiceName::new(namespace.unwrap_or(own_namespace), name).host(), origin.port))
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
    carriage: Carriage,
    timeout: Duration,
    /// The id of its span, if that is exported.
    span: Option<String>,
}

enum Carriage {
    Http { way: Way, outgoing: Box<Outgoing>, secrets: Vec<String> },
    Event { topic: sagamesh_crds::events::TopicRef, kind: String, trace: http::HeaderMap },
    Run { saga: String, plan: Arc<Plan> },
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
        let exports = self.engine.exporter.is_some();
        let (carriage, placement, span) = match &spec.recipient {
            Recipient::Url(url) => {
                let (mut http, secrets) = self.build(spec, &url.origin, &request).await?;
                let (way, placement) = self.find_way(spec, &url.origin, &mut http, needs_sidecar).await?;
                let span = self.start.propagate(http.headers_mut(), exports);
                // The run itself decides on every resend, since it must know of every delivery.
                let outgoing = Outgoing::new(http, false, &self.engine.calls.memory).into();
                (Carriage::Http { way, outgoing, secrets }, placement, span)
            }
            Recipient::Topic { topic, kind, .. } => {
                // Each attempt must be the same event, so it cannot name a span of its own.
                let mut trace = http::HeaderMap::new();
                self.start.propagate(&mut trace, false);
                (Carriage::Event { topic: topic.clone(), kind: kind.clone(), trace }, Placement::default(), None)
            }
            Recipient::Saga { name, .. } => {
                let plan =
                    self.engine.events.catalog().saga(&self.name.namespace, name).filter(|plan| !plan.is_tracked());
                let plan = plan.ok_or_else(|| format!("there is no Saga {name} that can be started"))?;
                (Carriage::Run { saga: name.clone(), plan }, Placement::default(), None)
            }
        };
        Ok(Placed { request, placement, carriage, timeout: spec.timeout, span, job: self })
    }

    async fn find_way(
        &self,
        spec: &saga::Call,
        origin: &Origin,
        request: &mut http::Request<Body>,
        needs_sidecar: bool,
    ) -> Result<(Way, Placement), String> {
        let needs_sidecar = needs_sidecar || self.start.errand.as_ref().is_some_and(|errand| errand.key.is_some());
        match self.engine.calls.outside.pool(origin) {
            Some(_) if needs_sidecar => Err("the key has been to a sidecar, and this host has none".into()),
            Some(pool) => Ok((Way::Outside(pool), Placement::default())),
            None => self.find_endpoint(spec, origin, request, needs_sidecar).await,
        }
    }

    /// An open breaker, a full bulkhead or a Service without pods is waited out, within the call's timeout.
    async fn find_endpoint(
        &self,
        spec: &saga::Call,
        origin: &Origin,
        request: &mut http::Request<Body>,
        needs_sidecar: bool,
    ) -> Result<(Way, Placement), String> {
        let (link, target) = (&self.engine.calls.link, target(&self.name.namespace, origin)?);
        let deadline = Instant::now() + spec.timeout;
        let mut tries = 0;
        loop {
            let subscription = link.subscribe(&target).await;
            let refusal = match subscription.upstream().map(|upstream| upstream.view()) {
                None if subscription.is_resolved() => return Err(unknown(origin)),
                None => format!("{} is not resolved yet", origin.authority()),
                Some(view) => {
                    let rules = view.rules(request.method(), request.uri().path());
                    let ledgered = request.method() != http::Method::GET && view.has_ledger();
                    let entering = timeout_at(deadline, view.enter(rules)).await.map_err(|_| "the bulkhead is full")?;
                    match entering
                        .and_then(|permit| Ok((view.pick(rules, Want { avoid: &[], sidecar: ledgered })?, permit)))
                    {
                        Ok(_) if needs_sidecar && !ledgered => {
                            "the key has been to a sidecar, and no ready pod has one".into()
                        }
                        Ok((attempt, permit)) => {
                            if attempt.endpoint().sidecar.is_some() {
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
                let trust = self.engine.probes.trust(self.probe_name()).await;
                Input::Probed { reply: self.probe(request).await.unwrap_or_else(Reply::NotDelivered), quiet, trust }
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

    pub fn probe_name(&self) -> ProbeName {
        probes::name(&self.name.namespace, &self.name.saga, &self.plan.steps[self.call.step])
    }

    pub async fn probe(self, request: Rendered) -> Result<Reply, String> {
        let plan = self.plan.clone();
        let spec = plan.steps[self.call.step].probe.as_ref().ok_or("the step has no probe")?;
        Ok(Self { is_probe: true, ..self }.place_as(spec, request, false).await?.send().await)
    }
}
