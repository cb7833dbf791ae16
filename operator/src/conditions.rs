//! Writing statuses, with an Event for each condition that changes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{NAME, figures};

/// The longest note that an Event takes.
const MAX_MESSAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub condition: &'static str,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Finding {
    pub fn new(condition: &'static str, holds: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self { condition, holds, reason: reason.into(), message }
    }

    fn is_bad_news(&self) -> bool {
        self.holds == matches!(self.condition, "Failed" | "Stuck")
    }
}

/// The status that a resource should have.
pub struct Report {
    pub kind: ApiResource,
    pub object: Arc<DynamicObject>,
    /// Without any, the status is left to [`figures`].
    pub findings: Vec<Finding>,
    /// The status's other fields.
    pub fields: Value,
}

impl Report {
    /// The status, and the findings that are news. `None` if it is already so.
    fn change(&self, now: jiff::Timestamp) -> Option<(Value, Vec<&Finding>)> {
        let current = &self.object.data["status"];
        let before: Vec<Condition> = serde_json::from_value(current["conditions"].clone()).unwrap_or_default();
        let mut news = Vec::new();
        let mut conditions = Vec::new();
        for finding in &self.findings {
            let status = if finding.holds { "True" } else { "False" };
            let same = before.iter().find(|old| old.type_ == finding.condition && old.status == status);
            if same.is_none_or(|old| old.reason != finding.reason) {
                news.push(finding);
            }
            conditions.push(Condition {
                type_: finding.condition.into(),
                status: status.into(),
                reason: finding.reason.clone(),
                message: finding.message.clone(),
                observed_generation: self.object.metadata.generation,
                last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
            });
        }
        let mut status = self.fields.clone();
        for figure in
            figures::FIELDS.into_iter().filter(|field| self.fields.get(field).is_none() && !current[field].is_null())
        {
            status[figure] = current[figure].clone();
        }
        status["conditions"] = json!(conditions);
        status["observedGeneration"] = json!(self.object.metadata.generation);
        status.as_object_mut()?.retain(|_, value| !value.is_null());
        (status != *current).then_some((status, news))
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &self.object.namespace().unwrap_or_default(), &self.kind)
    }

    pub async fn publish(&self, client: &Client) -> kube::Result<()> {
        let Some((status, news)) = self.change(jiff::Timestamp::now()) else { return Ok(()) };
        // Of several replicas that see the same change, the version lets one through.
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": self.object.resource_version()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
        match self.api(client).patch_status(&self.object.name_any(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(()),
            patched => patched?,
        };
        let recorder = Recorder::new(client.clone(), NAME.into());
        for finding in news {
            let type_ = if finding.is_bad_news() { EventType::Warning } else { EventType::Normal };
            let event = Event {
                type_,
                reason: finding.reason.clone(),
                note: Some(finding.message.clone()),
                action: "Reconcile".into(),
                secondary: None,
            };
            recorder.publish(&event, &self.object.object_ref(&self.kind)).await?;
        }
        Ok(())
    }
}

/// Brings the statuses to the latest reports, and tries again where that fails.
pub async fn publish_all(client: Client, mut reports: watch::Receiver<Arc<Vec<Report>>>) {
    loop {
        let latest = reports.borrow_and_update().clone();
        let mut failed = false;
        for report in latest.iter().filter(|report| !report.findings.is_empty()) {
            if let Err(error) = report.publish(&client).await {
                tracing::warn!(%error, kind = report.kind.kind, name = report.object.name_any(), "cannot \
                    write a status");
                failed = true;
            }
        }
        if failed {
            tokio::time::sleep(Duration::from_secs(2)).await;
        } else if reports.changed().await.is_err() {
            return;
        }
    }
}
