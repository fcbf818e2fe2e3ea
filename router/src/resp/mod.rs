//! The Redis front door. It only translates: what a command means is the dispatcher's business.
//!
//! Bytes become arguments (`parser`), arguments become a request (`commands`), the requests that a client has
//! pipelined run together (`wave`), and their replies become bytes (`output`). `session` keeps what lasts from one
//! command to the next, and `connection` drives it all.

mod args;
mod commands;
mod connection;
mod inline;
pub mod limits;
mod output;
mod parser;
mod session;
mod stats;
mod value;
mod wave;
mod wire;

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::{
    args::{Args, Refusal},
    parser::{Parser, ProtocolError},
};
use self::{
    limits::{DRAIN_TIMEOUT, HANDSHAKE_TIMEOUT, KEEPALIVE},
    stats::Stats,
};
use crate::door::Door;

/// The pause after `accept` fails, which is most likely for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What all the connections share.
struct Server {
    door: Arc<Door>,
    port: u16,
    stats: Stats,
}

impl Server {
    fn new(door: Arc<Door>, port: u16) -> Self {
        Self { stats: Stats::new(&door.telemetry), door, port }
    }
}

/// Serves Redis clients until `shutdown`, and then answers the commands that it has already read.
pub async fn serve(listener: TcpListener, door: Arc<Door>, shutdown: CancellationToken) -> io::Result<()> {
    let tls = door.tls.as_ref().map(|tls| tls.acceptor(&[])).transpose()?;
    let server = Arc::new(Server::new(door, listener.local_addr()?.port()));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if connections.len() >= server.door.max_connections => refuse(socket, &server),
                Ok((socket, peer)) => {
                    let served = admit(socket, tls.clone(), server.clone(), shutdown.child_token());
                    connections.spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, %error, "dropped a Redis client");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a Redis client");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
        server.stats.connections.set(connections.len() as i64);
    }
    drop(listener);
    if timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(clients = connections.len(), "stopping with replies unsent");
    }
    Ok(())
}

async fn admit(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    server: Arc<Server>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6))?;
    let Some(tls) = tls else { return connection::serve(socket, server, shutdown).await };
    // Boxed, so that plain connections do not pay for the size of TLS.
    Box::pin(async {
        let Some(stream) = shutdown.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket))).await else {
            return Ok(());
        };
        connection::serve(stream??, server, shutdown).await
    })
    .await
}

/// Says why, if that takes no waiting. A TLS client could be told only after a handshake, so it is just closed.
fn refuse(socket: TcpStream, server: &Server) {
    server.stats.refused.inc();
    if let (None, Ok(mut socket)) = (&server.door.tls, socket.into_std()) {
        let _ = socket.write(b"-ERR max number of clients reached\r\n");
    }
}
