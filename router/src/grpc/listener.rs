//! Accepts connections up to the limit, and drops those that never speak.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{Stream, stream};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::Connected;

use super::{DOOR, limits};
use crate::door::Door;

/// Accepting fails at once, and again, while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub fn accept(listener: TcpListener, door: &Door) -> impl Stream<Item = io::Result<Socket>> {
    let (open, refused) = (door.telemetry.connections(DOOR), door.telemetry.refused_connections(DOOR));
    stream::unfold((listener, open, refused), move |(listener, open, refused)| async move {
        loop {
            match listener.accept().await {
                Ok(_) if open.get() as usize >= door.max_connections => _ = refused.inc(),
                Ok((stream, _)) => return Some((Socket::new(stream, open.clone()), (listener, open, refused))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a gRPC connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    })
}

/// A connection that is counted while it is open.
pub struct Socket {
    stream: TcpStream,
    open: Gauge,
    /// HTTP/2's pings start only after its handshake, so they do not notice a client that never begins one.
    silence: Pin<Box<Sleep>>,
}

impl Socket {
    fn new(stream: TcpStream, open: Gauge) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        open.inc();
        Ok(Self { stream, open, silence: Box::pin(sleep(limits::SILENCE)) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.open.dec();
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(cx, buf) {
            self.silence.as_mut().reset(Instant::now() + limits::SILENCE);
            return Poll::Ready(read);
        }
        ready!(self.silence.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for Socket {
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
