//! Making a stream, and judging one that someone else has made.

use async_nats::jetstream::{
    Context, ErrorCode,
    context::CreateStreamErrorKind,
    stream::{Config, RetentionPolicy, Stream},
};

use crate::{FlowError, broker::Extent};

pub fn extent(stream: &Stream) -> Extent {
    let info = stream.cached_info();
    Extent { created: info.created.unix_timestamp_nanos() as i64, last: info.state.last_sequence }
}

/// A stream that is there keeps its own settings. A new one gets three replicas, or as many as there are servers, which
/// only the attempt can tell: a single server or a leaf may have a cluster's name, and a leaf may lead to a cluster.
pub async fn get_or_create(jetstream: &Context, config: Config) -> Result<Stream, FlowError> {
    let mut num_replicas = 3;
    loop {
        let error = match jetstream.get_or_create_stream(Config { num_replicas, ..config.clone() }).await {
            Ok(stream) => {
                if num_replicas == 2 {
                    tracing::warn!(stream = config.name, "made with two replicas, so it stops when either server does");
                }
                return Ok(stream);
            }
            Err(error) => error,
        };
        let code =
            if let CreateStreamErrorKind::JetStream(cause) = error.kind() { Some(cause.error_code()) } else { None };
        num_replicas = match (code, num_replicas) {
            (Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED), 3) => 1,
            (Some(ErrorCode::CLUSTER_NO_PEERS | ErrorCode::INSUFFICIENT_RESOURCES), 3) => 2,
            _ => return Err(FlowError::broker(error)),
        };
    }
}

/// Readers keep their offsets themselves, so to the broker nobody is ever waiting for an event.
pub fn check_fit(stream: &Stream) -> Result<(), FlowError> {
    let Config { name, retention, no_ack, .. } = &stream.cached_info().config;
    let why = match retention {
        RetentionPolicy::Limits if !no_ack => return Ok(()),
        RetentionPolicy::Limits => "acknowledges no event; make it without no_ack",
        _ => "would drop events before they are read; make it with the retention limits",
    };
    Err(FlowError::new("StreamUnfit", format!("the stream {name} {why}")))
}
