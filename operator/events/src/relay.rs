//! An Outbox: from its table to its topic. A row is marked only once the broker has it.

mod losses;
mod publisher;

use std::{convert::Infallible, time::Duration};

use losses::Losses;
use publisher::{RowPublisher, Stop};
use sagamesh_crds::{defaults, events::OutboxSpec};
use sagamesh_store::Store;
use sagamesh_wire::{Backoff, time::now};
use tokio::time::Instant;

use crate::{
    FlowError,
    flow::Flow,
    outbox::{Held, OutboxDatabases, Row, RowName, Survey},
    topics::Topics,
};

/// Between looks at a table that had nothing, and so the most that an event waits for its relay.
const POLL: Backoff = Backoff::from_millis(4, 40);
const BATCH: std::ops::RangeInclusive<usize> = 16..=1000;
/// Between counts and clean-ups, and between tries at the rows that are held.
const CHORES: Duration = Duration::from_secs(2);

pub async fn run(
    flow: &Flow,
    spec: &OutboxSpec,
    topics: &Topics,
    store: &Store,
    databases: &dyn OutboxDatabases,
) -> Result<Infallible, FlowError> {
    topics.reach(flow, true)?;
    let table = databases.open(&flow.namespace, spec).await?;
    let mut losses = Losses::new(flow, store, &*table).await?;
    let (mut held, mut refusal, mut limit) = (Held::default(), None, *BATCH.start());
    let (mut next_chores, mut published, mut idle, mut is_behind) = (Instant::now(), 0, 0, false);
    loop {
        let (broker, topic) = topics.reach(flow, true)?;
        if Instant::now() >= next_chores {
            let Survey { backlog, missing_indexes } = table.survey().await?;
            flow.report(|status| (status.backlog, status.missing_indexes) = (Some(backlog), missing_indexes));
            losses.make_good(broker.prepare(&topic).await?).await?;
            losses.save().await?;
            // Cleaning keeps pace with publishing, whatever that pace is.
            if let Err(why) =
                table.clean(spec.retention.unwrap_or(defaults::OUTBOX_RETENTION).0, 10_000 + published).await
            {
                tracing::warn!(namespace = flow.namespace, name = flow.name, "cannot delete sent rows: {why}");
            }
            (published, next_chores) = (0, Instant::now() + CHORES);
            // Not before the rows behind them have had their turn.
            if !is_behind {
                (held, refusal) = (Held::default(), None);
            }
        }

        let asked_at = now();
        let (rows, is_full) = table.unsent(limit, &held).await?;
        // Before a batch, which would overtake the rows that are to be sent again; and after one, to know its end.
        if (!rows.is_empty() || idle == 0) && losses.make_good(broker.prepare(&topic).await?).await? {
            continue;
        }
        (limit, is_behind) = ((2 * rows.len()).clamp(*BATCH.start(), *BATCH.end()), is_full);
        let source = format!("{}/outboxes/{}", flow.namespace, flow.name);
        let (sent, stops) =
            RowPublisher { broker, topic, source, holds_json: table.holds_json() }.publish_all(rows).await;
        if !sent.is_empty() {
            table.mark_sent(&sent).await?;
            flow.count("published", sent.len());
        }
        for (Row { name: RowName { id, .. }, key, .. }, stop) in stops {
            let why = match stop {
                Stop::Broker(error) => return Err(error),
                Stop::Row(why) => why,
            };
            refusal.get_or_insert(FlowError::new("RowRefused", format!("the row {id:.100} holds up its key: {why}")));
            if let Some(key) = key { held.keys.push(key) } else { held.ids.push(id) }
        }
        flow.report(|status| {
            status.error.clone_from(&refusal);
            if !is_full && refusal.is_none() {
                (status.backlog, status.current_to) = (Some(0), asked_at);
            }
        });
        (published, idle) = (published + sent.len(), if sent.is_empty() { idle + 1 } else { 0 });
        if !is_full {
            tokio::time::sleep(POLL.delay(idle, 0.0)).await;
        }
    }
}
