//! The life of one connection: gather a group, run it, answer it, and again.
//!
//! One group is in flight at a time, so replies are in order. Everything here waits only on this client, so one that is
//! slow holds up no other.

use std::{future::poll_fn, io, pin::pin, sync::Arc};

use bitshard_cluster::socket::{ByteStream, Ends};
use bytes::Buf;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    buffers::BufferedSocket,
    conversation::Conversation,
    limits::{AUTH_TIMEOUT, READ_AHEAD_BYTES, STALL_TIMEOUT},
};

/// Serves a client until it leaves. On `shutdown`, or when its token is removed, the commands already read are run and
/// answered, and the connection closes.
pub async fn serve(
    stream: impl ByteStream,
    ends: Ends,
    server: Arc<Server>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let mut socket = BufferedSocket::new(stream);
    let mut conversation = Conversation::new(server, ends);
    let mut stopping = pin!(shutdown.cancelled());
    let (mut auth_deadline, mut stall_deadline) = (None, None);
    loop {
        let is_blocked = socket.output.remaining() >= conversation.limits().unread_bytes;
        if !is_blocked && conversation.gather(&mut socket.input) {
            socket.shrink();
            run_group(&mut socket, &mut conversation).await?;
            if !socket.input.is_empty() {
                // A client that always has more to run would otherwise never be stopped.
                socket.input_ended |= shutdown.is_cancelled();
                socket.input_ended |= conversation.revoked().is_some_and(CancellationToken::is_cancelled);
                // A group that needed no shard never yielded its thread, and a client may send any number of those.
                tokio::task::consume_budget().await;
            }
            continue;
        }
        if conversation.is_over() || (socket.input_ended && !is_blocked) {
            return socket.close().await;
        }

        let start = |deadline: Option<Instant>, timeout| deadline.unwrap_or_else(|| Instant::now() + timeout);
        auth_deadline = conversation.limits().is_stranger.then(|| start(auth_deadline, AUTH_TIMEOUT));
        stall_deadline = is_blocked.then(|| start(stall_deadline, STALL_TIMEOUT));
        let deadline = auth_deadline.into_iter().chain(stall_deadline).min();
        // Unless the client is blocked, the input is one unfinished command, which the parser keeps within bounds.
        let input_limit = if is_blocked { READ_AHEAD_BYTES } else { usize::MAX };
        let is_reading = !socket.input_ended;
        tokio::select! {
            biased;
            () = &mut stopping, if is_reading => socket.input_ended = true,
            () = cancellation(conversation.revoked()), if is_reading => socket.input_ended = true,
            () = expiry(deadline) => return Err(io::ErrorKind::TimedOut.into()),
            progress = poll_fn(|cx| socket.poll_move(cx, input_limit)) => if progress?.wrote {
                stall_deadline = None;
            },
        }
    }
}

async fn run_group(socket: &mut BufferedSocket<impl ByteStream>, conversation: &mut Conversation) -> io::Result<()> {
    let (trace, started, writes) = (conversation.new_trace(), Instant::now(), conversation.writes());
    {
        let mut work = pin!(conversation.run(trace));
        if let Err(gone) = socket.during(work.as_mut()).await {
            // Reads are cancelled. Writes are seen through, so that no transaction stops halfway.
            if writes {
                work.await;
            }
            return Err(gone);
        }
    }
    conversation.answer(&mut socket.output, started.elapsed(), trace);
    Ok(())
}

async fn cancellation(token: Option<&CancellationToken>) {
    match token {
        Some(token) => token.cancelled().await,
        None => std::future::pending().await,
    }
}

async fn expiry(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bitshard_cluster::{Credentials, Environment};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
        task::JoinHandle,
        time::{sleep, timeout},
    };

    use super::*;
    use crate::{
        auth::{Role, Tokens},
        dispatch::{Config, Dispatcher},
        frontend::Frontend,
        resp::limits::Limits,
        telemetry::Telemetry,
    };

    /// A connection to a router that has no cluster, and wants the token "secret".
    fn connect() -> (DuplexStream, JoinHandle<io::Result<()>>) {
        let timeout = Duration::from_secs(1);
        let config = Config {
            nodes: Vec::new(),
            security: Default::default(),
            timeout,
            cross_slot_multi: Default::default(),
            max_unread_bytes: 1 << 30,
            environment: Environment::system(),
        };
        let frontend = Frontend {
            dispatcher: Dispatcher::start(config),
            tokens: Tokens::new(&[(Role::Read, Credentials::parse(b"secret").unwrap())]).unwrap(),
            telemetry: Telemetry::new(timeout),
            tls: None,
            max_connections: 1,
            announced: None,
            scripts: None,
        };
        let (near, far) = tokio::io::duplex(1 << 20);
        let ends = Ends { peer: ([127, 0, 0, 1], 1).into(), local: ([127, 0, 0, 1], 2).into() };
        (near, tokio::spawn(serve(far, ends, Arc::new(Server::new(Arc::new(frontend), 0)), CancellationToken::new())))
    }

    /// Authenticates, and asks for more than may be left unread.
    async fn overfill(client: &mut DuplexStream) {
        let bytes = Limits::AUTHENTICATED.unread_bytes + (8 << 20);
        client.write_all(format!("AUTH secret\r\n*2\r\n$4\r\nECHO\r\n${bytes}\r\n").as_bytes()).await.unwrap();
        client.write_all(&vec![0; bytes + 2]).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_stranger_is_dropped_in_time_however_busy() {
        let ((mut client, served), started) = (connect(), Instant::now());
        while client.write_all(b"PING\r\n").await.is_ok() {
            assert!(started.elapsed() <= AUTH_TIMEOUT);
            sleep(Duration::from_secs(7)).await;
        }
        assert!(started.elapsed() >= AUTH_TIMEOUT);
        assert_eq!(served.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_client_with_a_token_stays() {
        let (mut client, served) = connect();
        client.write_all(b"AUTH secret\r\n").await.unwrap();
        assert!(timeout(AUTH_TIMEOUT * 2, served).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_over_the_unread_limit_is_dropped_only_once_it_stops_reading() {
        let (mut client, served) = connect();
        overfill(&mut client).await;
        for _ in 0..5 {
            sleep(STALL_TIMEOUT / 2).await;
            client.read_exact(&mut [0; 1000]).await.unwrap();
        }
        assert!(!served.is_finished());
        let stalled = Instant::now();
        assert_eq!(served.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(stalled.elapsed().as_secs(), STALL_TIMEOUT.as_secs());
    }
}
