//! Following a topic from a cursor in the store.

use sagamesh_crds::events::CloudEvent;
use sagamesh_saga::to_text;
use sagamesh_store::Store;
use sagamesh_wire::{
    Digest,
    time::{Millis, now},
};

use crate::{
    Trouble,
    broker::{Batch, Place, TopicReader},
    flow::Flow,
    topics::Topics,
};

/// After a crash, about this much is read again.
const SAVE_EVERY: Millis = 1000;

pub struct Reading<'a> {
    flow: &'a Flow,
    topics: &'a Topics,
    store: &'a Store,
    reader: Box<dyn TopicReader>,
    cursor: String,
    saved: (Place, Millis),
    remaining: u64,
}

impl<'a> Reading<'a> {
    /// `purpose` tells a resource's readers of one topic apart. A new reader starts at `first`.
    pub async fn open(
        flow: &'a Flow,
        topics: &'a Topics,
        store: &'a Store,
        purpose: &str,
        first: Place,
    ) -> Result<Self, Trouble> {
        let Flow { kind, namespace, name, topic, .. } = flow;
        let cursor =
            format!("{} {namespace}/{name} {} {}", kind.name(), topic.seen_from(namespace), Digest::of([purpose]).0);
        let place = match store.cursor(cursor.clone()).await? {
            Some(text) => serde_json::from_str(&text).unwrap_or(Place::Oldest),
            None => store.set_cursor(cursor.clone(), to_text(&first)).await.map(|()| first)?,
        };
        let (broker, topic) = topics.reach(flow, false)?;
        Ok(Self {
            flow,
            topics,
            store,
            reader: broker.read(&topic, place).await?,
            cursor,
            saved: (place, now()),
            remaining: 0,
        })
    }

    /// Asking for more says that the events before are in the store, and need never be read again.
    pub async fn next(&mut self) -> Result<Vec<CloudEvent>, Trouble> {
        let (flow, place) = (self.flow, self.reader.place());
        flow.save_skipped(self.store).await?;
        if place != self.saved.0 && now() >= self.saved.1 + SAVE_EVERY {
            self.store.set_cursor(self.cursor.clone(), to_text(&place)).await?;
            self.saved = (place, now());
        }
        let (was_behind, asked_at) = (self.remaining > 0, now());
        let Batch { events, remaining, missed } = self.reader.next().await?;
        self.topics.reach(flow, false)?;
        self.remaining = remaining;
        let current_to = self.reader.place().time().filter(|_| was_behind || remaining > 0).unwrap_or(asked_at);
        flow.report(|status| {
            (status.trouble, status.backlog, status.current_to) = (None, Some(remaining as i64), current_to)
        });
        if missed > 0 {
            flow.skip_many(missed as usize, "the broker dropped them before they were read");
        }
        Ok(events.into_iter().filter_map(|event| event.inspect_err(|why| flow.skip(why)).ok()).collect())
    }
}
