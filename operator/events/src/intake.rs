//! A Subscription: each event becomes a run of one step, which delivers it.
//!
//! The run's id comes from the event's, so a repeat finds its run and starts none. The run's lock comes from the
//! event's key, and locks are granted in the order of starting.

use std::{convert::Infallible, sync::Arc};

use futures::future::try_join_all;
use sagamesh_crds::{
    events::{CloudEvent, Intake},
    saga::{Lock, Plan},
};
use sagamesh_engine::{Error, MAX_ID, Runs, StartOptions};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_saga::Parent;
use sagamesh_store::{RunName, Store};
use sagamesh_wire::{Backoff, Digest};

use crate::{FlowError, broker::Offset, chains::chains, cursor_reader::CursorReader, flow::Flow, topics::Topics};

/// No more is read while this many deliveries are being tried. One that has failed, or waits its turn, does not count.
const WINDOW: i64 = 256;
/// After this many looks at a full window, the backlog is measured. A busy consumer makes room sooner.
const LOOKS_TO_STALL: u32 = 6;
const POLL: Backoff = Backoff::from_millis(5, 500);

pub async fn run(
    flow: &Flow,
    subscription: &Intake,
    topics: &Topics,
    store: &Store,
    runs: &Runs,
) -> Result<Infallible, FlowError> {
    let saga = flow.saga();
    let mut cursor_reader = CursorReader::open(flow, topics, store, "", Offset::Oldest).await?;
    loop {
        let mut events = cursor_reader.next().await?;
        events.retain(|event| subscription.takes(event.kind()));
        let mut looks = 0;
        while under_way(flow, store, &saga).await? >= WINDOW && !events.is_empty() {
            cursor_reader.check()?;
            looks += 1;
            POLL.sleep(looks).await;
            if looks >= LOOKS_TO_STALL {
                cursor_reader.report_backlog(events.len()).await?;
            }
        }
        let chains = chains(events, |event| event.key().map(String::from));
        let take_in_order = async |chain: Vec<CloudEvent>| {
            for event in chain {
                take(&cursor_reader, flow, runs, &saga, &subscription.plan, &event).await?;
            }
            Ok::<_, FlowError>(())
        };
        try_join_all(Vec::from_iter(chains.into_iter().map(take_in_order))).await?;
        if looks >= LOOKS_TO_STALL {
            cursor_reader.report_backlog(0).await?;
        }
    }
}

/// A consumer that is slow makes its Subscription lag, however promptly the events were read.
async fn under_way(flow: &Flow, store: &Store, saga: &str) -> Result<i64, FlowError> {
    let (count, oldest) = store.unstuck(&flow.namespace, saga, "Running").await?;
    let (seconds, _) =
        oldest.and_then(|uid| uuid::Uuid::parse_str(&uid).ok()?.get_timestamp()).map(|time| time.to_unix()).unzip();
    flow.report(|status| status.delivering_from = seconds.map(|seconds| seconds as i64 * 1000));
    Ok(count)
}

/// The text itself where it is fit to show, and otherwise a digest of its parts.
fn readable(text: String, parts: [&str; 2]) -> String {
    if text.len() <= MAX_ID && !text.contains(char::is_control) { text } else { Digest::of(parts).0 }
}

async fn take(
    reader: &CursorReader<'_>,
    flow: &Flow,
    runs: &Runs,
    saga: &str,
    plan: &Arc<Plan>,
    event: &CloudEvent,
) -> Result<(), FlowError> {
    let identity @ [id, source] = event.identity();
    let id = if source.contains('@') { Digest::of(identity).0 } else { readable(format!("{id}@{source}"), identity) };
    let name = RunName { namespace: flow.namespace.clone(), saga: saga.into(), name: id };
    let lock = event.key().map(|key| Lock {
        key: readable(format!("{saga}/{key}"), [saga, key]),
        shared: false,
        capacity: None,
    });
    let parent = event.attribute("traceparent").and_then(|text| Parent::parse(text, event.attribute("tracestate")));
    let mut tries = 0;
    loop {
        reader.check()?;
        let options = StartOptions { lock: lock.clone(), parent: parent.clone(), ..StartOptions::default() };
        match runs.begin(&name, plan, event.json().clone(), options).await {
            Ok(_) => break flow.count("read", 1),
            Err(Error::Backlog | Error::Memory) => tries += 1,
            Err(Error::Conflict(_)) => {
                break flow.skip(&format!("{} has the id of an earlier, other event", name.name));
            }
            Err(error) => return Err(error.into()),
        }
        POLL.sleep(tries).await;
    }
    Ok(())
}
