//! The Redis frontend. It only translates: what a command means is behind the dispatcher.
//!
//! Bytes become arguments (`parser`), arguments become a request (`commands`), the requests that a client has
//! pipelined run together (`group`), and their replies become bytes (`output`). `conversation` keeps what lasts from
//! one command to the next, and `connection` drives it all. `script` runs Lua.

mod args;
mod buffers;
mod commands;
mod connection;
mod conversation;
pub mod dump_format;
mod group;
mod inline;
pub mod limits;
mod output;
mod parser;
mod script;
mod slow_log;
mod stats;
mod value;
mod watch;

use std::{io, sync::Arc, time::Duration};

use bitshard_cluster::{
    socket::{Ends, Listener, Socket},
    tls,
};
use tokio::{io::AsyncWriteExt, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{
    limits::{AUTH_TIMEOUT, DRAIN_TIMEOUT, HANDSHAKE_TIMEOUT},
    script::Scripts,
    slow_log::SlowLog,
    stats::Stats,
};
use crate::frontend::Frontend;

pub use self::{
    args::{Args, ErrorReply},
    parser::{Parser, ProtocolError},
    script::ScriptLimits,
};

/// How long the router tries to tell a client that it is refused. The text fits any send buffer, so this is ample.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(100);

/// What all the connections share.
struct Server {
    frontend: Arc<Frontend>,
    port: u16,
    stats: Stats,
    slow_log: SlowLog,
    scripts: Option<Arc<Scripts>>,
}

impl Server {
    fn new(frontend: Arc<Frontend>, port: u16) -> Self {
        let scripts =
            frontend.scripts.map(|limits| Scripts::new(limits, frontend.dispatcher.environment().clone()).into());
        Self { stats: Stats::new(&frontend.telemetry), slow_log: SlowLog::default(), scripts, frontend, port }
    }
}

/// Serves Redis clients until `shutdown`, and then answers the commands that it has already read.
pub async fn serve(
    listener: Box<dyn Listener>,
    frontend: Arc<Frontend>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let server = Arc::new(Server::new(frontend, listener.port()?));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            (socket, ends) = listener.accept() => if connections.len() >= server.frontend.max_connections {
                refuse(socket, &server);
            } else {
                let served = serve_client(socket, ends, server.clone(), shutdown.child_token());
                connections.spawn(async move {
                    if let Err(error) = served.await {
                        tracing::debug!(peer = %ends.peer, %error, "dropped a Redis client");
                    }
                });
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

async fn serve_client(
    mut socket: Socket,
    ends: Ends,
    server: Arc<Server>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    if let Some(tls) = &server.frontend.tls {
        // A pool's plain connection may be silent until it is first used. Only a router with tokens minds that.
        let patience = if server.frontend.tokens.is_open() { Duration::MAX } else { AUTH_TIMEOUT };
        let acceptor = tls.acceptors.get().others.clone();
        let accepted = timeout(patience, tls::accept(socket, acceptor, tls.is_optional, HANDSHAKE_TIMEOUT));
        let Some(accepted) = shutdown.run_until_cancelled(accepted).await else { return Ok(()) };
        socket = accepted??;
    }
    connection::serve(socket, ends, server, shutdown).await
}

/// Tells a client that there is no room for it. A TLS client could be told only after a handshake, so a port with
/// nothing but TLS just closes.
fn refuse(mut socket: Socket, server: &Server) {
    server.stats.refused.inc();
    if server.frontend.tls.as_ref().is_none_or(|tls| tls.is_optional) {
        tokio::spawn(timeout(REFUSAL_TIMEOUT, async move {
            socket.write_all(b"-ERR max number of clients reached\r\n").await
        }));
    }
}
