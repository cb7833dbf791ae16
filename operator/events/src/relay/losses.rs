//! Noticing that the broker has lost what a relay gave it, and sending the rows that are still kept again.

use sagamesh_saga::to_text;
use sagamesh_store::Store;

use crate::{FlowError, broker::Extent, flow::Flow, outbox::OutboxTable};

pub struct Losses<'a> {
    flow: &'a Flow,
    store: &'a Store,
    table: &'a dyn OutboxTable,
    cursor: String,
    seen: Option<Extent>,
    saved: Option<Extent>,
}

impl<'a> Losses<'a> {
    pub async fn new(flow: &'a Flow, store: &'a Store, table: &'a dyn OutboxTable) -> Result<Self, FlowError> {
        let cursor = flow.cursor("");
        let saved = store.cursor(cursor.clone()).await?.and_then(|text| serde_json::from_str(&text).ok());
        Ok(Self { flow, store, table, cursor, seen: saved, saved })
    }

    /// Returns whether there was a loss. Readers know the events that did arrive for repeats.
    pub async fn make_good(&mut self, now: Extent) -> Result<bool, FlowError> {
        let has_lost = self.seen.is_some_and(|seen| seen.created != now.created || seen.last > now.last);
        if has_lost {
            let (Flow { namespace, name, .. }, rows) = (self.flow, self.table.mark_all_unsent().await?);
            tracing::warn!(namespace, name, rows, "the broker has lost events; sending the rows that are kept again");
        }
        self.seen = Some(now);
        if has_lost {
            self.save().await?;
        }
        Ok(has_lost)
    }

    pub async fn save(&mut self) -> Result<(), FlowError> {
        if self.seen != self.saved {
            // Unlike a reader's offset, this still holds if the store has gone back.
            self.store.set_cursor(self.cursor.clone(), to_text(&self.seen), i64::MAX).await?;
            self.saved = self.seen;
        }
        Ok(())
    }
}
