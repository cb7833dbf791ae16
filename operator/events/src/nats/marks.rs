//! The store's marks, in a stream that keeps the latest one of each reader.

use async_nats::jetstream::stream::{self, LastRawMessageErrorKind};
use sagamesh_store::Mark;
use sagamesh_wire::Digest;

use super::{Nats, stream_name, streams};
use crate::FlowError;

impl Nats {
    /// No namespace has an underscore, so no topic has this name.
    fn marks(&self) -> String {
        format!("{}._marks", self.prefix)
    }

    /// It has a word more than a topic's subject, so that a user's stream on `sagamesh.*.news` does not overlap.
    fn mark_of(&self, reader: &str) -> String {
        format!("{}.of.{}", self.marks(), Digest::of([reader]).0)
    }

    pub(super) async fn read_mark(&self, reader: &str) -> Result<Option<Mark>, FlowError> {
        let config = stream::Config {
            name: stream_name(&self.marks()),
            subjects: vec![self.marks() + ".of.*"],
            max_messages_per_subject: 1,
            max_bytes: 16 << 20,
            ..stream::Config::default()
        };
        let stream = streams::get_or_create(&self.connection.jetstream()?, config).await?;
        match stream.get_last_raw_message_by_subject(&self.mark_of(reader)).await {
            Ok(message) => Ok(String::from_utf8_lossy(&message.payload).parse().ok()),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(FlowError::broker(error)),
        }
    }

    pub(super) async fn write_mark(&self, reader: &str, mark: &Mark) -> Result<(), FlowError> {
        let sent = self.connection.jetstream()?.publish(self.mark_of(reader), mark.to_string().into()).await;
        sent.map_err(FlowError::broker)?.await.map(drop).map_err(FlowError::broker)
    }
}
