//! Reading a stream through a consumer that NATS need not keep.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::{
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
    stream::{LastRawMessageErrorKind, Stream},
};
use async_trait::async_trait;
use futures::StreamExt;
use sagamesh_crds::events::CloudEvent;
use tokio::time::timeout;

use crate::{
    FlowError,
    broker::{Batch, Offset, TopicReader},
};

const BATCH: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
const LONG_POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Reader {
    offset: Offset,
    consumer: PullConsumer,
    received: u64,
}

impl Offset {
    /// A broker that lost its last writes, or its disk, gives their numbers to other events.
    async fn is_in(self, stream: &Stream) -> Result<bool, FlowError> {
        let Self::After(sequence, nanos) = self else { return Ok(true) };
        if sequence < stream.cached_info().state.first_sequence {
            return Ok(true);
        }
        match stream.get_raw_message(sequence).await {
            Ok(message) => Ok(message.time.unix_timestamp_nanos() == nanos.into()),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(FlowError::broker(error)),
        }
    }
}

#[async_trait]
impl TopicReader for Reader {
    async fn next(&mut self) -> Result<Batch, FlowError> {
        let pulled = timeout(TIMEOUT, self.pull()).await;
        pulled.map_err(|_| FlowError::broker("it does not answer"))?.map_err(FlowError::broker)
    }

    fn offset(&self) -> Offset {
        self.offset
    }
}

impl Reader {
    pub(super) async fn open(stream: Stream, mut offset: Offset) -> Result<Self, FlowError> {
        if !offset.is_in(&stream).await? {
            tracing::warn!(
                stream = stream.cached_info().config.name,
                "the broker has lost events; reading the rest anew"
            );
            offset = Offset::Oldest;
        }
        let deliver_policy = match offset {
            Offset::Oldest => DeliverPolicy::All,
            Offset::Time(at) => DeliverPolicy::ByStartTime {
                start_time: (SystemTime::UNIX_EPOCH + Duration::from_millis(at as u64)).into(),
            },
            Offset::After(sequence, _) => DeliverPolicy::ByStartSequence { start_sequence: sequence + 1 },
        };
        let config = pull::Config {
            deliver_policy,
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        Ok(Self { offset, consumer: stream.create_consumer(config).await.map_err(FlowError::broker)?, received: 0 })
    }

    async fn pull(&mut self) -> Result<Batch, async_nats::Error> {
        let mut batch = Batch { events: Vec::new(), remaining: 0, missed: 0 };
        let waiting = self.consumer.fetch().max_messages(BATCH).max_bytes(BATCH_BYTES).messages().await?;
        self.receive(waiting, &mut batch).await?;
        if batch.events.is_empty() {
            let coming = self.consumer.batch().max_messages(1).expires(LONG_POLL).messages().await?;
            self.receive(coming, &mut batch).await?;
        }
        // A last message that was lost on its way would leave no gap to be seen.
        if batch.events.is_empty() && self.consumer.info().await?.delivered.consumer_sequence != self.received {
            return Err("a message was lost on its way".into());
        }
        Ok(batch)
    }

    async fn receive(&mut self, mut messages: pull::Batch, batch: &mut Batch) -> Result<(), async_nats::Error> {
        while let Some(message) = messages.next().await {
            let message = match message {
                // This is also how the server says that the batch has its bytes.
                Err(_) if !batch.events.is_empty() => break,
                message => message?,
            };
            let info = message.info()?;
            self.received += 1;
            if info.consumer_sequence != self.received {
                return Err("a message was lost on its way".into());
            }
            if let Offset::After(last, _) = self.offset {
                batch.missed += info.stream_sequence.saturating_sub(last + 1);
            }
            self.offset = Offset::After(info.stream_sequence, info.published.unix_timestamp_nanos() as i64);
            batch.remaining = info.pending;
            let refusal = |why| format!("message {} is not a CloudEvent in JSON: {why}", info.stream_sequence);
            batch.events.push(CloudEvent::parse(&message.payload).map_err(refusal));
        }
        Ok(())
    }
}
