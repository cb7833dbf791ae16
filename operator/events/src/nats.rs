//! NATS JetStream as the [`Broker`]: one stream for each topic.

mod connection;
mod marks;
mod reader;

use std::{io, path::Path, sync::Arc, time::Duration};

use async_nats::{
    Client, HeaderMap,
    connection::State,
    header::NATS_MESSAGE_ID,
    jetstream::{
        self,
        context::{self, PublishErrorKind},
        stream,
    },
};
use async_trait::async_trait;
use reader::Reader;
use sagamesh_crds::events::{CloudEvent, TopicName};
use sagamesh_engine::{PublishError, Publisher};
use sagamesh_store::Mark;
use sagamesh_wire::Digest;

use crate::{
    FlowError,
    broker::{Broker, Offset, RETENTION, TopicReader},
};

pub struct Nats {
    client: Client,
    jetstream: jetstream::Context,
}

fn subject(TopicName { namespace, name }: &TopicName) -> String {
    format!("sagamesh.{namespace}.{name}")
}

impl Nats {
    /// The server need not be up. `secret` is a directory with any of `user`, `password`, `token`, `creds`, `ca.crt`.
    pub async fn connect(urls: Option<&str>, secret: Option<&Path>) -> io::Result<Option<Arc<dyn Broker>>> {
        let Some(urls) = urls else { return Ok(None) };
        let client = connection::open(urls, secret).await?;
        // Or every start would begin with warnings.
        drop(tokio::time::timeout(Duration::from_millis(500), client.flush()).await);
        Ok(Some(Arc::new(Self { jetstream: jetstream::new(client.clone()), client })))
    }

    fn connected(&self) -> Result<(), FlowError> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(FlowError::broker("it cannot be reached, or refuses the credentials")),
        }
    }

    /// A stream that someone has made beforehand keeps its own settings.
    async fn stream(&self, topic: &TopicName) -> Result<stream::Stream, FlowError> {
        let config = stream::Config {
            name: subject(topic).replace('.', "_"),
            subjects: vec![subject(topic)],
            max_age: RETENTION,
            ..stream::Config::default()
        };
        self.make_stream(config).await
    }

    async fn make_stream(&self, config: stream::Config) -> Result<stream::Stream, FlowError> {
        self.connected()?;
        let num_replicas = if self.client.server_info().cluster.is_some() { 3 } else { 1 };
        self.jetstream.get_or_create_stream(stream::Config { num_replicas, ..config }).await.map_err(FlowError::broker)
    }

    async fn send(&self, topic: &TopicName, event: &CloudEvent) -> Result<(), context::PublishError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, Digest::of(event.identity()).0);
        headers.insert("Content-Type", "application/cloudevents+json");
        let payload = event.json().text().to_owned().into();
        self.jetstream.publish_with_headers(subject(topic), headers, payload).await?.await.map(drop)
    }
}

#[async_trait]
impl Publisher for Nats {
    async fn publish(&self, topic: &TopicName, event: &CloudEvent) -> Result<(), PublishError> {
        let unsent = |error: FlowError| PublishError::Unsent(error.message);
        self.connected().map_err(unsent)?;
        let mut sent = self.send(topic, event).await;
        if sent.as_ref().is_err_and(|error| error.kind() == PublishErrorKind::StreamNotFound) {
            self.prepare(topic).await.map_err(unsent)?;
            sent = self.send(topic, event).await;
        }
        sent.map_err(|error| match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => PublishError::TooLarge,
            _ => PublishError::InDoubt(FlowError::broker(error).message),
        })
    }
}

#[async_trait]
impl Broker for Nats {
    async fn prepare(&self, topic: &TopicName) -> Result<(), FlowError> {
        self.stream(topic).await.map(drop)
    }

    async fn read(&self, topic: &TopicName, after: Offset) -> Result<Box<dyn TopicReader>, FlowError> {
        Ok(Box::new(Reader::open(self.stream(topic).await?, after).await?))
    }

    async fn mark(&self, reader: &str) -> Result<Option<Mark>, FlowError> {
        self.read_mark(reader).await
    }

    async fn keep_mark(&self, reader: &str, mark: &Mark) -> Result<(), FlowError> {
        self.write_mark(reader, mark).await
    }
}
