//! Moving slots to where they are wanted, one batch at a time, and then removing the shards that are not.
//!
//! A batch is in the map before it starts and until it has ended, so a new leader finds it and asks again.

use bitshard_proto::{
    internal::{Adopt, ClusterMap, DescribeRequest, Empty, Move, ReplicaStatus},
    slot::{Slot, SlotSet},
};
use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{Controller, Obstacle, Round};
use crate::hooks;

/// A batch ends at either of these. What changes while it is copied must be sent while it is frozen.
const BATCH_SLOTS: usize = 2048;
const BATCH_BYTES: u64 = 32 << 20;

impl Controller {
    pub(super) async fn move_slots(&self, map: &ClusterMap) -> Result<Round, Obstacle> {
        if let Some(step) = &map.moving {
            let described =
                |obstacle| format!("moving slots from shard {} to shard {}: {obstacle}", step.from, step.to);
            return self.finish(map, step).await.map_err(described);
        }
        let Some(wanted) = &map.wanted else { return Ok(Round::Idle) };
        let route = |slot: Slot| (map.owner(slot), wanted.owners[slot.index()]);
        match Slot::all().map(route).filter(|(from, to)| from != to).min_by_key(|&(_, to)| to) {
            Some((from, to)) => self.begin(map, from, to).await,
            None if map.shards.len() > wanted.shards.len() => self.remove_last_shard(map).await,
            None => Ok(Round::Idle),
        }
    }

    async fn begin(&self, map: &ClusterMap, from: u32, to: u32) -> Result<Round, Obstacle> {
        // Data that has three copies must not arrive where it would have one.
        let voters = map.wanted_voters(to).filter(|_| map.shards[to as usize].founded);
        let Some(voters) = voters else { return Ok(Round::Busy) };
        if !self.leader_of(map, to).await?.membership.is_some_and(|now| now.is_settled_on(&voters)) {
            return Ok(Round::Busy);
        }
        let sizes = if is_abandoned(map, from) { Vec::new() } else { self.leader_of(map, from).await?.slot_bytes };
        let wanted = map.wanted.as_ref().map_or(&[][..], |layout| &layout.owners);
        let mut bytes = 0;
        let fits = |slot: &Slot| {
            let is_first_with_data = bytes == 0;
            bytes += sizes.get(slot.index()).unwrap_or(&0);
            is_first_with_data || bytes <= BATCH_BYTES
        };
        let due = Slot::all().filter(|&slot| (map.owner(slot), wanted[slot.index()]) == (from, to));
        let slots: SlotSet = due.take(BATCH_SLOTS).take_while(fits).collect();
        self.edit_map(|current| {
            current.moving = Some(Move { epoch: current.epoch, from, to, slots: slots.to_bytes() });
            current.epoch == map.epoch + 1
        })
        .await
    }

    async fn finish(&self, map: &ClusterMap, step: &Move) -> Result<Round, Obstacle> {
        hooks::step("move-planned").await;
        // The source must be able to find the target without shard 0, and both must know of the move if that is lost.
        let members = [step.from, step.to].into_iter().flat_map(|shard| &map.shards[shard as usize].members);
        let announced = self.announce(map, members.map(|member| &member.address).collect());
        if is_abandoned(map, step.from) {
            announced.await;
        } else {
            let sent = self.call(step.from, |mut client| async move { client.send_slots(map.clone()).await });
            tokio::join!(announced, sent).1?;
        }
        // This does nothing, unless the source or the target has been given up as lost.
        let adopt = &Adopt { moving: Some(step.clone()), staged: None, clock_ms: 0 };
        self.call(step.to, |mut client| async move { client.adopt_slots(adopt.clone()).await }).await?;
        hooks::step("move-unpublished").await;
        let slots = SlotSet::from_bytes(&step.slots);
        tracing::info!(from = step.from, to = step.to, slots = slots.len(), "slots have moved");
        self.edit_map(|current| {
            slots.iter().for_each(|slot| current.owners[slot.index()] = step.to);
            current.moving.take().as_ref() == Some(step)
        })
        .await
    }

    async fn remove_last_shard(&self, map: &ClusterMap) -> Result<Round, Obstacle> {
        let shard = map.shards.len() as u32 - 1;
        // It has no slots, so nothing is lost if it does not answer.
        let _ = self.call(shard, |mut client| async move { client.drain(Empty {}).await }).await;
        tracing::info!(shard, "removing a shard");
        self.edit_map(|current| {
            current.shards.pop().into_iter().for_each(|removed| current.retire(removed.incarnation));
            current.epoch == map.epoch + 1
        })
        .await
    }

    async fn leader_of(&self, map: &ClusterMap, shard: u32) -> Result<ReplicaStatus, Obstacle> {
        let (peers, request) = (self.0.host.shards.peers(), DescribeRequest { with_map: false, with_slot_sizes: true });
        let members = map.shards[shard as usize].members.iter();
        let mut answers: FuturesUnordered<_> = members.map(|member| peers.describe(&member.address, request)).collect();
        while let Some(answer) = answers.next().await {
            if let Some(leader) = answer.ok().and_then(|node| node.replica).filter(|replica| replica.leading) {
                return Ok(leader);
            }
        }
        Err(format!("shard {shard} has no leader"))
    }
}

/// An operator has accepted the loss of this shard, and wants no other in its place.
fn is_abandoned(map: &ClusterMap, shard: u32) -> bool {
    map.shards[shard as usize].members.is_empty()
}
