//! Following a topic from a cursor in the store.

use sagamesh_crds::events::CloudEvent;
use sagamesh_saga::to_text;
use sagamesh_store::Store;
use sagamesh_wire::{
    Digest,
    time::{Millis, now},
};

use crate::{
    FlowError,
    broker::{Batch, Offset, TopicReader},
    flow::Flow,
    topics::Topics,
};

/// After a crash, about this much is read again.
const SAVE_EVERY: Millis = 1000;

pub struct CursorReader<'a> {
    flow: &'a Flow,
    topics: &'a Topics,
    store: &'a Store,
    reader: Box<dyn TopicReader>,
    cursor: String,
    saved: (Offset, Millis),
    remaining: u64,
}

impl<'a> CursorReader<'a> {
    /// `purpose` tells a resource's readers of one topic apart. A new reader starts at `first`.
    pub async fn open(
        flow: &'a Flow,
        topics: &'a Topics,
        store: &'a Store,
        purpose: &str,
        first: Offset,
    ) -> Result<Self, FlowError> {
        let Flow { kind, namespace, name, topic, .. } = flow;
        let cursor =
            format!("{} {namespace}/{name} {} {}", kind.name(), topic.seen_from(namespace), Digest::of([purpose]).0);
        let offset = match store.cursor(cursor.clone()).await? {
            Some(text) => serde_json::from_str(&text).unwrap_or(Offset::Oldest),
            None => store.set_cursor(cursor.clone(), to_text(&first)).await.map(|()| first)?,
        };
        let (broker, topic) = topics.reach(flow, false)?;
        Ok(Self {
            flow,
            topics,
            store,
            reader: broker.read(&topic, offset).await?,
            cursor,
            saved: (offset, now()),
            remaining: 0,
        })
    }

    /// Asking for more says that the events before are in the store, and need never be read again.
    pub async fn next(&mut self) -> Result<Vec<CloudEvent>, FlowError> {
        let (flow, offset) = (self.flow, self.reader.offset());
        flow.save_skipped(self.store).await?;
        if offset != self.saved.0 && now() >= self.saved.1 + SAVE_EVERY {
            self.store.set_cursor(self.cursor.clone(), to_text(&offset)).await?;
            self.saved = (offset, now());
        }
        let (was_behind, asked_at) = (self.remaining > 0, now());
        let Batch { events, remaining, missed } = self.reader.next().await?;
        self.topics.reach(flow, false)?;
        self.remaining = remaining;
        let current_to = self.reader.offset().time().filter(|_| was_behind || remaining > 0).unwrap_or(asked_at);
        flow.report(|status| {
            (status.error, status.backlog, status.current_to) = (None, Some(remaining as i64), current_to)
        });
        if missed > 0 {
            flow.skip_many(missed as usize, "the broker dropped them before they were read");
        }
        Ok(events.into_iter().filter_map(|event| event.inspect_err(|why| flow.skip(why)).ok()).collect())
    }
}
