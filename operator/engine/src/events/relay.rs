//! An Outbox: from its table to its topic. A row is marked only once the broker has it.

mod publisher;

use std::{convert::Infallible, time::Duration};

use futures::FutureExt;
use publisher::{Publisher, Stop};
use sagamesh_crds::{
    events::{CloudEvent, OutboxSpec},
    template::Origin,
};
use sagamesh_store::outbox::{Error, Held, Row, Source, Table};
use sagamesh_wire::Backoff;
use tokio::time::{Instant, timeout};

use super::{Trouble, flows::Flow};
use crate::now;

/// Between looks at a table that had nothing, and so the most that an event waits for its relay.
const POLL: Backoff = Backoff::from_millis(4, 40);
const BATCH: std::ops::RangeInclusive<usize> = 16..=1000;
/// Between counts and clean-ups, and between tries at the rows that are held.
const CHORES: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(25);
const RETENTION: Duration = Duration::from_hours(1);

fn unavailable(why: impl ToString) -> Trouble {
    Trouble::new("DatabaseUnavailable", why)
}

async fn ask<T>(question: impl Future<Output = Result<T, Error>>) -> Result<T, Trouble> {
    let answer = timeout(PATIENCE, question).await.map_err(|_| unavailable("the database does not answer"))?;
    answer.map_err(|error| match error {
        Error::Database(_) => unavailable(error),
        Error::NoTable(_) => Trouble::new("TableNotFound", error),
        Error::Column(_) => Trouble::new("ColumnUnfit", error),
        Error::Taken => Trouble::new("TableTaken", error),
    })
}

async fn open(
    Flow { engine, namespace, .. }: &Flow,
    OutboxSpec { postgres, columns, .. }: &OutboxSpec,
) -> Result<Table, Trouble> {
    let unfit = |why: String| Trouble::new("SecretUnfit", why);
    let secret = |it| engine.calls.surroundings.secret(namespace, it);
    let malformed = || unfit("the URL must be like postgres://USER:PASSWORD@HOST:5432/DATABASE".into());
    let source = Source::parse(&secret(&postgres.url_from).await.map_err(unfit)?).ok_or_else(malformed)?;
    let ca = match &postgres.ca_from {
        Some(ca) => Some(secret(ca).await.map_err(unfit)?),
        None => None,
    };
    let origin = Origin { tls: false, host: source.host.clone(), port: source.port };
    let stream = engine.calls.tunnel(namespace, origin).await.map_err(unavailable)?;
    ask(Table::open(&source, stream, ca.as_deref(), &postgres.table, columns.all()).boxed()).await
}

pub async fn run(flow: &Flow, spec: &OutboxSpec) -> Result<Infallible, Trouble> {
    let events = &flow.engine.events;
    events.reach(&flow.namespace, &flow.topic, true)?;
    let table = open(flow, spec).await?;
    let (mut held, mut refusal, mut limit) = (Held::default(), None, *BATCH.start());
    let (mut next_chores, mut published, mut idle, mut is_behind) = (Instant::now(), 0, 0, false);
    loop {
        let (broker, topic) = events.reach(&flow.namespace, &flow.topic, true)?;
        if Instant::now() >= next_chores {
            let backlog = ask(table.backlog()).await?;
            flow.report(|status| status.backlog = Some(backlog));
            broker.prepare(&topic).await?;
            // Cleaning keeps pace with publishing, whatever that pace is.
            if let Err(why) = ask(table.clean(spec.retention.map_or(RETENTION, |it| it.0), 10_000 + published)).await {
                tracing::warn!(namespace = flow.namespace, name = flow.name, "cannot delete sent rows: {why}");
            }
            (published, next_chores) = (0, Instant::now() + CHORES);
            // Not before the rows behind them have had their turn.
            if !is_behind {
                (held, refusal) = (Held::default(), None);
            }
        }

        let asked_at = now();
        let (rows, is_full) = ask(table.unsent(limit, CloudEvent::MAX_BYTES, &held)).await?;
        (limit, is_behind) = ((2 * rows.len()).clamp(*BATCH.start(), *BATCH.end()), is_full);
        let source = format!("{}/outboxes/{}", flow.namespace, flow.name);
        let (sent, stops) = Publisher { broker, topic, source, holds_json: table.holds_json }.publish_all(rows).await;
        if !sent.is_empty() {
            ask(table.mark_sent(&sent)).await?;
            flow.count("published", sent.len());
        }
        for (Row { id, key, .. }, stop) in stops {
            let why = match stop {
                Stop::Broker(trouble) => return Err(trouble),
                Stop::Row(why) => why,
            };
            refusal.get_or_insert(Trouble::new("RowRefused", format!("the row {id:.100} holds up its key: {why}")));
            if let Some(key) = key { held.keys.push(key) } else { held.ids.push(id) }
        }
        flow.report(|status| {
            status.trouble.clone_from(&refusal);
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
