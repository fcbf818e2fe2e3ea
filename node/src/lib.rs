//! One replica of one bitshard shard.
//!
//! A node starts blank, and becomes a replica when it is shown a cluster map that lists it. From the inside out:
//!
//! | module | its job |
//! |---|---|
//! | `state` | The replicated state, and what each log entry does to it. No I/O. |
//! | `disk` | The data folder: identity, map, log, snapshot and segments. |
//! | `raft` | Fits the state, the log and the network to openraft. |
//! | `replica` | A running Raft member: reads, writes, staging, voters and moves. |
//! | `gather` | BITOP and queries across shards. |
//! | `controller` | On shard 0's leader, brings the cluster to its wanted layout and feature level. |
//! | `service` | The gRPC services. |
//! | `supervisor` | Starts, replaces and stops the replica as the map says. |
//! | `mending` | Decides when a damaged replica may drop its data, to get it again from its peers. |
//!
//! This crate serves the `bitshard` binary, and its Rust items are not an API.
#![doc(hidden)]
#![warn(clippy::disallowed_methods)]

mod controller;
mod disk;
mod error;
mod gather;
mod hooks;
mod host;
mod limits;
mod mending;
mod metrics;
mod raft;
mod replica;
mod service;
mod state;
mod supervisor;

use std::{path::PathBuf, sync::Arc, time::Duration};

use bitshard_cluster::{Environment, Security, socket::Listener};
use bitshard_core::FeatureLevel;
use prometheus_client::registry::Registry;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::host::Host;

pub use self::{
    disk::{Disk, DiskFile, MemoryDisk, SystemDisk},
    error::Error,
    limits::Limits,
    raft::{BadTimings, Timings},
    state::Audit,
};

/// How long calls in progress may go on after the replica has stopped.
const LAST_CALLS: Duration = Duration::from_secs(1);

pub struct Config {
    pub data: PathBuf,
    /// The address at which others reach the node, if not the one that `cluster apply` is given.
    pub advertise: Option<String>,
    pub fsync: Fsync,
    /// Whether to go on with what is left of a damaged log, instead of stopping.
    pub accepts_log_loss: bool,
    /// Whether to go on without the keys that a damaged segment has spoilt, if the node has no peer.
    pub drops_damaged_keys: bool,
    pub limits: Limits,
    pub security: Security,
    /// Keeps the cluster's feature level from rising above this.
    pub max_feature_level: Option<FeatureLevel>,
    /// A blank node is ready once no cluster has looked for a replica at its address for this long.
    pub blank_ready_after: Duration,
    /// A log with this many entries is worth a snapshot, however little data there is.
    pub slack_entries: u64,
    /// A bitmap of this nominal size goes to a segment.
    pub min_stored_bytes: u64,
    pub environment: Environment,
    /// The disk that `data` is on.
    pub disk: Arc<dyn Disk>,
}

impl Config {
    /// The log's index is in memory, and every entry takes time to replay. Only a simulation chooses another number.
    pub const SLACK_ENTRIES: u64 = 200_000;
    /// Only a simulation chooses a smaller size.
    pub const MIN_STORED_BYTES: u64 = state::sizes::MIN_STORED_BYTES;

    /// Returns the highest feature level that the node allows.
    fn max_level(&self) -> FeatureLevel {
        self.max_feature_level.map_or(FeatureLevel::LATEST, |level| level.min(FeatureLevel::LATEST))
    }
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
        config.environment.threads.clone().blocking(|| Ok(Self(Arc::new(Host::open(config)?)))).await
    }

    pub fn register(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }

    /// Returns whether the node has loaded its data.
    pub fn is_started(&self) -> bool {
        self.0.is_started()
    }

    /// Returns whether the node is an up-to-date voter, or is blank and missed by no shard. If so, another node may be
    /// stopped now.
    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    /// Copies the replica's state, for a test that compares replicas. A blank node has none.
    pub async fn audit(&self) -> Option<Audit> {
        Some(Audit(self.0.replica()?.barrier.applied_state().await.clone()))
    }

    /// Serves until `stop`, or until the data turns out to be damaged. A leader hands over before it stops.
    pub async fn serve(
        self,
        listener: Box<dyn Listener>,
        timings: Timings,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let server = service::serve(self.0.clone(), listener);
        tokio::pin!(server);
        let supervised = tokio::select! {
            supervised = supervisor::run(&self.0, timings, stop) => supervised,
            served = &mut server => return served,
        };
        self.0.closing.cancel();
        let _ = timeout(LAST_CALLS, server).await;
        supervised
    }
}
