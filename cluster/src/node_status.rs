//! What a node says about itself when it is asked.

use std::collections::BTreeSet;

use bitshard_core::{FeatureLevel, Malformed, NodeId, Wire, wire_struct};
use bitshard_proto::internal as pb;

use crate::map::{Assignment, ClusterMap};

/// The one release whose nodes do not tell their version.
const FIRST_RELEASE: &str = "0.1.0";

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub identity: Identity,
    /// The node's `--advertise`.
    pub advertised: Option<String>,
    /// The version of the node's program.
    pub version: String,
    /// The highest feature level that the node allows.
    pub max_level: FeatureLevel,
    /// Whether `--max-feature-level` is below the level of the node's release.
    pub is_held_back: bool,
    /// The epoch of the node's copy of the map, or zero if it has none.
    pub map_epoch: u64,
    /// That copy, if the caller asked for it.
    pub map: Option<ClusterMap>,
    /// `None` while the node is blank, or is still loading its data.
    pub replica: Option<ReplicaStatus>,
    /// On shard 0's leader: what keeps the cluster from its wanted layout.
    pub obstacle: Option<String>,
}

impl NodeStatus {
    /// Returns whether the node belongs to a shard, and has not yet read its snapshot and its log.
    pub fn is_loading(&self) -> bool {
        self.identity.assignment.is_some() && self.replica.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeId,
    /// `None` while the node is blank.
    pub assignment: Option<Assignment>,
}
wire_struct!(Identity = pb::Identity { node, assignment });

#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    pub leading: bool,
    pub term: u64,
    pub last_log: Option<LogId>,
    pub applied_index: u64,
    pub membership: Membership,
    /// How many slots the shard owns.
    pub slots: u32,
    pub keys: u64,
    /// What the data would take if all of it were in memory, and what it takes there.
    pub data_bytes: u64,
    pub heap_bytes: u64,
    /// The node's `--max-memory` and `--max-data`, or zero for none.
    pub max_memory_bytes: u64,
    pub max_data_bytes: u64,
    /// What cannot leave memory, and what is on disk. Below feature level 2 there are neither.
    pub fixed: Option<Usage>,
    pub disk: Option<Usage>,
    /// What is wrong with a segment, if anything is known to be.
    pub damage: Option<String>,
    pub disk_bytes: u64,
    /// Whether the node's disk is too full for writes that add data.
    pub disk_full: bool,
    /// The size of every slot, if the caller asked for it.
    pub slot_bytes: Vec<u64>,
    pub slot_keys: Vec<u64>,
    /// Whether the replica has applied the entry that founded its incarnation.
    pub founded: bool,
    /// The feature level that the replica has applied.
    pub feature_level: FeatureLevel,
    /// A node of the first release sends none.
    pub transactions: Option<TransactionFigures>,
}

wire_struct!(ReplicaStatus = pb::ReplicaStatus {
    leading, term, last_log, applied_index, slots, keys, data_bytes, heap_bytes, max_memory_bytes, max_data_bytes,
    fixed, disk, damage, disk_bytes, disk_full, slot_bytes, slot_keys, founded, feature_level, transactions; membership
});

/// How much a replica takes of something that has a limit.
#[derive(Clone, Debug)]
pub struct Usage {
    pub held_bytes: u64,
    pub limit_bytes: Option<u64>,
    /// What each slot takes, if the caller asked for that.
    pub slot_bytes: Vec<u64>,
}
wire_struct!(Usage = pb::Usage { held_bytes, limit_bytes, slot_bytes });

#[derive(Clone, Copy, Debug, Default)]
pub struct TransactionFigures {
    /// How many transactions hold locks, and how long the oldest has held them.
    pub prepared: u64,
    pub oldest_ms: u64,
    /// How many commits the shard remembers as their home.
    pub unconfirmed_commits: u64,
    /// These two count from the replica's start.
    pub aborts: u64,
    pub lock_waits: u64,
}
wire_struct!(
    TransactionFigures = pb::TransactionFigures { prepared, oldest_ms, unconfirmed_commits, aborts, lock_waits }
);

/// Identifies an entry of a shard's log. The order of ids is Raft's: a greater id belongs to a more current log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId {
    pub term: u64,
    pub leader: NodeId,
    pub index: u64,
}
wire_struct!(LogId = pb::LogId { term, leader, index });

impl LogId {
    /// Returns the index that follows an entry, or 0 if there is no entry.
    pub fn index_after(id: Option<Self>) -> u64 {
        id.map_or(0, |id| id.index.saturating_add(1))
    }
}

/// The nodes of a shard's Raft group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// The voters. While they are changing there are two sets, the old and the new, and both must agree.
    pub configs: Vec<BTreeSet<NodeId>>,
    /// The voters and the learners.
    pub nodes: BTreeSet<NodeId>,
}

impl Membership {
    /// Returns the membership in which exactly these nodes vote, with no learner and no change under way.
    pub fn of_voters(voters: BTreeSet<NodeId>) -> Self {
        Self { configs: vec![voters.clone()], nodes: voters }
    }

    /// Returns whether this is [`Self::of_voters`] of these nodes.
    pub fn is_exactly(&self, voters: &BTreeSet<NodeId>) -> bool {
        matches!(&self.configs[..], [config] if config == voters) && self.nodes == *voters
    }

    /// Returns the voters, or those that will be once a change under way has ended.
    pub fn newest_voters(&self) -> BTreeSet<NodeId> {
        self.configs.last().cloned().unwrap_or_default()
    }
}

impl Wire for Membership {
    type Message = pb::Membership;

    fn from_message(message: pb::Membership) -> Result<Self, Malformed> {
        let set = |ids: Vec<u64>| ids.into_iter().map(NodeId).collect();
        let configs = message.configs.into_iter().map(|voters| set(voters.ids)).collect();
        Ok(Self { configs, nodes: set(message.nodes) })
    }

    fn to_message(&self) -> pb::Membership {
        let list = |ids: &BTreeSet<NodeId>| ids.iter().map(NodeId::to_message).collect();
        let configs = self.configs.iter().map(|voters| pb::Voters { ids: list(voters) }).collect();
        pb::Membership { configs, nodes: list(&self.nodes) }
    }
}

impl Wire for NodeStatus {
    type Message = pb::NodeStatus;

    fn from_message(message: pb::NodeStatus) -> Result<Self, Malformed> {
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        Ok(Self {
            identity: bitshard_core::wire::required(message.identity, "the node's identity")?,
            advertised: unless_empty(message.advertised),
            version: unless_empty(message.version).unwrap_or_else(|| FIRST_RELEASE.into()),
            max_level: FeatureLevel::new(message.feature_level),
            is_held_back: message.held_back,
            map_epoch: message.map_epoch,
            map: Wire::from_message(message.map)?,
            replica: Wire::from_message(message.replica)?,
            obstacle: unless_empty(message.obstacle),
        })
    }

    fn to_message(&self) -> pb::NodeStatus {
        pb::NodeStatus {
            identity: Some(self.identity.to_message()),
            advertised: self.advertised.clone().unwrap_or_default(),
            version: self.version.clone(),
            feature_level: self.max_level.number(),
            held_back: self.is_held_back,
            map_epoch: self.map_epoch,
            map: self.map.to_message(),
            replica: self.replica.to_message(),
            obstacle: self.obstacle.clone().unwrap_or_default(),
        }
    }
}
