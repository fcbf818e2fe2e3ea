//! Founding a shard: starting its Raft group, and logging the entry that gives it its incarnation, slots and level.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bitshard_cluster::{Directory, map::ClusterMap, peers::Target};
use bitshard_core::ShardId;
use tokio::time::sleep;

use super::Proposer;
use crate::{
    raft::{Raft, StateView},
    state::proposal::{Action, Found},
};

const RETRY_EVERY: Duration = Duration::from_millis(5);

pub struct Founder {
    raft: Raft,
    state: StateView,
    proposer: Arc<Proposer>,
    directory: Arc<Directory>,
    shard: ShardId,
    me: Target,
}

impl Founder {
    pub fn new(
        raft: Raft,
        state: &StateView,
        proposer: &Arc<Proposer>,
        directory: &Arc<Directory>,
        shard: ShardId,
        me: Target,
    ) -> Self {
        Self { raft, state: state.clone(), proposer: proposer.clone(), directory: directory.clone(), shard, me }
    }

    /// Returns once the state is that of this node's incarnation, whichever replica has proposed it.
    pub async fn run(self) {
        while self.state.read().await.incarnation != Some(self.me.incarnation) {
            if self.try_to_found().await.is_none() {
                sleep(RETRY_EVERY).await;
            }
        }
    }

    async fn try_to_found(&self) -> Option<()> {
        let map = self.directory.map()?;
        let info = map.shard(self.shard).filter(|info| info.incarnation == self.me.incarnation)?;
        // Only the first member of a new shard starts its Raft group. The others are added to that group later.
        let is_first = !info.founded && info.members.first().is_some_and(|first| first.id == self.me.node);
        if is_first && self.raft.is_initialized().await == Ok(false) {
            let _ = self.raft.initialize(BTreeSet::from([self.me.node])).await;
        }
        self.proposer.propose(&Action::Found(founding(&map, self.shard).into())).await.ok().map(drop)
    }
}

/// The shard takes its feature level from the map, never from this node's program.
fn founding(map: &ClusterMap, shard: ShardId) -> Found {
    let moving_slots = map.moving.as_ref().map(|step| step.slots.clone()).unwrap_or_default();
    let mut slots = map.slots_of(shard);
    slots.subtract(&moving_slots);
    Found {
        incarnation: map[shard].incarnation,
        feature_level: map.level,
        slots,
        moving_slots,
        finished_epoch: map.moving.as_ref().map_or(map.epoch, |step| step.epoch.saturating_sub(1)),
        map: (shard == ShardId::FIRST).then(|| map.clone()),
    }
}
