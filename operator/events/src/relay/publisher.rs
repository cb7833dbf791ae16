//! Publishing a batch of rows: keys side by side, and each key's rows in order.

use futures::future::join_all;
use sagamesh_crds::{
    Json,
    events::{CloudEvent, TopicName},
};
use sagamesh_engine::PublishError;
use sagamesh_saga::Parent;

use crate::{
    Broker, FlowError,
    chains::chains,
    outbox::{Row, RowName},
};

pub struct RowPublisher<'a> {
    pub broker: &'a dyn Broker,
    pub topic: TopicName,
    pub source: String,
    pub holds_json: bool,
}

pub enum Stop {
    Row(String),
    Broker(FlowError),
}

impl RowPublisher<'_> {
    /// Returns the rows that the broker has, and each row at which a key stopped.
    pub async fn publish_all(self, rows: Vec<Row>) -> (Vec<RowName>, Vec<(Row, Stop)>) {
        let chains = chains(rows, |row| row.key.clone()).into_iter().map(|chain| self.publish_in_order(chain));
        let (sent, stops): (Vec<_>, Vec<_>) = join_all(chains).await.into_iter().unzip();
        (sent.into_iter().flatten().collect(), stops.into_iter().flatten().collect())
    }

    /// Each row goes only once the broker has the one before.
    async fn publish_in_order(&self, rows: Vec<Row>) -> (Vec<RowName>, Option<(Row, Stop)>) {
        let mut sent = Vec::new();
        for row in rows {
            match self.publish(&row).await {
                Ok(()) => sent.push(row.name),
                Err(stop) => return (sent, Some((row, stop))),
            }
        }
        (sent, None)
    }

    async fn publish(&self, row: &Row) -> Result<(), Stop> {
        let event = self.event(row).map_err(Stop::Row)?;
        self.broker.publish(&self.topic, &event).await.map_err(|failure| match failure {
            PublishError::TooLarge => Stop::Row(failure.to_string()),
            PublishError::Unsent(why) | PublishError::InDoubt(why) => {
                Stop::Broker(FlowError::new("BrokerUnavailable", why))
            }
        })
    }

    fn event(&self, Row { name, kind, key, data, traceparent }: &Row) -> Result<CloudEvent, String> {
        let (data, content_type) = match data.as_ref().map(|text| (text, Json::parse(text.as_bytes()))) {
            None => (None, None),
            Some((_, Ok(json))) => (Some(json), None),
            Some((text, Err(why))) if self.holds_json && text.len() <= CloudEvent::MAX_BYTES => return Err(why),
            Some((text, Err(_))) => (Some(Json::of(text)), Some(("datacontenttype", "text/plain; charset=utf-8"))),
        };
        let trace = traceparent
            .as_deref()
            .filter(|text| Parent::parse(text, None).is_some())
            .map(|text| ("traceparent", text.trim()));
        CloudEvent::new([&self.source, &name.id, kind], key.as_deref(), data, content_type.into_iter().chain(trace))
    }
}
