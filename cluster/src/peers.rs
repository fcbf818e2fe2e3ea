//! Connections to nodes. Every call carries the cluster secret, and a call to a replica also names that replica.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use bitshard_core::{ClusterId, Incarnation, NodeId, Wire, limits};
use bitshard_proto::internal::{
    DescribeRequest, node_client::NodeClient, raft_client::RaftClient, shard_client::ShardClient,
};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tonic::{
    Request, Response, Status,
    metadata::{AsciiMetadataValue, MetadataMap},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, Server, Uri},
};

use crate::{Detail, Security, map::Announcement, node_status::NodeStatus, socket::Connector};

const TARGET_HEADER: &str = "bitshard-target";

const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far above a stream's window, so that streams which wait for their reader cannot starve the rest.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// How long connecting may take, and then the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a node is given to describe itself, or to take a map.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);
/// More addresses than a cluster has at once. Past this the pool starts afresh, which drops departed nodes.
const POOLED_CHANNELS: usize = 4096;

/// Returns a gRPC server that is tuned for bulk streams, and that notices clients which have vanished.
pub fn server() -> Server {
    Server::builder()
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(20)))
        .http2_max_pending_accept_reset_streams(Some(4096))
}

/// The replica that a call is meant for. A node that has lost its disk has another id, and so refuses the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub cluster: ClusterId,
    pub incarnation: Incarnation,
    pub node: NodeId,
}

impl Target {
    pub fn is_named_in(&self, metadata: &MetadataMap) -> bool {
        metadata.get(TARGET_HEADER).is_some_and(|named| *named == self.to_string())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.cluster, self.incarnation, self.node)
    }
}

pub(crate) fn hex_header(value: impl fmt::Display) -> AsciiMetadataValue {
    value.to_string().parse().expect("hexadecimal digits make a valid header")
}

/// Adds the secret and the target to each call.
#[derive(Clone)]
pub struct CallHeaders {
    security: Arc<Security>,
    target: Option<AsciiMetadataValue>,
}

impl Interceptor for CallHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.security.sign(request.metadata_mut());
        if let Some(target) = &self.target {
            request.metadata_mut().insert(TARGET_HEADER, target.clone());
        }
        Ok(request)
    }
}

pub type Connection = InterceptedService<Channel, CallHeaders>;
/// A client of one replica's `Shard` service.
pub type ShardConnection = ShardClient<Connection>;

/// Each node is reached over two connections, so that heartbeats and small commands never queue behind bitmaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Small,
    Bulk,
}

impl Traffic {
    /// Returns how long a silent peer is given to answer a ping.
    fn ping_timeout(self) -> Duration {
        match self {
            Self::Small => Duration::from_millis(1500),
            Self::Bulk => Duration::from_secs(3),
        }
    }
}

/// A pool of connections to nodes. Each is made on first use, and again after it breaks.
#[derive(Clone)]
pub struct Peers {
    security: Arc<Security>,
    connector: Arc<dyn Connector>,
    channels: Arc<Mutex<BTreeMap<(String, Traffic), Channel>>>,
}

impl Peers {
    pub fn new(security: Security, connector: Arc<dyn Connector>) -> Self {
        Self { security: Arc::new(security), connector, channels: Arc::default() }
    }

    pub fn node(&self, address: &str) -> Result<NodeClient<Connection>, Status> {
        Ok(NodeClient::new(self.connect(address, Traffic::Small, None)?))
    }

    /// Asks a node about itself.
    pub async fn describe(&self, address: &str, detail: Detail) -> Result<NodeStatus, Status> {
        let request = DescribeRequest { with_map: detail.map, with_slot_sizes: detail.slot_sizes };
        Ok(Wire::from_message(in_time(NODE_TIMEOUT, self.node(address)?.describe(request)).await?)?)
    }

    pub async fn announce(&self, address: &str, announcement: &Announcement) -> Result<(), Status> {
        in_time(NODE_TIMEOUT, self.node(address)?.announce(announcement.to_message())).await.map(drop)
    }

    pub fn shard(&self, address: &str, traffic: Traffic, target: Target) -> Result<ShardConnection, Status> {
        let client = ShardClient::new(self.connect(address, traffic, Some(target))?);
        Ok(client.max_decoding_message_size(limits::MESSAGE_BYTES))
    }

    pub fn raft(&self, address: &str, traffic: Traffic, target: Target) -> Result<RaftClient<Connection>, Status> {
        Ok(RaftClient::new(self.connect(address, traffic, Some(target))?))
    }

    fn connect(&self, address: &str, traffic: Traffic, target: Option<Target>) -> Result<Connection, Status> {
        let mut channels = self.channels.lock().expect("no holder panics");
        let key = (address.to_owned(), traffic);
        let channel = match channels.get(&key) {
            Some(channel) => channel.clone(),
            None => {
                let channel = self
                    .new_channel(address, traffic)
                    .map_err(|error| Status::invalid_argument(format!("cannot dial {address:?}: {}", cause(&error))))?;
                if channels.len() >= POOLED_CHANNELS {
                    channels.clear();
                }
                channels.entry(key).or_insert(channel).clone()
            }
        };
        let headers = CallHeaders { security: self.security.clone(), target: target.map(hex_header) };
        Ok(InterceptedService::new(channel, headers))
    }

    fn new_channel(&self, address: &str, traffic: Traffic) -> Result<Channel, tonic::transport::Error> {
        // The scheme tells tonic to leave TLS to the connector.
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keep_alive_interval(Duration::from_millis(500))
            .keep_alive_timeout(traffic.ping_timeout());
        let (connector, security) = (self.connector.clone(), self.security.clone());
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let (connector, security) = (connector.clone(), security.clone());
            async move {
                let connect = || async { timeout(CONNECT_TIMEOUT, connector.connect(uri.clone())).await? };
                match &security.tls {
                    Some(tls) => tls.dial(&uri, CONNECT_TIMEOUT, connect).await.map(TokioIo::new),
                    None => connect().await.map(TokioIo::new),
                }
            }
        })))
    }
}

/// Returns a call's response, if it comes in time.
pub async fn in_time<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("it did not answer in time");
    Ok(timeout(limit, call).await.map_err(late)??.into_inner())
}

/// Returns the next message of a node's stream, checked. The caller expects one, so the stream's end is an error.
pub async fn next_message<T: Wire>(stream: &mut tonic::Streaming<T::Message>) -> Result<T, Status> {
    Ok(T::from_message(stream.message().await?.ok_or_else(cut_off)?)?)
}

/// The error for a stream that ends before its last message.
pub fn cut_off() -> Status {
    Status::unavailable("its stream was cut off")
}

/// Returns the innermost cause of an error. The outer layers of a transport error say only "transport error".
pub fn cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.downcast_ref::<Status>().map_or_else(|| error.to_string(), |status| status.message().to_owned())
}
