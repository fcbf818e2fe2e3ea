//! The cluster map: the shards and their nodes, the shard of each slot, and the layout that the operator wants.
//!
//! Shard 0 keeps the map, and every node and router has a copy. In a map, every slot's owner and both ends of a move
//! are shards of that map, so looking them up cannot fail.

use std::{collections::BTreeSet, ops::Index, sync::Arc};

use bitshard_core::{
    ClusterId, FeatureLevel, Incarnation, Malformed, NodeId, ShardId, UnixMs, Wire, limits,
    slot::{SLOTS, Slot, SlotSet},
    spread::Prefixes,
    wire::{check, required},
    wire_struct,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;

/// How many retired ids a map remembers. A node that returns after more than that must be emptied by hand.
const RETIRED_IDS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterMap {
    pub cluster: ClusterId,
    /// Rises with every change.
    pub epoch: u64,
    pub shards: Vec<ShardInfo>,
    /// This is only a hint: each shard's own state says which slots it owns.
    pub owners: Owners,
    /// What `cluster apply` last asked for.
    pub wanted: Layout,
    /// There is at most one move at a time.
    pub moving: Option<Move>,
    pub retired: Retired,
    /// The feature level that new shards start at, and that the controller raises the others to.
    pub level: FeatureLevel,
    /// When the last complete backup began. It is recorded from feature level 2 on.
    pub last_backup: Option<UnixMs>,
    /// There are none below feature level 2.
    pub spread: Prefixes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardInfo {
    pub incarnation: Incarnation,
    /// The voters, and the learners that are becoming voters.
    pub members: Vec<Member>,
    /// Whether the shard's Raft group has started. Until then the shard has no data, so its first member may be
    /// replaced.
    pub founded: bool,
    /// The feature level that the shard is known to have reached.
    pub level: FeatureLevel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
}
wire_struct!(Member = pb::Member { id, address });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The addresses of each shard's nodes. No shard has none.
    pub shards: Vec<Vec<String>>,
    pub owners: Owners,
}

/// Some slots that one shard hands to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The epoch of the map that began the move. A shard ignores the steps of a move that it has already finished.
    pub epoch: u64,
    pub from: ShardId,
    pub to: ShardId,
    pub slots: SlotSet,
}
wire_struct!(Move = pb::Move { epoch, from, to, slots });

/// The shard that a node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub cluster: ClusterId,
    pub shard: ShardId,
    pub incarnation: Incarnation,
}
wire_struct!(Assignment = pb::Assignment { cluster, shard, incarnation });

/// Asks shard 0 to replace the map, provided that the current one has this epoch.
#[derive(Clone, Debug, PartialEq)]
pub struct PutMap {
    pub replaces_epoch: u64,
    pub map: ClusterMap,
}
wire_struct!(PutMap = pb::PutMap { replaces_epoch; map });

/// Hands a node a map, or addresses that the map does not have yet.
#[derive(Clone, Debug)]
pub struct Announcement {
    pub map: Option<ClusterMap>,
    pub addresses: Vec<Member>,
}
wire_struct!(Announcement = pb::Announcement { map, addresses });

/// The shard of each slot. A clone is cheap, and does not see later changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owners(Arc<[ShardId; SLOTS]>);

/// The nodes and the incarnations whose data is no longer needed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retired(Vec<u64>);

impl ClusterMap {
    /// Returns each shard with its id.
    pub fn each_shard(&self) -> impl Iterator<Item = (ShardId, &ShardInfo)> {
        ShardId::all().zip(&self.shards)
    }

    pub fn shard(&self, shard: ShardId) -> Option<&ShardInfo> {
        self.shards.get(shard.index())
    }

    pub fn slots_of(&self, shard: ShardId) -> SlotSet {
        Slot::all().filter(|&slot| self.owners.of(slot) == shard).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.shards.iter().flat_map(|shard| &shard.members)
    }

    /// Returns the address of every member, and every address that the layout wants.
    pub fn addresses(&self) -> BTreeSet<&String> {
        self.members().map(|member| &member.address).chain(self.wanted.shards.iter().flatten()).collect()
    }

    /// Returns the shard that lists a node.
    pub fn assignment_of(&self, node: NodeId) -> Option<Assignment> {
        let (shard, info) = self.each_shard().find(|(_, info)| info.member(node).is_some())?;
        Some(Assignment { cluster: self.cluster, shard, incarnation: info.incarnation })
    }

    /// Returns the nodes that should vote in a shard: the latest member at each wanted address. Returns `None` if the
    /// shard is not wanted, or if an address has no member yet.
    pub fn wanted_voters(&self, shard: ShardId) -> Option<BTreeSet<NodeId>> {
        let (members, addresses) = (&self.shard(shard)?.members, self.wanted.shards.get(shard.index())?);
        addresses.iter().map(|address| Some(members.iter().rfind(|member| member.address == *address)?.id)).collect()
    }

    /// Gives a shard, or the one after the last, a new incarnation with no data. Its first member will found it.
    pub fn create_shard(&mut self, shard: ShardId, incarnation: Incarnation, first: Member) {
        self.replace_shard(shard, ShardInfo { incarnation, members: vec![first], founded: false, level: self.level });
    }

