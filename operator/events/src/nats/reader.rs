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

use super::streams::extent;
use crate::{
    FlowError,
    broker::{Batch, Extent, Loss, Offset, TopicReader},
};

const BATCH: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
const LONG_POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Reader {
    offset: Offset,
    consumer: PullConsumer,
    received: u64,
    /// A stream that was made by hand may hold other subjects too.
    subject: String,
    /// Not told yet.
    loss: Loss,
}

impl Offset {
    /// A broker that lost its last writes, or its disk, gives their numbers to other events.
    async fn is_in(self, stream: &Stream) -> Result<bool, FlowError> {
        let Extent { created, last } = extent(stream);
        let (sequence, nanos) = match self {
            Self::After(sequence, nanos) => (sequence, nanos),
            Self::Past(sequence, made) => return Ok(made == created && sequence <= last),
            Self::Oldest | Self::Time(_) => return Ok(true),
        };
        if sequence < stream.cached_info().state.first_sequence {
            return Ok(nanos >= created);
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
    pub(super) async fn open(stream: Stream, subject: String, mut offset: Offset) -> Result<Self, FlowError> {
        let mut loss = Loss { is_uncounted: !offset.is_in(&stream).await?, dropped: 0 };
        if loss.is_uncounted {
            offset = Offset::Oldest;
        }
        // With no event to come, no gap before one would show what is gone, now or later.
        if stream.cached_info().state.messages == 0 {
            let Extent { created, last } = extent(&stream);
            loss.dropped = offset.sequence().map_or(0, |read| last.saturating_sub(read));
            offset = Offset::Past(last, created);
        }
        let deliver_policy = match offset {
            Offset::Oldest => DeliverPolicy::All,
            Offset::Time(at) => DeliverPolicy::ByStartTime {
                start_time: (SystemTime::UNIX_EPOCH + Duration::from_millis(at as u64)).into(),
            },
            Offset::After(sequence, _) | Offset::Past(sequence, _) => {
                DeliverPolicy::ByStartSequence { start_sequence: sequence + 1 }
            }
        };
        let config = pull::Config {
            deliver_policy,
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = stream.create_consumer(config).await.map_err(FlowError::broker)?;
        Ok(Self { offset, consumer, received: 0, subject, loss })
    }

    async fn pull(&mut self) -> Result<Batch, async_nats::Error> {
        let mut batch = Batch { events: Vec::new(), remaining: 0, loss: std::mem::take(&mut self.loss) };
        let received = self.received;
        let waiting = self.consumer.fetch().max_messages(BATCH).max_bytes(BATCH_BYTES).messages().await?;
        self.receive(waiting, &mut batch).await?;
        if self.received == received {
            let coming = self.consumer.batch().max_messages(1).expires(LONG_POLL).messages().await?;
            self.receive(coming, &mut batch).await?;
        }
        // A last message that was lost on its way would leave no gap to be seen.
        if self.received == received && self.consumer.info().await?.delivered.consumer_sequence != self.received {
            return Err("a message was lost on its way".into());
        }
        Ok(batch)
    }

    async fn receive(&mut self, mut messages: pull::Batch, batch: &mut Batch) -> Result<(), async_nats::Error> {
        let received = self.received;
        while let Some(message) = messages.next().await {
            let message = match message {
                // This is also how the server says that the batch has its bytes.
                Err(_) if self.received > received => break,
                message => message?,
            };
            let info = message.info()?;
            self.received += 1;
            if info.consumer_sequence != self.received {
                return Err("a message was lost on its way".into());
            }
            if let Some(last) = self.offset.sequence() {
                batch.loss.dropped += info.stream_sequence.saturating_sub(last + 1);
            }
            self.offset = Offset::After(info.stream_sequence, info.published.unix_timestamp_nanos() as i64);
            batch.remaining = info.pending;
            if *message.subject != *self.subject {
                continue;
            }
            let refusal = |why| format!("message {} is not a CloudEvent in JSON: {why}", info.stream_sequence);
            batch.events.push(CloudEvent::parse(&message.payload).map_err(refusal));
        }
        Ok(())
    }
}
