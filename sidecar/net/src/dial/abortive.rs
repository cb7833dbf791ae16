//! A socket that is reset unless it was shut down first.
//!
//! When the far side of a tunnel breaks, a plain close would tell the application that the stream had ended, and a
//! transfer that was cut short would look whole.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

pub struct Abortive {
    socket: TcpStream,
    is_shut_down: bool,
}

impl From<TcpStream> for Abortive {
    fn from(socket: TcpStream) -> Self {
        Self { socket, is_shut_down: false }
    }
}

impl Drop for Abortive {
    fn drop(&mut self) {
        if !self.is_shut_down {
            drop(SockRef::from(&self.socket).set_linger(Some(Duration::ZERO)));
        }
    }
}

impl AsyncRead for Abortive {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for Abortive {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        super::gather::poll_write(&mut self.socket, cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_shut_down = true;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
