//! Connections to nodes: their settings, and what every call carries.
//!
//! A call carries the cluster secret, the node that it is meant for, and the id of the trace that it is part of.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use subtle::ConstantTimeEq;
use tonic::{
    Request, Response, Status,
    metadata::{AsciiMetadataValue, BinaryMetadataValue, MetadataMap},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig},
};

use crate::{
    internal::{
        Announcement, DescribeRequest, NodeStatus, node_client::NodeClient, raft_client::RaftClient,
        shard_client::ShardClient,
    },
    limits,
};

const SECRET_HEADER: &str = "bitshard-secret-bin";
const TARGET_HEADER: &str = "bitshard-target";
const TRACE_HEADER: &str = "bitshard-trace";

const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far above a stream's window, so that streams which wait for their reader cannot starve the rest.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a node is given to describe itself, or to take a map.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);
/// More addresses than a cluster has at once. Past it the pool starts afresh, which drops those of departed nodes.
const POOLED_CHANNELS: usize = 4096;

/// How routers and nodes know each other. The default is open, for loopback.
#[derive(Clone, Default)]
pub struct Security {
    pub secret: Option<String>,
    pub tls: Option<MutualTls>,
}

/// PEM text. Each side shows its certificate, and accepts only those that `ca` signed.
#[derive(Clone)]
pub struct MutualTls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub ca: Vec<u8>,
    /// The name to expect in a node's certificate, if not the host that was dialled.
    pub server_name: Option<String>,
}

impl Security {
    /// Refuses a call that lacks the secret.
    pub fn check(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let Some(secret) = &self.secret else { return Ok(()) };
        let shown = metadata.get_bin(SECRET_HEADER).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
        if shown.ct_eq(secret.as_bytes()).into() {
            Ok(())
        } else {
            Err(Status::unauthenticated("the cluster secret is missing or wrong"))
        }
    }

    /// A server for a node's services.
    pub fn server(&self) -> Result<Server, tonic::transport::Error> {
        let Some(tls) = &self.tls else { return Ok(server()) };
        let identity = Identity::from_pem(&tls.certificate, &tls.key);
        server().tls_config(ServerTlsConfig::new().identity(identity).client_ca_root(Certificate::from_pem(&tls.ca)))
    }
}

/// A server tuned for bulk streams, which notices clients that have vanished.
pub fn server() -> Server {
    Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(20)))
        .http2_max_pending_accept_reset_streams(Some(4096))
}

/// The replica that a call is meant for. A node that lost its disk has another id, and so refuses the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub cluster: u64,
    pub incarnation: u64,
    pub node: u64,
}

impl Target {
    pub fn is_named_in(&self, metadata: &MetadataMap) -> bool {
        metadata.get(TARGET_HEADER).is_some_and(|named| *named == self.to_string())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}/{:x}/{:x}", self.cluster, self.incarnation, self.node)
    }
}

/// Ties together the log lines of one client call, on the router and on every node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceId(pub u128);

impl TraceId {
    pub fn random() -> Self {
        Self(fastrand::u128(1..))
    }

    pub fn of<T>(request: &Request<T>) -> Self {
        let text = request.metadata().get(TRACE_HEADER).and_then(|value| value.to_str().ok());
        Self(text.and_then(|text| u128::from_str_radix(text, 16).ok()).unwrap_or_default())
    }

    /// A request that carries this id.
    pub fn request<T>(self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(TRACE_HEADER, header(self));
        request
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

fn header(value: impl fmt::Display) -> AsciiMetadataValue {
    value.to_string().parse().expect("hexadecimal digits make a valid header")
}

/// Adds the secret and the target to each call.
#[derive(Clone)]
pub struct Stamp {
    secret: Option<BinaryMetadataValue>,
    target: Option<AsciiMetadataValue>,
}

impl Interceptor for Stamp {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(secret) = &self.secret {
            request.metadata_mut().insert_bin(SECRET_HEADER, secret.clone());
        }
        if let Some(target) = &self.target {
            request.metadata_mut().insert(TARGET_HEADER, target.clone());
        }
        Ok(request)
    }
}

pub type Connection = InterceptedService<Channel, Stamp>;

/// Each node is reached over two connections, so that heartbeats and small commands never queue behind bitmaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Quick,
    Bulk,
}

