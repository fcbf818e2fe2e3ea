//! The tokio client of bitshard, a sharded bitmap store.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> bitshard_client::Result<()> {
//! # let (_cluster, address) = bitshard_tests::example_cluster().await;
//! let client = bitshard_client::Client::connect(&address).await?;
//! client.set_bits("monday", [7, 42, 4_000_000_000], true).await?;
//! client.set_bit("tuesday", 42, true).await?;
//! assert_eq!(client.count("monday & ~tuesday").await?, 2);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Use several routers, a token or TLS | [`Builder`] |
//! | Give a command an option, or send any request of [`v1`] | [`Call::with`], [`Client::call`] |
//! | Send many commands at once, or run them at one instant | [`Batch`] |
//! | Load ids in bulk | [`Client::load`] |
//! | Learn whether a failed write may have applied | [`Error::may_have_applied`] |
//!
//! # Retries
//!
//! A call that fails because a router or a shard is unavailable is sent again, to the next router, for as long as
//! [`Builder::patience`] allows. Each write carries a new `request_id`, so the cluster applies it once however often it
//! is sent. A stream is retried only until its first message.
//!
//! # Keys
//!
//! A key, a glob, an expression or a name is any bytes: `&str`, `String`, `&[u8]` or [`Bytes`].
#![warn(missing_docs)]

mod batch;
mod builder;
mod call;
mod commands;
mod error;
mod load;
mod routers;
mod rpcs;
mod streams;
mod text;
mod wire;

use std::sync::Arc;

/// The API's messages. Releases add fields to them, so build one with `..Default::default()`.
pub use bitshard_proto::v1;
pub use bytes::Bytes;
pub use tonic::Code;

pub use self::{
    batch::{Batch, Replies, Ticket},
    builder::Builder,
    call::Call,
    error::{Error, Result},
    rpcs::{AddNumbers, Command, GetSet, Rpc},
    streams::Responses,
    text::bytes_of,
};

/// A handle to one database of a cluster. Clones are cheap, and share their connections.
#[derive(Clone)]
pub struct Client {
    routers: Arc<routers::Routers>,
    /// The value of the `authorization` header.
    authorization: Option<tonic::metadata::AsciiMetadataValue>,
    database: u32,
    gives_ids: bool,
}

impl Client {
    /// Connects to one router at `HOST:PORT`, with no token and no TLS.
    pub async fn connect(address: &str) -> Result<Self> {
        Self::builder().connect([address]).await
    }

    /// Starts a client with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Returns the database, from 0 to 15, that every request of this client goes to.
    pub fn database(&self) -> u32 {
        self.database
    }

    /// Returns a client of another database.
    pub fn with_database(&self, database: u32) -> Self {
        Self { database, ..self.clone() }
    }

    /// Returns a client that shows another token.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        Ok(Self { authorization: Some(wire::authorization(token)?), ..self.clone() })
    }

    /// Returns a client whose writes carry no `request_id`. It sends a write again only if it is sure that the write has
    /// not applied.
    ///
    /// An id costs the cluster a receipt of some 200 bytes for ten minutes, and makes a write to a spread key a
    /// transaction. That is worth saving for a flood of small writes which are harmless to repeat.
    pub fn without_request_ids(&self) -> Self {
        Self { gives_ids: false, ..self.clone() }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("database", &self.database).finish_non_exhaustive()
    }
}