    pub fn replace_shard(&mut self, shard: ShardId, info: ShardInfo) {
        assert!(shard.index() <= self.shards.len(), "shards are numbered without gaps");
        match self.shards.get_mut(shard.index()) {
            Some(old) => self.retired.add_incarnation(std::mem::replace(old, info).incarnation),
            None => self.shards.push(info),
        }
    }

    /// Returns each slot that is not yet where it is wanted, with its owner and the shard that should have it.
    pub fn misplaced_slots(&self) -> impl Iterator<Item = (Slot, ShardId, ShardId)> {
        let places = Slot::all().map(|slot| (slot, self.owners.of(slot), self.wanted.owners.of(slot)));
        places.filter(|(_, from, to)| from != to)
    }

    /// Returns the lowest feature level of any shard. A router sends no command that needs more.
    pub fn lowest_level(&self) -> FeatureLevel {
        self.shards.iter().map(|shard| shard.level).min().unwrap_or(self.level)
    }

    /// Returns the feature level that is needed to store this map: the highest that it mentions or uses.
    pub fn highest_level(&self) -> FeatureLevel {
        let uses_level_two = self.last_backup.is_some() || self.spread.generation > 0;
        let used = if uses_level_two { FeatureLevel::TWO } else { FeatureLevel::ONE };
        self.shards.iter().map(|shard| shard.level).fold(self.level.max(used), Ord::max)
    }

    /// Raises this map's feature levels, its last backup and its spread prefixes to those of an earlier map. They never
    /// fall, but a map that has passed through the first release's `cluster apply` has lost them.
    pub fn keep_later_fields_of(&mut self, earlier: &Self) {
        self.level = self.level.max(earlier.level);
        self.last_backup = self.last_backup.max(earlier.last_backup);
        if self.spread.generation < earlier.spread.generation {
            self.spread = earlier.spread.clone();
        }
        for (shard, before) in self.shards.iter_mut().zip(&earlier.shards) {
            if shard.incarnation == before.incarnation {
                shard.level = shard.level.max(before.level);
            }
        }
    }
}

/// Panics if the map has no such shard. Use [`ClusterMap::shard`] for an id that did not come from this map.
impl Index<ShardId> for ClusterMap {
    type Output = ShardInfo;

    fn index(&self, shard: ShardId) -> &ShardInfo {
        &self.shards[shard.index()]
    }
}

impl ShardInfo {
    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn has_member_at(&self, address: &str) -> bool {
        self.members.iter().any(|member| member.address == address)
    }

    /// Returns whether an operator has accepted the loss of this shard, and has listed no node in its place.
    pub fn is_abandoned(&self) -> bool {
        self.members.is_empty()
    }
}

impl Owners {
    /// Gives every slot to one shard.
    pub fn all(shard: ShardId) -> Self {
        Self(Arc::new([shard; SLOTS]))
    }

    #[inline]
    pub fn of(&self, slot: Slot) -> ShardId {
        self.0[slot.index()]
    }

    pub fn set(&mut self, slot: Slot, shard: ShardId) {
        Arc::make_mut(&mut self.0)[slot.index()] = shard;
    }

    pub fn contains(&self, shard: ShardId) -> bool {
        self.0.contains(&shard)
    }

    fn from_message(mut varints: &[u8], shards: usize) -> Result<Self, Malformed> {
        let (mut owners, mut highest) = ([ShardId::FIRST; SLOTS], 0);
        for owner in &mut owners {
            let ([number @ 0..=0x7f, rest @ ..] | [number @ 0x80..=0xff, 1, rest @ ..]) = varints else {
                return Err(Malformed::Invalid("a slot's owner"));
            };
            (*owner, highest, varints) = (ShardId::new(*number), highest.max(*number), rest);
        }
        check(varints.is_empty(), "the number of slots")?;
        check(shards <= limits::SHARDS && usize::from(highest) < shards, "a slot's owner")?;
        Ok(Self(Arc::new(owners)))
    }

    fn to_message(&self) -> Bytes {
        let mut varints = Vec::with_capacity(SLOTS);
        for &owner in self.0.iter() {
            // The varint of a number from 128 to 255 is that number, and then a 1.
            varints.push(owner.number() as u8);
            if owner.number() >= 0x80 {
                varints.push(1);
            }
        }
        varints.into()
    }
}

impl Retired {
    pub fn add_node(&mut self, node: NodeId) {
        self.add(node.0);
    }

    pub fn add_incarnation(&mut self, incarnation: Incarnation) {
        self.add(incarnation.0);
    }

    /// Returns whether the cluster is done with the data that this node has of this incarnation.
    pub fn covers(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.0.contains(&node.0) || self.0.contains(&incarnation.0)
    }

    fn add(&mut self, id: u64) {
        self.0.push(id);
        self.0.drain(..self.0.len().saturating_sub(RETIRED_IDS));
    }
}

impl Wire for ClusterMap {
    type Message = pb::ClusterMap;

