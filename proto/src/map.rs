//! Questions about a cluster map, and the edits that both `cluster apply` and shard 0 make.

use std::collections::BTreeSet;

use crate::{
    internal::{ClusterMap, Layout, Member, Membership, ShardInfo},
    limits,
    slot::{SLOTS, Slot, SlotSet},
};

/// How many retired ids a map remembers. A node that returns after more than that must be emptied by hand.
const RETIRED_IDS: usize = 4096;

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

    /// The nodes that should vote in a shard: the latest member at each wanted address. `None` if the shard is not
    /// wanted, or an address has no member yet.
    pub fn wanted_voters(&self, shard: u32) -> Option<BTreeSet<u64>> {
        let members = &self.shards.get(shard as usize)?.members;
        let addresses = &self.wanted.as_ref()?.shards.get(shard as usize)?.addresses;
        addresses.iter().map(|address| Some(members.iter().rfind(|member| member.address == *address)?.id)).collect()
    }

    /// Records that an incarnation's or a node's data is no longer needed.
    pub fn retire(&mut self, id: u64) {
        self.retired.push(id);
        self.retired.drain(..self.retired.len().saturating_sub(RETIRED_IDS));
    }

    /// Gives a shard, or the next one, a new incarnation and no data. Its first member will found it.
    pub fn create_shard(&mut self, shard: u32, first: Member) {
        let info = ShardInfo { incarnation: fastrand::u64(1..), members: vec![first], founded: false };
        self.replace_shard(shard, info);
    }

    pub fn replace_shard(&mut self, shard: u32, info: ShardInfo) {
        match self.shards.get_mut(shard as usize) {
            Some(old) => {
                let old = std::mem::replace(old, info);
                self.retire(old.incarnation);
            }
            None => self.shards.push(info),
        }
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

impl Membership {
    /// Whether exactly these nodes vote, with no learner and no change under way.
    pub fn is_settled_on(&self, voters: &BTreeSet<u64>) -> bool {
        matches!(&self.configs[..], [config] if config.ids.iter().eq(voters)) && self.nodes.iter().eq(voters)
    }
}

fn covers_every_slot(owners: &[u32], shards: usize) -> bool {
    shards <= limits::SHARDS && owners.len() == SLOTS && owners.iter().all(|&owner| (owner as usize) < shards)
}
