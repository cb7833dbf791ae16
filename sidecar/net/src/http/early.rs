//! Hearing a server that responds early and closes, as with 413 in the middle of an upload.
//!
//! The next write then fails, and hyper would give up with the response unread. So what is written is dropped from there
//! on, and the failure is reported once there is nothing more to read.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Metered;

pub struct ReadFirst {
    stream: Metered,
    write_failure: Option<io::ErrorKind>,
    has_read_all: bool,
}

impl ReadFirst {
    pub fn new(stream: Metered) -> Self {
        Self { stream, write_failure: None, has_read_all: false }
    }

    /// `dropped` gives the result of a write that only seems to succeed.
    fn write<T>(
        &mut self,
        write: impl FnOnce(Pin<&mut Metered>) -> Poll<io::Result<T>>,
        dropped: impl FnOnce() -> T,
    ) -> Poll<io::Result<T>> {
        let failure = match self.write_failure {
            Some(kind) => kind,
            None => match ready!(write(Pin::new(&mut self.stream))) {
                Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                    *self.write_failure.insert(error.kind())
                }
                result => return Poll::Ready(result),
            },
        };
        Poll::Ready(if self.has_read_all { Err(failure.into()) } else { Ok(dropped()) })
    }
}

impl AsyncRead for ReadFirst {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.has_read_all |= room > 0 && buf.remaining() == room;
        // The write may have used up the reset that tells a response that was cut short from a whole one.
        let was_reset = self.has_read_all && self.write_failure == Some(io::ErrorKind::ConnectionReset);
        Poll::Ready(if was_reset { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for ReadFirst {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, buf), || buf.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, bufs), || bufs.iter().map(|buf| buf.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(cx), || ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use bytes::Bytes;
    use futures::{StreamExt, stream};
    use http::Request;
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::{
        body::Body,
        dial::Dial,
        memory::Memory,
        pool::{IDLE_AT_SERVICE, Outgoing, Pool},
    };

    #[tokio::test]
    async fn a_response_is_heard_although_the_write_after_it_fails() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let pool = Pool::new(Dial::endpoint(listener.local_addr().unwrap()), IDLE_AT_SERVICE);
        let piece = || Ok::<_, io::Error>(Frame::data(Bytes::from_static(&[0; 1000])));
        // The server acts while hyper fetches the second piece: after it has looked for a response, and before it writes.
        let second = async move {
            tokio::task::yield_now().await;
            let (mut server, _) = listener.accept().unwrap();
            server.read_exact(&mut [0; 500]).unwrap();
            server.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
            piece()
        };
        let body = Body::wrap(StreamBody::new(stream::iter([piece()]).chain(stream::once(second))));
        let outgoing = Outgoing::new(Request::post("/").body(body).unwrap(), false, &Memory::default());
        assert_eq!(pool.send(&outgoing, &mut false).await.unwrap().status(), 413);
    }
}
