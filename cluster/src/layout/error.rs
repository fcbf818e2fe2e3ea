//! Why `cluster apply` or `cluster status` fails. Each text tells the operator what to do.

use bitshard_core::{FeatureLevel, ShardId, limits};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("a cluster has 1 to {} shards", limits::SHARDS)]
    ShardCount,
    #[error("shard {shard} lists {nodes} nodes, but a shard has 1, 3 or 5")]
    ReplicaCount { shard: ShardId, nodes: usize },
    #[error("{0} and {1} are the same node")]
    SameNode(String, String),
    #[error("{0} and {1} belong to different clusters")]
    TwoClusters(String, String),
    #[error("{address} refuses: {cause}")]
    Refused { address: String, cause: String },
    #[error(
        "{address} holds data of shard {holds}, but is listed for shard {listed}. The n-th --shard is shard n, and only the last shards can be removed"
    )]
    OtherShard { address: String, holds: ShardId, listed: ShardId },
    #[error("{0} holds data that the cluster no longer knows; empty its folder to use it")]
    Unknown(String),
    #[error(
        "shard {shard} has lost {what}: {detail}. Bring its nodes back, naming any that moved with --nodes, or add --accept-data-loss to {remedy}"
    )]
    DataLoss { shard: ShardId, what: &'static str, detail: String, remedy: &'static str },
    #[error("shard {0} is lost while slots are moving to it; list a blank node for it, and remove it afterwards")]
    LostTarget(ShardId),
    #[error(
        "{address} allows only feature level {allows}, but the cluster has level {level}; upgrade it, or raise its --max-feature-level"
    )]
    NeedsUpgrade { address: String, allows: FeatureLevel, level: FeatureLevel },
    #[error(
        "the data does not fit: {0}. Delete keys, raise the limit or list more shards, or add --skip-memory-check to record the layout anyway"
    )]
    DoesNotFit(String),
    #[error("found no cluster: {0}")]
    NoCluster(String),
    #[error("another `cluster apply` has asked for a different layout")]
    Superseded,
    #[error("gave up waiting: {0}")]
    TimedOut(String),
}
