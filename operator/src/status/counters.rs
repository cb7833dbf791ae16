//! What changes by itself in statuses: a Saga's runs, a CircuitPolicy's open breakers and barriers, and how events are flowing.
//!
//! Two replicas would count at different moments and overwrite each other without end, so only the leader writes them.

use std::{sync::Arc, time::Duration};

use kube::{Client, ResourceExt};
use sagamesh_crds::{
    circuit_policy::{Barrier, BarrierStatus, CircuitPolicySpec, PolicyStatus},
    events::{Outbox, OutboxStatus, Subscription, SubscriptionStatus, deliveries_of},
    saga::SagaStatus,
};
use sagamesh_engine::RunCounts;
use sagamesh_events::{Kind, Status};
use sagamesh_server::{Server, Topology, breakers::Reported, flows::FlowView, notices::Notice};
use sagamesh_store::BarrierName;
use tokio::sync::watch;

use super::{Condition, Fields, Owner, Report, stated};
use crate::{discovery::find_services, reconcile::observed};

const PERIOD: Duration = Duration::from_secs(5);

pub async fn publish_all(client: Client, server: Arc<Server>, reports: watch::Receiver<Arc<Vec<Report>>>) {
    loop {
        if let Err(error) = publish(&client, &server, &reports).await {
            tracing::warn!(%error, "cannot count for the statuses");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// A write that fails has been logged, and is tried again in the next period.
async fn publish(
    client: &Client,
    server: &Server,
    reports: &watch::Receiver<Arc<Vec<Report>>>,
) -> sagamesh_store::Result<()> {
    if !server.store.other_replicas().await?.is_leader {
        return Ok(());
    }
    let (counts, Notice { breakers: mut open, flows, .. }) =
        (server.listings.run_counts().await?, server.notices().await?);
    let (topology, reports) = (server.topology(), reports.borrow().clone());
    open.retain(|reported| {
        topology.destination(&reported.breaker.port).is_some_and(|destination| reported.is_of(destination))
    });
    let barriers = server.barriers.statuses().await?;
    for report in reports.iter() {
        let (kind, object) = (&report.kind.kind, &report.object);
        if report.conditions.is_empty()
            && let Some(report) = of_flow(report, &flows, &counts, &topology).filter(Report::is_stale)
        {
            drop(observed(kind, object, report.publish(client)).await);
        }
        let counters = counters(report, &counts, &open, &barriers);
        if !report.is_current(Owner::Counters, &counters) {
            drop(observed(kind, object, report.apply(client, Owner::Counters, counters)).await);
        }
    }
    Ok(())
}

/// `None` until the flow has first looked.
fn of_flow(report: &Report, flows: &[Status], counts: &RunCounts, topology: &Topology) -> Option<Report> {
    let (object, namespace, name) = (report.object.clone(), report.object.namespace()?, report.object.name_any());
    let is_its =
        |flow: &&Status| flow.namespace == namespace && flow.name == name && flow.kind.name() == report.kind.kind;
    let FlowView { status, failed, .. } = FlowView::new(flows.iter().find(is_its)?.clone(), counts);
    let (backlog, mut conditions) = (status.backlog, Vec::new());
    conditions.push(match &status.error {
        Some(error) => Condition::not_ready(&error.reason, &error.message),
        None => backlog.map(|_| Condition::new("Ready", true, "Flowing", "events are moving"))?,
    });
    if status.kind == Kind::Outbox {
        conditions.extend(backlog.map(|_| match status.missing_indexes.join("; ") {
            none if none.is_empty() => {
                Condition::new("Indexed", true, "Indexed", "the table has the indexes that it needs")
            }
            missing => {
                Condition::new("Indexed", false, "IndexMissing", format!("each look scans the table; run {missing}"))
            }
        }));
        let oldest = backlog.filter(|&rows| rows > 0).map(|_| format!("{}s", status.lag_seconds()));
        return Some(Report::new::<Outbox>(
            object,
            conditions,
            OutboxStatus { backlog, oldest, ..OutboxStatus::default() },
        ));
    }
    let subscription = topology.catalog.subscriptions.get(&(namespace.clone(), name));
    conditions.extend(subscription.map(|subscription| find_services(&subscription.plan, &namespace, topology)));
    Some(Report::new::<Subscription>(
        object,
        conditions,
        SubscriptionStatus { backlog, failed, ..SubscriptionStatus::default() },
    ))
}

fn counters(
    report: &Report,
    counts: &RunCounts,
    open: &[Reported],
    barriers: &[(BarrierName, BarrierStatus)],
) -> Fields {
    let (namespace, name) = (report.object.namespace().unwrap_or_default(), report.object.name_any());
    let counts_of = |saga: String| counts.get(&(namespace.clone(), saga)).cloned().unwrap_or_default();
    let if_any = |steps: Vec<String>| Some(steps).filter(|steps| !steps.is_empty());
    match report.kind.kind.as_str() {
        "Saga" => {
            let runs = counts_of(name);
            let (running, stuck) = (Some(runs.running()), Some(runs.stuck));
            stated(SagaStatus {
                running,
                stuck,
                distrusted_probes: if_any(runs.distrusted_probes),
                ..SagaStatus::default()
            })
        }
        "Subscription" => {
            let distrusted_probes = if_any(counts_of(deliveries_of(&name)).distrusted_probes);
            stated(SubscriptionStatus { distrusted_probes, ..SubscriptionStatus::default() })
        }
        "CircuitPolicy" => {
            let target = &report.object.data["spec"]["targetRef"];
            let is_its = |reported: &&Reported| {
                let port = &reported.breaker.port;
                (port.service.namespace == namespace && target["name"] == port.service.name)
                    && (target["port"].is_null() || target["port"] == port.port)
            };
            let spec = CircuitPolicySpec::read(&report.object.data["spec"]);
            let ids = Vec::from_iter(spec.iter().flat_map(CircuitPolicySpec::barriers).map(Barrier::id));
            let own = barriers.iter().filter(|(BarrierName { service, id }, _)| {
                service.namespace == namespace && target["name"] == service.name && ids.contains(id)
            });
            stated(PolicyStatus {
                barriers: Some(Vec::from_iter(own.map(|(_, status)| status.clone()))).filter(|own| !own.is_empty()),
                open_breakers: Some(open.iter().filter(is_its).count() as i64),
                ..PolicyStatus::default()
            })
        }
        _ => Fields::new(),
    }
}
