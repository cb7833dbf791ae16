//! What a broker has to be: a log for each topic.

use async_trait::async_trait;
use sagamesh_crds::events::{CloudEvent, TopicName};
use sagamesh_engine::Publisher;
use sagamesh_store::Mark;
use sagamesh_wire::time::Millis;
use serde::{Deserialize, Serialize};
use std::time::Duration;

use crate::FlowError;

/// How long a topic keeps an event.
pub const RETENTION: Duration = Duration::from_hours(7 * 24);

#[async_trait]
pub trait Broker: Publisher {
    /// Makes sure that the topic can take events.
    async fn prepare(&self, topic: &TopicName) -> Result<Extent, FlowError>;

    async fn read(&self, topic: &TopicName, after: Offset) -> Result<Box<dyn TopicReader>, FlowError>;

    /// The store's mark when this reader last saved its offset.
    async fn mark(&self, reader: &str) -> Result<Option<Mark>, FlowError>;

    async fn keep_mark(&self, reader: &str, mark: &Mark) -> Result<(), FlowError>;
}

/// Reads a topic in order. Its offset is in the store, and not in the broker.
#[async_trait]
pub trait TopicReader: Send + Sync {
    /// Empty when nothing has come for a second. After a failure, the reader must be opened again.
    async fn next(&mut self) -> Result<Batch, FlowError>;

    /// Just after the last event that it gave.
    fn offset(&self) -> Offset;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Offset {
    Oldest,
    Time(Millis),
    /// With the time of storing, in nanoseconds, which tells whether the number still means the same event.
    After(u64, i64),
    /// The same where that event is not at hand, with the time at which the topic was made.
    Past(u64, i64),
}

/// How far a topic has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// In nanoseconds. It changes when the topic is made anew.
    pub created: i64,
    pub last: u64,
}

#[derive(Default)]
pub struct Loss {
    /// How many events the broker dropped before they were read.
    pub dropped: u64,
    /// The broker has lost the reader's own offset, and with it whatever came after.
    pub is_uncounted: bool,
}

pub struct Batch {
    /// Or why a message is no event.
    pub events: Vec<Result<CloudEvent, String>>,
    pub remaining: u64,
    pub loss: Loss,
}

impl Offset {
    pub fn sequence(self) -> Option<u64> {
        if let Self::After(sequence, _) | Self::Past(sequence, _) = self { Some(sequence) } else { None }
    }

    pub fn time(self) -> Option<Millis> {
        if let Self::After(_, nanos) = self { Some(nanos / 1_000_000) } else { None }
    }
}
