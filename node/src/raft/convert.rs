//! Between openraft's types and the messages that are stored and sent.

use bitshard_proto::internal as wire;
use openraft::{
    EmptyNode, EntryPayload, SnapshotMeta,
    alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf},
};

use super::{Proposed, Shard};
use crate::state::State;

type Membership = openraft::Membership<u64, EmptyNode>;

/// A message with a twin in openraft.
pub trait Twin: Sized {
    type Raft;

    fn of(twin: &Self::Raft) -> Self;
    fn into_raft(self) -> Self::Raft;
}

impl<T: Twin> Twin for Option<T> {
    type Raft = Option<T::Raft>;

    fn of(twin: &Self::Raft) -> Self {
        twin.as_ref().map(T::of)
    }

    fn into_raft(self) -> Self::Raft {
        self.map(T::into_raft)
    }
}

impl Twin for wire::LogId {
    type Raft = LogIdOf<Shard>;

    fn of(id: &Self::Raft) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }

    fn into_raft(self) -> Self::Raft {
        openraft::LogId::new(LeaderIdOf::<Shard> { term: self.term, node_id: self.leader }, self.index)
    }
}

impl Twin for wire::Vote {
    type Raft = VoteOf<Shard>;

    fn of(vote: &Self::Raft) -> Self {
        Self { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
    }

    fn into_raft(self) -> Self::Raft {
        let leader_id = LeaderIdOf::<Shard> { term: self.term, node_id: self.node };
        openraft::Vote { leader_id, committed: self.committed }
    }
}

impl Twin for wire::Membership {
    type Raft = Membership;

    fn of(membership: &Membership) -> Self {
        let configs = membership.get_joint_config().iter();
        Self {
            configs: configs.map(|ids| wire::Voters { ids: ids.iter().copied().collect() }).collect(),
            nodes: membership.nodes().map(|(&id, _)| id).collect(),
        }
    }

    fn into_raft(self) -> Membership {
        let configs = self.configs.into_iter().map(|voters| voters.ids.into_iter().collect());
        Membership::new_with_defaults(configs.collect(), self.nodes)
    }
}

impl Twin for wire::Entry {
    type Raft = EntryOf<Shard>;

    fn of(entry: &Self::Raft) -> Self {
        let (proposal, membership) = match &entry.payload {
            EntryPayload::Blank => (None, None),
            EntryPayload::Normal(proposed) => (Some(proposed.bytes.clone()), None),
            EntryPayload::Membership(membership) => (None, Some(Twin::of(membership))),
        };
        Self { id: Some(Twin::of(&entry.log_id)), payload: Some(wire::Payload { proposal, membership }) }
    }

    fn into_raft(self) -> Self::Raft {
        let wire::Payload { proposal, membership } = self.payload.unwrap_or_default();
        let payload = match (proposal, membership) {
            (Some(bytes), _) => EntryPayload::Normal(Proposed { bytes, may_sync_later: false }),
            (None, Some(membership)) => EntryPayload::Membership(membership.into_raft()),
            (None, None) => EntryPayload::Blank,
        };
        openraft::Entry { log_id: self.id.unwrap_or_default().into_raft(), payload }
    }
}

/// How far a state has got.
pub fn snapshot_meta(state: &State) -> SnapshotMetaOf<Shard> {
    let membership = state.membership.clone().into_raft();
    SnapshotMeta {
        last_log_id: state.applied.into_raft(),
        last_membership: StoredMembershipOf::<Shard>::new(state.membership_id.into_raft(), membership),
    }
}