impl Lane {
    /// How long a silent peer is given to answer a ping.
    fn ping_timeout(self) -> Duration {
        match self {
            Self::Quick => Duration::from_millis(1500),
            Self::Bulk => Duration::from_secs(3),
        }
    }
}

/// A pool of connections to nodes. They are made on first use, and again after they break.
#[derive(Clone)]
pub struct Peers {
    security: Arc<Security>,
    channels: Arc<Mutex<HashMap<(String, Lane), Channel>>>,
}

impl Peers {
    pub fn new(security: Security) -> Self {
        Self { security: Arc::new(security), channels: Arc::default() }
    }

    pub fn node(&self, address: &str) -> Result<NodeClient<Connection>, Status> {
        Ok(NodeClient::new(self.connect(address, Lane::Quick, None)?))
    }

    /// Asks a node about itself.
    pub async fn describe(&self, address: &str, request: DescribeRequest) -> Result<NodeStatus, Status> {
        within(NODE_TIMEOUT, self.node(address)?.describe(request)).await
    }

    pub async fn announce(&self, address: &str, announcement: Announcement) -> Result<(), Status> {
        within(NODE_TIMEOUT, self.node(address)?.announce(announcement)).await.map(drop)
    }

    pub fn shard(&self, address: &str, lane: Lane, target: Target) -> Result<ShardClient<Connection>, Status> {
        Ok(ShardClient::new(self.connect(address, lane, Some(target))?)
            .max_decoding_message_size(limits::MESSAGE_BYTES))
    }

    pub fn raft(&self, address: &str, lane: Lane, target: Target) -> Result<RaftClient<Connection>, Status> {
        Ok(RaftClient::new(self.connect(address, lane, Some(target))?))
    }

    fn connect(&self, address: &str, lane: Lane, target: Option<Target>) -> Result<Connection, Status> {
        let mut channels = self.channels.lock().expect("no holder panics");
        let key = (address.to_owned(), lane);
        let channel = match channels.get(&key) {
            Some(channel) => channel.clone(),
            None => {
                let endpoint = self
                    .endpoint(address, lane)
                    .map_err(|error| Status::invalid_argument(format!("cannot dial {address:?}: {}", cause(&error))))?;
                if channels.len() >= POOLED_CHANNELS {
                    channels.clear();
                }
                channels.entry(key).or_insert(endpoint.connect_lazy()).clone()
            }
        };
        let secret = self.security.secret.as_ref().map(|secret| {
            let mut value = BinaryMetadataValue::from_bytes(secret.as_bytes());
            value.set_sensitive(true);
            value
        });
        Ok(InterceptedService::new(channel, Stamp { secret, target: target.map(header) }))
    }

    fn endpoint(&self, address: &str, lane: Lane) -> Result<Endpoint, tonic::transport::Error> {
        let scheme = if self.security.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keep_alive_interval(Duration::from_millis(500))
            .keep_alive_timeout(lane.ping_timeout());
        let Some(tls) = &self.security.tls else { return Ok(endpoint) };
        let mut config = ClientTlsConfig::new()
            .identity(Identity::from_pem(&tls.certificate, &tls.key))
            .ca_certificate(Certificate::from_pem(&tls.ca))
            .timeout(CONNECT_TIMEOUT);
        if let Some(name) = &tls.server_name {
            config = config.domain_name(name);
        }
        endpoint.tls_config(config)
    }
}

/// A call's response, if it comes in time.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("it did not answer in time");
    Ok(tokio::time::timeout(limit, call).await.map_err(late)??.into_inner())
}

/// The innermost cause of an error. The outer layers of a transport error say only "transport error".
pub fn cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.downcast_ref::<Status>().map_or_else(|| error.to_string(), |status| status.message().to_owned())
}
