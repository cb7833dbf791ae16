//! How a flow is doing.

use serde::{Deserialize, Serialize};

use crate::{Millis, now};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Outbox,
    Subscription,
    Saga,
}

/// Why events are not moving. The reason is that of a condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Trouble {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub topic: String,
    pub trouble: Option<Trouble>,
    /// Rows not published, or events not read. Absent until the flow has first looked.
    pub backlog: Option<i64>,
    /// All that came before this has been published, or read.
    pub current_to: Millis,
    /// When the oldest event that is being delivered was read.
    pub delivering_from: Option<Millis>,
}

impl Status {
    pub fn lag_seconds(&self) -> i64 {
        (now() - self.current_to.min(self.delivering_from.unwrap_or(Millis::MAX))).max(0) / 1000
    }
}

impl Trouble {
    pub(crate) fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }

    pub fn no_broker() -> Self {
        Self::new(
            "NoBroker",
            "there is no broker; set nats.url or nats.trial.enabled in the chart, or pass --nats to dev",
        )
    }

    pub(super) fn broker(cause: impl std::fmt::Display) -> Self {
        Self::new("BrokerUnavailable", format!("the broker failed: {cause}"))
    }
}

impl<E: Into<crate::Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::new("StoreUnavailable", error.into())
    }
}
