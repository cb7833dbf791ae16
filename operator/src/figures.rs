//! What changes by itself in statuses: a Saga's runs, a CircuitPolicy's open breakers, and how events are flowing.
//!
//! Two replicas would count at different moments and overwrite each other without end, so only one writes them.

use std::{sync::Arc, time::Duration};

use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams},
};
use sagamesh_crds::events::DELIVERIES;
use sagamesh_engine::{
    Census,
    events::{Status, Trouble},
};
use sagamesh_server::{Server, Topology, breakers::Reported, flows::FlowView, notices::Notice};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    conditions::{Finding, Report},
    discovery::find_services,
};

const PERIOD: Duration = Duration::from_secs(5);

/// The fields that are written here, and that other writers of a status must keep.
pub const FIELDS: [&str; 4] = ["running", "stuck", "openBreakers", "distrustedProbes"];

pub async fn publish_all(client: Client, server: Arc<Server>, reports: watch::Receiver<Arc<Vec<Report>>>) {
    loop {
        if let Err(error) = publish(&client, &server, &reports).await {
            tracing::warn!(%error, "cannot write the figures in the statuses");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn publish(client: &Client, server: &Server, reports: &watch::Receiver<Arc<Vec<Report>>>) -> anyhow::Result<()> {
    if !server.engine.store.other_replicas().await?.is_first {
        return Ok(());
    }
    let (census, Notice { breakers: mut open, flows }) = (server.engine.census().await?, server.notices().await?);
    let (topology, reports) = (server.topology(), reports.borrow().clone());
    open.retain(|it| topology.destination(&it.breaker.port).is_some_and(|destination| it.is_of(destination)));
    for report in reports.iter().filter(|report| report.findings.is_empty()) {
        if let Some(report) = of_flow(report, &flows, &census, &topology) {
            report.publish(client).await?;
        }
    }
    for report in reports.iter() {
        let (status, figures) = (&report.object.data["status"], figures(report, &census, &open));
        if figures.as_object().into_iter().flatten().any(|(field, value)| status[field] != *value) {
            let (name, patch) = (report.object.name_any(), Patch::Merge(json!({"status": figures})));
            match report.api(client).patch_status(&name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                patched => drop(patched?),
            }
        }
    }
    Ok(())
}

/// `None` until the flow has first looked.
fn of_flow(report: &Report, flows: &[Status], census: &Census, topology: &Topology) -> Option<Report> {
    let name = (report.object.namespace()?, report.object.name_any());
    let is_its =
        |it: &&Status| (&it.namespace, &it.name) == (&name.0, &name.1) && format!("{:?}", it.kind) == report.kind.kind;
    let FlowView { status, failed } = FlowView::new(flows.iter().find(is_its)?.clone(), census);
    let mut findings = vec![match &status.trouble {
        Some(Trouble { reason, message }) => Finding::new("Ready", false, reason, message),
        None => status.backlog.map(|_| Finding::new("Ready", true, "Flowing", "events are moving"))?,
    }];
    let subscription = failed.and(topology.catalog.subscriptions.get(&name));
    findings.extend(subscription.map(|it| find_services(&it.plan, &name.0, topology)));
    let oldest =
        status.backlog.filter(|&rows| rows > 0 && failed.is_none()).map(|_| format!("{}s", status.lag_seconds()));
    let fields = json!({"backlog": status.backlog, "failed": failed, "oldest": oldest});
    Some(Report { kind: report.kind.clone(), object: report.object.clone(), findings, fields })
}

fn figures(report: &Report, census: &Census, open: &[Reported]) -> Value {
    let (namespace, target) = (report.object.namespace().unwrap_or_default(), &report.object.data["spec"]["targetRef"]);
    let tally = |saga: String| census.get(&(namespace.clone(), saga)).cloned().unwrap_or_default();
    let if_any = |steps: Vec<String>| Some(steps).filter(|steps| !steps.is_empty());
    match report.kind.kind.as_str() {
        "Saga" => {
            let tally = tally(report.object.name_any());
            json!({"running": tally.running(), "stuck": tally.stuck, "distrustedProbes": if_any(tally.distrusted_probes)})
        }
        "Subscription" => {
            json!({"distrustedProbes": if_any(tally(format!("{DELIVERIES}{}", report.object.name_any())).distrusted_probes)})
        }
        "CircuitPolicy" => {
            let is_its = |it: &&Reported| {
                let port = &it.breaker.port;
                (port.service.namespace == namespace && target["name"] == port.service.name)
                    && (target["port"].is_null() || target["port"] == port.port)
            };
            json!({"openBreakers": open.iter().filter(is_its).count()})
        }
        _ => json!({}),
    }
}
