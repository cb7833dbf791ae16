//! Writing a head and a small body as one piece.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::AsyncWrite;

/// Up to here, a copy and a plain `send` cost less than `writev`.
const SMALL: usize = 1024;

pub fn poll_write(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    pieces: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    match pieces {
        [only] => Pin::new(stream).poll_write(cx, only),
        [head, body] if head.len() + body.len() <= SMALL => {
            let mut joined = [0; SMALL];
            joined[..head.len()].copy_from_slice(head);
            joined[head.len()..][..body.len()].copy_from_slice(body);
            Pin::new(stream).poll_write(cx, &joined[..head.len() + body.len()])
        }
        _ => Pin::new(stream).poll_write_vectored(cx, pieces),
    }
}
