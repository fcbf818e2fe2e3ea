//! Questions about a cluster map.

use crate::{
    internal::{ClusterMap, Layout, Member, ShardInfo},
    limits,
    slot::{SLOTS, Slot, SlotSet},
};

impl ClusterMap {
    /// Whether every slot has a shard. Maps are checked where they arrive, so that lookups cannot fail.
    pub fn is_valid(&self) -> bool {
        let shards = self.shards.len();
        covers_every_slot(&self.owners, shards)
            && self.wanted.as_ref().is_some_and(Layout::is_valid)
            && self.moving.as_ref().is_none_or(|moving| (moving.from.max(moving.to) as usize) < shards)
    }

    pub fn owner(&self, slot: Slot) -> u32 {
        self.owners[slot.index()]
    }

    pub fn slots_of(&self, shard: u32) -> SlotSet {
        Slot::all().filter(|&slot| self.owner(slot) == shard).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.shards.iter().flat_map(|shard| &shard.members)
    }

    /// How many slots are not yet where they are wanted.
    pub fn misplaced_slots(&self) -> usize {
        let wanted = self.wanted.iter().flat_map(|layout| &layout.owners);
        wanted.zip(&self.owners).filter(|(wanted, actual)| wanted != actual).count()
    }
}

impl Layout {
    pub fn is_valid(&self) -> bool {
        covers_every_slot(&self.owners, self.shards.len())
            && self.shards.iter().all(|shard| !shard.addresses.is_empty())
    }
}

impl ShardInfo {
    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }
}

fn covers_every_slot(owners: &[u32], shards: usize) -> bool {
    shards <= limits::SHARDS && owners.len() == SLOTS && owners.iter().all(|&owner| (owner as usize) < shards)
}
