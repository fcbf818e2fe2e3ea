//! TLS over a [`Socket`], for a router's clients and inside the cluster.
//!
//! The handshakes are made here and not by tonic, so that one port can serve both plain text and TLS, and so that each
//! new connection uses the certificates of that moment.

mod certificates;
mod mutual;

use std::{convert::Infallible, future::ready, io, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::crypto::{CryptoProvider, ring},
};

use crate::socket::Socket;

pub use self::{
    certificates::{BadTls, Certificates, Identity},
    mutual::{Membership, Mode, MutualTls},
};

/// The name by which gRPC's clients and servers agree on HTTP/2 in a handshake.
pub const HTTP2: &[u8] = b"h2";
/// A TLS client's first byte. It is a control character, which starts neither HTTP/2 nor a Redis command.
pub const HANDSHAKE_RECORD: u8 = 0x16;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the other's time")]
pub fn cryptography() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Answers a client's handshake, within `limit`. If TLS `is_optional`, a client that starts in plain text is returned
/// as it is. The caller then limits the wait for the first byte, as it does for a port without TLS.
pub async fn accept(
    mut socket: Socket,
    acceptor: TlsAcceptor,
    is_optional: bool,
    limit: Duration,
) -> io::Result<Socket> {
    if is_optional {
        // Once this byte has been read again, all reads and writes pass straight through.
        let mut peeked = BufReader::with_capacity(1, socket);
        let is_plain = peeked.fill_buf().await? != [HANDSHAKE_RECORD];
        socket = Box::new(peeked);
        if is_plain {
            return Ok(socket);
        }
    }
    // Boxed, so that plain connections do not pay for the size of TLS.
    Ok(Box::new(Box::pin(timeout(limit, acceptor.accept(socket))).await??))
}

/// Runs handshakes side by side, so that a slow client holds up no other, and yields the sockets of those that succeed.
/// Each holds a connection, so the server's limit on those bounds their number.
pub fn established<'a, F>(handshakes: impl Stream<Item = F> + Send + 'a) -> BoxStream<'a, Result<Socket, Infallible>>
where
    F: Future<Output = io::Result<Socket>> + Send + 'static,
{
    Box::pin(handshakes.map(tokio::spawn).buffer_unordered(usize::MAX).filter_map(|ended| {
        let socket = ended.unwrap_or_else(|error| Err(error.into()));
        ready(socket.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok().map(Ok))
    }))
}
