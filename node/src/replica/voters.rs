//! Changing who votes in the shard, and who leads it.
//!
//! A node joins as a learner, and votes only once it has caught up. A leader never removes itself: it hands over, and
//! its successor removes it.

use std::{collections::BTreeSet, sync::Arc};

use bitshard_cluster::{Directory, node_status::Membership};
use bitshard_core::{NodeId, Refusal, ShardId};
use openraft::{ChangeMembers, EmptyNode, Instant, async_runtime::WatchReceiver};
use tokio::time::timeout;

use super::{Leadership, ReadBarrier};
use crate::raft::{Raft, Timings, convert::RaftValue};

/// A replica has caught up if it has answered within the lease, and is no further than this behind where the leader's
/// log was a moment ago.
const CAUGHT_UP_ENTRIES: u64 = 64;

type Nodes = BTreeSet<NodeId>;

pub struct Voters {
    raft: Raft,
    leadership: Arc<Leadership>,
    barrier: Arc<ReadBarrier>,
    directory: Arc<Directory>,
    shard: ShardId,
    me: NodeId,
    timings: Timings,
}

/// One step from a membership toward the wanted voters.
#[derive(Debug, PartialEq, Eq)]
enum Step {
    AddLearners(Nodes),
    /// Those who stop voting stay as learners for one step, so that they hear of it.
    SetVoters(Nodes),
    RemoveLearners(Nodes),
    HandOver(NodeId),
}

/// Returns the step that the leader `me` should take, or `None` if it should wait. `caught_up` includes `me`.
fn next_step(me: NodeId, current: &Membership, wanted: &Nodes, caught_up: &Nodes) -> Option<Step> {
    let voters = current.newest_voters();
    let is_ready = (wanted - &voters).is_subset(caught_up) && 2 * (wanted & caught_up).len() > wanted.len();
    Some(if current.configs.len() > 1 {
        // An earlier leader got halfway through a change of voters.
        Step::SetVoters(voters)
    } else if !wanted.is_subset(&current.nodes) {
        Step::AddLearners(wanted - &current.nodes)
    } else if *wanted == voters {
        Step::RemoveLearners(Some(&current.nodes - wanted).filter(|learners| !learners.is_empty())?)
    } else if !is_ready {
        return None;
    } else if wanted.contains(&me) {
        Step::SetVoters(wanted.clone())
    } else if let Some(&successor) = wanted.iter().find(|node| voters.contains(node) && caught_up.contains(node)) {
        Step::HandOver(successor)
    } else {
        Step::SetVoters(wanted.iter().copied().chain([me]).collect())
    })
}

impl Voters {
    pub fn new(
        raft: Raft,
        leadership: &Arc<Leadership>,
        barrier: &Arc<ReadBarrier>,
        directory: &Arc<Directory>,
        shard: ShardId,
        me: NodeId,
        timings: Timings,
    ) -> Self {
        let (leadership, barrier, directory) = (leadership.clone(), barrier.clone(), directory.clone());
        Self { raft, leadership, barrier, directory, shard, me, timings }
    }

    /// Takes the next step toward the voters that the map wants, and returns the membership that is committed then.
    pub async fn step_toward_wanted(&self) -> Result<Membership, Refusal> {
        let current = self.barrier.state().await?.membership.clone();
        let wanted = self.directory.map().and_then(|map| map.wanted_voters(self.shard));
        let caught_up = self.caught_up_nodes().into_iter().chain([self.me]).collect();
        if let Some(step) = wanted.and_then(|wanted| next_step(self.me, &current, &wanted, &caught_up)) {
            let take = async {
                self.take(step).await;
                Ok(())
            };
            self.leadership.while_leading(take).await?;
        }
        Ok(self.barrier.applied_state().await.membership.clone())
    }

    /// Lets another voter lead, if this node leads and another has caught up.
    pub async fn hand_over(&self) {
        let voters: Nodes = self.raft.voter_ids().collect();
        if let Some(successor) = self.caught_up_nodes().into_iter().find(|node| voters.contains(node)) {
            self.hand_over_to(successor).await;
        }
    }

