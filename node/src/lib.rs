//! One replica of one bitshard shard.
//!
//! A node starts blank, and becomes a replica when it is shown a cluster map that lists it. From the inside out:
//!
//! | module | its job |
//! |---|---|
//! | `state` | The replicated state, and what each log entry does to it. No I/O. |
//! | `disk` | The data folder: identity, map, log and snapshot. |
//! | `raft` | Fits those two, and the network, to openraft. |
//! | `replica` | A running Raft member: reads, writes, staging, voters and moves. |
//! | `gather` | BITOP and queries across shards. |
//! | `controller` | On shard 0's leader, brings the cluster to its wanted layout. |
//! | `service` | The gRPC services. |
//! | `supervisor` | Starts, replaces and stops the replica as the map says. |
//!
//! This crate serves the `bitshard` binary, and its Rust items are not an API.
#![doc(hidden)]

mod controller;
mod disk;
mod error;
mod gather;
mod hooks;
mod host;
mod metrics;
mod raft;
mod replica;
mod service;
mod state;
mod supervisor;
mod work;

use std::{path::PathBuf, sync::Arc, time::Duration};

use bitshard_proto::net::Security;
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

pub use self::error::Error;
use self::host::Host;

/// How long calls in progress may go on after the replica has stopped.
const LAST_CALLS: Duration = Duration::from_secs(1);

pub struct Config {
    pub data: PathBuf,
    /// The address at which others reach the node, if not the one that `cluster apply` is given.
    pub advertise: Option<String>,
    pub fsync: Fsync,
    pub max_memory_bytes: Option<u64>,
    pub cache_bytes: u64,
    pub security: Security,
}

/// When the data writes of a shard with one node reach the disk. Everything else is always synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    Always,
    EverySec,
}

#[derive(Clone)]
pub struct Node(Arc<Host>);

impl Node {
    /// Locks the data folder, and makes it if it is missing. The keys are loaded by [`Self::serve`].
    pub async fn open(config: Config) -> Result<Self, Error> {
        spawn_blocking(|| Ok(Self(Arc::new(Host::open(config)?)))).await?
    }

    pub fn register(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }

    /// Whether it has loaded its data.
    pub fn is_started(&self) -> bool {
        self.0.is_started()
    }

    /// Whether another node of its shard may be stopped now, as far as this one is concerned.
    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    /// Serves until `stop`, or until the data turns out to be damaged. A leader hands over before it stops.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) -> Result<(), Error> {
        let server = service::serve(self.0.clone(), listener);
        tokio::pin!(server);
        let supervised = tokio::select! {
            supervised = supervisor::run(&self.0, stop) => supervised,
            served = &mut server => return served,
        };
        self.0.closing.cancel();
        let _ = timeout(LAST_CALLS, server).await;
        supervised
    }
}
