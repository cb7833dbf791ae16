//! What only one replica knows, and tells the others through the store. It is shown to people, and decides nothing.

use std::{sync::Arc, time::Duration};

use sagamesh_engine::traffic::Pair;
use sagamesh_events::Status;
use sagamesh_wire::Calls;
use serde::{Deserialize, Serialize};

use crate::{Server, breakers::Reported};

const SHARE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub breakers: Vec<Reported>,
    pub flows: Vec<Status>,
    /// Of the last minute. A pair may stand once for each replica.
    pub traffic: Vec<(Pair, Calls)>,
}

impl Server {
    fn own_notice(&self) -> Notice {
        Notice {
            breakers: self.breakers.own(),
            flows: self.flow_statuses.borrow().clone(),
            traffic: self.traffic.last_minute(),
        }
    }

    /// Of all replicas together.
    pub async fn notices(&self) -> sagamesh_store::Result<Notice> {
        let mut all = self.own_notice();
        for text in self.store.other_replicas().await?.notices {
            let Notice { breakers, flows, traffic } = serde_json::from_str(&text).unwrap_or_default();
            all.breakers.extend(breakers);
            all.traffic.extend(traffic);
            if all.flows.is_empty() {
                all.flows = flows;
            }
        }
        Ok(all)
    }

    pub(crate) async fn share_notices(self: Arc<Self>) {
        loop {
            // The engine reports a store that fails.
            drop(self.store.post_notice(serde_json::json!(self.own_notice()).to_string()).await);
            tokio::time::sleep(SHARE_EVERY).await;
        }
    }
}
