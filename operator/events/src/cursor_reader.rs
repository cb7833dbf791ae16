//! Following a topic from a cursor in the store.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::events::{CloudEvent, TopicName};
use sagamesh_saga::to_text;
use sagamesh_store::{Mark, Pauses, Store};
use sagamesh_wire::time::now;
use tokio::{sync::watch, time::Instant};

use crate::{
    Broker, FlowError,
    broker::{Batch, Offset, TopicReader},
    flow::Flow,
    topics::Topics,
};

/// After a crash, about this much is read again.
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct CursorReader<'a> {
    flow: &'a Flow,
    topics: &'a Topics,
    store: &'a Store,
    reader: Box<dyn TopicReader>,
    cursor: String,
    saved: (Offset, Instant),
    remaining: u64,
    pauses: watch::Receiver<Arc<Pauses>>,
    /// Of the pauses, when the cursor was read.
    revision: i64,
    /// The one that the broker holds for it.
    mark: Option<Mark>,
}

impl<'a> CursorReader<'a> {
    /// A new reader starts at `first`. Waits while it is paused.
    pub async fn open(
        flow: &'a Flow,
        topics: &'a Topics,
        store: &'a Store,
        purpose: &str,
        first: Offset,
    ) -> Result<Self, FlowError> {
        let cursor = flow.cursor(purpose);
        let (broker, topic) = topics.reach(flow, false)?;
        let mark = if topics.keeps_marks { first_mark(broker, &topic, store, &cursor).await? } else { None };
        let mut pauses = store.watch_pauses();
        while let Err(paused) = check_not_paused(flow, &*store.read_pauses().await?) {
            flow.report(|status| status.error = Some(paused));
            drop(pauses.changed().await);
        }
        let revision = pauses.borrow().revision();
        let offset = match store.cursor(cursor.clone()).await? {
            Some(text) => serde_json::from_str(&text).unwrap_or(Offset::Oldest),
            None => store.set_cursor(cursor.clone(), to_text(&first), revision).await.map(|()| first)?,
        };
        let (reader, saved) = (broker.read(&topic, offset).await?, (offset, Instant::now()));
        Ok(Self { flow, topics, store, reader, cursor, saved, remaining: 0, pauses, revision, mark })
    }

    /// Fails once what it has given is no longer to be acted on. The reader must then be opened again.
    pub fn check(&self) -> Result<(), FlowError> {
        let pauses = self.pauses.borrow().clone();
        check_not_paused(self.flow, &pauses)?;
        if pauses.went_back_at() > self.revision { Err(sagamesh_store::Error::WentBack.into()) } else { Ok(()) }
    }

    /// Asking for more says that the events before are in the store, and need never be read again.
    pub async fn next(&mut self) -> Result<Vec<CloudEvent>, FlowError> {
        let flow = self.flow;
        flow.save_skipped(self.store).await?;
        if self.reader.offset() != self.saved.0 && self.saved.1.elapsed() >= SAVE_EVERY {
            self.save().await?;
        }
        let (was_behind, asked_at) = (self.remaining > 0, now());
        let Batch { events, remaining, loss } = self.reader.next().await?;
        self.topics.reach(flow, false)?;
        self.check()?;
        self.remaining = remaining;
        let current_to = self.reader.offset().time().filter(|_| was_behind || remaining > 0).unwrap_or(asked_at);
        flow.report(|status| {
            (status.error, status.backlog, status.current_to) = (None, Some(remaining as i64), current_to)
        });
        if loss.is_uncounted {
            flow.skip("the broker has lost events of this topic, and any that had not been read are gone");
        }
        if loss.dropped > 0 {
            flow.skip_many(loss.dropped as usize, "the broker dropped them before they were read");
        }
        Ok(events.into_iter().filter_map(|event| event.inspect_err(|why| flow.skip(why)).ok()).collect())
    }

    /// For a flow that cannot take what it has been given: says how many events wait, with these.
    pub async fn report_backlog(&self, in_hand: usize) -> Result<(), FlowError> {
        let (broker, topic) = self.topics.reach(self.flow, false)?;
        let (last, read) = (broker.prepare(&topic).await?.last, self.reader.offset().sequence());
        let unread = read.map_or(self.remaining, |read| last.saturating_sub(read));
        self.flow.report(|status| status.backlog = Some(unread as i64 + in_hand as i64));
        Ok(())
    }

    async fn save(&mut self) -> Result<(), FlowError> {
        self.saved = (self.reader.offset(), Instant::now());
        self.store.set_cursor(self.cursor.clone(), to_text(&self.saved.0), self.revision).await?;
        if let Some(held) = self.mark.take() {
            let mark = self.mark.insert(self.store.show_to_witness(&self.cursor, Some(held)).await?);
            self.topics.reach(self.flow, false)?.0.keep_mark(&self.cursor, mark).await?;
        }
        Ok(())
    }
}

fn check_not_paused(flow: &Flow, pauses: &Pauses) -> Result<(), FlowError> {
    match pauses.of_reader(&flow.namespace, &flow.saga()) {
        Some(cause) => Err(FlowError::new("Paused", format!("it is paused {}", cause.explain()))),
        None => Ok(()),
    }
}

/// A store that has lost what this reader gave it would have the events delivered again. `None` where the broker serves
/// the topic and keeps no marks, as under narrow permissions. That must not stop the events.
async fn first_mark(
    broker: &dyn Broker,
    topic: &TopicName,
    store: &Store,
    cursor: &str,
) -> Result<Option<Mark>, FlowError> {
    broker.prepare(topic).await?;
    let kept = match broker.mark(cursor).await {
        Ok(held) => {
            let mark = store.show_to_witness(cursor, held).await?;
            broker.keep_mark(cursor, &mark).await.map(|()| mark)
        }
        Err(error) => Err(error),
    };
    if let Err(error) = &kept {
        broker.prepare(topic).await?;
        tracing::warn!(%error, "the broker keeps no mark of the store");
    }
    Ok(kept.ok())
}
