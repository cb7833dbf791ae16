//! Outboxes, Subscriptions and listening Sagas, as people see them.

use sagamesh_crds::events::deliveries_of;
use sagamesh_engine::RunCounts;
use sagamesh_events::{Kind, Status};
use serde::{Deserialize, Serialize};

use crate::Server;

#[derive(Serialize, Deserialize)]
pub struct FlowView {
    /// A Subscription's backlog here includes the events that it has read and not yet delivered.
    #[serde(flatten)]
    pub status: Status,
    /// Of a Subscription: its deliveries that need a person.
    pub failed: Option<i64>,
}

impl FlowView {
    pub fn new(mut status: Status, run_counts: &RunCounts) -> Self {
        let deliveries = (status.namespace.clone(), deliveries_of(&status.name));
        let counts =
            (status.kind == Kind::Subscription).then(|| run_counts.get(&deliveries).cloned().unwrap_or_default());
        let undelivered = counts.as_ref().map_or(0, |counts| (counts.running() - counts.stuck).max(0));
        status.backlog = status.backlog.map(|unread| unread + undelivered);
        Self { status, failed: counts.map(|counts| counts.stuck) }
    }
}

impl Server {
    pub async fn flows(&self) -> sagamesh_store::Result<Vec<FlowView>> {
        let run_counts = self.listings.run_counts().await?;
        Ok(self.notices().await?.flows.into_iter().map(|status| FlowView::new(status, &run_counts)).collect())
    }
}