    fn from_message(message: pb::ClusterMap) -> Result<Self, Malformed> {
        let (shards, moving): (Vec<ShardInfo>, Option<Move>) =
            (Wire::from_message(message.shards)?, Wire::from_message(message.moving)?);
        check(moving.as_ref().is_none_or(|step| step.from.max(step.to).index() < shards.len()), "the move")?;
        Ok(Self {
            cluster: ClusterId(message.cluster),
            epoch: message.epoch,
            owners: Owners::from_message(&message.owners, shards.len())?,
            wanted: required(message.wanted, "the wanted layout")?,
            retired: Retired(message.retired),
            level: FeatureLevel::new(message.feature_level),
            last_backup: (message.last_backup_ms > 0).then_some(UnixMs(message.last_backup_ms)),
            spread: Wire::from_message(message.spread)?,
            shards,
            moving,
        })
    }

    fn to_message(&self) -> pb::ClusterMap {
        pb::ClusterMap {
            cluster: self.cluster.0,
            epoch: self.epoch,
            shards: self.shards.to_message(),
            owners: self.owners.to_message(),
            wanted: Some(self.wanted.to_message()),
            moving: self.moving.to_message(),
            retired: self.retired.0.clone(),
            feature_level: self.level.zero_if_first(),
            last_backup_ms: self.last_backup.map_or(0, |time| time.0),
            spread: self.spread.to_message(),
        }
    }
}

impl Wire for ShardInfo {
    type Message = pb::ShardInfo;

    fn from_message(message: pb::ShardInfo) -> Result<Self, Malformed> {
        let pb::ShardInfo { incarnation, members, founded, feature_level } = message;
        let (incarnation, level) = (Incarnation(incarnation), FeatureLevel::new(feature_level));
        Ok(Self { incarnation, members: Wire::from_message(members)?, founded, level })
    }

    fn to_message(&self) -> pb::ShardInfo {
        let (members, feature_level) = (self.members.to_message(), self.level.zero_if_first());
        pb::ShardInfo { incarnation: self.incarnation.0, members, founded: self.founded, feature_level }
    }
}

impl Wire for Layout {
    type Message = pb::Layout;

    fn from_message(message: pb::Layout) -> Result<Self, Malformed> {
        let shards: Vec<Vec<String>> = message.shards.into_iter().map(|shard| shard.addresses).collect();
        check(shards.iter().all(|addresses| !addresses.is_empty()), "a wanted shard with no node")?;
        Ok(Self { owners: Owners::from_message(&message.owners, shards.len())?, shards })
    }

    fn to_message(&self) -> pb::Layout {
        let shards = self.shards.iter().map(|addresses| pb::Replicas { addresses: addresses.clone() }).collect();
        pb::Layout { shards, owners: self.owners.to_message() }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::testing::map_of;

    #[test]
    fn a_map_whose_lookups_could_fail_is_refused() {
        let map = map_of(2, 1, FeatureLevel::TWO);
        assert_eq!(ClusterMap::from_message(map.to_message()), Ok(map.clone()));
        let harms: [fn(&mut pb::ClusterMap); 5] = [
            |map| map.owners = vec![2; SLOTS].into(),
            |map| map.owners.truncate(100),
            |map| map.wanted = None,
            |map| map.wanted.as_mut().unwrap().shards[1].addresses.clear(),
            |map| map.moving = Some(pb::Move { to: 2, ..Default::default() }),
        ];
        for harm in harms {
            let mut message = map.to_message();
            harm(&mut message);
            assert!(ClusterMap::from_message(message).is_err());
        }
    }

    #[test]
    fn owners_have_the_bytes_of_a_packed_list() {
        #[derive(Clone, PartialEq, Message)]
        struct Packed {
            #[prost(uint32, repeated, tag = "2")]
            owners: Vec<u32>,
        }
        let mut owners = Owners::all(ShardId::FIRST);
        Slot::all().zip(ShardId::all().cycle()).for_each(|(slot, shard)| owners.set(slot, shard));
        let packed = Packed { owners: Slot::all().map(|slot| owners.of(slot).number()).collect() };
        let layout = pb::Layout::decode(&packed.encode_to_vec()[..]).unwrap();
        assert_eq!(layout.owners, owners.to_message());
        assert_eq!(Owners::from_message(&layout.owners, limits::SHARDS), Ok(owners));
    }

    #[test]
    fn levels_are_left_out_at_level_one_and_survive_a_program_that_drops_them() {
        let message = map_of(2, 1, FeatureLevel::ONE).to_message();
        assert_eq!((message.feature_level, message.shards[1].feature_level), (0, 0));

        let mut stripped = ClusterMap::from_message(message).unwrap();
        stripped.shards[1].incarnation = Incarnation(99);
        stripped.keep_later_fields_of(&ClusterMap { last_backup: Some(UnixMs(7)), ..map_of(2, 1, FeatureLevel::TWO) });
        assert_eq!(stripped.last_backup, Some(UnixMs(7)));
        let levels = [stripped.level, stripped.shards[0].level, stripped.shards[1].level];
        assert_eq!(levels.map(FeatureLevel::number), [2, 2, 1], "a new incarnation has yet to tell its level");
    }
}
