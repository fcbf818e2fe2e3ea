//! Accepts connections up to the limit, answers their TLS handshakes, and drops those that never speak.

use std::{
    convert::Infallible,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bitshard_cluster::{
    socket::{Listener, Socket},
    tls,
};
use futures_util::{Stream, StreamExt, stream};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};

use super::{FRONTEND, limits};
use crate::frontend::{Frontend, Tls};

pub fn accept(listener: Box<dyn Listener>, frontend: &Frontend) -> impl Stream<Item = Result<Socket, Infallible>> {
    tls::established(within_limit(listener, frontend).map(|client| handshake(Box::new(client), frontend.tls.clone())))
}

async fn handshake(socket: Socket, tls: Option<Tls>) -> io::Result<Socket> {
    let Some(Tls { acceptors, is_optional }) = tls else { return Ok(socket) };
    tls::accept(socket, acceptors.get().grpc.clone(), is_optional, limits::TLS_HANDSHAKE).await
}

fn within_limit(listener: Box<dyn Listener>, frontend: &Frontend) -> impl Stream<Item = Connection> {
    let (open, refused) = (frontend.telemetry.connections(FRONTEND), frontend.telemetry.refused_connections(FRONTEND));
    stream::unfold((listener, open, refused), move |(listener, open, refused)| async move {
        loop {
            let (stream, _) = listener.accept().await;
            if (open.get() as usize) < frontend.max_connections {
                return Some((Connection::new(stream, open.clone()), (listener, open, refused)));
            }
            refused.inc();
        }
    })
}

/// A connection that is counted while it is open.
struct Connection {
    stream: Socket,
    open: Gauge,
    /// HTTP/2's pings start only after its handshake, so they do not notice a client that never begins one.
    silence: Pin<Box<Sleep>>,
}

impl Connection {
    fn new(stream: Socket, open: Gauge) -> Self {
        open.inc();
        Self { stream, open, silence: Box::pin(sleep(limits::SILENCE)) }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.open.dec();
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(cx, buf) {
            self.silence.as_mut().reset(Instant::now() + limits::SILENCE);
            return Poll::Ready(read);
        }
        ready!(self.silence.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for Connection {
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
