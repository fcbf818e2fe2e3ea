//! Fits the log, the state and the network to openraft, which does the consensus.
//!
//! To openraft, a snapshot is a clone of the state, and one is always at hand. Writing one to disk, and only then
//! purging the log, is the replica's upkeep.

pub mod convert;
mod log_store;
mod machine;
mod network;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use openraft::{EmptyNode, SnapshotPolicy};

pub use self::{log_store::LogStore, machine::Machine, network::Network};
use crate::state::Verdicts;

openraft::declare_raft_types!(pub Shard: D = Proposed, R = Applied, Node = EmptyNode);

pub type Raft = openraft::Raft<Shard, Machine>;

/// An encoded `Proposal`.
#[derive(Clone)]
pub struct Proposed {
    pub bytes: Bytes,
    /// Whether `--fsync everysec` covers it. This is not stored or sent, so a follower always syncs.
    pub may_sync_later: bool,
}

impl fmt::Display for Proposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

impl fmt::Debug for Proposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub struct Applied(pub Verdicts);

impl fmt::Debug for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} verdicts", self.0.len())
    }
}

pub fn config() -> Arc<openraft::Config> {
    let config = openraft::Config {
        cluster_name: "bitshard".into(),
        heartbeat_interval: 100,
        election_timeout_min: 300,
        election_timeout_max: 600,
        // A node that was cut off must not unseat a working leader when it returns.
        enable_pre_vote: Some(true),
        // A leader that restarts in its old term could give a lost entry's id to another.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 4096,
        backoff: "50ms".into(),
        ..openraft::Config::default()
    };
    Arc::new(config.validate().expect("the settings above agree"))
}

#[cfg(test)]
mod tests {
    use bitshard_proto::internal::{Assignment, ClusterMap};
    use openraft::{
        StorageError,
        testing::log::{StoreBuilder, Suite},
    };
    use tempfile::TempDir;

    use super::*;
    use crate::disk::Folder;

    struct NewFolder;

    impl StoreBuilder<Shard, LogStore, Machine, TempDir> for NewFolder {
        async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Shard>> {
            let temporary = tempfile::tempdir().unwrap();
            let (folder, identity) = Folder::open(temporary.path()).unwrap();
            folder.join(identity.node, Assignment::default(), &ClusterMap::default()).unwrap();
            let log = LogStore::new(folder.open_log().unwrap(), Default::default());
            Ok((temporary, log, Machine::new(Default::default(), Arc::new(folder.snapshots()), Default::default())))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn storage_passes_the_conformance_suite() {
        Suite::test_all(NewFolder).await.unwrap();
    }
}
