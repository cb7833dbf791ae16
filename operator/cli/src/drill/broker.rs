//! A broker in memory, which does the fault to the first event of the type that is marked for it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use sagamesh_crds::{
    Json,
    events::{CloudEvent, TopicName},
};
use sagamesh_engine::{PublishError, Publisher};
use sagamesh_events::{
    Broker, FlowError,
    broker::{Batch, Extent, Loss, Offset, TopicReader},
};
use sagamesh_store::Mark;

use super::{
    case::Fault,
    saboteur::Saboteur,
    stubs::{PUBLISH, Received, Stubs},
};

type Events = Arc<Mutex<Vec<(TopicName, CloudEvent)>>>;

pub struct Topics {
    events: Events,
    saboteur: Arc<Saboteur>,
    stubs: Arc<Stubs>,
    pub marked_type: Mutex<Option<String>>,
}

struct Reader {
    events: Events,
    topic: TopicName,
    read: usize,
}

impl Topics {
    pub fn new(saboteur: Arc<Saboteur>, stubs: Arc<Stubs>) -> Self {
        Self { events: Events::default(), saboteur, stubs, marked_type: Mutex::default() }
    }

    /// Returns false for a repeat.
    pub fn add(&self, topic: &TopicName, event: &CloudEvent) -> bool {
        let mut events = self.events.lock();
        let is_new = events.iter().all(|(_, earlier)| earlier.json() != event.json());
        events.extend(is_new.then(|| (topic.clone(), event.clone())));
        is_new
    }
}

#[async_trait]
impl Publisher for Topics {
    async fn publish(&self, topic: &TopicName, event: &CloudEvent) -> Result<(), PublishError> {
        if self.add(topic, event) {
            self.stubs.receive(Received {
                method: PUBLISH.into(),
                host: topic.name.clone(),
                path: format!("/{}", event.kind()),
                query: BTreeMap::new(),
                headers: BTreeMap::new(),
                body: event.json().get("data").cloned().unwrap_or_else(Json::null),
            });
        }
        let is_marked = self.marked_type.lock().as_deref() == Some(event.kind());
        match if is_marked { self.saboteur.strike() } else { Fault::None } {
            Fault::ReplyLost => return Err(PublishError::InDoubt("the broker's reply was lost".into())),
            Fault::Restart => self.saboteur.await_restart().await,
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Broker for Topics {
    async fn prepare(&self, _: &TopicName) -> Result<Extent, FlowError> {
        Ok(Extent { created: 0, last: self.events.lock().len() as u64 })
    }

    async fn read(&self, topic: &TopicName, after: Offset) -> Result<Box<dyn TopicReader>, FlowError> {
        Ok(Box::new(Reader {
            events: self.events.clone(),
            topic: topic.clone(),
            read: after.sequence().unwrap_or(0) as usize,
        }))
    }

    async fn mark(&self, _: &str) -> Result<Option<Mark>, FlowError> {
        Ok(None)
    }

    async fn keep_mark(&self, _: &str, _: &Mark) -> Result<(), FlowError> {
        Ok(())
    }
}

#[async_trait]
impl TopicReader for Reader {
    async fn next(&mut self) -> Result<Batch, FlowError> {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let all = self.events.lock();
        let own = all[std::mem::replace(&mut self.read, all.len())..].iter().filter(|(topic, _)| *topic == self.topic);
        Ok(Batch { events: own.map(|(_, event)| Ok(event.clone())).collect(), remaining: 0, loss: Loss::default() })
    }

    fn offset(&self) -> Offset {
        Offset::Past(self.read as u64, 0)
    }
}
