//! Keeping hyper's read buffers within the process's memory budget.
//!
//! hyper doubles a connection's buffer whenever a read fills it. So a read is cut short of that unless the budget has
//! room, and a connection that gets none goes on in small steps.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::OnceLock,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::{
    dial::Stream,
    memory::{Lease, Memory},
};

/// hyper's first buffer.
const FIRST_BUFFER: usize = 8 << 10;
/// One that is being filled, one on its way to the other connection, and one that is being written.
const BUFFERS: usize = 3;

static BUDGET: OnceLock<Memory> = OnceLock::new();

/// For the whole process. Connections' buffers grow only while this has room.
pub fn count_buffers_in(memory: Memory) {
    BUDGET.get_or_init(|| memory);
}

pub struct Metered {
    pub stream: Stream,
    buffer: usize,
    lease: Option<Lease>,
}

impl Metered {
    pub fn new(stream: Stream) -> Self {
        Self { stream, buffer: FIRST_BUFFER, lease: None }
    }
}

impl AsyncRead for Metered {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let Some(budget) = BUDGET.get() else { return Pin::new(&mut this.stream).poll_read(cx, buf) };
        let (before, most) = (buf.filled().len(), this.buffer - 1);
        ready!(Pin::new(&mut (&mut this.stream).take(most as u64)).poll_read(cx, buf))?;
        if buf.filled().len() - before == most
            && this.lease.get_or_insert_with(|| budget.lease()).grow(BUFFERS * this.buffer)
        {
            this.buffer *= 2;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