    /// A step that fails is tried again by the controller's next round.
    async fn take(&self, step: Step) {
        let change = match step {
            Step::AddLearners(nodes) => {
                ChangeMembers::AddNodes(nodes.into_iter().map(|id| (id, EmptyNode {})).collect())
            }
            Step::SetVoters(nodes) => ChangeMembers::ReplaceAllVoters(nodes),
            Step::RemoveLearners(nodes) => ChangeMembers::RemoveNodes(nodes),
            Step::HandOver(successor) => return self.hand_over_to(successor).await,
        };
        match self.raft.change_membership(change, true).await {
            Ok(changed) => {
                let membership = changed.membership.as_ref().map(Membership::from_raft).unwrap_or_default();
                let (voters, nodes) = (membership.newest_voters().len(), membership.nodes.len());
                tracing::info!(shard = self.shard.number(), voters, nodes, "the shard's members changed");
            }
            Err(error) => tracing::debug!(%error, "the shard's members did not change"),
        }
    }

    /// On a leader, returns the other nodes that keep up with it. The one with the longest log comes first.
    fn caught_up_nodes(&self) -> Vec<NodeId> {
        let data = self.raft.data_metrics().borrow_watched().clone();
        let Some(goal) = self.leadership.trailing_index() else { return Vec::new() };
        let (answered, lease) = (data.heartbeat.unwrap_or_default(), self.timings.lease());
        let is_alive =
            |node| answered.get(&node).copied().flatten().is_some_and(|at| at.into_inner().elapsed() < lease);
        let matched = data.replication.into_iter().flatten().filter_map(|(node, id)| Some((id?.index, node)));
        let matched: BTreeSet<_> =
            matched.filter(|&(index, node)| goal <= index + CAUGHT_UP_ENTRIES && is_alive(node)).collect();
        matched.into_iter().rev().map(|(_, node)| node).filter(|&node| node != self.me).collect()
    }

    async fn hand_over_to(&self, successor: NodeId) {
        if self.raft.trigger().transfer_leader(successor).await.is_ok() {
            let succeeded = self.leadership.wait_until(|status| status.other_leader.is_some());
            let _ = timeout(self.timings.failover(), succeeded).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(ids: &[u64]) -> Nodes {
        ids.iter().copied().map(NodeId).collect()
    }

    /// Returns the next step of node 1, which leads.
    fn step(voters: &[u64], learners: &[u64], wanted: &[u64], caught_up: &[u64]) -> Option<Step> {
        let current = Membership { configs: vec![nodes(voters)], nodes: &nodes(voters) | &nodes(learners) };
        next_step(NodeId(1), &current, &nodes(wanted), &nodes(caught_up))
    }

    #[test]
    fn a_new_node_votes_only_once_it_has_caught_up() {
        assert_eq!(step(&[1], &[], &[1, 2, 3], &[1]), Some(Step::AddLearners(nodes(&[2, 3]))));
        assert_eq!(step(&[1], &[2, 3], &[1, 2, 3], &[1, 2]), None);
        assert_eq!(step(&[1], &[2, 3], &[1, 2, 3], &[1, 2, 3]), Some(Step::SetVoters(nodes(&[1, 2, 3]))));
        assert_eq!(step(&[1, 2, 3], &[], &[1, 2, 3], &[1]), None);
    }

    #[test]
    fn voters_change_only_if_a_majority_of_the_new_ones_is_up() {
        assert_eq!(step(&[1, 2, 3, 4, 5], &[], &[1, 2, 3], &[1, 4, 5]), None);
        assert_eq!(step(&[1, 2, 3], &[4, 5], &[1, 2, 3], &[1]), Some(Step::RemoveLearners(nodes(&[4, 5]))));
    }

    #[test]
    fn a_leader_never_removes_itself() {
        assert_eq!(step(&[1], &[2], &[2], &[1, 2]), Some(Step::SetVoters(nodes(&[1, 2]))));
        assert_eq!(step(&[1, 2], &[], &[2], &[1, 2]), Some(Step::HandOver(NodeId(2))));
    }

    #[test]
    fn a_change_that_is_halfway_is_finished_first() {
        let current = Membership { configs: vec![nodes(&[1]), nodes(&[1, 2, 3])], nodes: nodes(&[1, 2, 3]) };
        assert_eq!(
            next_step(NodeId(1), &current, &nodes(&[1]), &nodes(&[1])),
            Some(Step::SetVoters(nodes(&[1, 2, 3])))
        );
    }
}
