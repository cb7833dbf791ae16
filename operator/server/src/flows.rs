//! Outboxes, Subscriptions and listening Sagas, as people see them.

use sagamesh_crds::events::deliveries_of;
use sagamesh_engine::{Error, RunCounts};
use sagamesh_events::{Kind, Status};
use sagamesh_store::Filter;
use serde::{Deserialize, Serialize};

use crate::Server;

/// How many of the newest deliveries under way are looked at for a failure.
const SAMPLE: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct FlowView {
    /// A Subscription's backlog here includes the events that it has read and not yet delivered.
    #[serde(flatten)]
    pub status: Status,
    /// Of a Subscription: its deliveries that need a person.
    pub failed: Option<i64>,
    /// Of a Subscription: why a delivery that is being tried again has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing: Option<String>,
}

impl FlowView {
    pub fn new(mut status: Status, run_counts: &RunCounts) -> Self {
        let deliveries = (status.namespace.clone(), deliveries_of(&status.name));
        let counts =
            (status.kind == Kind::Subscription).then(|| run_counts.get(&deliveries).cloned().unwrap_or_default());
        let undelivered = counts.as_ref().map_or(0, |counts| (counts.running() - counts.stuck).max(0));
        status.backlog = status.backlog.map(|unread| unread + undelivered);
        Self { status, failed: counts.map(|counts| counts.stuck), failing: None }
    }
}

impl Server {
    pub async fn flows(&self) -> Result<Vec<FlowView>, Error> {
        let run_counts = self.listings.run_counts().await?;
        let mut flows =
            Vec::from_iter(self.notices().await?.flows.into_iter().map(|status| FlowView::new(status, &run_counts)));
        for flow in flows.iter_mut().filter(|flow| flow.failed.is_some() && flow.status.backlog != Some(0)) {
            let (namespace, saga) = (flow.status.namespace.clone(), Some(deliveries_of(&flow.status.name)));
            let under_way =
                Filter { namespace, saga, phase: Some("Running".into()), limit: SAMPLE, ..Filter::default() };
            flow.failing = self.listings.list(under_way).await?.items.into_iter().find_map(|run| run.retrying);
        }
        Ok(flows)
    }
}
