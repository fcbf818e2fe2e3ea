//! What the two frontends, gRPC and Redis, share.

use bitshard_cluster::{
    Live,
    tls::{BadTls, HTTP2, Identity},
};
use bitshard_core::UnixMs;
use tokio_rustls::TlsAcceptor;

use crate::{auth::Tokens, dispatch::Dispatcher, resp::ScriptLimits, telemetry::Telemetry};

pub use bitshard_cluster::tls::cryptography;

pub struct Frontend {
    pub dispatcher: Dispatcher,
    pub tokens: Tokens,
    pub telemetry: Telemetry,
    /// Without this, clients connect in plain text.
    pub tls: Option<Tls>,
    /// The most clients that each frontend serves at once.
    pub max_connections: usize,
    /// The host and port that clients in cluster mode are told. Without them, each is told the address that it has reached.
    pub announced: Option<(String, u16)>,
    /// Without these, scripts are off.
    pub scripts: Option<ScriptLimits>,
}

#[derive(Clone)]
pub struct Tls {
    pub acceptors: Live<Acceptors>,
    /// Whether clients may connect in plain text too.
    pub is_optional: bool,
}

/// The router's certificate, ready for each frontend.
pub struct Acceptors {
    pub(crate) grpc: TlsAcceptor,
    /// For Redis clients and browsers, with which no protocol is negotiated.
    pub others: TlsAcceptor,
    pub expires: UnixMs,
}

impl Acceptors {
    pub fn new(identity: &Identity) -> Result<Self, BadTls> {
        Ok(Self { grpc: identity.acceptor(&[HTTP2])?, others: identity.acceptor(&[])?, expires: identity.expires })
    }
}
