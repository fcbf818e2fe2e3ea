//! The network as an input: a [`Connector`] makes connections, and a [`Listener`] accepts them. TCP implements both.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::HttpConnector;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::transport::{Uri, server::Connected};
use tower::ServiceExt;

/// How long an accepted connection is silent before TCP asks whether its peer is still there.
pub const KEEPALIVE: Duration = Duration::from_secs(60);
/// When `accept` fails, the process is most likely out of file descriptors, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for S {}

/// One connection.
pub type Socket = Box<dyn ByteStream>;

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

pub trait Connector: Send + Sync {
    /// Connects to the host and port of `uri`. The caller adds TLS and a timeout.
    fn connect(&self, uri: Uri) -> BoxFuture<'static, io::Result<Socket>>;
}

/// The two addresses of an accepted connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

pub trait Listener: Send + Sync {
    /// Waits for the next connection, and returns it with its addresses. A connection is not lost if the wait is
    /// cancelled.
    fn accept(&self) -> BoxFuture<'_, (Socket, Ends)>;

    fn port(&self) -> io::Result<u16>;
}

pub(crate) struct TcpConnector;

impl Connector for TcpConnector {
    fn connect(&self, uri: Uri) -> BoxFuture<'static, io::Result<Socket>> {
        // Unlike a plain connect, hyper's connector tries a name's IPv6 and IPv4 addresses side by side.
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        Box::pin(async {
            let stream = connector.oneshot(uri).await.map_err(|error| io::Error::other(crate::peers::cause(&error)))?;
            Ok(Box::new(stream.into_inner()) as Socket)
        })
    }
}

impl Listener for TcpListener {
    fn accept(&self) -> BoxFuture<'_, (Socket, Ends)> {
        Box::pin(async {
            loop {
                match TcpListener::accept(self).await {
                    Ok((stream, peer)) => match configure(&stream).and_then(|()| stream.local_addr()) {
                        Ok(local) => return (Box::new(stream) as Socket, Ends { peer, local }),
                        Err(error) => tracing::debug!(%peer, %error, "dropped a new connection"),
                    },
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        })
    }

    fn port(&self) -> io::Result<u16> {
        Ok(self.local_addr()?.port())
    }
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6))
}
