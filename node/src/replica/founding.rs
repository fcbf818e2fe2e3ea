//! Founding a shard: starting its Raft group, and logging the entry that gives it its incarnation, slots and level.
//!
//! A shard that has lost the end of its log is founded again, because the lost entries may have been steps of a resize.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bitshard_cluster::{Directory, map::ClusterMap, peers::Target};
use bitshard_core::{Incarnation, ShardId};
use tokio::time::sleep;

use super::{Proposer, ReadBarrier};
use crate::{
    raft::{Raft, StateView},
    state::{
        State,
        proposal::{Action, Found},
    },
};

const RETRY_EVERY: Duration = Duration::from_millis(5);
const LEADER_PAUSE: Duration = Duration::from_millis(50);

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
    pub async fn run(&self) {
        while self.state.read().await.incarnation != Some(self.me.incarnation) {
            if self.try_to_found().await.is_none() {
                sleep(RETRY_EVERY).await;
            }
        }
    }

    /// After a loss of the log, makes the shard own what the map says. Returns once this node has led, and seen to that.
    pub async fn catch_up_with_map(&self, barrier: &ReadBarrier) {
        while self.try_to_catch_up(barrier).await.is_none() {
            sleep(LEADER_PAUSE).await;
        }
    }

    async fn try_to_catch_up(&self, barrier: &ReadBarrier) -> Option<()> {
        // The map is taken first, so that a whole state cannot be older than it.
        let map = self.directory.map()?;
        let found = map.shard(self.shard).map(|_| founding(&map, self.shard))?;
        let is_behind = has_missed(&*barrier.state().await.ok()?, &found);
        if is_behind {
            tracing::warn!(
                "the lost entries had steps of a resize; the shard now owns the slots that the map gives it"
            );
            // A shard ignores a repeat of its own founding, so it passes through another incarnation.
            let other = Found { incarnation: Incarnation(found.incarnation.0.wrapping_add(1).max(1)), ..found.clone() };
            self.proposer.propose(&Action::Found(other.into())).await.ok()?;
        }
        self.run().await;
        Some(())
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

/// Returns whether a state lacks what a map has on record. A map that is older than the state tells nothing.
fn has_missed(state: &State, found: &Found) -> bool {
    let mut owned = state.ownership.owned().clone();
    owned.subtract(&found.moving_slots);
    let has_older_map =
        state.map.as_ref().zip(found.map.as_ref()).is_some_and(|(own, newest)| own.epoch < newest.epoch);
    has_older_map || (owned != found.slots && state.ownership.last_move_epoch() <= found.finished_epoch)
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
