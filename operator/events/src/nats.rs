//! NATS JetStream as the [`Broker`]: one stream for each topic.

mod connection;
mod marks;
mod reader;
mod streams;

use std::{
    collections::HashMap,
    error::Error,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{
    HeaderMap,
    header::{NATS_EXPECTED_STREAM, NATS_MESSAGE_ID},
    jetstream::{
        self, ErrorCode,
        context::{GetStreamErrorKind, PublishErrorKind},
        stream,
    },
};
use async_trait::async_trait;
use connection::Connection;
use parking_lot::Mutex;
use reader::Reader;
use sagamesh_crds::events::{CloudEvent, TopicName};
use sagamesh_engine::{PublishError, Publisher};
use sagamesh_store::Mark;
use sagamesh_wire::Digest;

use crate::{
    FlowError,
    broker::{Broker, Extent, Offset, RETENTION, TopicReader},
};

/// For how long a stream that was found fit is published to without another look.
const TRUSTED: Duration = Duration::from_secs(5);
/// A server that is deleting a stream may delete the files of a new one of that name too, and go on taking its events.
const AFTER_DELETION: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
pub struct NatsOptions {
    /// The broker: a NATS server with JetStream, or several with commas between.
    #[arg(long, value_name = "URL", env = "SAGAMESH_NATS", hide_env_values = true)]
    pub nats: Option<String>,
    /// A directory with the broker's credentials: user and password, token, or creds; and ca.crt.
    #[arg(long, value_name = "DIRECTORY", requires = "nats")]
    pub nats_secret: Option<PathBuf>,
    /// Begins the names of its subjects and streams. Installations that share an account each need their own.
    #[arg(long, value_name = "WORD", default_value = "sagamesh", value_parser = read_prefix)]
    pub nats_prefix: String,
}

/// An underscore or a dot could make the names of two installations meet.
fn read_prefix(text: &str) -> Result<String, &'static str> {
    let is_fit =
        (1..=63).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_fit.then(|| text.into()).ok_or("it takes up to 63 lower-case letters, digits and hyphens")
}

pub struct Nats {
    connection: Arc<Connection>,
    prefix: String,
    /// The streams that have been there, each with the time until which it counts as fit.
    trusted: Mutex<HashMap<TopicName, Instant>>,
}

fn stream_name(subject: &str) -> String {
    subject.replace('.', "_")
}

impl Nats {
    /// The server need not be up.
    pub async fn connect(options: NatsOptions) -> io::Result<Option<Arc<dyn Broker>>> {
        let Some(urls) = options.nats else { return Ok(None) };
        let connection = Connection::open(urls, options.nats_secret).await?;
        Ok(Some(Arc::new(Self { connection, prefix: options.nats_prefix, trusted: Mutex::default() })))
    }

    fn subject(&self, TopicName { namespace, name }: &TopicName) -> String {
        format!("{}.{namespace}.{name}", self.prefix)
    }

    async fn stream(&self, topic: &TopicName) -> Result<stream::Stream, FlowError> {
        let subject = self.subject(topic);
        let config = stream::Config {
            name: stream_name(&subject),
            subjects: vec![subject],
            max_age: RETENTION,
            ..stream::Config::default()
        };
        let jetstream = self.connection.jetstream()?;
        let stream = match jetstream.get_stream(&config.name).await {
            Ok(stream) => stream,
            Err(error) if matches!(error.kind(), GetStreamErrorKind::JetStream(_)) => {
                if self.trusted.lock().contains_key(topic) {
                    tokio::time::sleep(AFTER_DELETION).await;
                }
                streams::get_or_create(&jetstream, config).await?
            }
            Err(error) => return Err(FlowError::broker(error)),
        };
        streams::check_fit(&stream)?;
        self.trusted.lock().insert(topic.clone(), Instant::now() + TRUSTED);
        Ok(stream)
    }
}

#[async_trait]
impl Publisher for Nats {
    async fn publish(&self, topic: &TopicName, event: &CloudEvent) -> Result<(), PublishError> {
        let unsent = |error: FlowError| PublishError::Unsent(error.message);
        let (jetstream, subject) = (self.connection.jetstream().map_err(unsent)?, self.subject(topic));
        if self.trusted.lock().get(topic).is_none_or(|&until| Instant::now() >= until) {
            self.stream(topic).await.map_err(unsent)?;
        }
        let (mut headers, text) = (HeaderMap::new(), event.json().text());
        // Not the event's id. Another event with the same one must reach the readers, which count it.
        headers.insert(NATS_MESSAGE_ID, Digest::of([text]).0);
        headers.insert(NATS_EXPECTED_STREAM, stream_name(&subject));
        headers.insert("Content-Type", "application/cloudevents+json");
        let stored = async { jetstream.publish_with_headers(subject, headers, text.to_owned().into()).await?.await };
        let Err(error) = stored.await else { return Ok(()) };
        let code = error.source().and_then(|cause| Some(cause.downcast_ref::<jetstream::Error>()?.error_code()));
        Err(match (error.kind(), code) {
            (PublishErrorKind::MaxPayloadExceeded, _) | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => {
                PublishError::TooLarge
            }
            (PublishErrorKind::StreamNotFound, _) | (_, Some(ErrorCode::STREAM_NOT_MATCH)) => {
                self.trusted.lock().insert(topic.clone(), Instant::now());
                unsent(FlowError::broker(format!("the stream of {topic} does not take its subject")))
            }
            _ => PublishError::InDoubt(FlowError::broker(error).message),
        })
    }
}

#[async_trait]
impl Broker for Nats {
    async fn prepare(&self, topic: &TopicName) -> Result<Extent, FlowError> {
        Ok(streams::extent(&self.stream(topic).await?))
    }

    async fn read(&self, topic: &TopicName, after: Offset) -> Result<Box<dyn TopicReader>, FlowError> {
        Ok(Box::new(Reader::open(self.stream(topic).await?, self.subject(topic), after).await?))
    }

    async fn mark(&self, reader: &str) -> Result<Option<Mark>, FlowError> {
        self.read_mark(reader).await
    }

    async fn keep_mark(&self, reader: &str, mark: &Mark) -> Result<(), FlowError> {
        self.write_mark(reader, mark).await
    }
}
