//! The figures in statuses that change by themselves: a Saga's runs, and a CircuitPolicy's open breakers.
//!
//! Two replicas would count at different moments and overwrite each other without end, so only one writes them.

use std::{sync::Arc, time::Duration};

use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams},
};
use sagamesh_engine::Census;
use sagamesh_server::{Server, breakers::Reported};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::conditions::Report;

const PERIOD: Duration = Duration::from_secs(5);

/// The fields that are written here, and that other writers of a status must keep.
pub const FIELDS: [&str; 3] = ["running", "stuck", "openBreakers"];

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
    let (census, mut open) = (server.engine.census().await?, server.open_breakers().await?);
    let (topology, reports) = (server.topology(), reports.borrow().clone());
    open.retain(|it| topology.destination(&it.breaker.port).is_some_and(|destination| it.is_of(destination)));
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

fn figures(report: &Report, census: &Census, open: &[Reported]) -> Value {
    let (namespace, target) = (report.object.namespace().unwrap_or_default(), &report.object.data["spec"]["targetRef"]);
    match report.kind.kind.as_str() {
        "Saga" => {
            let tally = census.get(&(namespace, report.object.name_any())).cloned().unwrap_or_default();
            json!({"running": tally.running(), "stuck": tally.stuck})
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
