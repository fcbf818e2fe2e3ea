//! Fits the log, the state and the network to openraft, which does the consensus.
//!
//! To openraft, a snapshot is a clone of the state, so one is always at hand. The replica's compactor decides when to
//! write one to disk, and the log is purged only after that.

pub mod convert;
mod full_peers;
mod impasse;
mod log_store;
mod machine;
pub mod messages;
mod network;
mod spiller;
mod timings;
mod witness;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use bitshard_cluster::environment::Random;
use bitshard_core::NodeId;
use bytes::Bytes;
use openraft::{
    EmptyNode, Instant as _, SnapshotPolicy, async_runtime::WatchReceiver, errors::Fatal, impls::TokioRuntime,
    rt::deterministic_rng::DeterministicRng,
};

pub use self::{
    full_peers::FullPeers,
    impasse::Impasse,
    log_store::LogStore,
    machine::{Machine, StateView},
    network::Network,
    spiller::Spiller,
    timings::{BadTimings, Timings},
    witness::{Sender, Witness},
};
use crate::state::BatchResults;

/// Tokio, except that election timeouts are drawn from a seed that the node's environment gives.
type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    pub RaftTypes: D = Proposed, R = Applied, NodeId = NodeId, Node = EmptyNode, AsyncRuntime = Runtime
);

pub type Raft = openraft::Raft<RaftTypes, Machine>;

/// An encoded `Proposal`.
#[derive(Clone)]
pub struct Proposed {
    pub bytes: Bytes,
    /// Whether `--fsync everysec` covers the entry. The flag is neither stored nor sent, so a follower always syncs.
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

pub struct Applied(pub BatchResults);

impl fmt::Debug for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} results", self.0.len())
    }
}

/// Starts a shard's member. Every task that openraft spawns from here on inherits a seed from `random`.
pub async fn start(
    node: NodeId,
    network: Network,
    log: LogStore,
    machine: Machine,
    timings: Timings,
    random: &Random,
) -> Result<Raft, Fatal<RaftTypes>> {
    let raft = Runtime::scope(random.id(), Raft::new(node, config(timings), network, log, machine)).await?;
    // No other node could be elected, so there is no need to wait for an election timeout.
    if raft.voter_ids().eq([node]) {
        raft.trigger().elect(false).await?;
    }
    Ok(raft)
}

/// On a leader, returns how far the log of its slowest replica reaches.
pub fn slowest_index(raft: &Raft) -> Option<u64> {
    let data = raft.data_metrics();
    data.borrow_watched().replication.as_ref()?.values().map(|id| id.map_or(0, |id| id.index)).min()
}

/// On a leader, returns the other voters and the learners.
pub fn peers(raft: &Raft) -> BTreeSet<NodeId> {
    let data = raft.data_metrics();
    let data = data.borrow_watched();
    data.replication.iter().flat_map(|nodes| nodes.keys()).copied().filter(|node| node != raft.node_id()).collect()
}

/// On a leader, returns the nodes that answer it and keep up with its log. The leader is among them.
pub fn in_touch(raft: &Raft) -> BTreeSet<NodeId> {
    const LAG_ENTRIES: u64 = 10_000;
    let last = raft.data_metrics().borrow_watched().last_log.map_or(0, |last| last.index);
    let keeps_up = |it: &Progress| it.answers && it.next_index > 0 && it.next_index + LAG_ENTRIES > last;
    progress(raft).into_iter().filter(keeps_up).map(|replica| replica.node).collect()
}

/// What a leader knows of a replica.
pub struct Progress {
    pub node: NodeId,
    /// The first entry that the replica is not known to have.
    pub next_index: u64,
    pub answers: bool,
}

/// On a leader, returns every replica's progress, its own too.
pub fn progress(raft: &Raft) -> Vec<Progress> {
    const SILENCE: Duration = Duration::from_secs(5);
    let data = raft.data_metrics().borrow_watched().clone();
    let heartbeats = data.heartbeat.unwrap_or_default();
    let silence = SILENCE.max(Duration::from_millis(raft.config().election_timeout_max));
    let answers = |node: NodeId| {
        node == *raft.node_id() || heartbeats.get(&node).copied().flatten().is_some_and(|at| at.elapsed() < silence)
    };
    let matched = data.replication.into_iter().flatten();
    matched
        .map(|(node, id)| Progress { node, next_index: id.map_or(0, |id| id.index + 1), answers: answers(node) })
        .collect()
}

fn config(timings: Timings) -> Arc<openraft::Config> {
    let config = openraft::Config {
        cluster_name: "bitshard".into(),
        // A node that was cut off must not unseat a working leader when it returns.
        enable_pre_vote: Some(true),
        // A leader that restarts in its old term could give a lost entry's id to another.
        enable_leader_restore: Some(false),
        // A follower of the first release cannot notice that it has reverted, so the leader fills its log again.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 4096,
        backoff: "50ms".into(),
        ..timings.config()
    };
    Arc::new(config.validate().expect("`Timings` are checked"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use bitshard_cluster::{Environment, testing::map_of};
    use bitshard_core::FeatureLevel;
    use openraft::{
        StorageError,
        testing::log::{StoreBuilder, Suite},
    };

    use super::*;
    use crate::{
        disk::{Folder, MemoryDisk},
        state::State,
    };

    struct NewFolder;

    impl StoreBuilder<RaftTypes, LogStore, Machine> for NewFolder {
        async fn build(&self) -> Result<((), LogStore, Machine), StorageError<RaftTypes>> {
            let (Environment { random, threads, .. }, map) = (Environment::system(), map_of(1, 1, FeatureLevel::ONE));
            let (folder, identity) = Folder::open(Arc::new(MemoryDisk::default()), Path::new("data"), &random).unwrap();
            folder.join(identity.node, map.assignment_of(NodeId(100)).unwrap(), &map).unwrap();
            let log = LogStore::new(folder.open_log(NodeId(1), threads.clone()).unwrap(), Default::default(), true);
            let snapshots = Arc::new(folder.snapshots(&random, 0));
            let spiller =
                Spiller::new(State::new(random.id()), &snapshots, Default::default(), &threads, Default::default());
            Ok(((), log, Machine::new(&Arc::new(spiller), snapshots, threads)))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn storage_passes_the_conformance_suite() {
        Runtime::scope(1, Suite::test_all(NewFolder)).await.unwrap();
    }
}
