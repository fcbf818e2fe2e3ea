//! A client's socket with its two buffers. Reading never waits for writing, nor writing for reading.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bitshard_cluster::socket::ByteStream;
use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    limits::{READ_AHEAD_BYTES, STALL_TIMEOUT},
    output::Output,
};

/// The input buffer's usual size. It doubles as a long command arrives.
const READ_BYTES: usize = 16 << 10;
/// Closing waits for the client to be silent this long, but no longer than `LINGER` in all.
const SILENCE: Duration = Duration::from_millis(50);
const LINGER: Duration = Duration::from_secs(1);

pub struct BufferedSocket<S> {
    stream: S,
    pub input: BytesMut,
    pub output: Output,
    /// Nothing more will be read. What was read still runs.
    pub input_ended: bool,
    /// The input buffer has outgrown its usual size.
    is_swollen: bool,
    /// TLS may hold bytes that were written, until it is flushed.
    needs_flush: bool,
}

/// Some bytes have been read or written.
pub struct Progress {
    /// Whether the client took any of its replies.
    pub wrote: bool,
}

impl<S: ByteStream> BufferedSocket<S> {
    pub fn new(stream: S) -> Self {
        let (input, output) = Default::default();
        Self { stream, input, output, input_ended: false, is_swollen: false, needs_flush: false }
    }

    /// Writes what it can, and reads once if less than `input_limit` is waiting. An error means the client is gone.
    pub fn poll_move(&mut self, cx: &mut Context, input_limit: usize) -> Poll<io::Result<Progress>> {
        let wrote = self.try_write(cx)?;
        let read = !self.input_ended && self.input.len() < input_limit && self.try_read(cx)?;
        if read || wrote { Poll::Ready(Ok(Progress { wrote })) } else { Poll::Pending }
    }

    /// Keeps bytes moving until `work` is done. If the client goes first, `work` is left as it stands.
    pub async fn during(&mut self, mut work: Pin<&mut impl Future<Output = ()>>) -> io::Result<()> {
        poll_fn(|cx| {
            if work.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            while self.poll_move(cx, READ_AHEAD_BYTES)?.is_ready() {}
            Poll::Pending
        })
        .await
    }

    /// Gives back the memory that a long command took, once it has left the buffer.
    pub fn shrink(&mut self) {
        if self.is_swollen && self.input.len() < READ_BYTES {
            self.input = BytesMut::from(&self.input[..]);
            self.is_swollen = false;
        }
    }

    /// Sends the last replies, and closes.
    pub async fn close(mut self) -> io::Result<()> {
        // What the client still sends is thrown away, or one that reads only after it has written would never read.
        let mut stalled = pin!(tokio::time::sleep(STALL_TIMEOUT));
        while self.output.has_remaining() || self.needs_flush {
            self.input.clear();
            tokio::select! {
                progress = poll_fn(|cx| self.poll_move(cx, usize::MAX)) => if progress?.wrote {
                    stalled.set(tokio::time::sleep(STALL_TIMEOUT));
                },
                () = &mut stalled => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
        // Closing with unread input resets the connection, which may destroy replies that are still on their way.
        timeout(LINGER, async {
            self.stream.shutdown().await?;
            loop {
                self.input.clear();
                self.input.reserve(READ_BYTES);
                if !matches!(timeout(SILENCE, self.stream.read_buf(&mut self.input)).await, Ok(Ok(1..))) {
                    return Ok(());
                }
            }
        })
        .await?
    }

    fn try_write(&mut self, cx: &mut Context) -> io::Result<bool> {
        let mut wrote = false;
        while self.output.has_remaining() {
            match pin!(self.stream.write_buf(&mut self.output)).poll(cx)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(_) => (wrote, self.needs_flush) = (true, true),
                Poll::Pending => return Ok(wrote),
            }
        }
        if self.needs_flush && Pin::new(&mut self.stream).poll_flush(cx)?.is_ready() {
            (wrote, self.needs_flush) = (true, false);
        }
        Ok(wrote)
    }

    fn try_read(&mut self, cx: &mut Context) -> io::Result<bool> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
            self.input.reserve(READ_BYTES);
        }
        match pin!(self.stream.read_buf(&mut self.input)).poll(cx) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Ok(count)) => self.input_ended = count == 0,
            // A TLS client that closes without saying so. Every command shows its own end, so none can be cut short.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => self.input_ended = true,
            Poll::Ready(Err(error)) => return Err(error),
        }
        self.is_swollen |= self.input.len() > READ_AHEAD_BYTES;
        Ok(true)
    }
}
