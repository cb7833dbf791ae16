//! The store's marks, in a stream that keeps the latest one of each reader.

use async_nats::jetstream::stream::{self, LastRawMessageErrorKind};
use sagamesh_store::Mark;
use sagamesh_wire::Digest;

use super::Nats;
use crate::FlowError;

/// No namespace has an underscore, so no topic has this name.
const SUBJECTS: &str = "sagamesh._marks";

fn subject(reader: &str) -> String {
    format!("{SUBJECTS}.{}", Digest::of([reader]).0)
}

impl Nats {
    pub(super) async fn read_mark(&self, reader: &str) -> Result<Option<Mark>, FlowError> {
        let config = stream::Config {
            name: SUBJECTS.replace('.', "_"),
            subjects: vec![format!("{SUBJECTS}.*")],
            max_messages_per_subject: 1,
            max_bytes: 16 << 20,
            ..stream::Config::default()
        };
        match self.make_stream(config).await?.get_last_raw_message_by_subject(&subject(reader)).await {
            Ok(message) => Ok(String::from_utf8_lossy(&message.payload).parse().ok()),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(FlowError::broker(error)),
        }
    }

    pub(super) async fn write_mark(&self, reader: &str, mark: &Mark) -> Result<(), FlowError> {
        let sent = self.jetstream.publish(subject(reader), mark.to_string().into()).await;
        sent.map_err(FlowError::broker)?.await.map(drop).map_err(FlowError::broker)
    }
}
