//! Changing who votes in the shard, and who leads it.
//!
//! A node joins as a learner, and votes only once it has caught up. A leader never removes itself: it hands over, and
//! its successor removes it.

use std::{collections::BTreeSet, time::Duration};

use bitshard_proto::internal::{Membership, refusal::Reason};
use openraft::{ChangeMembers, EmptyNode, Instant, async_runtime::WatchReceiver};
use tokio::time::timeout;

use super::Replica;
use crate::raft::convert::Twin;

/// A replica has caught up if it has answered this recently, and is no further behind than this.
const RECENTLY: Duration = Duration::from_millis(500);
const CAUGHT_UP_ENTRIES: u64 = 64;
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

impl Replica {
    /// Takes the next step toward the voters that the map wants, and returns the membership that is committed.
    pub async fn step_toward_voters(&self) -> Result<Membership, Reason> {
        self.barrier().await?;
        let current = self.state.read().await.membership.clone();
        let wanted = self.host.shards.map().and_then(|map| map.wanted_voters(self.shard));
        if let Some(wanted) = wanted.filter(|wanted| !current.is_settled_on(wanted)) {
            self.while_leading(async {
                self.step_toward(&wanted, &current).await;
                Ok(())
            })
            .await?;
        }
        Ok(self.state.read().await.membership.clone())
    }

    async fn step_toward(&self, wanted: &BTreeSet<u64>, current: &Membership) {
        let (me, nodes) = (self.target.node, current.nodes.iter().copied().collect::<BTreeSet<u64>>());
        let last_voters: BTreeSet<u64> =
            current.configs.last().iter().flat_map(|config| &config.ids).copied().collect();
        let caught_up: BTreeSet<u64> = self.caught_up_nodes().into_iter().chain([me]).collect();
        let successor = wanted.iter().find(|node| last_voters.contains(node) && caught_up.contains(node));
        let is_ready = (wanted - &last_voters).is_subset(&caught_up) && 2 * (wanted & &caught_up).len() > wanted.len();
        let change = if current.configs.len() > 1 {
            // An earlier leader got halfway.
            ChangeMembers::ReplaceAllVoters(last_voters)
        } else if !wanted.is_subset(&nodes) {
            ChangeMembers::AddNodes((wanted - &nodes).into_iter().map(|node| (node, EmptyNode {})).collect())
        } else if *wanted == last_voters {
            ChangeMembers::RemoveNodes(&nodes - wanted)
        } else if !is_ready {
            return;
        } else if wanted.contains(&me) {
            ChangeMembers::ReplaceAllVoters(wanted.clone())
        } else if let Some(&successor) = successor {
            return self.hand_over_to(successor).await;
        } else {
            ChangeMembers::ReplaceAllVoters(wanted.iter().copied().chain([me]).collect())
        };
        // Those who stop voting stay as learners for a step, so that they hear of it.
        match self.raft.change_membership(change, true).await {
            Ok(changed) => {
                let membership = changed.membership.as_ref().map(Membership::of).unwrap_or_default();
                let voters = membership.configs.last().map_or(0, |config| config.ids.len());
                tracing::info!(
                    shard = self.shard,
                    voters,
                    nodes = membership.nodes.len(),
                    "the shard's members changed"
                );
            }
            Err(error) => tracing::debug!(%error, "the shard's members did not change"),
        }
    }

    /// On a leader, the other nodes that keep up with it, the furthest first.
    fn caught_up_nodes(&self) -> Vec<u64> {
        let data = self.raft.data_metrics().borrow_watched().clone();
        let last = data.last_log.map_or(0, |last| last.index);
        let answered = data.heartbeat.unwrap_or_default();
        let is_alive =
            |node| answered.get(&node).copied().flatten().is_some_and(|at| at.into_inner().elapsed() < RECENTLY);
        let matched = data.replication.into_iter().flatten().filter_map(|(node, id)| Some((id?.index, node)));
        let matched: BTreeSet<_> =
            matched.filter(|&(index, node)| last <= index + CAUGHT_UP_ENTRIES && is_alive(node)).collect();
        matched.into_iter().rev().map(|(_, node)| node).filter(|&node| node != self.target.node).collect()
    }

    /// Lets another voter lead, if this one does and another can.
    pub async fn hand_over(&self) {
        let voters: Vec<u64> = self.raft.voter_ids().collect();
        if let Some(successor) = self.caught_up_nodes().into_iter().find(|node| voters.contains(node)) {
            self.hand_over_to(successor).await;
        }
    }

    async fn hand_over_to(&self, successor: u64) {
        if self.raft.trigger().transfer_leader(successor).await.is_ok() {
            let _ = timeout(HANDOVER_PATIENCE, self.stands(|standing| standing.other_leader != 0)).await;
        }
    }
}
