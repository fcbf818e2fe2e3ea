//! Conversion between openraft's types and bitshard's own, which are the ones that are stored and sent.

use bitshard_cluster::node_status::{LogId, Membership};
use bitshard_core::NodeId;
use openraft::{
    EmptyNode, EntryPayload, SnapshotMeta,
    alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf},
};

use super::{Proposed, RaftTypes};
use crate::{
    disk::log::{Payload, Vote},
    state::State,
};

/// A type of bitshard's that openraft has its own type for.
pub trait RaftValue: Sized {
    type Raft;

    fn from_raft(raft: &Self::Raft) -> Self;
    fn into_raft(self) -> Self::Raft;
}

impl<T: RaftValue> RaftValue for Option<T> {
    type Raft = Option<T::Raft>;

    fn from_raft(raft: &Self::Raft) -> Self {
        raft.as_ref().map(T::from_raft)
    }

    fn into_raft(self) -> Self::Raft {
        self.map(T::into_raft)
    }
}

impl RaftValue for LogId {
    type Raft = LogIdOf<RaftTypes>;

    fn from_raft(id: &Self::Raft) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }

    fn into_raft(self) -> Self::Raft {
        openraft::LogId::new(LeaderIdOf::<RaftTypes> { term: self.term, node_id: self.leader }, self.index)
    }
}

impl RaftValue for Vote {
    type Raft = VoteOf<RaftTypes>;

    fn from_raft(vote: &Self::Raft) -> Self {
        Self { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
    }

    fn into_raft(self) -> Self::Raft {
        let leader_id = LeaderIdOf::<RaftTypes> { term: self.term, node_id: self.node };
        openraft::Vote { leader_id, committed: self.committed }
    }
}

impl RaftValue for Membership {
    type Raft = openraft::Membership<NodeId, EmptyNode>;

    fn from_raft(membership: &Self::Raft) -> Self {
        Self { configs: membership.get_joint_config().clone(), nodes: membership.nodes().map(|(&id, _)| id).collect() }
    }

    fn into_raft(self) -> Self::Raft {
        openraft::Membership::new_with_defaults(self.configs, self.nodes)
    }
}

impl RaftValue for (LogId, Payload) {
    type Raft = EntryOf<RaftTypes>;

    fn from_raft(entry: &Self::Raft) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposed) => Payload::Proposal(proposed.bytes.clone()),
            EntryPayload::Membership(membership) => Payload::Membership(Membership::from_raft(membership)),
        };
        (LogId::from_raft(&entry.log_id), payload)
    }

    fn into_raft(self) -> Self::Raft {
        let payload = match self.1 {
            Payload::Blank => EntryPayload::Blank,
            Payload::Proposal(bytes) => EntryPayload::Normal(Proposed { bytes, may_sync_later: false }),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into_raft()),
        };
        openraft::Entry { log_id: self.0.into_raft(), payload }
    }
}

/// Tells openraft how much of the log a state covers.
pub fn snapshot_meta(state: &State) -> SnapshotMetaOf<RaftTypes> {
    let membership = state.membership.clone().into_raft();
    SnapshotMeta {
        last_log_id: state.applied.into_raft(),
        last_membership: StoredMembershipOf::<RaftTypes>::new(state.membership_id.into_raft(), membership),
    }
}
