//! JSON messages, each preceded by its length.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

/// Fits the largest keyed request in base64, or a Service of many thousand endpoints.
pub const MAX_MESSAGE: usize = 8 << 20;
/// For a peer's first frame, which is read before much is known about it.
pub const MAX_GREETING: usize = 32 << 10;
/// The size of a TLS record. A stream that is not read holds about this much beyond its last message.
pub const ONE_WRITE: usize = 16 << 10;

pub fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) -> io::Result<()> {
    let start = buffer.len();
    buffer.extend([0; 4]);
    serde_json::to_writer(&mut *buffer, message)?;
    let length = u32::try_from(buffer.len() - start - 4).map_err(io::Error::other)?;
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut buffer = Vec::new();
    encode(message, &mut buffer)?;
    stream.write_all(&buffer).await?;
    stream.flush().await
}

/// Writes until the queue closes. Messages that are waiting together share one write.
pub async fn write_all<M: Serialize>(
    stream: &mut (impl AsyncWrite + Unpin),
    queue: &mut mpsc::Receiver<M>,
) -> io::Result<()> {
    while let Some(message) = queue.recv().await {
        // The tasks that were woken with this one's sender are about to send too.
        tokio::task::yield_now().await;
        let mut buffer = Vec::new();
        encode(&message, &mut buffer)?;
        while buffer.len() < ONE_WRITE
            && let Ok(message) = queue.try_recv()
        {
            encode(&message, &mut buffer)?;
        }
        stream.write_all(&buffer).await?;
        stream.flush().await?;
    }
    Ok(())
}

/// Reads the next message that this version understands, and not a byte more.
pub async fn read<M: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<M> {
    loop {
        let length = stream.read_u32().await? as usize;
        if length > limit {
            return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {limit}")));
        }
        let mut frame = vec![0; length];
        stream.read_exact(&mut frame).await?;
        match serde_json::from_slice(&frame) {
            Ok(message) => return Ok(message),
            Err(error) if error.is_data() => tracing::warn!("skipped a message of another version"),
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use sagamesh_wire::ToSidecar;

    #[tokio::test]
    async fn a_newer_operators_messages_and_fields_are_passed_over() {
        let mut stream = Vec::new();
        encode(&json!({"Novelty": {"a": 1}}), &mut stream).unwrap();
        encode(&json!({"Certificate": {"leaf": "l", "roots": "r", "expires_at": 1, "novelty": 1}}), &mut stream)
            .unwrap();
        let message = read(&mut stream.as_slice(), MAX_MESSAGE).await.unwrap();
        assert!(matches!(message, ToSidecar::Certificate(certificate) if certificate.leaf == "l"));
    }

    #[tokio::test]
    async fn an_oversized_message_is_refused_unread() {
        let error = read::<ToSidecar>(&mut [0xff; 4].as_slice(), MAX_GREETING).await.unwrap_err();
        assert!(error.to_string().contains("over the limit"));
    }
}
